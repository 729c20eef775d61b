"""The Masked Transformer's view, in JupyterLab."""

import numpy as np
import pytest
from playwright.sync_api import expect

from vidbench.video.writer import write_video

CODE = """
import torch
from vidbench.data.records import Event
from vidbench.features.rows import VideoFeatures, centres
from vidbench.methods.masked_transformer.model import Layout, MaskedTransformer
from vidbench.methods.masked_transformer.predict import Predictor
from vidbench.methods.masked_transformer.settings import MaskedTransformerSettings
from vidbench.text.vocabulary import Vocabulary
from vidbench.widgets.show import show

torch.manual_seed(0)
settings, vocabulary = MaskedTransformerSettings(width=16, max_words=1), Vocabulary(("<img src=x>",))
model = MaskedTransformer(settings, Layout({"appearance": 4}, 40, 1, (4, 6)), len(vocabulary)).eval()
model.threshold.fill_(0.1)
features = VideoFeatures({"appearance": torch.randn(40, 4).numpy()}, centres(40, 0.5), duration=20)
result = Predictor(model, settings, None, vocabulary).result(features, "soup", path)
view = show(result, truth=[Event(5, 12, "stir it")])
view
"""


def test_a_click_plays_a_proposal_and_a_drag_is_captioned(lab, tmp_path):
    write_video(tmp_path / "soup.mp4", (np.full((48, 64, 3), frame, np.uint8) for frame in range(100)), 5)
    page = lab.run(f"path = {str(tmp_path / 'soup.mp4')!r}\n{CODE}")
    output = page.locator(".jp-OutputArea")
    expect(output.locator(".vb-line")).to_have_count(3)
    expect(output.locator(".widget-html").get_by_text("<img src=x>")).to_be_visible()

    start, end = lab.evaluate("view.events[2].cue[:2]")
    lab.click_track("proposals", (start + end) / 2 / 20)
    expect(output.get_by_text(f"{start:.1f} to {end:.1f} s · event probability")).to_be_visible()
    lab.wait_until(f"abs(view.player.time - {end}) < 0.01")

    box = output.locator('.vb-track[data-title="proposals"] .vb-plot').bounding_box()
    page.mouse.move(box["x"] + box["width"] * 5 / 20, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 12 / 20, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    expect(output.get_by_text("your segment")).to_contain_text("stir it")
    assert lab.evaluate("view.events[view.selected].cue[:2]") == pytest.approx([5, 12], abs=0.1)
    assert lab.evaluate("float(view.events[view.selected].gated.sum())") == 14

    output.get_by_text("Clear my segments").click()
    lab.wait_until("not view.given")
