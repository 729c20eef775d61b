"""Time `Video.get_batch` beside decord's, for the same frames at full size, one thread each.

Each call opens the file, as a loader does. "Decoding alone" is the time spent on the pictures that the wanted
frames depend on, in a file that is open already, with nothing converted. It shows how much is left to gain.

    VIDBENCH_TEST_DATA=... python benchmarks/reader.py
"""

from timing import compare, data_folder, print_table  # isort: skip

import argparse
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import decord
import numpy as np

from vidbench.video.decoding import FileSource
from vidbench.video.reader import Video


def requests(count: int) -> dict[str, np.ndarray]:
    centres = ((np.arange(8) + 0.5) * count / 8).astype(int)
    return {
        "8 frames, evenly spread": centres,
        "40 frames, in 8 runs of 5": (centres[:, None] + np.arange(-2, 3)).clip(0, count - 1).ravel(),
        "The whole clip": np.arange(count),
    }


def with_decord(path: Path, indices: np.ndarray) -> np.ndarray:
    return decord.VideoReader(str(path), num_threads=1).get_batch(indices).asnumpy()


def with_vidbench(path: Path, indices: np.ndarray) -> np.ndarray:
    with Video(path) as video:
        return video.get_batch(indices)


def decoding_alone(path: Path, indices: np.ndarray) -> Callable[[], object]:
    source = FileSource(path)
    return lambda: deque(source.pictures(np.unique(indices)), maxlen=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", nargs="*", type=Path, help="by default, the clips in clips/speed")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    tables: dict[str, dict[str, dict[str, float]]] = {}
    for path in args.videos or sorted((data_folder() / "clips/speed").iterdir()):
        for request, indices in requests(len(Video(path))).items():
            readers = {
                "decord": partial(with_decord, path, indices),
                "vidbench": partial(with_vidbench, path, indices),
                "decoding alone": decoding_alone(path, indices),
            }
            tables.setdefault(request, {})[path.name] = compare(readers, args.rounds, warm_up=False)
    for request, rows in tables.items():
        print_table(request, rows, baseline="decord")


if __name__ == "__main__":
    main()
