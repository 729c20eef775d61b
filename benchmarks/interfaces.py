"""Every feature through every interface, on a small and a large input, beside the cost of the work itself.

    python benchmarks/interfaces.py [start] [inspect] [extract] [train] [predict] [score] [compare]

This is time on the clock, so it needs an idle machine; VIDBENCH_CLOCK=cpu counts CPU time instead, without JupyterLab.
Training is on synthetic videos that no preset was tuned on.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from io import StringIO
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from timing import cpu_seconds, data_folder, print_rows  # first, so that torch starts with one thread

# isort: split
import nbformat
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from vidbench.data.demo import write_demo
from vidbench.training.task import Task

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
ON_THE_CLOCK = os.environ.get("VIDBENCH_CLOCK") != "cpu"
now = time.perf_counter if ON_THE_CLOCK else cpu_seconds
CLEAN_UP = ExitStack()
SCRATCH = Path(CLEAN_UP.enter_context(tempfile.TemporaryDirectory()))

SIZES = {"small": (16, 4, 4), "large": (160, 20, 40)}  # training, validation and test videos
WEIGHTLESS = {"features": "appearance + motion"}
METHODS = {  # the class of its settings, the kind of video, and what is set on top of the `small` preset
    "vctn": ("VCTNSettings", "clips", {"epochs": 5}),
    "localizer": ("LocalizerSettings", "untrimmed", WEIGHTLESS),
    "mivc": ("MIVCSettings", "clips", {"epochs": 1, "scst_epochs": 2, **WEIGHTLESS}),
    "masked_transformer": ("MaskedTransformerSettings", "untrimmed", {"epochs": 4, **WEIGHTLESS}),
}
SCORERS = {
    "localizer": ("localization", "from vidbench.metrics.detection_scores import score_localization as score"),
    "masked_transformer": (
        "dense",
        "from vidbench.metrics.dense import score_dense\nfrom vidbench.metrics.dense_files import read_case\n"
        "score = lambda *files: score_dense(*read_case(*files)[:2])",
    ),
    "mivc": ("captions", "from vidbench.metrics.caption_files import score_caption_files as score"),
}
FLOORS = {  # what the libraries cost before any work is done
    "nothing, or `--help`": "pass",
    "import torch": "import torch",
    "and make an optimiser": "import torch; torch.optim.SGD([torch.zeros(1)])",
    "and import timm and DINOv2": "import timm; from transformers import Dinov2Model",
}
TOTALS: list[list[str]] = []
PHASES: list[list[str]] = []


@dataclass
class Job:
    """One piece of work, as each interface is told to do it. "OUT" stands for a new folder."""

    setup: str  # Python that a kernel runs once: the imports, and loading a model
    work: str
    command: list[object] = field(default_factory=list)
    notebook: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)


def fresh(text: str) -> str:
    return text.replace("'OUT'", '"OUT"').replace('"OUT"', json.dumps(tempfile.mkdtemp(dir=SCRATCH)))


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def in_a_process(*command: object) -> float:
    return seconds(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True))


def in_papermill(notebook: Path, parameters: dict[str, Any]) -> float:
    return in_a_process(BIN / "papermill", notebook, SCRATCH / "out.ipynb", "-y", fresh(json.dumps(parameters)))


@cache
def jupyterlab() -> Any:
    sys.path.append(str(ROOT / "tests/browser"))
    from lab import open_lab

    return CLEAN_UP.enter_context(open_lab(shutil.which("chromium"), SCRATCH))


def in_a_new_kernel(code: str) -> float:
    lab = jupyterlab()
    lab.page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.run("pass")
    return seconds(lambda: lab.run(f"{code}\npass"))  # so that nothing is displayed


def here(code: str, names: dict[str, Any]) -> float:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return seconds(lambda: exec(fresh(code), names))


def measure(title: str, job: Job, warm: float | None = None) -> None:
    """Add the job's row. `warm` is the work alone, in a process that has done it before."""
    if warm is None:
        here(f"{job.setup}\n{job.work}", names := {})
        warm = here(job.work, names)
    script = f"{job.setup}\n{job.work}"
    times = [
        warm,
        in_a_process(sys.executable, "-c", fresh(script)),
        job.command and in_a_process(BIN / "vidbench", *job.command),
        ON_THE_CLOCK and in_a_new_kernel(fresh(script)),
        job.notebook and in_papermill(ROOT / f"nbs/{job.notebook}.ipynb", job.parameters),
    ]
    TOTALS.append([title, *(f"{each:.2f}" if isinstance(each, float) else "" for each in times)])


@cache
def videos(kind: Any, sizes: tuple[int, int, int]) -> str:
    return str(write_demo(Path(tempfile.mkdtemp(dir=SCRATCH)), kind, sizes, seed=2027))


def training(method: str, sizes: tuple[int, int, int], **changes: Any) -> Job:
    settings, kind, given = METHODS[method]
    given = {"data": videos(kind, sizes), "run_dir": "OUT", **given, **changes}
    package = f"vidbench.methods.{method}"
    imports = f"from {package}.settings import {settings}\nfrom {package}.train import train"
    return Job(imports, f"run = train({settings}(**{given}))", notebook=f"train_{method}", parameters=given)


@cache
def trained(method: str, sizes: tuple[int, int, int], **changes: Any) -> str:
    job = training(method, sizes, epochs=1, **changes)
    here(f"{job.setup}\n{job.work}", names := {})
    return str(names["run"].path)


@contextmanager
def bare_calls() -> Iterator[list[tuple[float, float]]]:
    """When each training step's forward pass, backward pass and update began and ended."""
    spans: list[tuple[float, float]] = []
    forward_passes, updates = [], []

    def forward(task: Task, batch: Any) -> Any:
        start, losses = now(), torch.nn.Module.__call__(task, batch)
        if task.training:
            forward_passes.append(len(spans))
            spans.append((start, now()))
        return losses

    def backward(loss: torch.Tensor) -> None:
        start, _ = now(), torch.autograd.backward(loss)
        spans.append((start, now()))

    with (
        patch.object(Task, "__call__", forward),
        patch.object(torch.Tensor, "backward", backward),
        register_optimizer_step_pre_hook(lambda *_: updates.append(now())),
        register_optimizer_step_post_hook(lambda *_: spans.append((updates.pop(), now()))),
    ):
        yield spans
    del spans[forward_passes[-1] + 3 :]  # those of the linear probe, which is part of scoring


def time_start() -> None:
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for title, code in FLOORS.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
        nbformat.write(notebook, path := SCRATCH / "bare.ipynb")
        script, lab = in_a_process(sys.executable, "-c", code), ON_THE_CLOCK and in_a_new_kernel(code)
        command = f"{in_a_process(BIN / 'vidbench', '--help'):.2f}" if code == "pass" else ""
        cells = [f"{script:.2f}", command, f"{lab:.2f}" if lab else "", f"{in_papermill(path, {}):.2f}"]
        TOTALS.append([title, "", *cells])


def time_inspect(size: str) -> None:
    data = Path(videos("untrimmed", SIZES["small"])) if size == "small" else data_folder() / "ucf9"
    imports = "from vidbench.data.load import load_dataset\nfrom vidbench.data.readable import keep_readable"
    job = Job(imports, f"keep_readable(load_dataset({str(data)!r}))", ["inspect", data])
    measure(f"inspect {'24' if size == 'small' else '1,214'} videos again", job)


CLIPS = {"one clip": "clips/speed/kinetics.mp4", "six clips": "clips/speed"}


def time_extract(clips: str) -> None:
    given = {"data": str(data_folder() / CLIPS[clips]), "features_dir": "OUT"}
    imports = "from vidbench.features.extract import ExtractionSettings, extract_features"
    job = Job(imports, f"extract_features(ExtractionSettings(**{given}))", [], "extract_features", given)
    measure(f"extract {clips}", job)


def time_train(method: str, size: str) -> None:
    trained(method, SIZES[size])  # fills the caches of frames and features
    job, title = training(method, SIZES[size]), f"train {method}, {sum(SIZES[size])} videos"
    here(job.setup, names := {})
    with bare_calls() as spans:
        start, warm = now(), here(job.work, names)
    first, last, epochs = spans[0][0], spans[-1][1], sum(row["epoch"] > 0 for row in names["run"].history)
    bare = sum(end - begin for begin, end in spans)
    epoch = [f"{(last - first) / epochs:.3f}", f"{bare / epochs:.3f} ({bare / (last - first):.0%})"]
    PHASES.append([title, f"{first - start:.2f}", *epoch, f"{start + warm - last:.2f}"])
    measure(title, job, warm)


def time_predict(method: str, clips: str) -> None:
    pretrained = {} if method == "vctn" else {"features": None}
    run, source = trained(method, (4, 2, 2), **pretrained), data_folder() / CLIPS[clips]
    paths = list(map(str, sorted(source.iterdir()) if source.is_dir() else [source]))
    setup = f"from vidbench.methods.load import load_model\nmodel = load_model({run!r})"
    job = Job(setup, f"results = [model.predict(path) for path in {paths}]", ["predict", run, source])
    measure(f"predict with {method}, {clips}", job)


def time_score(method: str) -> None:
    (name, imports), truth = SCORERS[method], videos(METHODS[method][1], SIZES["large"])
    found = f"{trained(method, SIZES['large'])}/predictions.json"
    job = Job(imports, f"score([{truth!r}], {found!r})", ["score", name, "--truth", truth, "--predictions", found])
    measure(f"score {name}, 40 videos", job)


def time_compare(size: str) -> None:
    runs = [trained("localizer", SIZES[size]), trained("localizer", SIZES[size], seed=1)]
    imports = "from vidbench.experiments.comparison import Comparison"
    job = Job(imports, f"Comparison({runs}).differences()", [], "compare_runs", {"runs": runs})
    measure(f"compare two runs, {SIZES[size][-1]} test videos", job)


FEATURES = {
    "start": (time_start, []),
    "inspect": (time_inspect, [SIZES]),
    "extract": (time_extract, [CLIPS]),
    "train": (time_train, [METHODS, SIZES]),
    "predict": (time_predict, [METHODS, CLIPS]),
    "score": (time_score, [SCORERS]),
    "compare": (time_compare, [SIZES]),
}

if __name__ == "__main__":
    os.environ["VIDBENCH_CACHE"] = str(SCRATCH / "cache")
    with CLEAN_UP:
        for time_it, choices in map(FEATURES.__getitem__, sys.argv[1:] or FEATURES):
            for case in product(*choices):
                time_it(*case)
    unit = "seconds" if ON_THE_CLOCK else "CPU seconds"
    print_rows("From start to end", [unit, "warm", "script", "command", "JupyterLab", "papermill"], TOTALS)
    print_rows("Inside a warm `train`", [unit, "to the first step", "an epoch", "its bare steps", "scoring"], PHASES)
