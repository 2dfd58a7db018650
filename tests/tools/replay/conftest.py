import shutil

import pytest

from tests.tools.replay.recording import record


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The finished simulation. Its log must not be changed."""
    return record(tmp_path_factory.mktemp("recorded"))


@pytest.fixture
def log(recorded):
    return "--data-dir", recorded.options.data_dir


@pytest.fixture
def copy(recorded, tmp_path):
    return shutil.copytree(recorded.options.data_dir, tmp_path / "copy")
