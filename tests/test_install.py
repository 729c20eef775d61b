"""The built wheel, in a new environment outside the checkout.

So that torch is not downloaded again, that environment borrows its dependencies from the one that runs the tests. Only
vidbench itself is installed in it. The first test makes up for that: the wheel must ask for all that it imports.
"""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vidbench.experiments.demo import Demo
from vidbench.methods.localizer.settings import LocalizerSettings

ROOT = Path(__file__).parents[1]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The paths of an environment with the wheel, which is built by way of the source archive."""
    source, home = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("environment")
    for name in ("settings.ini", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for name in ("vidbench", "nbs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "lib", "runs"))
    call(sys.executable, "-m", "build", "--no-isolation", cwd=source)

    venv.create(home, symlinks=True)
    paths = {name: Path(path) for name, path in sysconfig.get_paths("venv", {"base": home, "platbase": home}).items()}
    [wheel] = source.glob("dist/*.whl")
    pip = [sys.executable, "-m", "pip", "--python", paths["scripts"] / "python"]
    call(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel, cwd=home)
    (paths["purelib"] / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return paths


def test_the_wheel_requires_everything_that_it_imports(installed):
    [wheel] = metadata.distributions(path=[str(installed["purelib"])])
    required, waiting = set(), list(wheel.requires)
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in required and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            required.add(name)
            waiting += metadata.requires(name) or []

    imported = set()
    for module in (installed["purelib"] / "vidbench").rglob("*.py"):
        for node in ast.parse(module.read_bytes()).body:  # an optional package is imported inside a function
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = metadata.packages_distributions()
    outside = imported - sys.stdlib_module_names - {"vidbench"}
    assert "torch" in outside
    assert not [name for name in outside if required.isdisjoint(map(canonicalize_name, providers[name]))]


def test_init_then_train_then_predict(installed, tmp_path):
    python, vidbench, work = installed["scripts"] / "python", installed["scripts"] / "vidbench", tmp_path / "my work"
    assert call(python, "-c", "import vidbench; print(vidbench.__file__)", cwd=tmp_path).startswith(
        str(installed["purelib"])
    )
    call(vidbench, "init", work, cwd=tmp_path)
    assert {path.name for path in work.iterdir()} == {path.name for path in ROOT.glob("nbs/*.ipynb")}
    for pattern in ("*.js", "*.css", "py.typed"):
        assert len(list(installed["purelib"].rglob(pattern))) == len(list((ROOT / "vidbench").rglob(pattern))) > 0

    choices = Demo(quick=True).choices(LocalizerSettings, "untrimmed")
    options = [word for pair in choices.items() for word in ("-p", *pair)]
    call(python, "-m", "papermill", "train_localizer.ipynb", "out.ipynb", *options, cwd=work)
    [run] = work.glob("runs/*")
    video = Path(choices["data"]).with_name("videos") / "untrimmed_008.mp4"
    proposals = json.loads(call(vidbench, "predict", run.rename(tmp_path / "moved"), video, cwd=tmp_path))
    scored = json.loads((tmp_path / "moved/predictions.json").read_text())["results"]
    assert proposals == {video.stem: scored[video.stem]} and scored[video.stem]
