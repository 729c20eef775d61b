"""How long the localizer's views take to follow a slider, in JupyterLab, on 5,000 snippets and 200 classes.

    python -m pytest -s benchmarks/sliders.py

This is time on the clock, from the slider's move to the next frame drawn, so it needs an idle machine.
"""

import statistics
from pathlib import Path

from tests.browser.conftest import Lab

pytest_plugins = ["tests.conftest", "tests.browser.conftest"]

LONG_VIDEO = """
import json, sys, tempfile
from pathlib import Path
import numpy as np
sys.path.append({tests!r})
from planted import STEP, planted_rows, quick_settings, write_planted
from vidbench.data.records import Record, Segment
from vidbench.methods.load import load_model
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train
from vidbench.training.dataset import prepare_dataset
from vidbench.widgets.show import show
from dataclasses import replace

folder = write_planted(Path(tempfile.mkdtemp())).parent
settings = LocalizerSettings(**quick_settings(folder, epochs=30))
dataset = prepare_dataset(settings, "untrimmed", need_videos=False)
dataset = replace(dataset, classes=(*dataset.classes, *(f"class {{n}}" for n in range(197))))
actions = [(start % 3, start, start + 8) for start in range(10, 4990, 25)]
result = load_model(train(settings, dataset)).predict(features=planted_rows(np.random.default_rng(1), 5000, actions))
segments = tuple(Segment(first * STEP, end * STEP, dataset.classes[label]) for label, first, end in actions)
show(result, truth=Record("video", segments=segments))
"""
MOVE = """(slider, fraction) => new Promise((resolve) => {
  const { min, max } = slider.noUiSlider.options.range;
  const drawn = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  const observer = new MutationObserver(() => (observer.disconnect(), drawn()));
  observer.observe(document.querySelector(".vb-timeline"), { childList: true, subtree: true });
  const start = performance.now();
  slider.noUiSlider.set(min + fraction * (max - min));
})"""


def test_sliders(lab: Lab) -> None:
    page = lab.run(LONG_VIDEO.format(tests=str(Path(__file__).parents[1] / "tests")))
    print("\n| slider | median ms | fastest |\n| --- | --- | --- |")
    views = {"CAS curves": ["CAS threshold", "NMS σ"], "mined snippets": ["M", "θ", "epoch"]}
    for view, descriptions in views.items():
        page.get_by_text(view).click()
        for description in descriptions:
            slider = page.locator(".widget-slider", has=page.get_by_text(description, exact=True))
            times = []
            for fraction in [0.2, 0.7] * 5:
                times.append(slider.locator(".noUi-target").evaluate(MOVE, fraction))
                page.wait_for_timeout(300)
            print(f"| {description} | {statistics.median(times):.0f} | {min(times):.0f} |")
