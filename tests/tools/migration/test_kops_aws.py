"""Converted kOps groups on the AWS provider."""

import asyncio

import pytest

from headrace.core.api import kops
from headrace.core.base.errors import HeadraceError
from tests.providers.aws.builders import CLUSTER
from tests.providers.aws.fixtures import aws, instance_id, rig
from tests.tools.migration.kops_cloud import account, convert

__all__ = ["account", "aws", "rig"]

SCRIPT = "#!/bin/bash\n# ünchanged\nNodeupConfigHash: one\n"


def balance(rig, claim, *, join):
    return rig.provider.balance(claim.status.provider_id, rig.node_class, join=join)


async def test_a_worker_boots_from_its_group_s_launch_template_and_drifts_with_it(rig, account, tmp_path):
    account.publish_template(f"work.{CLUSTER}", SCRIPT)
    group = {"cpuCredits": "unlimited", "cloudLabels": {"team": "web"}, "taints": ["a=b:NoSchedule"]}
    await rig.resolve(convert(tmp_path, "work", **group)[0])
    assert rig.conditions["Ready"] == ("True", "Ready")
    burstable, plain = await rig.node(types=("t3.small",)), await rig.node()

    template = rig.template_of(burstable)
    assert template.user_data == SCRIPT
    assert template.data["IamInstanceProfile"] == {"Name": f"nodes.{CLUSTER}"}
    assert template.data["NetworkInterfaces"][0]["Groups"] == [account.security_groups["nodes"]]
    assert [disk["DeviceName"] for disk in template.data["BlockDeviceMappings"]] == ["/dev/sda1"]
    assert template.data["CreditSpecification"] == {"CpuCredits": "unlimited"}
    assert "CreditSpecification" not in rig.template_of(plain).data
    assert rig.aws.sent("CreateTags") == rig.aws.sent("DescribeCluster") == []
    assert rig.cloud.tags_of(instance_id(plain)).items() >= {
        ("KubernetesCluster", CLUSTER),
        (f"kubernetes.io/cluster/{CLUSTER}", "owned"),
        ("kops.k8s.io/instancegroup", "work"),
        ("k8s.io/role/node", "1"),
        ("k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node", ""),
        ("k8s.io/cluster-autoscaler/node-template/taint/a", "b:NoSchedule"),
        ("team", "web"),
    }

    await rig.refresh()
    assert (await rig.inspect(plain)).drift == ""
    account.publish_template(f"work.{CLUSTER}", SCRIPT.replace("one", "two"))
    await rig.refresh()
    assert (await rig.inspect(plain)).drift == "NodeClassDrift"
    assert "two" in rig.template_of(await rig.node()).user_data


async def test_a_script_in_the_state_store_and_a_cap_on_the_spot_price(rig, account, tmp_path):
    place = {"Bucket": "state", "Key": f"{CLUSTER}/igconfig/node/work/nodeupscript.sh"}
    account.s3.put_object(**place, Body=SCRIPT.encode())
    await rig.resolve(convert(tmp_path, "work", manager="Karpenter", maxPrice="0.05")[0])
    types = rig.resolved.catalog.instance_types
    assert types["m5.large"].offering("us-east-1a", "spot").available
    assert not types["m5.xlarge"].offering("us-east-1a", "spot").available
    claim = await rig.node(capacity_type="spot", types=("m5.large", "m5.xlarge"))
    assert rig.template_of(claim).user_data == SCRIPT
    (config,) = rig.aws.sent("CreateFleet")[0]["LaunchTemplateConfigs"]
    assert [(each["InstanceType"], each["MaxPrice"]) for each in config["Overrides"]] == [("m5.large", "0.05")]

    # A script that is lost stops launches, and replaces no node.
    for lose in (lambda: account.s3.put_object(**place, Body=b""), lambda: account.s3.delete_object(**place)):
        lose()
        await rig.refresh()
        assert rig.conditions["Ready"] == ("False", "UserDataUnreadable")
        with pytest.raises(HeadraceError, match="nodeupscript"):
            await rig.inspect(claim)


async def test_what_cannot_be_honoured_is_refused(rig, account, tmp_path):
    account.publish_template(f"work.{CLUSTER}", SCRIPT)
    for key, value, words in (
        (kops.CLASSIC_LOAD_BALANCERS, "old", "Classic load balancers"),
        (kops.MAX_SPOT_PRICE, "cheap", "dollars an hour"),
        (kops.USER_DATA_URL, "gs://state/script", "s3:// URL"),
        (kops.API_LOAD_BALANCER, "true", "no network load balancer"),
    ):
        node_class = convert(tmp_path, "work")[0]
        node_class["metadata"]["annotations"][key] = value
        await rig.resolve(node_class)
        ready = rig.resolved.conditions[-1]
        assert (ready.type, ready.status, words in ready.message) == ("Ready", "False", True), ready


async def test_api_servers_join_only_their_target_groups_and_the_last_one_stays(rig, account, tmp_path):
    account.publish_template(f"api.apiservers.{CLUSTER}", SCRIPT)
    own = [account.add_target_group("tcp-test-1"), account.add_target_group("tls-test-1")]
    account.add_target_group("tcp-other", tags={"KubernetesCluster": "other"})
    account.add_target_group("tcp-test-old", attached=False)
    account.add_target_group("kops-controller-test", port=3988)
    await rig.resolve(convert(tmp_path, "api", role="APIServer")[0])
    one, two = await rig.node(), await rig.node()

    account.sick.add(instance_id(two))
    for _ in range(2):
        states = [await balance(rig, claim, join=True) for claim in (one, two)]
    assert states == ["Serving", "Registering"]
    assert [arn for arn in account.targets if account.targets[arn]] == own
    assert await balance(rig, one, join=False) == "LastHealthyTarget"

    account.sick.clear()
    account.delay_seconds = 600
    states = await asyncio.gather(*(balance(rig, claim, join=False) for claim in (one, two)))
    assert sorted(states) == ["Draining", "LastHealthyTarget"]
    leaver = (one, two)[states.index("Draining")]
    await rig.restart()
    assert await balance(rig, leaver, join=False) == "Draining"
    for arn in own:
        del account.targets[arn][instance_id(leaver)]
    assert await balance(rig, leaver, join=False) == "Deregistered"
    assert account.mistakes == []

    with pytest.raises(HeadraceError, match="does not belong"):
        await rig.provider.balance(rig.cloud.add_instance({"Name": "master"}), rig.node_class, join=False)


async def test_a_worker_neither_waits_for_health_nor_is_kept_by_its_load_balancer(rig, account, tmp_path):
    account.publish_template(f"work.{CLUSTER}", SCRIPT)
    arn = account.add_target_group("ingress", port=30080)
    await rig.resolve(convert(tmp_path, "work", externalLoadBalancers=[{"targetGroupArn": arn}])[0])
    claim = await rig.node()
    assert await balance(rig, claim, join=True) == "Serving"
    assert account.healthy(arn) == {instance_id(claim)}
    assert [await balance(rig, claim, join=False) for _ in range(2)] == ["Draining", "Deregistered"]
