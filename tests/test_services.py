"""A service that cannot be had skips its tests on a laptop, and fails them in CI."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NEEDS_A_CLUSTER = """
from testbed.services import fetch

def refuse(packages, prefix):
    raise fetch.ServiceUnavailable("no etcd for this platform")

fetch._install = refuse

def test_it(cluster):
    raise AssertionError("there should be no cluster")
"""


@pytest.mark.parametrize(("ci", "status", "outcome"), [("", 0, "1 skipped"), ("true", 1, "1 error")])
def test_a_missing_service(tmp_path, ci, status, outcome):
    (tmp_path / "test_it.py").write_text(NEEDS_A_CLUSTER)
    environment = {"CI": ci, "HEADRACE_SERVICES_DIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])}
    environment["PYTEST_ADDOPTS"] = ""
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-ra"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)

    assert done.returncode == status
    assert outcome in done.stdout
    assert "no etcd for this platform" in done.stdout
