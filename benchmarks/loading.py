"""Time loading a Kinetics-sized list, and checking that videos can be read.

python benchmarks/loading.py
"""

import os
import tempfile
from pathlib import Path

from timing import compare, data_folder, print_table

# isort: split
import cv2
import pandas as pd

from vidbench.data.load import load_dataset
from vidbench.data.readable import keep_readable


def write_kinetics(folder: Path, count: int) -> Path:
    """A synthetic list of `count` clips in 400 classes, with an empty file for each."""
    rows = ["label,youtube_id,time_start,time_end,split"]
    for label in range(400):
        (folder / f"class {label}").mkdir(parents=True)
    for number in range(count):
        label, source, start = f"class {number % 400}", f"{number:011x}", number % 300
        rows.append(f"{label},{source},{start},{start + 10},train")
        open(f"{folder}/{label}/{source}_{start:06}_{start + 10:06}.mp4", "w").close()  # noqa: PTH123
    (table := folder / "train.csv").write_text("\n".join(rows))
    return table


def load_with_pandas(table: Path) -> list[tuple[Path | None, str]]:
    """Each row's file and label. This is the floor for the job: it checks nothing."""
    files = {path.stem: path for path in table.parent.rglob("*.mp4")}
    rows = pd.read_csv(table, keep_default_na=False).itertuples()
    return [(files.get(f"{row.youtube_id}_{row.time_start:06}_{row.time_end:06}"), row.label) for row in rows]


def check_with_opencv(paths: list[Path]) -> list[float]:
    """The duration of each video whose first frame decodes."""
    durations = []
    for path in paths:
        capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        if capture.read()[0]:
            durations.append(capture.get(cv2.CAP_PROP_FRAME_COUNT) / capture.get(cv2.CAP_PROP_FPS))
        capture.release()
    return durations


def time_loading(table: Path) -> dict[str, float]:
    contenders = {"pandas, unchecked": lambda: load_with_pandas(table), "vidbench": lambda: load_dataset(table)}
    return compare(contenders, rounds=1, warm_up=False)


def time_checking(data: Path, scratch: Path) -> dict[str, float]:
    dataset = load_dataset(data)
    paths = [record.path for record in dataset.records if record.path]

    def first_time() -> None:
        os.environ["VIDBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)
        keep_readable(dataset)

    first_time()
    contenders = {"OpenCV": lambda: check_with_opencv(paths), "first time": first_time}
    return compare({**contenders, "again": lambda: keep_readable(dataset)}, rounds=1, warm_up=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tables = {count: write_kinetics(scratch / str(count), count) for count in (25_000, 250_000)}
        rows = {f"{count:,} clips": time_loading(table) for count, table in tables.items()}
        print_table("Loading a Kinetics list and finding its files", rows, baseline="pandas, unchecked")
        print_table("Checking videos", {"ucf9": time_checking(data_folder() / "ucf9", scratch)}, baseline="OpenCV")


if __name__ == "__main__":
    main()
