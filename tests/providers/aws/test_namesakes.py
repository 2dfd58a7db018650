"""Two clusters of one name in one account, and instances from before the UID was tagged."""

import asyncio
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from headrace.providers.aws.tags import CLUSTER_UID
from headrace.providers.membership import ForeignInstanceError
from testbed.services.process import eventually
from tests.providers.aws.fixtures import instance_id
from tests.providers.contract.harness import ready_node


async def become_another_cluster(rig):
    rig.kube.uid = "uid-2"
    return await rig.restart()


async def clean_up(rig):
    await rig.provider.housekeeping.do_due_chores()
    rig.advance(3601)
    await rig.provider.housekeeping.do_due_chores()


async def untagged_node(rig):
    claim = await rig.node()
    rig.cloud.ec2.delete_tags(Resources=[instance_id(claim)], Tags=[{"Key": CLUSTER_UID}])
    return claim


async def test_a_namesakes_instance_is_listed_and_never_changed(rig):
    await rig.resolve(tags={CLUSTER_UID: "uid-2"})
    claim = await rig.node()
    (own,) = await rig.provider.list_instances()
    assert (own.cluster_uid, own.end_command) == ("uid-1", "")
    provider = await become_another_cluster(rig)
    rig.kube.nodes["node"] = ready_node(claim)
    (listed,) = await provider.list_instances()
    assert listed.cluster_uid == "uid-1"
    assert listed.end_command == f"aws ec2 terminate-instances --region us-east-1 --instance-ids {instance_id(claim)}"
    with pytest.raises(ForeignInstanceError):
        await provider.terminate(own.provider_id)
    assert await provider.inspect([claim], rig.node_class) == []
    assert await provider.balance(own.provider_id, rig.node_class, join=False) == "Deregistered"
    assert (await rig.launch(token=own.token, resumed=True)).instances == ()
    assert (len(rig.cloud.running()), rig.aws.sent("CreateTags")) == (1, [])


async def test_a_namesakes_templates_and_profiles_are_never_cleaned_up(rig):
    node_class = await rig.resolve()
    await become_another_cluster(rig)
    await clean_up(rig)
    await rig.provider.finalize_class(node_class)
    assert (len(rig.cloud.templates), len(rig.cloud.profile_paths())) == (1, 1)


async def test_an_untagged_profile_goes_only_if_its_class_is_in_this_cluster(rig):
    node_class = await rig.resolve()
    rig.kube.objects["EC2NodeClass"] = [node_class]
    for name, class_uid in (("ours", node_class["metadata"]["uid"]), ("unproved", "elsewhere")):
        rig.cloud.iam.create_instance_profile(InstanceProfileName=name, Path=f"/karpenter/us-east-1/test/{class_uid}/")
    await clean_up(rig)
    assert set(rig.cloud.profile_paths()) == {"unproved", node_class["status"]["instanceProfile"]}


async def test_a_profile_outlives_its_class_and_claims_while_an_instance_uses_it(rig):
    node_class = await rig.resolve()
    claim = await rig.node()
    await rig.provider.finalize_class(node_class)
    await clean_up(rig)
    assert len(rig.cloud.profile_paths()) == 1
    await rig.provider.terminate(claim.status.provider_id)
    await clean_up(rig)
    rig.advance(3601)
    await clean_up(rig)
    assert rig.cloud.profile_paths() == {}


async def test_an_adopted_instance_gets_the_uid_once_its_node_is_here_and_does_not_drift(rig):
    await rig.resolve()
    claim = await untagged_node(rig)
    adopted = {"headrace.dev/adopted-instance": claim.status.provider_id}
    claim = replace(claim, metadata=replace(claim.metadata, annotations=adopted))
    for nodes, uid in (({}, ""), ({"node": ready_node(claim)}, "uid-1")):
        rig.kube.nodes = nodes
        assert (await rig.inspect(claim)).drift == ""
        (listed,) = await rig.provider.list_instances()
        assert (listed.cluster_uid, bool(listed.end_command)) == (uid, not uid)


async def test_a_policy_that_refuses_the_uid_is_asked_once_and_names_are_still_tagged(rig):
    await rig.resolve()
    claim = await untagged_node(rig)
    rig.kube.nodes["node"] = ready_node(claim)
    rig.aws.fail("CreateTags", "UnauthorizedOperation", 403)
    for _ in range(2):
        await rig.inspect(claim)
    tags = rig.cloud.tags_of(instance_id(claim))
    assert (tags["Name"], CLUSTER_UID in tags) == ("node", False)


async def test_a_warning_about_a_namesakes_instance_is_left_in_the_queue(rig, monkeypatch):
    monkeypatch.setenv("INTERRUPTION_QUEUE", "test")
    await rig.resolve()
    theirs = await rig.node()
    await become_another_cluster(rig)
    ours = await rig.node()
    for claim in (theirs, ours):
        rig.cloud.send_event("EC2 Spot Instance Interruption Warning", {"instance-id": instance_id(claim)})
    async with aclosing(rig.provider.notices()) as notices:
        assert [each.provider_id for each in await anext(notices)] == [ours.status.provider_id]
        resumed = asyncio.ensure_future(anext(notices))
        await eventually(lambda: rig.cloud.queue_length() < 2)
        resumed.cancel()
        await asyncio.wait([resumed])
    assert rig.cloud.queue_length() == 1
