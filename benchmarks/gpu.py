"""Training steps of all four methods at their papers' sizes on a GPU, and VCTN's against plain eager PyTorch.

    python benchmarks/gpu.py [--steps 5] [--rehearse]

The steps are those of each method's own `train`, from synthetic videos in the frame cache or from random features.
"GPU busy" is the share of the time in which a kernel was running, by torch's profiler, over as many further steps.
`--rehearse` runs the same code on the CPU at a tiny size, and its figures mean nothing.
"""

import argparse
import contextlib
import gc
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.optim import Lars
from torch.autograd import DeviceType
from torch.optim.optimizer import register_optimizer_step_post_hook

from vidbench.backbones.two_stream import SNIPPET_FRAMES, TwoStreamEncoder
from vidbench.data.records import Dataset, Event, Record
from vidbench.methods.localizer import train as localizer
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.masked_transformer import train as masked_transformer
from vidbench.methods.masked_transformer.settings import MaskedTransformerSettings
from vidbench.methods.mivc import train as mivc
from vidbench.methods.mivc.settings import MIVCSettings
from vidbench.methods.vctn import train as vctn
from vidbench.methods.vctn.losses import byol_loss
from vidbench.methods.vctn.model import VCTN
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.training.devices import autocast, pick_device
from vidbench.video.writer import write_video

WARM_UP = 3  # steps
PLAIN_GIB_A_VIDEO = 3  # with room to spare; see memory.py
TINY = {
    "vctn": {"batch_size": 4, "spatial": "convnet_2", "temporal": "convnet_2", "frame_size": (24, 32), "crop": 16},
    "localizer": {"batch_size": 2, "width": 8, "snippets": 20},
    "mivc": {"batch_size": 2, "scst_batch_size": 2, "hidden": 8, "factors": 8, "detector_hidden": 8},
    "masked_transformer": {"batch_size": 2, "width": 8, "feed_forward": 8, "window": 16, "anchor_lengths": (2, 4)},
}


class EnoughStepsError(Exception):
    pass


class Stopwatch:
    """Called after each step of an optimiser. It times some steps, profiles as many more, and ends the training."""

    def __init__(self, device: torch.device, steps: int, skip: int) -> None:
        self.device, self.steps, self.taken = device, steps, -skip - WARM_UP
        self.profiler = torch.profiler.profile(
            activities=[getattr(torch.profiler.ProfilerActivity, device.type.upper())]
        )
        self.times: list[float] = []

    def __call__(self, *_: object) -> None:
        self.taken += 1
        if self.taken in (0, self.steps, 2 * self.steps):
            torch.get_device_module(self.device).synchronize()
            self.times.append(time.perf_counter())
        if self.taken == self.steps:
            self.profiler.start()
        if self.taken == 2 * self.steps:
            self.profiler.stop()
            raise EnoughStepsError

    @property
    def seconds(self) -> float:
        return (self.times[1] - self.times[0]) / self.steps

    @property
    def busy(self) -> float:
        kind = getattr(DeviceType, self.device.type.upper())
        kernels = (e for e in self.profiler.events() if e.device_type == kind and not e.is_user_annotation)
        starts, ends = np.array(sorted((each.time_range.start, each.time_range.end) for each in kernels)).T
        ends = np.maximum.accumulate(ends)
        return 1 - (starts[1:] - ends[:-1]).clip(min=0).sum() / (ends[-1] - starts[0])


def train_plainly(settings: VCTNSettings, videos_at_once: int) -> None:
    """The same network as one would first write it: channels first, floats from the host, and a loop over parameters.

    Its one batch is ready in pinned memory, so it never waits for a loader.
    """
    device = pick_device(settings.device)
    network = VCTN(TwoStreamEncoder(**settings.architecture), settings)
    network.to(device, memory_format=torch.contiguous_format)
    optimizer = Lars([each for each in network.parameters() if each.requires_grad], 0.01, 0.9, weight_decay=1.5e-6)
    shape = (2, videos_at_once, settings.segments, SNIPPET_FRAMES, settings.crop, settings.crop, 3)
    batch, pieces = torch.rand(shape, pin_memory=device.type == "cuda"), settings.batch_size // videos_at_once
    for stream in (each for branch in (network.online, network.target) for each in branch.encoder.children()):
        stream.register_forward_pre_hook(lambda _, images: images[0].contiguous())
    while True:
        for _ in range(pieces):
            with autocast(device, settings.precision):
                output = network(*batch.to(device))
                loss = byol_loss(output.predictions, output.targets) / pieces
            loss.backward()
            loss.item()
        optimizer.step()
        optimizer.zero_grad()
        for target, online in zip(network.target.parameters(), network.online.parameters(), strict=True):
            target.data.mul_(0.996).add_(online.data, alpha=0.004)


def videos(folder: Path, count: int, size: tuple[int, ...]) -> Dataset:
    """`count` records, of eight clips that fit in the cache."""
    for number in range(8):
        picture = np.random.default_rng(number).integers(0, 256, (size[0] // 8, size[1] // 8, 3), np.uint8)
        frames = (np.roll(picture.repeat(8, 0).repeat(8, 1), n, axis=1) for n in range(100))
        write_video(folder / f"{number}.mp4", frames, 25)
    return Dataset("textures", [Record(str(n), folder / f"{n % 8}.mp4", "train") for n in range(count)])


def random_features(folder: Path, count: int, rows: int, width: int) -> Dataset:
    """`count` videos with a label, a caption and events, whose features are links to one array."""
    rng, records = np.random.default_rng(0), []
    folder.mkdir()
    np.save(folder / "0.npy", rng.standard_normal((rows, width), np.float32))
    for number in range(count):
        if number:
            (folder / f"{number}.npy").symlink_to(folder / "0.npy")
        captions = [" ".join(f"w{word}" for word in rng.integers(min(count, 1000), size=9)) for _ in range(6)]
        events = tuple(Event(rows * n / 6, rows * (n + 0.8) / 6, caption) for n, caption in enumerate(captions))
        facts = {"labels": (f"class {number % 20}",), "captions": (captions[0],), "events": events}
        records.append(Record(str(number), split="train", duration=rows, **facts))
    return Dataset("random", records, classes=tuple(f"class {number}" for number in range(20)))


class Bench:
    def __init__(self, folder: Path, device: torch.device, steps: int) -> None:
        self.folder, self.device, self.steps = folder, device, steps
        self.is_rehearsal = device.type == "cpu"
        self.epoch_steps = WARM_UP + 2 * steps + 1  # so that no checkpoint or validation is timed

    def settings(self, kind: Any, **given: object) -> Any:
        sizes = TINY[kind.method] if self.is_rehearsal else {}
        return kind(device=str(self.device), run_dir=tempfile.mkdtemp(dir=self.folder), **given | sizes)

    def row(self, name: str, batch: int, train: Callable[[], object], baseline: float = 0, skip: int = 0) -> float:
        """Print the figures of `train`, and return its seconds a step."""
        if not self.is_rehearsal:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        watch = Stopwatch(self.device, self.steps, skip)
        with register_optimizer_step_post_hook(watch), contextlib.suppress(EnoughStepsError):
            train()
        peak = 0 if self.is_rehearsal else torch.cuda.max_memory_reserved() / 2**30
        ratio = f"{baseline / watch.seconds:.2f}x" if baseline else ""
        print(
            f"| {name} | {batch} | {1000 * watch.seconds:,.1f} | {ratio} | {watch.busy:.0%} | {peak:.1f} |", flush=True
        )
        return watch.seconds

    def vctn(self) -> None:
        paper = partial(self.settings, VCTNSettings, preset="paper", frame_cache_gb=4)
        batch = paper().batch_size
        dataset = videos(self.folder, batch * self.epoch_steps, paper().frame_size)
        gib = 8 if self.is_rehearsal else torch.cuda.get_device_properties(self.device).total_memory / 2**30
        at_once = 2 ** max(1, int(np.log2(gib / PLAIN_GIB_A_VIDEO)))
        plain = self.row("VCTN, plain eager with autocast", batch, partial(train_plainly, paper(), at_once))
        variants = {"": {}, ", no recomputing": {"recompute_activations": False, "micro_batch": at_once}}
        for name, given in variants.items():
            for compiled in [False] if self.is_rehearsal else [False, True]:
                train = partial(vctn.train, paper(torch_compile=compiled, **given), dataset)
                self.row(f"VCTN{name}{', torch_compile' * compiled}", batch, train, plain)

    def on_features(self, name: str, module: Any, kind: Any, shape: tuple[int, int], **given: object) -> None:
        settings = self.settings(kind, features=str(self.folder / name), **given)
        shape = (16, 8) if self.is_rehearsal else shape
        dataset = random_features(self.folder / name, settings.batch_size * self.epoch_steps, *shape)
        batch, skip = (settings.scst_batch_size, self.epoch_steps) if name == "SCST" else (settings.batch_size, 0)
        self.row(name, batch, partial(module.train, settings, dataset), skip=skip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        print("The GPU benchmarks are skipped: this machine has no CUDA GPU.")
        return

    print("A rehearsal on the CPU" if args.rehearse else torch.cuda.get_device_name())
    print("| training | batch | ms a step | against plain | GPU busy | peak GiB |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VIDBENCH_CACHE"] = folder
        bench = Bench(Path(folder), torch.device("cpu" if args.rehearse else "cuda"), args.steps)
        bench.vctn()
        bench.on_features("localizer", localizer, LocalizerSettings, (750, 2048), preset="paper-thumos14")
        bench.on_features("MIVC", mivc, MIVCSettings, (1, 4096), preset="paper")
        bench.on_features("SCST", mivc, MIVCSettings, (1, 4096), preset="paper", epochs=1)
        dense = (masked_transformer, MaskedTransformerSettings)
        bench.on_features("Masked Transformer", *dense, (480, 3072), preset="paper-youcook2")


if __name__ == "__main__":
    main()
