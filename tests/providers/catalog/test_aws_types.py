"""Labels, capacity and overhead under class settings other than the default."""

import pytest

from headrace.core.base.quantity import parse_amount
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.model.requirements import one_of
from headrace.providers.catalog import bundled
from headrace.providers.offers import Demand
from tests.providers.aws.builders import spec

FACTS = {facts.name: facts for facts in bundled("aws")}
PRIMARY = {"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"}
EFA_ONLY = {"networkCardIndex": 0, "deviceIndex": 1, "interfaceType": "efa-only"}


def disk(device, size, **more):
    return {"deviceName": device, "ebs": {"volumeSize": size}, **more}


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("m5.large", {}, {"cpu": "1930m", "memory": "6903Mi", "pods": 29, "vpc.amazonaws.com/pod-eni": 9}),
        ("m6g.large", {}, {"memory": "6844Mi", "ephemeral-storage": "17Gi"}),
        ("m5.large", {"kubelet": {"maxPods": 110}}, {"pods": 110, "memory": "6903Mi"}),
        ("m5.large", {"alias": "bottlerocket@latest", "kubelet": {"maxPods": 110}}, {"memory": "6012Mi"}),
        ("m5.large", {"kubelet": {"podsPerCore": 4}}, {"pods": 8}),
        ("m5.large", {"alias": "bottlerocket@latest", "kubelet": {"podsPerCore": 4}}, {"pods": 29}),
        ("m5.large", {"alias": "windows2022@latest"}, {"pods": 110, "vpc.amazonaws.com/PrivateIPv4Address": 9}),
        ("m5.large", {"kubelet": {"kubeReserved": {"cpu": "200m"}, "systemReserved": {"cpu": "1"}}}, {"cpu": "800m"}),
        ("m5.large", {"kubelet": {"evictionHard": {"memory.available": "100%"}}}, {"memory": "7003Mi"}),
        ("m5.large", {"kubelet": {"evictionHard": {"nodefs.available": "25%"}}}, {"ephemeral-storage": "14Gi"}),
        ("m5.large", {"blockDeviceMappings": [disk("/dev/xvda", "100Gi")]}, {"ephemeral-storage": "89Gi"}),
        ("m5.large", {"blockDeviceMappings": [disk("/dev/xvdc", "100Gi")]}, {"ephemeral-storage": "17Gi"}),
        ("m5.large", {"blockDeviceMappings": [disk("/dev/c", "50Gi", rootVolume=True)]}, {"ephemeral-storage": "44Gi"}),
        ("m5d.large", {"instanceStorePolicy": "RAID0"}, {"ephemeral-storage": 67_500_000_000 - 2**30}),
        ("p5.48xlarge", {}, {"nvidia.com/gpu": 8, aws.EFA: 32}),
        ("p5.48xlarge", {"networkInterfaces": [PRIMARY, EFA_ONLY]}, {aws.EFA: 1, "pods": 51}),
        ("inf2.24xlarge", {}, {"aws.amazon.com/neuron": 6, "aws.amazon.com/neuroncore": 12}),
    ],
)
def test_allocatable(name, fields, expected):
    allocatable = aws.instance_type(FACTS[name], spec(**fields), (), region="us-east-1").allocatable()
    assert {key: allocatable[key] for key in expected} == {key: parse_amount(key, v) for key, v in expected.items()}


def test_an_unknown_fact_has_no_label():
    types = {each.name: each for each in aws.offline_types(bundled("aws"), spec())}
    assert types["g4dn.xlarge"].labels[aws.INSTANCE + "gpu-name"] == "t4"
    assert aws.INSTANCE + "gpu-name" not in types["m5.large"].labels
    assert types["m5.large"].labels["topology.kubernetes.io/region"] == "us-east-1"


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("a1.large", {"alias": "al2023@latest"}),
        ("m6g.large", {"alias": "windows2022@latest"}),
        ("m4.large", {"connectionTracking": {"udpTimeout": 30}}),
        ("m5.large", {"networkInterfaces": [PRIMARY, EFA_ONLY]}),
    ],
)
def test_a_class_rules_out_types_that_cannot_run_it(name, fields):
    assert aws.is_usable(FACTS[name], spec("bottlerocket@latest"))
    assert not aws.is_usable(FACTS[name], spec(**{"alias": "bottlerocket@latest"} | fields))


@pytest.mark.parametrize(("allowed", "has_slices"), [({"gpu-name": ["l4"]}, False), ({"family": ["g6", "g6f"]}, True)])
def test_a_launch_takes_a_slice_of_a_gpu_only_if_its_claim_names_the_family(allowed, has_slices):
    wanted = {aws.INSTANCE + key: one_of(*values) for key, values in allowed.items()}
    catalog = aws.class_catalog(aws.offline_types(bundled("aws"), spec()))
    offered = {each.type.name for each in Demand(requirements=wanted, requests={"nvidia.com/gpu": 1}).offers(catalog)}
    assert ("g6.xlarge" in offered, "g6f.xlarge" in offered) == (True, has_slices)
