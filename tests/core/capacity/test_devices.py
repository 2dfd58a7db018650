"""Dynamic resource allocation (DRA)."""

import pytest

from headrace.core.api.devices import Attribute, Device
from headrace.core.base.errors import InputError
from headrace.core.placement.devices.claims import ClaimError
from headrace.core.placement.devices.selectors import selects
from headrace.tools.manifests import parse_manifests
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, as_text, deployment, fixed_node, pool
from tests.core.capacity.builders import (
    GPU,
    TYPE,
    claiming,
    condition,
    device_class,
    launched,
    manifest,
    of_type,
    overlay,
    partitioned_gpu,
    plan,
    request,
    selectors,
    shared_gpu,
)

GPUS = (pool(types=("m5.large", "g4dn.xlarge", "g4dn.2xlarge", "g5.xlarge", "g4dn.12xlarge")), device_class())
ONE_TYPE = (pool(types=("g5.xlarge",)), device_class())
MEMORY = f"device.capacity['{GPU}'].memory"


def reasons(report):
    return {each["reason"] for each in report["unschedulable"]}


def resource_slice(name, devices, *, generation=1, count=1, **where):
    own = {"name": name.partition("-")[0], "generation": generation, "resourceSliceCount": count}
    listed = [{"name": each} for each in devices]
    return manifest("resource.k8s.io/v1", "ResourceSlice", name, driver=GPU, pool=own, devices=listed, **where)


@pytest.mark.parametrize(
    ("wanted", "nodes"),
    [
        (request(), [("g4dn.xlarge", 1)] * 2),
        (request(count=2), [("g4dn.12xlarge", 2)]),
        (request(allocationMode="All"), [("g4dn.xlarge", 1)] * 2),
        (request(f"{MEMORY}.compareTo(quantity('20Gi')) >= 0"), [("g5.xlarge", 1)] * 2),
        (
            request("!has(device.attributes['other.io'].x) && semver('1.10.0').isGreaterThan(semver('1.9.0'))"),
            [("g4dn.xlarge", 1)] * 2,
        ),
        (request(count=5), []),
    ],
)
def test_whole_gpus_come_from_the_catalog(tmp_path, wanted, nodes):
    assert launched(plan(tmp_path, *GPUS, *claiming("train", 2, wanted))) == nodes


def test_unlike_claims_share_a_node_but_no_device(tmp_path):
    report = plan(tmp_path, *GPUS, *claiming("big", 1, request(count=3)), *claiming("small", 2, request()))
    assert launched(report) == [("g4dn.12xlarge", 2), ("g4dn.xlarge", 1)]
    assert next(node for node in report["nodes"] if len(node["pods"]) == 2)["alternatives"] == []


def test_pods_that_share_a_claim_share_a_node(tmp_path):
    report = plan(tmp_path, *GPUS, *claiming("train", 5, request(), shared=True), deployment("web", 1))
    assert launched(report) == [("g4dn.2xlarge", 5), ("m5.large", 1)]


def test_workloads_that_share_a_claim_get_a_node_that_holds_them_all(tmp_path):
    claim, train = claiming("train", 5, request(), shared=True)
    helper = deployment(
        "helper", 1, cpu="3", pod={"resourceClaims": train["spec"]["template"]["spec"]["resourceClaims"]}
    )
    assert launched(plan(tmp_path, *GPUS, claim, train, helper)) == [("g4dn.12xlarge", 6)]
    (reason,) = reasons(plan(tmp_path, *GPUS, *claiming("train", 60, request(), shared=True)))
    assert "all 60 pods that share its ResourceClaim" in reason


def test_pods_that_share_a_claim_still_get_a_device_each_for_their_own(tmp_path):
    declared = overlay("two", "g5.xlarge", devices=[{"driver": GPU, "devices": [{"name": "a"}, {"name": "b"}]}])
    claim, train = claiming("train", 3, request(), shared=True, cpu="100m")
    train["spec"]["template"]["spec"]["resourceClaims"].append({"name": "own", "resourceClaimTemplateName": "own"})
    report = plan(tmp_path, *GPUS, declared, claiming("own", 0, request())[0], claim, train)
    assert launched(report) == [("g4dn.12xlarge", 3)]


def test_pods_that_share_a_device_on_the_network_need_not_share_a_node(tmp_path):
    remote = resource_slice("a", ["x"], allNodes=True)
    report = plan(tmp_path, pool(), device_class(), remote, *claiming("train", 14, request(), shared=True))
    assert launched(report) == [("m5.2xlarge", 7)] * 2


def test_a_selector_may_read_an_attribute_that_only_some_types_are_known_to_have(tmp_path):
    device = {"name": "gpu-0", "attributes": {"productName": {"string": "A10G"}}}
    declared = overlay("a10g", "g5.xlarge", devices=[{"driver": GPU, "devices": [device]}])
    pods = claiming("train", 1, request(f"device.attributes['{GPU}'].productName == 'A10G'"))
    assert launched(plan(tmp_path, *GPUS, declared, *pods)) == [("g5.xlarge", 1)]


@pytest.mark.parametrize(
    ("policy", "asked", "pods_per_node"),
    [
        ({}, {"memory": "5Gi"}, [3, 3]),
        ({}, {}, [1] * 6),
        ({"default": "8Gi"}, {}, [2, 2, 2]),
        ({"validValues": ["2Gi", "8Gi"]}, {"memory": "3Gi"}, [2, 2, 2]),
        ({"validRange": {"min": "2Gi", "step": "4Gi"}}, {"memory": "3Gi"}, [2, 2, 2]),
        ({"validRange": {"min": "1Gi", "max": "2Gi"}}, {"memory": "3Gi"}, []),
        ({}, {"cores": "1"}, []),
    ],
)
def test_shared_capacity_is_charged_by_policy(tmp_path, policy, asked, pods_per_node):
    declared = overlay("shared", "g5.xlarge", devices=shared_gpu(**policy))
    pods = claiming("infer", 6, request(capacity={"requests": asked}), cpu="100m")
    assert [count for _, count in launched(plan(tmp_path, *ONE_TYPE, declared, *pods))] == pods_per_node


def test_partitions_draw_on_one_counter(tmp_path):
    pods = (*claiming("half", 2, request(of_type("half"))), *claiming("full", 1, request(of_type("full"))))
    report = plan(tmp_path, *ONE_TYPE, overlay("mig", "g5.xlarge", devices=partitioned_gpu()), *pods)
    assert sorted(node["pods"] for node in report["nodes"]) == [
        ["default/full-0"],
        ["default/half-0", "default/half-1"],
    ]


@pytest.mark.parametrize(("rule", "pods_per_node"), [("matchAttribute", [1, 1]), ("distinctAttribute", [2])])
def test_constraints_and_fallbacks(tmp_path, rule, pods_per_node):
    devices = [{"name": f"gpu-{n}", "attributes": {"numa": {"int": numa}}} for n, numa in enumerate((0, 1, 1, 2))]
    declared = overlay("numa", "g5.xlarge", devices=[{"driver": GPU, "devices": devices}])
    ways = [{"name": "no", "selectors": selectors("false")}, {"name": "two", "count": 2}]
    wanted = {"name": "gpu", "firstAvailable": [way | {"deviceClassName": "gpu"} for way in ways]}
    pods = claiming("train", 2, wanted, constraints=[{rule: f"{GPU}/numa", "requests": ["gpu"]}])
    assert [count for _, count in launched(plan(tmp_path, *ONE_TYPE, declared, *pods))] == pods_per_node


@pytest.mark.parametrize(
    ("slices", "seated"),
    [
        ([resource_slice("a", ["x", "y", "z"], nodeName="one")], 2),
        ([resource_slice("a", ["x", "y", "z"], nodeName="one", count=2)], 0),
        ([resource_slice("a", ["y", "y"], nodeName="one")], 0),
        (
            [
                resource_slice("a-1", ["y", "z"], nodeName="one"),
                resource_slice("a-2", ["y"], nodeName="one", generation=2),
            ],
            1,
        ),
        ([resource_slice("a", ["x", "y"], allNodes=True)], 1),
    ],
)
def test_published_devices_count_unless_allocated(tmp_path, slices, seated):
    taken = manifest("resource.k8s.io/v1", "ResourceClaim", "taken")
    taken["status"] = {"allocation": {"devices": {"results": [{"driver": GPU, "pool": "a", "device": "x"}]}}}
    nodes = (fixed_node("one"), fixed_node("two"))
    report = plan(tmp_path, pool(), device_class(), *nodes, *slices, taken, *claiming("train", 3, request()))
    assert (report["nodes"], len(report["unschedulable"])) == ([], 3 - seated)


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        (request("device.driver =="), "is not valid CEL"),
        (request(f"device.attributes['{GPU}'].absent == 1"), "fails on device gpu-0"),
        (request("1"), "does not give true or false"),
        (request(deviceClassName="tpu"), "DeviceClass tpu does not exist"),
    ],
)
def test_a_bad_claim_stops_only_its_own_pods(tmp_path, wanted, words):
    report = plan(tmp_path, *GPUS, *claiming("bad", 1, wanted), *claiming("good", 1, request()))
    (reason,) = reasons(report)
    assert words in reason
    assert launched(report) == [("g4dn.xlarge", 1)]


@pytest.mark.parametrize("devices", [{"driver": GPU}, shared_gpu("16GB")])
def test_bad_declared_devices_are_refused(devices):
    with pytest.raises(InputError, match=r"headrace\.dev/devices"):
        parse_manifests(as_text([overlay("bad", "g5.xlarge", devices=devices)]))


def test_claims_are_ignored_on_request(tmp_path):
    with simulation(tmp_path, NODE_CLASS, *GPUS, *claiming("train", 1, request()), ignore_dra_requests=True) as sim:
        sim.run_for("30s")
        assert not sim.objects("NodeClaim")
        assert any("IGNORE_DRA_REQUESTS" in event["message"] for event in sim.objects("Event"))


def test_a_pool_grows_from_zero_and_consolidates_onto_a_type_with_devices(tmp_path):
    big = pool(types=("g4dn.12xlarge",))
    pods = claiming("train", 5, request())
    with simulation(tmp_path, NODE_CLASS, big, device_class(), *pods, ignore_dra_requests=False) as sim:
        sim.run_for("3m")
        assert (len(sim.world.cloud.ledger.records), sim.world.pending_pods) == (2, [])
        annotations = sim.objects("NodeClaim")[0]["metadata"]["annotations"]
        assert annotations["karpenter.sh/requested-dra-drivers"] == GPU
        sim.step("scale: {deployment: train, replicas: 1}")
        sim.apply(GPUS[0])
        sim.run_until(lambda: [n["metadata"]["labels"][TYPE] for n in sim.world.nodes] == ["g4dn.xlarge"], every="10s")
        assert not sim.world.pending_pods


def test_a_node_awaits_its_driver_and_no_second_one_is_launched(tmp_path, monkeypatch):
    async def publish_nothing(*_):
        pass

    monkeypatch.setattr("headrace.providers.simulated.kubelet.publish_devices", publish_nothing)
    with simulation(tmp_path, NODE_CLASS, *GPUS, *claiming("train", 1, request()), ignore_dra_requests=False) as sim:
        sim.run_for("4m")
        (claim,) = sim.objects("NodeClaim")
        assert condition(claim, "Initialized") == ("Unknown", "DRADriverPoolsNotPublished")
        sim.apply(resource_slice("late", ["gpu-0"], nodeName=claim["status"]["nodeName"]))
        sim.run_until(lambda: not sim.world.pending_pods, within="10s")


def verdict(expression):
    device = Device(name="gpu-0", attributes={"index": Attribute(number=1), "model": Attribute(string="a100")})
    try:
        return selects(expression.replace("$", f"device.attributes['{GPU}']"), GPU, device)
    except ClaimError as error:
        return str(error).partition(f"of {GPU}: ")[2]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("$.index < 1.5 && 0.5 <= $.index && $.index > 0u && $.index == 1.0 && $.index in ['a', 1.0]", True),
        ("$.index == 'a' || $.index == true || $.model == 1 || $.index >= 1.5 || $.model != 'a100'", False),
        ("'model' in $ && !('absent' in $) && $.model > 'a' && has($.model) == true", True),
        ("quantity('1Ki') == quantity('1024') && semver('1.0.0') != semver('1.0.1')", True),
        ("$.absent == 1 || $.other == 1", "it has no absent"),
        ("$['absent'] != 1", "it has no absent"),
        ("$.model > 1", "an operator or a function is given a value of the wrong type"),
        ("$.model.shout()", "shout is not a name or a function that Headrace knows"),
        ("quantity('4GB') == quantity('4G')", '"4GB" is not a quantity'),
        ("1 / 0 == 1", "it divides by zero"),
    ],
)
def test_selectors_compare_as_in_kubernetes_and_fail_in_plain_words(expression, expected):
    assert verdict(expression) == expected
