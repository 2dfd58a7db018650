import uuid

import pytest


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.slow)])
def place(request, tmp_path):
    """The arguments of `open_log` for a new log of each sort."""
    if request.param == "embedded":
        return {"data_dir": tmp_path / "log"}
    return {"broker": request.getfixturevalue("kafka").url, "cluster_name": uuid.uuid4().hex}
