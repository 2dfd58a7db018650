"""Dry runs, images, addresses, prices and profiles, where an account is less open than the usual one."""

import json
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import pytest
from botocore.exceptions import CredentialRetrievalError

from headrace.agents.launcher import CloudExecutor
from headrace.core.api import labels as names
from headrace.core.api.labels import MIN_IMAGE_AGE
from headrace.core.api.meta import ObjectRef
from headrace.core.base.errors import InputError
from headrace.core.clouds.aws import instance_types as ec2
from headrace.core.records.commands import Order, ResolveClass
from headrace.providers.aws import partitions
from headrace.providers.aws.api import from_tags, to_tags
from headrace.providers.catalog import bundled
from headrace.tools.manifests import load_manifests
from tests.providers.aws import boot_data
from tests.providers.aws.builders import CLUSTER, NODE_ROLE, class_manifest
from tests.providers.aws.fake_cloud import ZONES
from tests.providers.aws.stand_in import Refusal

A, B, C = ZONES
READY = ("True", "Ready")


def pool(name, allowed):
    spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [{"key": key, "operator": "In", "values": [value]} for key, value in allowed.items()],
    }
    return {"metadata": {"name": name}, "spec": {"template": {"spec": spec}}}


def aged(age, **fields):
    return class_manifest(**fields) | {"metadata": {"name": "default", "annotations": {MIN_IMAGE_AGE: age}}}


def add_image(rig, name, days):
    return rig.cloud.add_image(name, CreationDate=(datetime.now(UTC) - timedelta(days=days)).isoformat())


def image_ids(rig):
    return [each["id"] for each in rig.node_class["status"]["amis"]]


async def test_the_dry_run_is_of_a_pools_own_launch_and_one_refused_pool_stops_no_other(rig):
    rig.cloud.allowed_types = {"r5.xlarge"}
    wanted = {names.INSTANCE_TYPE: "r5.xlarge", names.CAPACITY_TYPE: "spot", names.ZONE: B}
    rig.kube.objects["NodePool"] = [pool("refused", {names.INSTANCE_TYPE: "c5.large"}), {}, pool("batch", wanted)]
    await rig.resolve()
    assert rig.conditions["Ready"] == READY
    tried = [call.parameters for call in rig.aws.calls if call.operation == "RunInstances"][-1]
    tags = from_tags(tried["TagSpecifications"][0]["Tags"])
    assert (tags[names.NODE_POOL], names.LAUNCH_ATTEMPT in tags) == ("batch", True)
    assert (tried["InstanceMarketOptions"], tried["NetworkInterfaces"][0]["SubnetId"]) == (
        {"MarketType": "spot"},
        rig.cloud.subnets[B],
    )


async def test_validations_go_through_a_pools_types_until_a_policy_allows_one(rig):
    rig.cloud.allowed_types = {"m5.metal"}
    rig.kube.objects["NodePool"] = [pool("wide", {ec2.INSTANCE + "family": "m5"})]
    await rig.resolve()
    assert rig.conditions["ValidationSucceeded"] == ("False", "CreateFleetAuthCheckFailed")
    await rig.refresh(15)
    assert rig.conditions["Ready"] == READY


async def test_a_dry_run_passes_only_when_ec2_says_so(rig):
    for code, message, reason in [
        ("InvalidParameterValue", "Invalid IAM Instance Profile name", "InstanceProfileNotFound"),
        ("InvalidBlockDeviceMapping", "Volume of size 1GB is smaller than snapshot", "RunInstancesFailed"),
    ]:
        rig.aws.fail("RunInstances", code, message=message, times=3)
        await rig.resolve()
        assert rig.conditions["ValidationSucceeded"] == ("False", reason)
        assert message in rig.resolved.conditions[-1].message


async def test_a_denied_parameter_costs_only_its_own_image(rig):
    rig.aws.fail("GetParameter", "AccessDeniedException")
    await rig.resolve()
    assert (rig.conditions["Ready"], len(image_ids(rig))) == (READY, 4)
    await rig.refresh()
    rig.aws.fail("GetParameter", "AccessDeniedException")
    await rig.refresh(25 * 3600)
    assert len(image_ids(rig)) == 5


async def test_a_class_that_cannot_be_resolved_says_why_and_a_ready_one_outlasts_iam(rig, monkeypatch):
    def refuse(*_, **__):
        raise CredentialRetrievalError(provider="container-role", error_msg="refused")

    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    rig.aws.fail("GetInstanceProfile", "ServiceUnavailable", 503, times=3)
    await rig.resolve()
    assert rig.conditions["Ready"] == ("Unknown", "ResolutionFailed")
    assert "GetInstanceProfile" in rig.resolved.conditions[-1].message
    await rig.refresh()
    rig.aws.fail("GetInstanceProfile", "ServiceUnavailable", 503, times=3)
    await rig.refresh(3600)
    assert rig.conditions["Ready"] == READY
    monkeypatch.setattr("aiobotocore.signers.AioRequestSigner.sign", refuse)
    await rig.refresh()
    assert (rig.conditions["Ready"][0], "container-role" in rig.resolved.conditions[-1].message) == ("Unknown", True)


async def test_a_custom_class_gets_ipv6(rig):
    rig.kube.dns_ip = "fd00::a"
    await rig.resolve(amiFamily="Custom", userData="#!/bin/sh")
    assert rig.template_of(await rig.node()).data["NetworkInterfaces"][0]["PrimaryIpv6"]


async def test_an_older_karpenters_profile_is_kept_and_then_deleted_without_the_right_to_list(rig):
    tags = {f"kubernetes.io/cluster/{CLUSTER}": "owned", "eks:eks-cluster-name": CLUSTER, names.REGION: "us-east-1"}
    rig.cloud.iam.create_instance_profile(
        InstanceProfileName="test_1", Tags=to_tags(tags | {ec2.NODE_CLASS: "default"})
    )
    rig.cloud.iam.add_role_to_instance_profile(InstanceProfileName="test_1", RoleName=NODE_ROLE)
    await rig.resolve(class_manifest() | {"status": {"instanceProfile": "test_1"}})
    assert list(rig.cloud.profile_paths()) == ["test_1"]
    rig.aws.fail("ListInstanceProfiles", "AccessDenied", 403)
    await rig.provider.finalize_class(rig.node_class)
    assert rig.cloud.profile_paths() == {}


async def test_a_zone_short_of_addresses_is_a_last_resort_and_one_with_none_is_not_planned(rig):
    rig.cloud.addresses = {rig.cloud.subnets[A]: 9, rig.cloud.subnets[C]: 0}
    await rig.resolve()
    kind = rig.resolved.catalog.instance_types["m5.large"]
    assert [kind.offering(zone, "on-demand").available for zone in ZONES] == [True, True, False]
    free, pinned = await rig.node(allowed={names.ZONE: [A, B]}), await rig.node()
    assert [each.metadata.labels[names.ZONE] for each in (free, pinned)] == [B, A]


async def test_an_image_is_taken_once_it_is_old_enough_and_is_not_given_back(rig):
    old, new = add_image(rig, "base-1", 30), add_image(rig, "base-2", 2)
    await rig.resolve(aged("168h", amiFamily="AL2023", amiSelectorTerms=[{"name": "base-*"}]))
    assert image_ids(rig) == [old]
    await rig.refresh(6 * 86400)
    rig.node_class["metadata"]["annotations"][MIN_IMAGE_AGE] = "480h"
    await rig.refresh()
    assert image_ids(rig) == [new]
    rig.node_class["metadata"]["annotations"][MIN_IMAGE_AGE] = "a week"
    await rig.refresh()
    assert (rig.conditions["AMIsReady"], image_ids(rig)) == (("False", "InvalidSpec"), [new])


async def test_the_latest_alias_falls_back_to_an_earlier_release_of_the_same_variant(rig):
    stem = "amazon-eks-node-al2023-x86_64"
    earlier, latest = (add_image(rig, f"{stem}-standard-1.35-v202{n}0101", days) for n, days in ((5, 30), (6, 1)))
    others = {add_image(rig, f"{stem}-{name}-v20251201", 10) for name in ("nvidia-1.35", "standard-1.36")}
    path = "/aws/service/eks/optimized-ami/1.35/amazon-linux-2023/x86_64/standard/recommended/image_id"
    rig.cloud.parameters[path] = latest
    await rig.resolve(aged("168h"))
    assert {earlier, latest, *others}.intersection(image_ids(rig)) == {earlier}


@pytest.mark.parametrize(
    ("region", "served", "low", "high"),
    [
        ("cn-northwest-1", "cn-northwest-1", 3, 25),
        ("us-gov-west-1", "", 1.01, 2),
        ("eu-isoe-west-1", "eu-isoe-west-1", 1, 1),
    ],
)
def test_prices_come_from_the_regions_own_partition(region, served, low, high):
    rows = zip(partitions.with_local_prices(bundled("aws"), region), bundled("aws"), strict=True)
    ratios = [local.on_demand_usd / home.on_demand_usd for local, home in rows if home.name[:3] in ("m5.", "m8g")]
    assert (partitions.pricing_region(region), low <= min(ratios) <= max(ratios) <= high) == (served, True)


async def test_a_nitro_sandbox_request_turns_enclaves_on(rig):
    await rig.resolve()
    wanted = {
        "allowed": {ec2.NITRO_SANDBOX: ["true"]},
        "resources": {"requests": {"eks.amazonaws.com/nitro-sandbox": 1}},
    }
    claim = await rig.node(types=["t3.small", "m5.xlarge"], **wanted)
    assert claim.metadata.labels[names.INSTANCE_TYPE] == "m5.xlarge"
    assert rig.template_of(claim).data["EnclaveOptions"] == {"Enabled": True}


async def test_expressions_give_each_type_its_own_kubelet_settings(rig, monkeypatch):
    monkeypatch.setenv("AWS_FEATURE_GATES", "Later=true, NodeClassCEL=true")
    reserved = {"cpu": "max(61.5, vcpus * 30)", "memory": "11 * max_pods + 255", "pid": "100"}
    await rig.resolve(kubelet={"maxPods": "min(max_pods, 40)", "kubeReserved": reserved, "registryPullQPS": 0})
    for name, pods, cpu, memory in (("m5.large", 29, 70, 576), ("m5.xlarge", 40, 120, 704)):
        boot = boot_data.read("AL2023", rig.template_of(await rig.node(types=[name])).user_data)
        assert (boot.max_pods, boot.settings["registryPullQPS"]) == (pods, 0)
        assert boot.settings["kubeReserved"] == {"cpu": f"{cpu}m", "memory": f"{memory}Mi", "pid": "100"}
        kind = rig.resolved.catalog.instance_types[name]
        assert (kind.capacity["pods"], kind.overhead["cpu"]) == (pods, cpu)
    for expression in ("4 - vcpus", "cores", "vcpus > 1", "1 +"):
        await rig.resolve(kubelet={"maxPods": expression})
        assert rig.conditions["Ready"] == ("False", "KubeletExpressionEvaluationFailed")
        assert "spec.kubelet.maxPods" in rig.resolved.conditions[-1].message


async def test_further_kubelet_fields_count_in_plans_and_need_a_family_that_takes_them(rig):
    await rig.resolve(kubelet={"reservedSystemCPUs": "0-1,3"})
    assert rig.resolved.catalog.instance_types["m5.2xlarge"].allocatable()["cpu"] == 5000
    await rig.resolve(kubelet={"podPidsLimit": 100}, amiSelectorTerms=[{"alias": "bottlerocket@latest"}])
    assert rig.conditions["ValidationSucceeded"] == ("False", "UnsupportedKubeletConfiguration")


async def test_a_class_shows_that_its_own_boot_data_lacks_the_taint_until_that_is_mended(rig):
    await rig.resolve(amiFamily="Custom", userData="#!/bin/sh\njoin")
    assert (rig.conditions["NodesRegisterTainted"][0], rig.conditions["Ready"]) == ("False", READY)
    rig.node_class["spec"]["userData"] += " --register-with-taints=a:NoSchedule"
    await rig.refresh()
    assert rig.conditions["NodesRegisterTainted"][0] == "True"


async def test_a_dropped_bottlerocket_key_raises_an_event_on_the_class(rig):
    await rig.resolve(amiSelectorTerms=[{"alias": "bottlerocket@latest"}], userData="settings.kubernetes.max-pod = 1")
    api, writer = AsyncMock(**{"get.return_value": rig.node_class}), AsyncMock(**{"edit.return_value": None})
    command = ResolveClass(ref=ObjectRef("EC2NodeClass", "default"))
    await CloudExecutor(api, rig.provider, writer).execute(Order("resolve", 1, 0, command))
    event = writer.execute.call_args.args[0].command
    assert (event.reason, "settings.kubernetes.max-pod" in event.message) == ("UnknownSettingsDropped", True)


def test_validate_takes_the_image_age_and_names_an_amount_with_a_wrong_unit(tmp_path):
    file = tmp_path / "class.yaml"
    file.write_text(json.dumps(aged("168h")))
    assert not load_manifests([file]).warnings
    file.write_text(json.dumps(aged("168h", kubelet={"kubeReserved": {"memory": "1GB"}})))
    with pytest.raises(InputError, match=r"class\.yaml.*kubeReserved\.memory.*1Gi"):
        load_manifests([file])


async def test_the_dry_run_goes_on_past_a_zone_that_is_down_and_shows_a_policy_the_whole_request(rig, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    tried = []

    def first_subnet_is_down(parameters):
        if "NetworkInterfaces" in parameters:
            tried.append(parameters)
            if parameters["NetworkInterfaces"] == tried[0]["NetworkInterfaces"]:
                raise Refusal("InternalError", "An internal error has occurred", 500)

    rig.cloud.try_launch = first_subnet_is_down
    await rig.resolve()
    assert rig.conditions["Ready"] == READY and tried[0] != tried[-1]
    assert tried[-1]["MetadataOptions"]["HttpTokens"] == "required"
