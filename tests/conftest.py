import os
import shutil
from pathlib import Path

import pytest
from helpers.builders import DatasetBuilder
from helpers.specs import write_spec_file
from helpers.sweeps import finish_sweep
from hypothesis import settings

from stagesweep.data import generate_lesions

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STAGESWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """A generated data set that all tests share, and so must not modify."""
    return generate_lesions(tmp_path_factory.mktemp("lesions"), lesion_count=60)


@pytest.fixture(scope="session")
def shared_store(lesions, tmp_path_factory):
    """The spec and the store of a finished sweep, which tests must not modify."""
    directory = tmp_path_factory.mktemp("shared-store")
    arms = {"chain": ["binary", "multiclass"], "single": ["multiclass"]}
    spec = write_spec_file(directory, lesions, arms=arms)
    finish_sweep(spec, directory / "out")
    return spec, directory / "out"


@pytest.fixture
def finished_store(shared_store, tmp_path):
    """The spec of `shared_store`, and a copy of its store that the test may modify."""
    spec, out = shared_store
    return spec, Path(shutil.copytree(out, tmp_path / "out"))


@pytest.fixture
def own_lesions(lesions, tmp_path):
    """A copy of `lesions` that the test may modify."""
    return Path(shutil.copytree(lesions, tmp_path / "lesions"))


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("STAGESWEEP_TEST_DATA")
    if not directory or not Path(directory, "ham10000").is_dir():
        pytest.skip("set STAGESWEEP_TEST_DATA to a directory that holds the real data sets")
    return Path(directory)


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline_flags)


@pytest.fixture
def builder(tmp_path):
    return DatasetBuilder(tmp_path / "data")
