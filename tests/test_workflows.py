"""The workflow notebooks as papermill runs them, and the state of every notebook in the repository."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest

from vidbench.data.demo import write_demo

NOTEBOOKS = Path(__file__).parents[1] / "nbs"
WITH_SETTINGS = [path for path in sorted(NOTEBOOKS.glob("*.ipynb")) if "notebook_settings(" in path.read_text("utf-8")]


def run_notebook(name, folder, **parameters):
    options = [str(word) for pair in parameters.items() for word in ("-p", *pair)]
    command = [sys.executable, "-m", "papermill", NOTEBOOKS / f"{name}.ipynb", "out.ipynb", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("path", WITH_SETTINGS, ids=lambda path: path.stem)
def test_the_parameters_cell_lists_every_setting_and_no_default(path):
    source = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    name = re.search(r"notebook_settings\(\s*(\w+)", source)[1]
    module = re.search(rf"from (\S+) import .*\b{name}\b", source)[1]
    declared = papermill.inspect_notebook(path)
    assert declared.keys() == getattr(importlib.import_module(module), name).model_fields.keys()
    assert {each["default"] for each in declared.values()} == {"None"}
    assert "\n# Parameters\n" in source


def test_notebooks_are_small_and_hold_no_widget_state():
    for path in [*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("lib/**/[!.]*.ipynb")]:
        assert path.stat().st_size < 300_000, path
        assert "widgets" not in json.loads(path.read_bytes())["metadata"], path


def test_a_misspelt_parameter_stops_the_run_before_any_work(tmp_path):
    done = run_notebook("train_vctn", tmp_path, segmnets=8, epochs=0)
    assert done.returncode != 0 and not (tmp_path / "runs").exists()
    assert "Did you mean 'segments'?" in done.stderr and "epochs is 0, but it should be greater than 0" in done.stderr


def test_papermill_trains_vctn_and_leaves_pictures_and_scores(tmp_path):
    table = write_demo(tmp_path / "data", "clips", (8, 4, 4))
    done = run_notebook("train_vctn", tmp_path, data=table, epochs=2, flip="false", frame_size="48,64")
    assert done.returncode == 0, done.stderr
    assert "linear_top1" in done.stderr  # the scores reach the terminal too

    [run_dir] = (tmp_path / "runs").glob("vctn-*")
    settings = json.loads((run_dir / "settings.json").read_text())["settings"]
    assert (settings["preset"], settings["flip"], settings["frame_size"]) == ("small", False, [48, 64])
    cells = nbformat.read(tmp_path / "out.ipynb", 4).cells
    shown = {cell.source: [out.get("data", {}) for out in cell.outputs] for cell in cells if cell.cell_type == "code"}
    for call in ("plot_views(", "run = run_experiment(", "plot_confusion(", "show(run)"):
        assert any("image/png" in data for source in shown if call in source for data in shown[source]), call
    assert "baseline" in shown["run"][0]["text/html"]
