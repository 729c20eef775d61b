"""Time and memory at a large size, and at ten times that.

    python benchmarks/scale.py [CASE...] [--fraction 0.01]

All the inputs are synthetic. Each measurement has a forked process to itself, so that its peak memory is its own. The
two models are the tiny ones in tests/format_1: they show how the work grows, not what a trained model costs.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from timing import cpu_seconds  # first, so that torch starts with one thread

# isort: split
import av
import numpy as np

from vidbench.data.load import load_dataset
from vidbench.data.records import Record
from vidbench.features.load import features_for
from vidbench.methods.localizer import predict as localizer
from vidbench.methods.masked_transformer import predict as masked_transformer
from vidbench.metrics.detection_scores import score_localization
from vidbench.training.runs import Run
from vidbench.video.reader import Video
from vidbench.video.writer import write_video

RUNS = Path(__file__).parents[1] / "tests/format_1"
LOADERS = {"localizer": localizer.load, "masked_transformer": masked_transformer.load}  # imported before the timing
FPS, PIECE_SECONDS = 25, 10
Work = Callable[[], object]


def long_video(folder: Path, seconds: int) -> Path:
    """H.264 at 64x48, made by repeating the packets of a short piece."""
    if (path := folder / "long.mp4").exists():
        return path
    texture = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    write_video(folder / "piece.mp4", (np.roll(texture, n, axis=1) for n in range(FPS * PIECE_SECONDS)), FPS)
    with av.open(folder / "piece.mp4") as piece, av.open(path, "w") as whole:
        stream = whole.add_stream_from_template(source := piece.streams.video[0])
        packets = [packet for packet in piece.demux(source) if packet.size]
        for start in range(0, seconds, PIECE_SECONDS):
            shift = int(start / source.time_base)
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.is_keyframe = packet.pts + shift, packet.dts + shift, packet.is_keyframe
                copy.stream, copy.time_base = stream, packet.time_base
                whole.mux(copy)
    return path


def read_frames(path: Path) -> None:
    with Video(path) as video:
        video.get_batch(np.linspace(0, len(video) - 1, 100).astype(int))


def open_video(folder: Path, seconds: int) -> Work:
    return partial(read_frames, long_video(folder, seconds))


def extract(folder: Path, seconds: int) -> Work:
    return partial(features_for, [Record("long", long_video(folder, seconds))], "appearance", step=5)


def predict_from(method: str, seconds: int) -> None:
    model = LOADERS[method](Run(RUNS / method), "cpu")
    rng, widths = np.random.default_rng(0), model.source.widths
    rows = rng.standard_normal((round(seconds / model.source.step), sum(widths.values())), np.float32)
    model.predict(features=rows, duration=seconds).cues()


def predict(method: str, folder: Path, seconds: int) -> Work:
    return partial(predict_from, method, seconds)


def import_features(folder: Path, count: int) -> None:
    assert len(features_for([Record(f"video_{n}", duration=16) for n in range(count)], folder)) == count


def feature_files(folder: Path, count: int) -> Work:
    (files := folder / "features").mkdir()
    for number in range(count):
        np.save(files / f"video_{number}.npy", np.ones((16, 32), np.float32))
    return partial(import_features, files, count)


def annotations(folder: Path, count: int) -> Work:
    rows = (f"video_{n // 10},train,class {n % 200},{n % 10},{n % 10 + 1}\n" for n in range(count))
    (table := folder / "table.csv").write_text("video,split,label,start,end\n" + "".join(rows))
    return partial(load_dataset, table)


def detections(folder: Path, count: int) -> Work:
    rng = np.random.default_rng(0)

    def segments(many: int) -> list[dict]:
        spans, scores = rng.uniform(1, 50, (many, 2)).cumsum(1).round(2).tolist(), rng.random(many).tolist()
        return [{"label": f"class {n % 5}", "segment": spans[n], "score": scores[n]} for n in range(many)]

    videos = [f"video_{number}" for number in range(count // 100)]
    truth = {video: {"subset": "test", "duration": 100, "annotations": segments(5)} for video in videos}
    (folder / "truth.json").write_text(json.dumps({"database": truth}))
    (folder / "found.json").write_text(json.dumps({"results": {video: segments(100) for video in videos}}))
    return partial(score_localization, folder / "truth.json", folder / "found.json")


CASES = {  # what makes the input and returns the work, the larger size, and what is measured
    "open": (open_video, 36_000, "seconds of video: open it and read 100 frames"),
    "extract": (extract, 36_000, "seconds of video: extract `appearance` every 5 s"),
    "localize": (partial(predict, "localizer"), 36_000, "seconds of features: localize"),
    "caption": (partial(predict, "masked_transformer"), 36_000, "seconds of features: caption densely"),
    "files": (feature_files, 100_000, "`.npy` files: match, read and check each"),
    "annotations": (annotations, 1_000_000, "rows of CSV: load the dataset"),
    "detections": (detections, 1_000_000, "detections: read and score them"),
}


def measure(work: Work) -> str:
    """CPU seconds, and how far the peak memory rose."""
    start, before = cpu_seconds(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work()
    return (
        f"{cpu_seconds() - start:.2f} s, {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3:,.0f} MB"
    )


def in_own_process(function: Callable, *arguments: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--fraction", type=float, default=1, help="of the full sizes")
    args = parser.parse_args()

    print("| work | a tenth of the size | full size |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VIDBENCH_CACHE"] = str(Path(scratch, "cache"))
        for make, full, description in map(CASES.__getitem__, args.cases):
            cells = []
            for size in (round(args.fraction * full / 10), round(args.fraction * full)):
                (folder := Path(scratch, str(size))).mkdir(exist_ok=True)
                cells.append(in_own_process(measure, in_own_process(make, folder, size)))
            print(f"| {size:,} {description} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
