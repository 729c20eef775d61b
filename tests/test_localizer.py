"""Training the localizer, and using the run afterwards."""

import json
import shutil

import numpy as np
import pytest
import torch
from matplotlib.image import BboxImage
from planted import STEP, WIDTH, planted_rows, quick_settings, write_planted

from vidbench.core.errors import DataError, RunError, SettingsError
from vidbench.data.demo import write_demo
from vidbench.methods.load import load_model
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train
from vidbench.metrics.detection_scores import score_localization
from vidbench.widgets.show import show


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_planted(tmp_path_factory.mktemp("planted")).parent


@pytest.fixture(scope="module")
def run(folder):
    return train(LocalizerSettings(**quick_settings(folder)))


def write_labels(folder, path):
    """The planted videos as a table of labels, with no times at all."""
    database = json.loads((folder / "annotations.json").read_text())["database"]
    labels = {name: "".join({a["label"] for a in video["annotations"]}) for name, video in database.items()}
    rows = [f"{name},{video['subset']},{labels[name]}" for name, video in database.items()]
    path.write_text("\n".join(["video,split,label", *rows]))
    return path


def test_it_finds_planted_actions_and_its_files_score_the_same(folder, run, tmp_path):
    metrics = run.metrics
    assert metrics["test"]["average_mAP"] > 0.9 and metrics["baseline"]["average_mAP"] < 0.2
    assert score_localization(folder / "annotations.json", run.path / "predictions.json").ap == metrics["test"]["ap"]

    result = load_model(run).predict(features=folder / "features/video_30.npy")
    assert result.entry() == run.predictions["results"]["video_30"]
    assert [action.text for action in result.actions] == ["dive", "dive"]
    for name in ("result.json", "result.csv"):
        result.save(tmp_path / name)
        assert score_localization(folder / "annotations.json", tmp_path / name, tiou="0.5").ap["dive"] == [0.5]


def test_training_never_reads_times(folder, run, tmp_path):
    changed = json.loads((folder / "annotations.json").read_text())
    for video in changed["database"].values():
        if video["subset"] != "validation":
            video["annotations"] = [each | {"segment": [0, 1]} for each in video["annotations"]]
    (tmp_path / "changed.json").write_text(json.dumps(changed))
    other = train(LocalizerSettings(**quick_settings(folder, data=tmp_path / "changed.json", run_dir=tmp_path / "run")))
    torch.testing.assert_close(other.weights(), run.weights(), rtol=0, atol=0)


def test_with_no_times_it_takes_the_same_steps_and_picks_by_classification(folder, run, tmp_path):
    table = write_labels(folder, tmp_path / "labels.csv")
    untimed = train(
        LocalizerSettings(**quick_settings(folder, data=table, feature_step=STEP, run_dir=tmp_path / "run"))
    )
    assert [row["loss"] for row in untimed.history] == [row["loss"] for row in run.history]
    assert "average_mAP" not in untimed.metrics["test"] and "validation/classification_mAP" in untimed.history[-1]
    assert untimed.metrics["test"]["classification_mAP"] == 1 > untimed.metrics["baseline"]["classification_mAP"]
    assert score_localization(folder / "annotations.json", untimed.predictions).average_map > 0.9
    assert show(untimed).view.player.tracks[-1].title == "proposals"


@pytest.mark.parametrize(
    ("changes", "absent"),
    [
        ({"preset": "paper-thumos14", "contrast_weight": 0}, {"contrast", "stillness"}),
        ({"preset": "paper-activitynet", "guide_weight": 0, "mining_threshold": 0.5}, {"guide", "stillness"}),
        ({"context_branch": False, "hidden_layers": 1, "snippets": 1, "precision": "bf16"}, set()),
    ],
)
def test_presets_and_ablations_train(folder, tmp_path, changes, absent):
    ablated = train(LocalizerSettings(**quick_settings(folder, run_dir=tmp_path, epochs=1, **changes)))
    [row] = ablated.history
    assert {"guide", "contrast", "stillness"} - row.keys() == absent and np.isfinite(row["loss"])
    branches = load_model(ablated).predict(features=np.ones((3, WIDTH))).activations.attention.shape[1]
    assert branches == 2 + changes.get("context_branch", True)


def test_one_snippet_three_hours_and_no_action(run):
    model, rng = load_model(run), np.random.default_rng(1)
    [only] = model.predict(features=planted_rows(rng, 1, [(1, 0, 1)]), duration=0.4).actions
    assert only[:3] == (0, 0.4, "jump")

    starts = np.arange(100, 21_600, 1000)
    hours = model.predict(features=planted_rows(rng, 21_600, [(2, start, start + 8) for start in starts]))
    throws = [action.start for action in hours.actions if action.text == "throw"]
    assert len(hours.actions) <= len(starts) + 3
    assert np.abs(np.subtract.outer(starts * STEP, throws)).min(1).max() < 1.5

    idle = model.predict(features=planted_rows(rng, 60, []))
    assert idle.actions == [] and len(idle.proposals) == 1  # the best guess, however weak
    assert np.isfinite(model.predict(features=np.full((5, WIDTH), 1e6)).activations.cas).all()


def test_mistakes_are_named(folder, run, tmp_path):
    model = load_model(run)
    with pytest.raises(RunError, match="imported features"):
        model.predict("clip.mp4")
    with pytest.raises(SettingsError, match="Did you mean 'nms_sigma'"):
        model.predict(features=np.ones((3, WIDTH)), nms_sigam=1)
    (tmp_path / "names.csv").write_text("video,caption\n" + "".join(f"video_{n},a video\n" for n in range(9)))
    with pytest.raises(DataError, match="have no labels"):
        train(LocalizerSettings(**quick_settings(folder, data=tmp_path / "names.csv", feature_step=STEP)))


def test_a_moved_run_predicts_from_a_raw_video(tmp_path, monkeypatch):
    table = write_demo(tmp_path / "data", "untrimmed", (2, 0, 1))
    settings = {"features": "appearance", "feature_step": 1, "epochs": 2, "validation_fraction": 0, "least_score": 0}
    trained = train(LocalizerSettings(data=table, run_dir=tmp_path / "run", **settings))
    [(video_id, expected)] = trained.predictions["results"].items()
    video = shutil.move(tmp_path / f"data/videos/{video_id}.mp4", tmp_path / "été à la plage.mp4")
    shutil.rmtree(tmp_path / "data")
    moved = shutil.move(trained.path, tmp_path / "elsewhere")
    monkeypatch.setenv("VIDBENCH_CACHE", str(tmp_path / "empty cache"))

    result = load_model(moved).predict(video)
    assert result.video_id == "été à la plage" and expected and result.entry() == expected
    figure = show(result, view="mined snippets").figure()
    assert len(figure.findobj(BboxImage)) > 8  # the strip, and the thumbnails
    with pytest.raises(DataError, match="Say where it is"):
        show(moved)
