"""A real JupyterLab in Chromium. The browser tests and `benchmarks/widgets.py` drive it."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import sync_playwright

PATIENCE_SECONDS = 120
NOTEBOOK = "window.jupyterapp.shell.currentWidget"
QUIET_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


class Lab:
    """Runs code in a notebook, as a user would."""

    def __init__(self, page, folder):
        self.page, self.folder, self.errors = page, folder, []
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def open(self, name):
        """Bring a notebook in `folder` to the front, and wait for its kernel."""
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(
            f"name => {NOTEBOOK}?.context?.path === name"
            f" && {NOTEBOOK}.sessionContext.session?.kernel?.status === 'idle'",
            arg=name,
        )

    def run(self, code):
        """Run `code` in place of the last cell that was run, and return the page. Names carry over between calls."""
        self.open("scratch.ipynb")
        self.page.evaluate(f"code => {NOTEBOOK}.content.widgets[0].model.sharedModel.setSource(code)", code)
        self.command("notebook:run-cell")
        outputs = self.page.evaluate(f"{NOTEBOOK}.content.widgets[0].model.outputs.toJSON()")
        failures = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not failures, failures[0]
        return self.page

    def evaluate(self, expression):
        """The value of a Python expression in the kernel, through JSON. What is on screen stays."""
        request = {"code": "", "user_expressions": {"value": f"__import__('json').dumps({expression}).encode().hex()"}}
        kernel = f"{NOTEBOOK}.sessionContext.session.kernel"
        reply = self.page.evaluate(f"async request => (await {kernel}.requestExecute(request).done).content", request)
        value = reply["user_expressions"]["value"]
        assert value["status"] == "ok", value
        return json.loads(bytes.fromhex(value["data"]["text/plain"].strip("'")))

    def wait_until(self, expression):
        """Wait for a Python expression to become true, as it should once the kernel has heard of a click."""
        deadline = time.monotonic() + 30
        while not self.evaluate(f"bool({expression})"):
            assert time.monotonic() < deadline, f"still false: {expression}"
            time.sleep(0.1)

    def drag_slider(self, description, fraction):
        """Drag the slider with this description to a fraction of its length."""
        slider = self.page.locator(".widget-slider", has=self.page.get_by_text(description, exact=True))
        slider.locator(".noUi-handle").hover()
        box = slider.locator(".noUi-base").bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + fraction * box["width"], box["y"] + box["height"] / 2, steps=3)
        self.page.mouse.up()

    def click_track(self, title, across, down=0.5):
        """Click a timeline's track, at fractions of its width and height."""
        plot = self.page.locator(f'.vb-track[data-title="{title}"] .vb-plot')
        box = plot.bounding_box()
        plot.click(position={"x": across * box["width"], "y": down * box["height"]})


@contextmanager
def serve(home, folder):
    """The address of a JupyterLab that serves `folder`, with its settings in `home`."""
    token = secrets.token_hex()
    for plugin, settings in QUIET_SETTINGS.items():
        path = home / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    private = {f"JUPYTER_{name.upper()}_DIR": str(home / name) for name in ("config", "data", "runtime")}
    environment = {**os.environ, **private, "IPYTHONDIR": str(home), "JUPYTER_TOKEN": token, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "jupyterlab", str(folder), "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with (home / "log").open("w") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (home / f"runtime/jpserver-{server.pid}-open.html").exists():
                assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.2)
            address = json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())["url"]
            yield f"{address}lab?token={token}"
        finally:
            server.terminate()


@contextmanager
def open_lab(chromium, scratch):
    """A `Lab` with an empty notebook open, and all its files under `scratch`."""
    (folder := scratch / "lab").mkdir()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
    nbformat.write(notebook, folder / "scratch.ipynb")
    with serve(scratch / "jupyter", folder) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1150, "height": 1600})
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.goto(address)
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        lab = Lab(page, folder)
        lab.command("application:toggle-left-area")
        lab.open("scratch.ipynb")
        page.set_default_timeout(60_000)
        yield lab
