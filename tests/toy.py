"""The smallest method that exercises the training loop, with examples that can be made to misbehave."""

from typing import ClassVar

import torch
from torch import nn

from vidbench.data.records import Dataset
from vidbench.training import loop
from vidbench.training.loop import fit
from vidbench.training.runs import start_run
from vidbench.training.settings import TrainingSettings
from vidbench.training.task import Task, draws

STEPS_PER_EPOCH = 4
loop.EPOCH_CHECKPOINT_SECONDS = 0  # these epochs take milliseconds, and tests break in after the first


class ToySettings(TrainingSettings):
    method: ClassVar = "toy"


class Points:
    """Thirty random points. From the epoch `trouble_from` on, `trouble()` is called before each batch."""

    def __init__(self, trouble=None, trouble_from=1):
        self.trouble, self.trouble_from = trouble, trouble_from

    def __len__(self):
        return 30

    def batch(self, indices, epoch):
        if self.trouble and epoch >= self.trouble_from:
            self.trouble()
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


def train(folder, examples=None, dropout=0.0, stages=("train",), **given):
    """The weights, as lists, and the history of three epochs of each stage."""
    usual = {"epochs": 3, "batch_size": 7, "lr": 0.05, "device": "cpu", "precision": "fp32", "workers": 0}
    settings = ToySettings(run_dir=folder, **usual | given)
    task = Curve(dropout, settings.lr)
    with start_run(settings, Dataset("points", [])) as run:
        for stage in stages:
            fit(task, examples or Points(), run, settings, stage=stage)
    return torch.cat([weight.flatten() for weight in task.parameters()]).tolist(), run.history


def assert_same_training(found, expected):
    """The results of two calls to `train` differ only in rounding."""
    (weights, history), (expected_weights, expected_history) = found, expected
    torch.testing.assert_close(weights, expected_weights, atol=1e-6, rtol=0)
    torch.testing.assert_close(
        *([row["loss"] for row in rows] for rows in (history, expected_history)), atol=1e-6, rtol=0
    )
