"""SIGKILL at random moments. VIDBENCH_KILLS=15 makes that many kills of each trainer, and `pytest -s` lists them."""

import os
import random
import time

import pytest
import tiny
from jobs import Job, wait_until
from safetensors import safe_open
from safetensors.torch import load_file

from vidbench.features.extract import ExtractionSettings, extract_features
from vidbench.training import loop
from vidbench.training.checkpoints import latest
from vidbench.training.tensors import read_tensors

KILLS = int(os.environ.get("VIDBENCH_KILLS", "2"))


def work(trainer, folder):
    """Do or resume the work, and return the CPU time that this process has used."""
    # After every step, so that many kills fall in the middle of a write.
    loop.CHECKPOINT_SECONDS = loop.EPOCH_CHECKPOINT_SECONDS = 0
    if trainer == "extraction":
        given = {"features": "appearance + motion", "feature_step": 0.5, "device": "cpu", "workers": 1}
        extract_features(ExtractionSettings(data=tiny.table("clips"), features_dir=folder, **given))
    else:
        tiny.train(trainer, folder)
    return time.process_time()


def contents(folder):
    """What every file holds: weights, the optimiser's moments, the history, scores and predictions."""

    def read(file):
        if file.suffix != ".safetensors":
            return file.read_bytes()
        with safe_open(file, "pt") as opened:  # the order of its header's keys varies
            return opened.metadata(), {name: x.double().numpy().tobytes() for name, x in load_file(file).items()}

    files = (file for file in folder.rglob("[!.]*") if file.is_file() and file.parent.name != ".locks")
    return {str(file.relative_to(folder)): read(file) for file in files}


def how_far(folder):
    stages = {stage: latest(folder / f"checkpoint/{stage}.safetensors") for stage in ("train", "finetune", "scst")}
    steps = [f"{stage} step {read_tensors(file)[1]['step']}" for stage, file in stages.items() if file]
    return ", ".join([*steps, f"{len(contents(folder))} files"])


@pytest.mark.parametrize("trainer", [*tiny.TRAINERS, "extraction"])
def test_a_killed_run_ends_as_an_unbroken_one(trainer, tmp_path):
    Job(work, trainer, tmp_path / "cold").result()  # fills the caches, whose time should not count
    seconds = Job(work, trainer, tmp_path / "unbroken").result()
    expected = contents(tmp_path / "unbroken")
    assert contents(tmp_path / "cold") == expected

    rng, kills = random.Random(trainer), 0
    while kills < KILLS:
        moment = rng.uniform(0.1, 1) * seconds  # in CPU time, so that a busy machine doesn't bring them all forward
        job = Job(work, trainer, folder := tmp_path / f"killed at {moment}")
        wait_until(lambda job=job, moment=moment: job.cpu_seconds() >= moment)
        if job.kill():
            kills += 1
            print(f"{trainer} killed at {moment / seconds:.0%} of {seconds:.2f} s: {how_far(folder)}")
            Job(work, trainer, folder).result()
            assert contents(folder) == expected
