"""An estimate of the GPU memory that a step of VCTN's `paper` preset needs. It needs no GPU.

    python benchmarks/memory.py [--micro-batch 16]

The step runs on fake tensors, which have shapes and types but no contents, and we add up those that are alive at once:
what the forward pass saves for the backward pass, and whatever is made on the way. The types are those of the CPU's
autocast. cuDNN's workspace, the allocator's slack and CUDA itself come on top.
"""

import argparse
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vidbench.backbones.two_stream import SNIPPET_FRAMES, TwoStreamEncoder
from vidbench.methods.vctn.batches import Views
from vidbench.methods.vctn.losses import losses
from vidbench.methods.vctn.model import VCTN
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.training.devices import autocast


class PeakBytes(TorchDispatchMode):
    """The most bytes that the tensors made within the block have held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, operation: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = operation(*args, **kwargs or {})
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)):
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
                self.peak = max(self.peak, sum(self.alive.values()))
        return result


def estimate(settings: VCTNSettings) -> tuple[float, float]:
    """GiB of weights, gradients and momentum, and GiB of all else at the peak."""
    encoder, videos = TwoStreamEncoder(**settings.architecture), settings.micro_batch or settings.batch_size
    if settings.recompute_activations:
        encoder.recompute_activations()
    model = VCTN(encoder, settings)
    fixed = sum(weight.nbytes * (3 if weight.requires_grad else 1) for weight in model.parameters())
    with FakeTensorMode(allow_non_fake_inputs=True), PeakBytes() as counter:
        shape = (videos, 2, settings.segments, SNIPPET_FRAMES, settings.crop, settings.crop, 3)
        views = Views(torch.empty(shape, dtype=torch.uint8), torch.empty(videos, 2, 4, 3), torch.arange(videos), {})
        with autocast(torch.device("cpu"), settings.precision):
            loss = losses(model, views, settings)["loss"]
        torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])
    return fixed / 2**30, counter.peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--micro-batch", type=int, help="left out, the preset's")
    args = parser.parse_args()

    print("| precision | recompute_activations | micro_batch | GiB a video | GiB in all |\n" + "| --- " * 5 + "|")
    for precision, recompute in [("bf16", True), ("bf16", False), ("fp32", True)]:
        given = {"precision": precision, "recompute_activations": recompute, "micro_batch": args.micro_batch}
        settings = VCTNSettings(preset="paper", **given)
        fixed, peak = estimate(settings)
        cells = [
            precision,
            recompute,
            settings.micro_batch,
            f"{peak / settings.micro_batch:.2f}",
            f"{fixed + peak:.1f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
