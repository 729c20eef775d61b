"""`format_1` holds a run of each method and a feature store, as format version 1 wrote them, on synthetic videos.

Every later release must open them and predict the same. Never write them again: a new format gets a folder of its own.
"""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from jobs import METHODS

from vidbench.core.errors import DataError, RunError
from vidbench.data.records import Dataset, Record
from vidbench.features.load import open_features
from vidbench.methods.load import load_model
from vidbench.methods.vctn.experiment import prepare
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.methods.vctn.task import PretrainingTask
from vidbench.training.checkpoints import load_checkpoint
from vidbench.training.runs import Run

KEPT = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("method", METHODS)
def test_a_run_predicts_what_it_did(method):
    run, given = Run(KEPT / method), {} if method == "vctn" else {"features": KEPT / "store"}
    assert run.history and run.splits["test"] and run.predictions and "baseline" in repr(run)
    cues = load_model(run, "cpu").predict(KEPT / "clip.mp4", **given).cues()[:3]
    expected = json.loads((KEPT / "expected.json").read_text())[method]
    assert expected and [list(cue) for cue in cues] == [pytest.approx(cue, abs=0.01) for cue in expected]


def test_a_checkpoint_still_loads():
    settings = VCTNSettings(**Run(KEPT / "vctn").settings)
    experiment = prepare(settings, Dataset("two", [Record(name, split="train") for name in "ab"]))
    task = PretrainingTask(experiment.model, experiment)
    optimizer = task.optimizer()
    assert load_checkpoint(KEPT / "vctn/checkpoint/train.safetensors", task, optimizer).step == 3
    assert all(optimizer.state[weight]["exp_avg"].shape == weight.shape for weight in task.parameters())


def test_the_store_opens():
    features = open_features(KEPT / "store")["clip"]
    assert list(features.streams) == ["appearance", "motion"] and features.edges.tolist() == list(range(9))


@pytest.mark.parametrize(
    ("file", "read", "error"),
    [
        ("vctn/settings.json", load_model, RunError),
        ("mivc/feature_source/source.json", load_model, DataError),
        ("store/recipe.json", open_features, DataError),
    ],
)
def test_a_later_format_is_refused_by_name(tmp_path, file, read, error):
    name = file.split("/")[0]
    folder = shutil.copytree(KEPT / name, tmp_path / name)
    (tmp_path / file).write_text('{"format_version": 2, "all else": "has changed"}')
    with pytest.raises(error, match=rf"{name}.* has format version 2.*Upgrade vidbench"):
        read(folder)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("vctn/weights.safetensors", load_model),
        ("vctn/embeddings.safetensors", load_model),
        ("store/motion/clip.safetensors", open_features),
    ],
)
def test_a_pickle_in_place_of_tensors_is_never_run(tmp_path, file, read):
    name = file.split("/")[0]
    folder = shutil.copytree(KEPT / name, tmp_path / name)
    (tmp_path / file).write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    with pytest.raises((RunError, DataError), match="damaged"):
        read(folder)
    assert not (tmp_path / "ran").exists()
