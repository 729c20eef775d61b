"""The CAS curves and the mined snippets, worked as a user would."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from vidbench.video.writer import write_video

TRAIN = """
import sys
from pathlib import Path
sys.path.append({tests!r})
from planted import quick_settings, write_planted
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train
from vidbench.widgets.show import show

write_planted(Path({folder!r}))
planted_run = train(LocalizerSettings(**quick_settings(Path({folder!r}))))
"""


@pytest.fixture(scope="module")
def trained(lab_session, tmp_path_factory):
    """A run in the kernel, on planted features, with a video file for each test video."""
    folder = tmp_path_factory.mktemp("planted")
    for number in range(30, 36):
        write_video(folder / f"video_{number}.mp4", (np.full((24, 32, 3), 6 * i, np.uint8) for i in range(40)), 2)
    lab_session.run(TRAIN.format(tests=str(Path(__file__).parents[1]), folder=str(folder)))


@pytest.fixture
def page(lab, trained):
    page = lab.run("picker = show(planted_run)\npicker.list.value = 'video_30'\npicker")
    expect(page.get_by_text("AP at tIoU 0.5: dive 100.0")).to_be_visible()
    return page


def track(page, title):
    return page.locator(f'.vb-track[data-title="{title}"]')


def test_the_video_plays_and_sliders_change_proposals_and_ap(lab, page):
    lab.click_track("attention", 0.5)
    page.locator(".vb-play").click()
    page.wait_for_function("document.querySelector('.vb-player').dataset.time > 10.3")

    count = track(page, "proposals").get_attribute("data-count")
    lab.drag_slider("NMS σ", 1)
    expect(track(page, "proposals")).not_to_have_attribute("data-count", count)
    outline = track(page, "proposals").locator("svg").inner_html()
    lab.drag_slider("CAS threshold", 0)
    lab.drag_slider("attention threshold", 0)
    lab.wait_until("max(picker.view.panels['CAS curves'].settings.attention_thresholds) < 0.1")
    lab.drag_slider("tIoU of a hit", 1)
    expect(page.get_by_text("AP at tIoU 0.95: dive 0.0")).to_be_visible()
    assert track(page, "proposals").locator("svg").inner_html() != outline

    page.locator("select[multiple]").select_option(index=[0, 1, 2])
    expect(track(page, "CAS").locator(".vb-line")).to_have_count(3)


def test_a_class_leads_to_its_videos(lab, page):
    page.locator(".vb-play").click()  # a view that is playing must close cleanly
    page.locator("option", has_text="jump ·").first.click()
    expect(track(page, "truth")).to_contain_text("jump")
    expect(track(page, "CAS").locator(".vb-key")).to_have_text(["jump"])
    expect(page.locator(".vb-player")).to_have_count(1)


def test_mining_follows_its_sliders_and_a_snippet_seeks(lab, page):
    page.get_by_text("mined snippets").click()
    tile = page.locator('.vb-shelf[data-title^="easy action"] .vb-tile').last
    expect(tile.locator("img[src]")).to_be_visible()
    tile.click()
    second = float(tile.inner_text().removesuffix(" s"))
    page.wait_for_function(f"Math.abs(document.querySelector('.vb-player video').currentTime - {second}) < 0.06")

    x, y = map(float, page.locator(".vb-dots").first.get_attribute("d")[1:].split("h")[0].split(","))
    page.locator(".vb-scatter svg").click(position={"x": x, "y": y})
    lab.wait_until(f"abs(picker.view.player.time - {second}) > 0.2")

    for slider, fraction, title in [("M", 0.5, "bands"), ("m", 0.15, "bands"), ("epoch", 0, "actionness")]:
        before = track(page, title).inner_html()
        lab.drag_slider(slider, fraction)
        page.wait_for_function(
            "([title, before]) => document.querySelector(`[data-title=${title}]`).innerHTML !== before",
            arg=[title, before],
        )
    lab.drag_slider("θ", 1)
    expect(page.get_by_text("mask 0, eroded band 0, dilated band 0")).to_be_visible()
    expect(page.get_by_label("θ is the median")).not_to_be_checked()
    expect(page.locator('.vb-shelf[data-title^="hard"] .vb-tile')).to_have_count(0)
