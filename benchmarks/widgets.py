"""How long each view takes to open, and to follow a slider, in a real JupyterLab in Chromium.

    python benchmarks/widgets.py

This is time on the clock, so it needs an idle machine. The runs are the quick demo's, and no preview is cached.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

from timing import data_folder, print_rows  # first, so that torch starts with one thread

# isort: split
from scale import long_video

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS / "browser"))
from lab import NOTEBOOK, Lab, open_lab  # noqa: E402

SET_UP = """
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
import numpy as np
sys.path.append({tests!r})
from planted import STEP, planted_rows, quick_settings, write_planted
from vidbench.data.records import Dataset, Record, Segment
from vidbench.experiments.demo import Demo
from vidbench.methods.load import load_model
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train
from vidbench.training.dataset import prepare_dataset
from vidbench.widgets.show import show

clips, demo, runs, results = Path({clips!r}), Demo(quick=True), {{}}, {{}}
for method, kind, videos in [
    ("vctn", "VCTNSettings", "clips"),
    ("localizer", "LocalizerSettings", "untrimmed"),
    ("mivc", "MIVCSettings", "clips"),
    ("masked_transformer", "MaskedTransformerSettings", "untrimmed"),
]:
    settings = demo.settings(getattr(import_module(f"vidbench.methods.{{method}}.settings"), kind), videos)
    runs[method] = import_module(f"vidbench.methods.{{method}}.train").train(settings, demo.videos(videos))
    results[method] = load_model(runs[method]).predict(clips / "kinetics.mp4")
    import_module(f"vidbench.widgets.{{method}}")

Path("planted").exists() or write_planted(Path("planted"))
settings = LocalizerSettings(**quick_settings(Path("planted").absolute(), epochs=30))
dataset = prepare_dataset(settings, "untrimmed", need_videos=False)
dataset = replace(dataset, classes=(*dataset.classes, *(f"class {{n}}" for n in range(197))))
actions = [(start % 3, start, start + 8) for start in range(10, 4990, 25)]
long = load_model(train(settings, dataset)).predict(features=planted_rows(np.random.default_rng(1), 5000, actions))
truth = Record("video", segments=tuple(Segment(a * STEP, b * STEP, dataset.classes[n]) for n, a, b in actions))
many = Dataset("many", [Record(f"video_{{n}}", duration=10, labels=(f"class {{n % 400}}",)) for n in range(25_000)])
warm_up = show(truth)._repr_mimebundle_()
"""
METHODS = ("vctn", "localizer", "mivc", "masked_transformer")
CELLS = {
    "an empty cell": "None",
    **{f"a run of {method}": f"show(runs[{method!r}])" for method in METHODS},
    **{f"{method} on a Kinetics clip": f"show(results[{method!r}])" for method in METHODS},
    "12 s of 720p video": "show(Record('bunny', clips / 'bunny_720p.mp4'))",
    "an hour of 64x48 video": "show(Record('long', Path('long.mp4')))",
    "a dataset of 25,000 videos": "show(many)",
    "localizer on 5,000 snippets and 200 classes": "show(long, truth=truth)",
}
OPEN = f"""async (code) => {{
  const until = async (isReady) => {{
    do await new Promise(requestAnimationFrame); while (!isReady());
    return performance.now() - start;
  }};
  {NOTEBOOK}.content.widgets[0].model.sharedModel.setSource(code);
  const start = performance.now();
  await window.jupyterapp.commands.execute("notebook:run-cell");
  const done = performance.now() - start;
  if (code === "None") return [done];
  const drawn = await until(() => document.querySelector(".vb-player")?.clientWidth);
  const video = document.querySelector(".vb-player video");
  return video.hidden ? [done, drawn] : [done, drawn, await until(() => video.readyState >= 2 || video.hidden)];
}}"""
MOVE = """(slider, fraction) => new Promise((resolve) => {
  const { min, max } = slider.noUiSlider.options.range;
  const drawn = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  const observer = new MutationObserver(() => (observer.disconnect(), drawn()));
  observer.observe(document.querySelector(".vb-timeline"), { childList: true, subtree: true });
  const start = performance.now();
  slider.noUiSlider.set(min + fraction * (max - min));
})"""


def in_python(code: str, names: dict[str, Any]) -> float:
    """Milliseconds for all that a kernel does with a cell: the view, and the picture that stands in for it."""
    start = time.perf_counter()
    if view := eval(code, names):
        view._repr_mimebundle_()
    return 1000 * (time.perf_counter() - start)


def opening(lab: Lab, names: dict[str, Any]) -> None:
    rows = []
    for name, code in CELLS.items():
        lab.run("None")
        shutil.rmtree("cache/previews", ignore_errors=True)
        times = [in_python(code, names), *lab.page.evaluate(OPEN, code)]
        rows.append([name, *(f"{each:,.0f}" for each in times), *[""] * (4 - len(times))])
        lab.page.wait_for_timeout(500)  # for the thumbnails and the next piece of video
    header = ["ms", "plain Python", "JupyterLab: cell done", "view drawn", "video's first frame"]
    print_rows("Opening a view", header, rows)


def sliders(lab: Lab) -> None:
    """Those of the view that was opened last."""
    page, rows = lab.page, []
    for view, descriptions in {"CAS curves": ["CAS threshold", "NMS σ"], "mined snippets": ["M", "θ", "epoch"]}.items():
        page.get_by_text(view).click()
        for description in descriptions:
            slider = page.locator(".widget-slider", has=page.get_by_text(description, exact=True))
            times = []
            for fraction in [0.2, 0.7] * 3:
                times.append(slider.locator(".noUi-target").evaluate(MOVE, fraction))
                page.wait_for_timeout(300)
            rows.append([description, f"{statistics.median(times):.0f}", f"{min(times):.0f}"])
    print_rows("From a slider's move to the next frame, on 5,000 snippets", ["ms", "median", "fastest"], rows)


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("This benchmark needs chromium on the PATH.")
    set_up = SET_UP.format(tests=str(TESTS), clips=str(data_folder() / "clips/speed"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VIDBENCH_CACHE"] = f"{scratch}/lab/cache"
        with open_lab(chromium, Path(scratch)) as lab, chdir(lab.folder):
            long_video(lab.folder, 3600)
            names: dict[str, Any] = {}
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                exec(set_up, names)
            lab.run(set_up)  # which finds the runs finished
            opening(lab, names)
            sliders(lab)


if __name__ == "__main__":
    main()
