"""The training loop over several processes, and resumed in the middle of an epoch."""

from typing import ClassVar

import pytest
import torch
from torch import nn

from vidbench.core.errors import DataError, RunError
from vidbench.data.records import Dataset
from vidbench.training import loop
from vidbench.training.runs import Run, start_run
from vidbench.training.settings import TrainingSettings
from vidbench.training.task import Task, draws


class ToySettings(TrainingSettings):
    method: ClassVar = "toy"


class Points:
    def __init__(self, good_batches=None):
        self.good_batches = good_batches

    def __len__(self):
        return 30

    def batch(self, indices, epoch):
        if self.good_batches is not None:
            self.good_batches -= 1
            if self.good_batches < 0:
                raise DataError("a file has gone")
        return torch.stack([torch.from_numpy(draws(0, epoch, index).normal(size=3)).float() for index in indices])


class Curve(Task):
    def __init__(self, dropout, lr):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.lr = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1)), lr

    def forward(self, x):
        return {"loss": (self.layers(x)[:, 0] - x.prod(1)).square().mean()}

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), self.lr, momentum=0.9)


def train(folder, examples, dropout=0.0, **given):
    settings = ToySettings(
        run_dir=folder, epochs=3, batch_size=7, device="cpu", precision="fp32", **{"workers": 0, "lr": 0.05} | given
    )
    task = Curve(dropout, settings.lr)
    with start_run(settings, Dataset("points", [])) as run:
        loop.fit(task, examples, run, settings)
    return task.state_dict(), run.history


def test_two_processes_take_the_steps_of_one(tmp_path):
    weights, history = train(tmp_path / "one", Points())
    shared_weights, shared_history = train(tmp_path / "two", Points(), devices=2, micro_batch=2)
    torch.testing.assert_close(shared_weights, weights, atol=1e-6, rtol=0)
    assert [row["loss"] for row in shared_history] == pytest.approx([row["loss"] for row in history], abs=1e-6)


@pytest.mark.parametrize("good_batches", [0, 3, 4, 6, 11])
def test_a_run_resumes_from_any_step_to_the_bit(tmp_path, monkeypatch, good_batches):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    weights, history = train(tmp_path / "unbroken", Points(), dropout=0.3)
    with pytest.raises(DataError):
        train(tmp_path / "broken", Points(good_batches), dropout=0.3)
    resumed_weights, resumed_history = train(tmp_path / "broken", Points(12 - good_batches), dropout=0.3)
    torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)
    assert resumed_history == history


def test_a_workers_error_arrives_as_it_was_raised(tmp_path):
    with pytest.raises(DataError, match=r"^a file has gone$"):
        train(tmp_path, Points(2), workers=1)


def test_divergence_stops_the_run_and_is_not_saved(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        train(tmp_path, Points(), lr=1e3)
    assert all(row["loss"] < float("inf") for row in Run(tmp_path).history)
