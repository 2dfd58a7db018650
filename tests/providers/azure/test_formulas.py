import msgspec
import pytest

from headrace.core.clouds.azure.instance_types import offline_types, reservations
from headrace.core.clouds.azure.node_class import GROUP, AKSNodeClass, problems
from headrace.core.clouds.azure.sizes import size_from_facts
from headrace.providers.catalog import bundled
from tests.providers.azure.harness import node_class


def parsed(**spec):
    return msgspec.convert(node_class(**spec), AKSNodeClass)


@pytest.fixture(scope="module")
def types():
    return {each.name.removeprefix("Standard_"): each for each in offline_types(bundled("azure"), parsed())}


def test_allocatable(types):
    assert types["D2s_v3"].capacity["memory"] == 7_945_689_497
    expected = {
        "cpu": 1900,
        "memory": 7_945_689_497 - (2048 + 100) * 2**20,
        "ephemeral-storage": 115_200_000_000,
        "pods": 250,
    }
    assert types["D2s_v3"].allocatable() == expected
    # 64 cores reserve 60 + 40 + 40 + 600 millicores.
    assert types["D64s_v3"].overhead == {
        "cpu": 740,
        "memory": (250 * 20 + 50 + 100) * 2**20,
        "ephemeral-storage": 12_800_000_000,
    }


def test_before_1_29_memory_is_reserved_by_brackets():
    (row,) = (each for each in bundled("azure") if each.name == "Standard_D64s_v3")
    # 256 GiB reserve 1 + 0.8 + 0.8 + 6.72 + 2.56 GiB.
    assert reservations(size_from_facts(row), 28, 30) == (740, 12165, 750)


def test_the_room_for_an_ephemeral_disk_is_estimated_unless_the_catalog_gives_it(types):
    label = f"{GROUP}/sku-storage-ephemeralos-maxsize"
    # As Azure reports them.
    expected = {"D2s_v3": "53", "F16s_v2": "274", "E4d_v5": "161", "B20ms": "32", "D2_v3": None, "D2as_v6": None}
    assert {name: types[name].labels.get(label) for name in expected} == expected
    (row,) = (each for each in bundled("azure") if each.name == "Standard_D2s_v3")
    rows = [msgspec.structs.replace(row, ephemeral_os_gb=size) for size in (0, 70)]
    assert [each.labels.get(label) for each in offline_types(rows, parsed())] == [None, "70"]


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("D2pls_v6", ["D", "Dpls_v6", "6", "0", None]),
        ("B2s", ["B", "Bs", "1", "0", None]),
        ("NC24ads_A100_v4", ["N", "NCads_v4", "4", "1", "A100"]),
        ("ND96asr_v4", ["N", "NDasr_v4", "4", "8", None]),
        ("M176s_3_v3", ["M", "Ms_v3", "3", "0", None]),
    ],
)
def test_labels_from_the_name(types, size, expected):
    keys = ("family", "series", "version", "gpu-count", "gpu-name")
    assert [types[size].labels.get(f"{GROUP}/sku-{key}") for key in keys] == expected


def test_sizes_that_cannot_be_nodes(types):
    unusable = {"A1_v2", "B2ats_v2", "E8-4s_v3", "DC2s_v3", "E64is_v3", "NP10s", "NV4as_v4", "NV4ads_V710_v5"}

    assert unusable <= {row.name.removeprefix("Standard_") for row in bundled("azure")}
    assert not unusable & types.keys()


TRUSTED = {"trustedLaunch": {"vtpm": True}}


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ({"fipsMode": "FIPS", "imageFamily": "Ubuntu2404"}, ["spec.fipsMode"]),
        ({"fipsMode": "FIPS", "imageFamily": "Ubuntu2204"}, ["spec.fipsMode"]),
        ({"fipsMode": "FIPS", "imageFamily": "Ubuntu2204", "security": TRUSTED}, []),
        ({"fipsMode": "FIPS", "imageFamily": "AzureLinux", "security": TRUSTED}, ["spec.fipsMode"]),
        ({"tags": {"a?": "b", "c": "d" * 257}}, ["spec.tags", "spec.tags"]),
        ({"kubelet": {"imageGCHighThresholdPercent": 50, "imageGCLowThresholdPercent": 50}}, ["spec.kubelet"]),
        ({"linuxOSConfig": {"sysctls": {"netIPv4IPLocalPortRange": "80 90"}}}, ["spec.linuxOSConfig.sysctls"]),
        ({"linuxOSConfig": {"swapFileSize": "1Gi"}, "kubelet": {"failSwapOn": False}}, []),
        (
            {"localDNS": {"mode": "Required", "vnetDNSOverrides": [], "kubeDNSOverrides": []}},
            ["spec.localDNS.vnetDNSOverrides", "spec.localDNS.kubeDNSOverrides"],
        ),
    ],
)
def test_cross_field_rules(spec, fields):
    assert [problem.field for problem in problems(parsed(**spec))] == fields
