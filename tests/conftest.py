import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos and annotations, which cannot be shipped with the project."""
    folder = os.environ.get("VIDBENCH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set VIDBENCH_TEST_DATA to the folder of real videos and annotations")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIDBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
