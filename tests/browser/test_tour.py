"""The tour, run from top to bottom in JupyterLab, with each of its five widgets put to work."""

import nbformat
import pytest
from lab import NOTEBOOK
from playwright.sync_api import expect

from vidbench.experiments.workflows import workflows


def run_tour(lab, name, **parameters):
    """Run every cell, and return a function that finds a cell's output by its code."""
    tour = nbformat.read(workflows()["index"], 4)
    [cell] = (cell for cell in tour.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    nbformat.write(tour, lab.folder / name)
    lab.open(name)
    lab.command("notebook:run-all-cells")
    cells = lab.page.evaluate(f"{NOTEBOOK}.model.toJSON().cells")
    failures = [out["traceback"] for cell in cells for out in cell.get("outputs", ()) if out["output_type"] == "error"]
    assert not failures, "\n".join(failures[0])
    assert all(cell["execution_count"] for cell in cells if cell["cell_type"] == "code")
    return lambda code: lab.page.locator(".jp-CodeCell:visible", has_text=code).locator(".jp-OutputArea")


def press_key_on(slider, view, key):
    view.locator(".widget-slider", has=view.page.get_by_text(slider, exact=True)).locator(".noUi-handle").press(key)


def work_cas_curves(view):
    view.locator("select").nth(1).select_option(index=1)
    expect(view.locator(".widget-html").first).to_have_text(view.locator("select").nth(1).input_value().split(" ·")[0])
    view.get_by_role("button", name="Play").click()
    expect(view.locator("video")).not_to_have_js_property("currentTime", 0)
    view.get_by_role("button", name="Pause").click()

    level = view.locator('[data-title="CAS"] .vb-level').last
    before = level.evaluate("line => line.outerHTML")
    press_key_on("CAS threshold", view, "End")
    expect(level).not_to_have_js_property("outerHTML", before)
    expect(view).to_contain_text("AP at tIoU 0.5")


def work_mined_snippets(view):
    summary = view.get_by_text("snippets: mask")
    before = summary.inner_text()
    press_key_on("m", view, "End")
    expect(summary).not_to_have_text(before)
    tile = view.locator(".vb-tile").last
    tile.click()
    seconds = float(tile.inner_text().removesuffix(" s"))
    view.page.wait_for_function(
        "([video, time]) => Math.abs(video.currentTime - time) < 0.1",
        arg=[view.locator("video").element_handle(), seconds],
    )


def work_attribute_attention(view):
    view.locator(".vb-word").first.hover()
    expect(view.locator(".vb-mixture .vb-title")).to_contain_text(view.locator(".vb-token").first.inner_text())
    view.get_by_label("Attribute", exact=True).fill("bounce")
    view.get_by_role("button", name="Raise", exact=True).click()
    expect(view.locator(".vb-chip")).to_contain_text("bounce")


def work_proposal_masks(view):
    track = view.locator('[data-title="proposals"] .vb-plot')
    width = track.bounding_box()["width"]
    track.drag_to(track, source_position={"x": 0.2 * width, "y": 10}, target_position={"x": 0.5 * width, "y": 10})
    expect(view.get_by_text("· your segment ·")).to_be_visible()
    expect(view.locator('[data-title="masks"] .vb-line')).to_have_count(3)


def work_vctn(view):
    title = view.locator(".widget-html").first
    view.locator("select").nth(1).select_option(index=1)
    expect(title).to_contain_text(view.locator("select").nth(1).input_value().split(" ·")[0])
    before = title.inner_text()
    view.locator(".vb-tile").first.click()
    expect(title).not_to_have_text(before)
    press_key_on("segments", view, "Home")
    expect(view.locator(".vb-tile")).to_have_count(6 + 4)


WIDGETS = {
    "show(localizer)": work_cas_curves,
    "show(actions": work_mined_snippets,
    "references=clip.captions": work_attribute_attention,
    "show(events": work_proposal_masks,
    "show(vctn)": work_vctn,
}


@pytest.fixture
def lab(lab):
    """JupyterLab, in which the notebooks that a test opens are closed afterwards."""
    yield lab
    close_notebook(lab)
    # Not ours: ipywidgets' extension reads `session.kernel.id` of any notebook that opens, even one with no session.
    lab.errors[:] = [error for error in lab.errors if not ("reading 'kernel'" in error and "@jupyter-widgets" in error)]


def close_notebook(lab):
    lab.page.evaluate(f"""async () => {{
        const panel = {NOTEBOOK};
        if (panel.context.path === "scratch.ipynb") return;
        await panel.sessionContext.shutdown();
        panel.dispose();
    }}""")


def test_the_tour_runs_its_widgets_work_and_its_pictures_need_no_kernel(lab):
    output_of = run_tour(lab, "index.ipynb", quick=True)
    for code, work in WIDGETS.items():
        output_of(code).scroll_into_view_if_needed()
        work(output_of(code))
    expect(output_of("events.save(")).to_contain_text("WEBVTT")
    assert not lab.errors

    # A copy that JupyterLab has not signed opens untrusted, as one from papermill or from a colleague does.
    (lab.folder / "output.ipynb").write_text(lab.page.evaluate(f"{NOTEBOOK}.model.toString()"), encoding="utf-8")
    close_notebook(lab)
    lab.command("docmanager:open", path="output.ipynb", kernelPreference={"shouldStart": False, "canStart": False})
    for code in WIDGETS:
        output_of(code).scroll_into_view_if_needed()
        expect(output_of(code).locator(".jp-RenderedImage img")).to_be_visible()
    assert lab.page.evaluate(f"{NOTEBOOK}.sessionContext.session") is None
