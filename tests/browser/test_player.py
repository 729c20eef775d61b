"""The player and timeline that every view stands on."""

import numpy as np
import pytest
from playwright.sync_api import expect

from vidbench.video.writer import write_video

NASTY = "<img src=x onerror=alert(1)> $x^$"
CODE = f"""
import numpy as np
from vidbench.widgets.player import Player
from vidbench.widgets.tracks import Curves, Spans
from vidbench.widgets.view import Text, View

times = np.arange(0.25, 60, 0.5)
curves = Curves("score", times, {{{NASTY!r}: np.sin(times) ** 2}})
spans = Spans("events", [[9, 11], [30, 50]], ["short", {NASTY!r}], plays=True, draggable=True)
player, heard = Player(path, 60, [curves, spans]), []
player.on_select(lambda *arguments: heard.append(arguments))
player.on_drag(lambda *arguments: heard.append(arguments))
View([Text({NASTY!r}), player])
"""
BRIGHTNESS = """() => {
  const context = document.createElement("canvas").getContext("2d");
  context.drawImage(document.querySelector(".vb-player video"), 0, 0);
  return context.getImageData(8, 8, 1, 1).data[1];
}"""


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """A minute of video whose brightness is four times the second."""
    path = tmp_path_factory.mktemp("ramp") / "ramp.mp4"
    write_video(path, (np.full((48, 64, 3), 4 * (frame // 5), np.uint8) for frame in range(300)), 5)
    return path


def open_player(lab, path):
    page = lab.run(f"path = {path and str(path)!r}\n{CODE}")
    expect(page.locator(".vb-line")).to_have_count(1)
    return page


def cursor(page):
    return float(page.locator(".vb-player").get_attribute("data-time"))


def test_a_click_on_a_curve_seeks_the_video_to_that_frame(lab, ramp):
    page = open_player(lab, ramp)
    for second in [55.5, 3.5, 42.5]:
        lab.click_track("score", second / 60)
        page.wait_for_function(f"Math.abs(({BRIGHTNESS})() - {4 * int(second)}) <= 2")
        assert cursor(page) == pytest.approx(second, abs=0.15)
    lab.wait_until("abs(player.time - 42.5) < 0.15")


def test_playing_moves_the_cursor_across_pieces_and_to_the_end(lab, ramp):
    page = open_player(lab, ramp)
    lab.click_track("events", 10 / 60)
    lab.wait_until("player.time == 11")
    assert lab.evaluate("heard") == [["events", 0]]
    timeline, line = page.locator(".vb-timeline").bounding_box(), page.locator(".vb-cursor").bounding_box()
    assert line["x"] - timeline["x"] == pytest.approx(timeline["width"] * 11 / 60, abs=2)

    lab.click_track("score", 59 / 60)
    page.locator(".vb-play").click()
    lab.wait_until("player.time > 59.99")
    expect(page.locator(".vb-play")).to_have_text("Play")


def test_without_a_video_the_timeline_zooms_and_a_span_can_be_dragged_out(lab):
    page = open_player(lab, None)
    expect(page.locator(".vb-player video")).to_be_hidden()
    page.locator(".vb-zoom-in").click()
    lab.wait_until("player.window == [0, 30]")
    box = page.locator('[data-title="events"] .vb-plot').bounding_box()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 5, steps=3)
    page.mouse.up()
    lab.wait_until("heard")
    assert lab.evaluate("heard[0]") == pytest.approx([15, 24], abs=0.1)


def test_text_is_never_html(lab):
    page = open_player(lab, None)
    page.locator('[data-title="score"] .vb-plot').hover()
    expect(page.locator(".jp-OutputArea").get_by_text(NASTY)).to_have_count(4)  # title, legend, bar and tooltip
    expect(page.locator(".jp-OutputArea img")).to_have_count(0)


def test_an_unreadable_video_is_named_and_the_timeline_stays(lab, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    page = open_player(lab, tmp_path / "notes.mp4")
    expect(page.locator(".vb-notice")).to_contain_text("notes.mp4")
    lab.click_track("score", 0.5)
    assert cursor(page) == pytest.approx(30, abs=0.15)


def test_no_frame_shows_a_collapsed_timeline_after_the_notebook_was_hidden(lab):
    """JupyterLab hides it to switch themes. An observer that is made later is called later, just before the paint."""
    before, after = open_player(lab, None).evaluate("""async () => {
      const root = document.querySelector(".vb-player");
      const drawn = () => root.querySelector(".vb-line").getAttribute("d");
      const frame = () => new Promise(requestAnimationFrame);
      await frame(), await frame();
      const before = drawn();
      root.style.display = "none";
      await frame(), await frame(), await frame();
      root.style.display = "";
      return [before, await new Promise((resolve) => new ResizeObserver(() => resolve(drawn())).observe(root))];
    }""")
    assert after == before


def test_a_video_past_the_end_of_a_long_list_is_found_by_typing(lab):
    page = lab.run("""
from vidbench.data.records import Dataset, Record
from vidbench.widgets.show import show
show(Dataset("many", [Record(f"clip_{number}", duration=5) for number in range(3000)]))
""")
    expect(page.locator(".jp-OutputArea option")).to_have_count(1000)
    page.get_by_placeholder("Find others").fill("Clip_2999")
    page.keyboard.press("Enter")
    expect(page.get_by_text("clip_2999 · no video file")).to_be_visible()
