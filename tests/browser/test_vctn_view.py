"""The VCTN view in a real JupyterLab."""

from playwright.sync_api import expect

SET_UP = """
from pathlib import Path
from vidbench.data.demo import write_demo
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.methods.vctn.train import train
from vidbench.widgets.show import show

table = write_demo(Path("vctn").absolute(), "clips", (12, 4, 4))
small = {"epochs": 1, "segments": 2, "spatial": "convnet_4", "temporal": "convnet_4"}
vctn_run = train(VCTNSettings(data=table, run_dir="vctn/run", **small))
"""


def test_neighbours_and_views_follow_the_user(lab):
    lab.run(SET_UP)
    page = lab.run("view = show(vctn_run)\nview")
    tiles = page.locator(".vb-tile")
    expect(tiles).to_have_count(6 + 4 * 2)

    nearest = lab.evaluate("view.neighbours.shelves[0].keys[0]")
    tiles.first.click()
    expect(page.locator(".jp-OutputArea")).to_contain_text(f"clips_{nearest:03} ·")
    lab.wait_until(f"view.views.path.endswith('clips_{nearest:03}.mp4')")
    page.wait_for_function("document.querySelector('.jp-OutputArea video')?.readyState >= 2")

    lab.drag_slider("segments", 1)
    expect(tiles).to_have_count(6 + 4 * 16)
    picture = tiles.nth(6).locator("img")
    expect(picture).to_have_js_property("naturalWidth", 48)
    before = picture.screenshot()
    page.get_by_role("button", name="Resample").click()
    lab.wait_until("view.views.seed == 1")
    expect(picture).to_have_js_property("naturalWidth", 48)
    assert picture.screenshot() != before

    lab.run("view.map.receive({'event': 'select', 'arguments': [2]})\nview")
    expect(page.locator(".jp-OutputArea")).to_contain_text("clips_002 · spin")
