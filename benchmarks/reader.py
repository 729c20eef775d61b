"""Time `Video.get_batch` beside decord's, for the same frames at full size, one thread each.

Each call opens the file, as a loader does. Two floors show how much is left to gain. "Bare PyAV" is told beforehand
which packets the frames need, so it only opens the file, decodes those, and converts the frames into a new array.
"Decoding alone" has the file open already, and converts nothing.

    VIDBENCH_TEST_DATA=... python benchmarks/reader.py
"""

from timing import compare, data_folder, print_rows  # isort: skip

import argparse
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import av
import decord
import numpy as np
from av.video.reformatter import VideoReformatter

from vidbench.video.decoding import FileSource, entry_points, passable_packets
from vidbench.video.packets import PacketReader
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


def bare_pyav(path: Path, indices: np.ndarray, size: tuple[int, int] | None = None) -> Callable[[], np.ndarray]:
    source, reader = FileSource(path), PacketReader(path)
    if source.index.order is None:
        raise SystemExit(f"{path} does not state the order of its frames, so no plan can be made for bare PyAV.")
    wanted, (height, width) = source.index.order[indices], size or source.layout.size
    entry_frames, starts, _ = entry_points(source.index)
    needed = np.zeros(len(reader.table), bool)
    for start, packet in zip(starts[np.searchsorted(entry_frames, indices, "right") - 1], wanted, strict=True):
        needed[start : packet + 1] = True
    passable = passable_packets(reader.table, reader.stream.cctx)
    passable[wanted] = False
    plan = {number: "NONREF" if passable[number] else "DEFAULT" for number in np.flatnonzero(needed).tolist()}
    places = {packet: np.flatnonzero(wanted == packet).tolist() for packet in wanted.tolist()}

    def pictures(container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        stream.cctx.thread_count = 1
        packets = (packet for packet in container.demux(stream) if packet.size)
        for number, packet in enumerate(islice(packets, max(plan) + 1)):
            if number in plan:
                packet.pts, packet.dts, stream.cctx.skip_frame = number, number, plan[number]
                yield from stream.cctx.decode(packet)
        yield from stream.cctx.decode(None)

    def read() -> np.ndarray:
        batch = np.empty((len(indices), height, width, 3), np.uint8)
        resizer, colourer = VideoReformatter(), VideoReformatter()
        with av.open(path) as container:
            for picture in pictures(container):
                for place in places.get(picture.pts, ()):
                    resized = resizer.reformat(picture, width, height, threads=1) if size else picture
                    batch[place] = colourer.reformat(resized, format="rgb24", threads=1).to_ndarray()
        return batch

    return read


def decoding_alone(path: Path, indices: np.ndarray) -> Callable[[], object]:
    source = FileSource(path)
    return lambda: deque(source.pictures(np.unique(indices)), maxlen=0)


def measure(path: Path, indices: np.ndarray, rounds: int) -> list[str]:
    readers = {
        "decord": partial(with_decord, path, indices),
        "vidbench": partial(with_vidbench, path, indices),
        "bare": bare_pyav(path, indices),
        "decoding": decoding_alone(path, indices),
    }
    if len(indices) <= 8 and not np.array_equal(readers["bare"](), readers["vidbench"]()):
        raise SystemExit(f"Bare PyAV gives other frames of {path}, so it is no floor for this file.")
    seconds = compare(readers, rounds, warm_up=False)
    ratios = [f"{seconds['decord'] / seconds['vidbench']:.1f}x", f"{seconds['vidbench'] / seconds['bare'] - 1:+.0%}"]
    return [path.name, *(f"{time * 1000:,.1f}" for time in seconds.values()), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", nargs="*", type=Path, help="by default, the clips in clips/speed")
    parser.add_argument("--rounds", type=int, help="by default 7, and 2 for a clip of over 100 million pixels")
    args = parser.parse_args()

    tables: dict[str, list[list[str]]] = {}
    for path in args.videos or sorted((data_folder() / "clips/speed").iterdir()):
        video = Video(path)
        rounds = args.rounds or (2 if len(video) * np.prod(video.size) > 1e8 else 7)
        for request, indices in requests(len(video)).items():
            tables.setdefault(request, []).append(measure(path, indices, rounds))
    header = ["CPU ms", "decord", "vidbench", "bare PyAV", "decoding alone", "speed-up over decord", "cost over bare"]
    for request, rows in tables.items():
        print_rows(request, header, rows)


if __name__ == "__main__":
    main()
