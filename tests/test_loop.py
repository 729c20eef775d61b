"""The training loop in one process: resuming, the failures of a long run, compiling and tracking."""

import errno
import os
import resource
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from jobs import Job, has_ended, wait_until
from toy import STEPS_PER_EPOCH, Points, assert_same_training, train

from vidbench.core.errors import DataError, RunError, SettingsError
from vidbench.training import loop
from vidbench.training.checkpoints import latest
from vidbench.training.runs import Run
from vidbench.training.tensors import read_tensors


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), dropout=0.3)


def assert_resumes(folder, unbroken, *, from_step):
    assert read_tensors(latest(folder / "checkpoint/train.safetensors"))[1]["step"] == from_step
    assert train(folder, dropout=0.3) == unbroken


def fail(error):
    raise error


def failing_after(good_batches, error):
    batches = iter(range(good_batches + 1))
    return Points(lambda: next(batches) == good_batches and fail(error), trouble_from=0)


@pytest.mark.parametrize("good_batches", [0, 3, 4, 6, 11])
def test_an_interrupted_cell_goes_on_from_its_step_to_the_bit(tmp_path, monkeypatch, unbroken, good_batches):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, failing_after(good_batches, KeyboardInterrupt()), dropout=0.3)
    assert train(tmp_path, failing_after(12 - good_batches, AssertionError("a step again")), dropout=0.3) == unbroken


def test_brief_epochs_share_a_checkpoint(tmp_path, monkeypatch, unbroken):
    saved, save = [], loop.save_checkpoint
    monkeypatch.setattr(loop, "EPOCH_CHECKPOINT_SECONDS", 3600)
    monkeypatch.setattr(loop, "save_checkpoint", lambda *parts: saved.append(parts[-1].step) or save(*parts))
    assert train(tmp_path, dropout=0.3) == unbroken and saved == [3 * STEPS_PER_EPOCH]


def test_a_run_resumes_as_it_began_after_its_preset_has_changed(tmp_path, monkeypatch):
    kind = tiny.TRAINERS["localizer"][1]
    first = tiny.train("localizer", tmp_path, epochs=1)
    history = first.history
    monkeypatch.setattr(kind, "presets", {"small": {"lr": 0.25, "context_branch": False}})
    assert tiny.train("localizer", tmp_path, epochs=1).history == history
    with pytest.raises(RunError, match=r"because lr was \S+ and is now 0.25\. "):
        tiny.train("localizer", tmp_path, epochs=1, lr=0.25)


def test_a_workers_error_arrives_as_it_was_raised(tmp_path):
    with pytest.raises(DataError, match=r"^a file has gone$"):
        train(tmp_path, Points(partial(fail, DataError("a file has gone"))), workers=1)


def die_once_saved(folder):
    wait_until((folder / "history.jsonl").exists)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_dead_worker_is_explained(tmp_path, unbroken):
    with pytest.raises(RunError, match=r"prepares batches died.*Lower workers"):
        Job(train, tmp_path, Points(partial(die_once_saved, tmp_path)), dropout=0.3, workers=1).result()
    assert_resumes(tmp_path, unbroken, from_step=STEPS_PER_EPOCH)


def test_a_run_dir_is_held_until_its_process_dies_and_no_longer(tmp_path, unbroken):
    job = Job(train, tmp_path, Points(partial(time.sleep, 600)), dropout=0.3, workers=2)
    wait_until((tmp_path / "history.jsonl").exists)
    workers = job.status.children()
    try:
        with pytest.raises(RunError, match="Another process is training"):
            train(tmp_path)
    finally:
        job.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    assert len(workers) == 2
    assert_resumes(tmp_path, unbroken, from_step=STEPS_PER_EPOCH)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))  # a write stops part-way, as on a disk that fills


def test_a_checkpoint_that_does_not_fit_leaves_the_last_one(tmp_path, unbroken):
    with pytest.raises(RunError, match=r"train.safetensors cannot be written.*Free some space"):
        Job(train, tmp_path, Points(limit_file_size), dropout=0.3).result()
    assert [file.name for file in (tmp_path / "checkpoint").iterdir()] == ["train.safetensors"]
    assert_resumes(tmp_path, unbroken, from_step=STEPS_PER_EPOCH)


def test_a_history_that_does_not_fit_is_made_up_on_resuming(tmp_path, unbroken):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunError, match="The disk is full"):
        full = OSError(errno.ENOSPC, "No space left on device")
        train(tmp_path, Points(lambda: patch.setattr(Path, "write_text", lambda *_, **__: fail(full))), dropout=0.3)
    assert len(Run(tmp_path).history) == 1
    assert_resumes(tmp_path, unbroken, from_step=2 * STEPS_PER_EPOCH)


def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(tmp_path, unbroken):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, failing_after(9, KeyboardInterrupt()), dropout=0.3)
    checkpoint = tmp_path / "checkpoint/train.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-4] + b"\0\0\0\0")
    with pytest.raises(RunError, match=r"train.safetensors is .*damaged.*Delete it.*resumes from the one before"):
        train(tmp_path, dropout=0.3)
    checkpoint.unlink()
    assert_resumes(tmp_path, unbroken, from_step=STEPS_PER_EPOCH)


@pytest.mark.parametrize("workers", [0, 1])
def test_running_out_of_memory_names_the_setting(tmp_path, unbroken, workers):
    before = psutil.Process().children()
    with pytest.raises(RunError, match=r"Memory ran out. Set micro_batch") as raised:
        train(tmp_path, Points(partial(torch.empty, 2**58)), dropout=0.3, workers=workers)
    assert raised.traceback and psutil.Process().children() == before  # a kept traceback keeps no worker
    assert_resumes(tmp_path, unbroken, from_step=STEPS_PER_EPOCH)


@pytest.mark.parametrize("trainer", tiny.TRAINERS)
def test_divergence_stops_every_trainer_and_is_never_saved(tmp_path, trainer):
    with pytest.raises(RunError, match=r"diverged.*lower lr"):
        tiny.train(trainer, tmp_path, **{"scst_lr" if trainer == "scst" else "lr": 1e37})
    for file in tmp_path.glob("checkpoint/*"):
        assert all(x.isfinite().all() for x in read_tensors(file)[0].values())


def test_a_finished_run_is_never_overwritten(tmp_path):
    pretrained, evaluated = (tiny.train(name, tmp_path / name, epochs=1) for name in ("vctn", "finetune"))
    weights = (pretrained.path / "weights.safetensors").read_bytes()
    for trainer, other in [("vctn", evaluated), ("finetune", pretrained)]:
        with pytest.raises(RunError, match="holds another kind of run"):
            tiny.train(trainer, other.path, epochs=1)
    shutil.rmtree(pretrained.path / "checkpoint")
    with pytest.raises(RunError, match="is finished, and has no checkpoint"):
        tiny.train("vctn", pretrained.path, epochs=1)
    assert (pretrained.path / "weights.safetensors").read_bytes() == weights


def test_a_compiled_step_is_the_plain_one(tmp_path):
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        compiled = train(tmp_path / "compiled", torch_compile=True)
    assert len(graphs) == 1
    assert_same_training(compiled, train(tmp_path / "plain"))


def test_tensorboard_gets_every_epoch_across_a_resume(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, failing_after(5, KeyboardInterrupt()), tracker="tensorboard")
    _, history = train(tmp_path, tracker="tensorboard")
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")
    assert {event.step: event.value for event in logged} == pytest.approx({row["step"]: row["loss"] for row in history})


def test_a_tracker_that_is_not_installed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(SettingsError, match="pip install wandb"):
        train(tmp_path, tracker="wandb")
