"""Predicting, comparing and ablating, on a small real run of each method."""

import csv
import io
import json
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs import METHODS
from markdown_it import MarkdownIt

import vidbench.methods
from vidbench.cli.main import main
from vidbench.core.errors import RunError
from vidbench.core.results import from_cell
from vidbench.data.load import load_dataset
from vidbench.experiments.ablation import Ablation
from vidbench.experiments.comparison import Comparison
from vidbench.experiments.demo import Demo
from vidbench.experiments.runs import method_module, scores_of
from vidbench.experiments.settings import AblationSettings
from vidbench.experiments.tables import Table
from vidbench.experiments.workflows import workflows
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train as train_localizer
from vidbench.training.runs import Run, refuse_other_settings
from vidbench.widgets.comparison import ComparisonView
from vidbench.widgets.predictions import show_predictions

RELEASED = Path(__file__).parent / "format_1"
DEMOS = {
    "vctn": "clips",
    "localizer": "untrimmed",
    "mivc": "clips",
    "masked_transformer": "untrimmed",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory, private_cache):
    return Demo(run_dir=tmp_path_factory.mktemp("runs"), quick=True)


@pytest.fixture(scope="module", params=DEMOS)
def run(request, demo):
    method, videos = request.param, DEMOS[request.param]
    settings = demo.settings(method_module(method, "ablations").SETTINGS, videos)
    return method_module(method, "train").train(settings, demo.videos(videos))


@pytest.fixture(scope="module")
def videos(demo, tmp_path_factory):
    """Two new videos with one name, in folders with awkward names."""
    folder = tmp_path_factory.mktemp("new")
    for day, record in zip(["lundi matin", "=été"], demo.videos("clips").records, strict=False):
        (folder / day).mkdir()
        shutil.copy(record.path, folder / day / "prise n°1.MP4")
    return folder


@pytest.fixture
def command(capsys):
    """Runs `vidbench` in this process, and gives its exit status, output and errors."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return call


def test_every_method_has_the_modules_and_notebook_that_the_workbench_looks_for():
    for method in (module.name for module in pkgutil.iter_modules(vidbench.methods.__path__) if module.ispkg):
        assert method_module(method, "ablations").SETTINGS.method == method
        assert callable(method_module(method, "rescore").rescore) and callable(method_module(method, "predict").load)
        assert callable(method_module(method, "train").train) and f"train_{method}" in workflows()


def test_predicting_imports_no_library_that_only_training_or_drawing_needs():
    code = "; ".join(["import sys", *(f"import vidbench.methods.{method}.predict" for method in METHODS)])
    code += "; print({'accelerate', 'matplotlib', 'pandas', 'timm'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_help_imports_nothing_heavy():
    code = "import sys, vidbench.cli.main; print(sorted({'numpy', 'pydantic', 'torch', 'av'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_opening_a_run_imports_nothing_heavy():
    heavy = {"accelerate", "matplotlib", "pandas", "torch"}
    code = "import sys; from vidbench.training.runs import Run; Run(sys.argv[1]).history"
    code += f"; print({heavy} & sys.modules.keys())"
    done = subprocess.run([sys.executable, "-c", code, RELEASED / "mivc"], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"


@pytest.mark.parametrize("method", METHODS)
def test_a_released_run_has_a_value_for_every_setting_and_keeps_it(method):
    """A new setting needs an entry in `training.format.ADDED_SETTINGS`."""
    run, kind = Run(RELEASED / method), method_module(method, "ablations").SETTINGS
    assert run.settings.keys() == kind.model_fields.keys() - {"run_dir"}
    given = {"run_dir": run.path, "data": run.settings["data"], "preset": run.settings["preset"]}
    refuse_other_settings(run, kind(**given))
    if method == "masked_transformer":
        with pytest.raises(RunError, match="mask was 'gated' and is now 'binary'"):
            refuse_other_settings(run, kind(**given, mask="binary"))


def test_a_moved_run_predicts_in_every_format(run, demo, videos, command, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "moved", ignore=shutil.ignore_patterns("checkpoint"))
    status, printed, _ = command("predict", moved, videos)
    assert status == 0 and list(json.loads(printed)) == ["=été/prise n°1", "lundi matin/prise n°1"]

    assert command("predict", moved, videos, "--out", tmp_path / "all.CSV")[:2] == (0, "")
    header, *rows = csv.reader((tmp_path / "all.CSV").read_text("utf-8-sig").splitlines())
    assert header[:3] == ["video", "start", "end"]
    assert {row[0] for row in rows} <= {"'=été/prise n°1", "lundi matin/prise n°1"}

    assert command("predict", moved, videos, "--format", "vtt", "--out", f"{tmp_path}/subs/")[0] == 0
    assert (tmp_path / "subs/lundi matin/prise n°1.vtt").read_text("utf-8").startswith("WEBVTT")

    status, printed, said = command("predict", moved, demo.videos("untrimmed").records[0].path, "--proposals", 25)
    if run.method == "masked_transformer":
        assert [len(events) for events in json.loads(printed).values()] == [25]
    else:
        assert status == 1 and "does not take proposals" in said


def test_a_broken_video_costs_only_its_own_result(demo, videos, command, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    status, printed, said = command("predict", demo.localizer().path, tmp_path / "broken.mp4", videos / "=été")
    assert status == 1 and list(json.loads(printed)) == ["prise n°1"]
    assert "1 of the 2 videos" in said and "broken.mp4" in said


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """Runs of the localizer on imported features of videos with labels and no times, and the features' folder."""
    folder, rng = tmp_path_factory.mktemp("imported"), np.random.default_rng(0)
    (folder / "features").mkdir()
    for number in range(20):
        np.save(folder / f"features/v{number}.npy", rng.normal(number % 2 / 4, size=(20, 6)))
    (folder / "labels.csv").write_text("video,label\n" + "".join(f"v{n},{'ab'[n % 2]}\n" for n in range(20)))
    shared = {"data": folder / "labels.csv", "features": folder / "features", "feature_step": 1, "test_fraction": 0.5}
    runs = [
        train_localizer(
            LocalizerSettings(**shared, epochs=1, least_score=0, seed=seed, run_dir=folder / f"seed-{seed}")
        )
        for seed in (0, 1)
    ]
    return runs, folder / "features"


def test_a_run_on_imported_features_predicts_from_features(imported, videos, command):
    (run, _), features = imported
    status, _, said = command("predict", run.path, videos)
    assert status == 1 and "trained on imported features" in said

    by_name = json.loads(command("predict", run.path, "v3", "v4.mp4", "--features", features)[1])
    alone = json.loads(command("predict", run.path, "--features", features / "v3.npy")[1])
    assert alone == {"v3": by_name["v3"]} and by_name["v3"] != by_name["v4"]

    status, _, said = command("predict", run.path, "v3", "v4", "--features", features / "v3.npy")
    assert status == 1 and "is named after v4" in said


def test_recounted_scores_are_the_reported_ones(run, tmp_path):
    twin = shutil.copytree(run.path, tmp_path / "twin")
    comparison = Comparison([run, twin], resamples=100)
    rows, reported = comparison.differences().rows, scores_of(run, "test")
    assert {row["score"] for row in rows} == reported.keys() - {"classification_mAP", "SODA_c_predicted_only"}
    for row in rows:
        assert row["value"].value == pytest.approx(reported[row["score"]], abs=1e-9)
        assert (row["low"].value, row["high"].value, row["verdict"]) == (0, 0, "unclear")

    view = ComparisonView(comparison)
    assert [track.title for track in view.body.view.player.tracks][-2:] == list(comparison.runs)
    if run.method in ("localizer", "mivc", "masked_transformer"):  # whose predictions have times or captions
        theirs = show_predictions(load_dataset(run.settings["data"]), run.path / "predictions.json")
        assert len(theirs.list.options) == len(run.splits["test"]) and theirs.view.figure().axes


def test_perfect_predictions_are_higher_and_changed_annotations_are_noticed(demo, tmp_path):
    run = demo.localizer()
    perfect = Path(shutil.copytree(run.path, tmp_path / "perfect"))
    results = {
        record.id: [{"label": each.label, "score": 1, "segment": [each.start, each.end]} for each in record.segments]
        for record in demo.videos("untrimmed").split("test")
    }
    (perfect / "predictions.json").write_text(json.dumps({"results": results}))
    table = Comparison([run, perfect], resamples=100).differences()
    first = table.rows[0]
    assert (first["score"], first["value"].value, first["verdict"]) == ("average_mAP", pytest.approx(1), "higher")
    assert first["low"].value < first["difference"].value < first["high"].value
    assert "perfect reported other values of average_mAP" in table.notes[-1]


def test_runs_with_different_test_sets_are_paired_on_the_videos_they_share(imported):
    runs, _ = imported
    shared = set(runs[0].splits["test"]) & set(runs[1].splits["test"])
    comparison = Comparison(runs, resamples=100)
    assert comparison.differing_settings() == ["seed"] and "same test videos" in comparison.scores().notes[-1]
    assert set(comparison.pair("seed-0", "seed-1").other.videos) == shared
    assert [row["score"] for row in comparison.differences().rows] == ["classification_mAP"]
    assert f"{len(shared)} can be paired" in comparison.differences().notes[-1]


@given(st.text("ab w.:/_*`[]()<>|~&$#@!\\=+-'\",;é日", min_size=1, max_size=12).map(str.strip))
def test_any_text_survives_csv_and_markdown(text):
    table = Table("title", [{"name": text, "n": 1}])
    assert from_cell(list(csv.reader(io.StringIO(table.to_csv())))[1][0]) == text
    cell = [token for token in MarkdownIt("js-default").parse(table.to_markdown()) if token.type == "inline"][3]
    assert {child.type for child in cell.children} <= {"text"}
    assert "".join(child.content for child in cell.children) == " ".join(text.split())


def test_an_ablation_survives_failures_and_resumes(demo, tmp_path, monkeypatch):
    folder = tmp_path / "{odd} name"
    given = {"run_dir": folder, "fixed": demo.choices(LocalizerSettings, "untrimmed")}
    given["grid"] = [{"features": "apearance"}, {"width": -1}, {"width": 8}]
    ablation = Ablation(AblationSettings(**given, seeds=0))
    ablation.run()
    misspelt, invalid, trained = csv.DictReader((folder / "trials.csv").read_text("utf-8-sig").splitlines())
    assert "Did you mean 'appearance'?" in misspelt["state"] and "width is -1" in invalid["state"]
    reported = json.loads((folder / trained["folder"] / "metrics.json").read_text())["test"]["average_mAP"]
    assert float(trained["average_mAP"]) == pytest.approx(100 * reported)
    assert "Left out" in (folder / "scores.tex").read_text("utf-8")
    cells = nbformat.read(folder / trained["folder"] / "train.ipynb", 4).cells
    [view] = [cell for cell in cells if cell.source == "show(run)"]
    assert any("image/png" in output.get("data", {}) for output in view.outputs)

    started = []

    def killed(_notebook, _output, parameters, **_options):
        started.append((parameters["width"], parameters["seed"]))
        raise RuntimeError("Kernel died")

    monkeypatch.setattr(papermill, "execute_notebook", killed)
    grown = Ablation(AblationSettings(**given | {"grid": {"width": [16, 8]}}, seeds="0,1"))
    grown.run()
    assert started == [(16, 0), (16, 1), (8, 1)] and [row["seeds"] for row in grown.scores().rows] == [0, 1]
    with pytest.raises(RunError, match=r"Every trial .* failed\. The first: RuntimeError: Kernel died"):
        Ablation(AblationSettings(**given | {"grid": {"width": 4}})).run()
