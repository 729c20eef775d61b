"""Time VCTN's DataLoader at the paper's size, beside two loaders built on decord.

A video gives 2 views of 8 segments of 5 frames, resized to 256x320, cropped to 224 and perhaps flipped. The time is the
CPU time of one worker and of the main process, which receives each batch and touches every page of it. "Bare PyAV"
is the floor: it decodes and resizes the same frames, as in reader.py, with no crops and no worker.

    VIDBENCH_TEST_DATA=... python benchmarks/loader.py
"""

from timing import compare, data_folder, print_table  # isort: skip

import argparse
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import decord
import numpy as np
import torch
from reader import bare_pyav
from torch.utils.data import DataLoader, default_collate

from vidbench.methods.vctn.batches import Views, ViewSampler
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.methods.vctn.views import View
from vidbench.training.task import in_order, load_batches
from vidbench.video.reader import Video

PAPER = VCTNSettings(preset="paper")
HEIGHT, WIDTH = PAPER.frame_size
BATCH_SIZE, VIDEOS_A_TURN = 2, 8
MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


def cropped(frame: np.ndarray, view: View) -> np.ndarray:
    top, left, rows, columns = view.box
    frame = frame[top : top + rows, left : left + columns]
    return cv2.flip(frame, 1) if view.flip else frame


@dataclass
class Usual:
    """As MMAction2's pipeline goes: decord for each view, OpenCV for each frame, and float32 from the worker."""

    sampler: ViewSampler  # only to draw the same views

    def __len__(self) -> int:
        return len(self.sampler)

    def __getitem__(self, index: int) -> torch.Tensor:
        reader = decord.VideoReader(str(self.sampler.paths[index]), num_threads=1)
        views = self.sampler.views(index, len(reader), epoch=0)
        pixels = np.empty((len(views), views[0].frames.size, PAPER.crop, PAPER.crop, 3), np.float32)
        for view, outputs in zip(views, pixels, strict=True):
            for frame, out in zip(reader.get_batch(view.frames.ravel()).asnumpy(), outputs, strict=True):
                out[:] = cropped(cv2.resize(frame, (WIDTH, HEIGHT)), view)
                cv2.subtract(out, MEAN[None], out)
                cv2.multiply(out, 1 / STD[None], out)
        return torch.from_numpy(pixels)


class Tuned(Usual):
    """decord at its best: one pass for both views, resized in the decoder, and bytes from the worker."""

    def __getitem__(self, index: int) -> torch.Tensor:
        reader = decord.VideoReader(str(self.sampler.paths[index]), width=WIDTH, height=HEIGHT, num_threads=1)
        views = self.sampler.views(index, len(reader), epoch=0)
        wanted = np.unique([view.frames for view in views])
        frames = dict(zip(wanted, reader.get_batch(wanted).asnumpy(), strict=True))
        return torch.from_numpy(np.array([[cropped(frames[n], view) for n in view.frames.flat] for view in views]))


def collate_with_clock(videos: list[torch.Tensor]) -> tuple[torch.Tensor, float]:
    return default_collate(videos), time.process_time()


@dataclass
class WithClock:
    """VCTN's batches, each with the CPU time that its worker has used so far."""

    sampler: ViewSampler

    def __len__(self) -> int:
        return len(self.sampler)

    def batch(self, indices: Sequence[int], epoch: int) -> tuple[Views, float]:
        return self.sampler.batch(indices, epoch), time.process_time()


def decord_batches(dataset: Usual) -> Iterator[tuple[torch.Tensor, float]]:
    return iter(DataLoader(dataset, BATCH_SIZE, num_workers=1, collate_fn=collate_with_clock))


def vidbench_batches(sampler: ViewSampler) -> Iterator[tuple[torch.Tensor, float]]:
    for _, (views, clock) in load_batches(WithClock(sampler), in_order(len(sampler), BATCH_SIZE), workers=1):
        yield views.pixels, clock


def bare_turn(sampler: ViewSampler) -> Callable[[], None]:
    reads = []
    for index, path in enumerate(sampler.paths[:VIDEOS_A_TURN]):
        views = sampler.views(index, len(Video(path)), epoch=0)
        reads.append(bare_pyav(path, np.unique([view.frames for view in views]), (HEIGHT, WIDTH)))

    def turn() -> None:
        for read in reads:
            read()

    return turn


def time_loaders(paths: list[Path], rounds: int) -> dict[str, float]:
    """Seconds a video. As in training, each loader keeps its worker; its first turn is not counted."""
    order = paths * ((rounds + 1) * VIDEOS_A_TURN // len(paths))
    fresh, cached = ViewSampler(order, PAPER, 2), ViewSampler(order, PAPER, 2, frame_cache_gb=1)
    loaders = {
        "usual decord loader": decord_batches(Usual(fresh)),
        "tuned decord loader": decord_batches(Tuned(fresh)),
        "vidbench": vidbench_batches(fresh),
        "vidbench, cached": vidbench_batches(cached),
    }
    worker_seconds = dict.fromkeys(loaders, 0.0)

    def take_turn(name: str) -> None:
        for _ in range(VIDEOS_A_TURN // BATCH_SIZE):
            batch, worker_seconds[name] = next(loaders[name])
            batch.numpy().reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max()

    turns = {name: partial(take_turn, name) for name in loaders}
    seconds = compare(
        {**turns, "bare PyAV": bare_turn(fresh)},
        rounds,
        clock=lambda: time.process_time() + sum(worker_seconds.values()),
    )
    return {name: turn / VIDEOS_A_TURN for name, turn in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    folder = data_folder() / "clips/speed"
    cases = {"UCF-101 clips": "v_*.avi", "Kinetics clip": "kinetics.mp4"}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["VIDBENCH_CACHE"] = cache
        rows = {case: time_loaders(sorted(folder.glob(pattern)), args.rounds) for case, pattern in cases.items()}
    print_table("CPU time for one video", rows, baseline="usual decord loader")


if __name__ == "__main__":
    main()
