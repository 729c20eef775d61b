import numpy as np
import pytest
from playwright.sync_api import expect

from vidbench.data.records import Dataset, Record
from vidbench.methods.mivc.settings import MIVCSettings
from vidbench.methods.mivc.train import train
from vidbench.video.writer import write_video

MARKUP = "<img/src=x/onerror=alert(1)>$x$"


@pytest.fixture(scope="module")
def show_cat(tmp_path_factory):
    """Code that shows a sleeping cat, captioned by a model with one stream for the animal and one for the action."""
    folder, rng, records = tmp_path_factory.mktemp("pets"), np.random.default_rng(0), []
    for number in range(32):
        animal, action = number % 2, number // 2 % 2
        for stream, value in (("frame", animal), ("flow", action)):
            (folder / stream).mkdir(exist_ok=True)
            np.save(folder / stream / f"v{number}.npy", rng.normal(2 * value - 1, 0.3, size=8))
        caption = f"a {('cat', 'dog')[animal]} {('sleeps', 'runs')[action]} {MARKUP}"
        records.append(Record(f"v{number}", split="train", captions=(caption,)))
    run_dir, video = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("video") / "v0.mp4"
    tiny = {"hidden": 32, "factors": 16, "embedding": 16, "batch_size": 16, "lr": 0.02, "epochs": 2, "scst_epochs": 0}
    train(MIVCSettings(features=folder, run_dir=run_dir, tokenizer="spaces", **tiny), Dataset("pets", records))
    write_video(video, rng.integers(256, size=(12, 48, 64, 3), dtype=np.uint8), 12)
    return f"""
from vidbench.methods.load import load_model
from vidbench.widgets.show import show
result = load_model({str(run_dir)!r}).predict({str(video)!r}, features={str(folder)!r})
view = show(result, references=[{MARKUP!r}])
view
"""


def test_pointing_at_a_word_shows_its_attributes(lab, show_cat):
    page = lab.run(show_cat)
    expect(page.locator(".vb-token")).to_have_text(["a", "cat", "sleeps", MARKUP])
    expect(page.locator(".vb-references")).to_have_text(MARKUP)
    expect(page.locator(".vb-board img")).to_have_count(0)
    expect(page.locator(".vb-player video")).to_be_visible()

    page.locator(".vb-word").nth(2).hover()
    expect(page.locator(".vb-mixture .vb-title")).to_have_text("mixed for “sleeps”")
    mixed = lab.evaluate("float(result.mixed_attributes()[2, result.attributes.index('sleeps')])")
    expect(page.locator('.vb-mixture [data-name="sleeps"]')).to_contain_text(f"{mixed:.2f}")
    lab.wait_until("view.board.word == 2")

    page.locator(".vb-beam").nth(1).click()
    expect(page.locator(".vb-token")).to_have_text(lab.evaluate("result.beams[1].tokens"))


def test_editing_attributes_rewrites_the_caption(lab, show_cat):
    page = lab.run(show_cat)
    page.get_by_label("Remove cat").first.click()
    page.get_by_label("Attribute", exact=True).fill("Dog")
    page.get_by_role("button", name="Raise", exact=True).click()
    expect(page.locator(".vb-token")).to_have_text(["a", "dog", "sleeps", MARKUP])
    expect(page.locator(".vb-status")).to_contain_text("Before: a cat sleeps")
    assert lab.evaluate("view.board.result.edits") == {"cat": 0, "dog": 1}

    page.get_by_label("Attribute", exact=True).fill("dogs")
    page.keyboard.press("Enter")
    expect(page.locator(".vb-status")).to_contain_text("Did you mean 'dog'?")

    page.get_by_label("Restore cat").click()
    lab.wait_until("view.board.result.edits == {'dog': 1}")
    page.get_by_label("Remove sleeps").first.click()
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".vb-chip")).to_have_count(0)
    expect(page.locator(".vb-token")).to_have_text(["a", "cat", "sleeps", MARKUP])
