"""Time loading a Kinetics-sized list and a long table, and checking that videos can be read.

VIDBENCH_TEST_DATA=... python benchmarks/loading.py
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from timing import compare, data_folder, print_table

# isort: split
import av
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


def write_segments(folder: Path, count: int) -> Path:
    """A synthetic table of `count` segments, ten to a video, with no files."""
    rows = (f"video_{n // 10},train,class {n % 200},{n % 997 / 4},{n % 997 / 4 + 3}\n" for n in range(count))
    folder.mkdir()
    (table := folder / "segments.csv").write_text("video,split,label,start,end\n" + "".join(rows))
    return table


def group_with_pandas(table: Path) -> dict[str, list[tuple[float, float, str]]]:
    """Each video's segments, unchecked."""
    segments = defaultdict(list)
    for row in pd.read_csv(table, keep_default_na=False).itertuples():
        segments[row.video].append((row.start, row.end, row.label))
    return segments


def count_with_pyav(paths: list[Path]) -> list[int]:
    """The number of packets in each video, with the first decoded. This is the least that a true length takes."""
    counts = []
    for path in paths:
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.cctx.thread_count = 1
            first, *others = (packet for packet in container.demux(stream) if packet.size)
            if stream.cctx.decode(first) or stream.cctx.decode(None):
                counts.append(1 + len(others))
    return counts


def check_with_opencv(paths: list[Path]) -> list[float]:
    """The duration of each video whose first frame decodes."""
    durations = []
    for path in paths:
        capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        if capture.read()[0]:
            durations.append(capture.get(cv2.CAP_PROP_FRAME_COUNT) / capture.get(cv2.CAP_PROP_FPS))
        capture.release()
    return durations


def time_loading(table: Path, plain: Callable[[Path], object]) -> dict[str, float]:
    contenders = {"pandas, unchecked": lambda: plain(table), "vidbench": lambda: load_dataset(table)}
    return compare(contenders, rounds=1, warm_up=False)


def time_checking(data: Path, scratch: Path) -> dict[str, float]:
    dataset = load_dataset(data)
    paths = [record.path for record in dataset.records if record.path]

    def first_time() -> None:
        os.environ["VIDBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)
        keep_readable(dataset)

    first_time()
    contenders = {
        "OpenCV": lambda: check_with_opencv(paths),
        "bare PyAV": lambda: count_with_pyav(paths),
        "first time": first_time,
        "again": lambda: keep_readable(dataset),
    }
    return compare(contenders, rounds=1, warm_up=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tables = {count: write_kinetics(scratch / str(count), count) for count in (25_000, 250_000)}
        rows = {f"{count:,} clips": time_loading(table, load_with_pandas) for count, table in tables.items()}
        rows["200,000 segments"] = time_loading(write_segments(scratch / "segments", 200_000), group_with_pandas)
        print_table("Loading a table and finding its files", rows, baseline="pandas, unchecked")
        print_table("Checking videos", {"ucf9": time_checking(data_folder() / "ucf9", scratch)}, baseline="OpenCV")


if __name__ == "__main__":
    main()
