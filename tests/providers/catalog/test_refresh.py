"""`headrace catalog refresh`, for Azure and for the bundled files."""

import shutil
import time

import pytest

from headrace.cli.commands.catalog import refresh
from headrace.core.base.errors import HeadraceError, InputError
from headrace.providers.catalog import bundled, load_catalog, offline
from tests.providers.aws.fixtures import aws
from tests.providers.azure.conftest import arm

__all__ = ["arm", "aws"]


@pytest.fixture
def subscription(arm, monkeypatch):
    """Without the settings of any cluster."""
    for name, value in arm.environment.items():
        if name.startswith(("ARM_", "AZURE_", "SSL_", "NO_")) and name != "AZURE_NODE_RESOURCE_GROUP":
            monkeypatch.setenv(name, value)
    return arm


def forget():
    bundled.cache_clear()
    offline._bundled_note.cache_clear()


def test_an_azure_catalog_loads_and_a_failure_leaves_it(subscription, tmp_path):
    refresh("azure", "eastus", file := tmp_path / "catalog.csv")
    written, rows = file.read_text(), {each.name: each for each in load_catalog(file).rows}
    facts = rows["Standard_D2s_v3"]
    assert (facts.on_demand_usd, facts.spot_usd, facts.memory_mib, facts.ephemeral_os_gb) == (0.1, 0.025, 8192, 53)
    assert rows["Standard_D4as_v5"].zones == ("eastus-1", "eastus-2")
    subscription.fail("GET", "/skus", 403, "AuthorizationFailed")
    with pytest.raises(HeadraceError, match="AuthorizationFailed"):
        refresh("azure", "eastus", file)
    assert file.read_text() == written


@pytest.mark.parametrize(
    ("cloud", "stand_in", "name"),
    [pytest.param("aws", "aws", "m5.large", marks=pytest.mark.slow), ("azure", "subscription", "Standard_D2s_v3")],
)
def test_one_command_rewrites_a_bundled_file_and_its_date(
    cloud, stand_in, name, request, monkeypatch, tmp_path, capsys
):
    request.getfixturevalue(stand_in)
    shutil.copy(offline.bundled_path(cloud), tmp_path)
    monkeypatch.setattr(offline, "_FOLDER", tmp_path)
    request.addfinalizer(forget)
    before, started = bundled(cloud), time.strftime("%Y-%m-%d", time.gmtime())
    refresh(cloud, bundled=True)
    forget()
    assert name in {each.name for each in bundled(cloud)} and len(bundled(cloud)) < len(before)
    assert all(each.spot_usd is None for each in bundled(cloud))
    assert offline._bundled_note(cloud).split()[-1] >= started
    assert "no longer in the bundled catalog" in capsys.readouterr().err


def test_a_bundled_file_keeps_its_region():
    with pytest.raises(InputError, match="--bundled"):
        refresh("aws", "eu-west-1", bundled=True)
