"""A whole run of the training loop, against a bare forward, backward and step on the same batches.

The network is a perceptron with dropout, on random rows. Its epochs are eight steps, so the loop's own costs weigh as
much as they ever do: the run folder, seeding, the history and checkpoints.
"""

from timing import compare, print_table  # isort: skip

import contextlib
import io
import tempfile
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from vidbench.data.records import Dataset
from vidbench.training.loop import fit
from vidbench.training.runs import start_run
from vidbench.training.settings import TrainingSettings
from vidbench.training.task import Task

SIZES = {"0.1M weights": (224, 40), "0.5M weights": (512, 10), "8M weights": (2048, 2)}  # width and epochs
BATCH_SIZE, STEPS_PER_EPOCH = 256, 8


class Settings(TrainingSettings):
    method: ClassVar = "perceptron"


class Perceptron(Task):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(), nn.Linear(width, width))

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.mse_loss(self.layers(batch), batch)}

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)


class Rows:
    def __init__(self, width: int) -> None:
        self.rows = torch.randn(BATCH_SIZE * STEPS_PER_EPOCH, width)

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: Sequence[int], epoch: int) -> Tensor:
        return self.rows[list(indices)]


def measure(width: int, epochs: int) -> dict[str, float]:
    examples = Rows(width)

    def bare() -> None:
        task = Perceptron(width)
        optimizer = task.optimizer()
        for epoch in range(epochs):
            for indices in torch.randperm(len(examples)).split(BATCH_SIZE):
                task(examples.batch(indices.tolist(), epoch))["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()

    def whole_run() -> None:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            machine = {"device": "cpu", "precision": "fp32", "workers": 0}
            settings = Settings(run_dir=folder, epochs=epochs, batch_size=BATCH_SIZE, **machine)
            with start_run(settings, Dataset("rows", [], synthetic=True)) as run:
                fit(Perceptron(width), examples, run, settings)

    return compare({"bare": bare, "vidbench": whole_run}, rounds=3, warm_up=False)


if __name__ == "__main__":
    measure(8, 1)  # imports what torch's optimisers need
    times = {f"{name}, {size[1] * STEPS_PER_EPOCH} steps": measure(*size) for name, size in SIZES.items()}
    print_table("A training run", times, baseline="bare")
