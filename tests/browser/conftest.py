"""One server, page and kernel serve the whole session, because each is slow to start."""

import shutil

import pytest
from lab import open_lab
from playwright.sync_api import expect


@pytest.fixture(scope="session")
def lab_session(tmp_path_factory, private_cache):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the browser tests need chromium on the PATH")
    expect.set_options(timeout=30_000)
    with open_lab(chromium, tmp_path_factory.mktemp("browser")) as lab:
        yield lab


@pytest.fixture
def lab(lab_session):
    """JupyterLab. The test fails if the browser logs an error."""
    lab_session.errors.clear()
    yield lab_session
    assert not lab_session.errors
