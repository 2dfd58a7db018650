"""Drift, tagging and interruptions."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from prometheus_client import REGISTRY

from headrace.core.api import labels as names
from headrace.core.base.times import parse_time
from headrace.core.clouds.aws import instance_types as ec2
from headrace.providers.aws import drift
from testbed.services.process import eventually
from tests.providers.aws.builders import CLUSTER, DISCOVERY, spec
from tests.providers.aws.fake_cloud import ZONES
from tests.providers.aws.fixtures import instance_id

RESERVATIONS = {"capacityReservationSelectorTerms": [{"tags": DISCOVERY}]}
SPOT_WARNING = "EC2 Spot Instance Interruption Warning"


async def first_notices(provider):
    async with aclosing(provider.notices()) as notices, asyncio.timeout(60):
        return [(each.cause, each.action) for each in await anext(notices)]


async def test_each_drift_reason_in_its_order(rig):
    cloud = rig.cloud
    reservation = cloud.add_reservation("m5.large", ZONES[0], 1)
    cloud.add_image("base-1")
    await rig.resolve(amiFamily="AL2023", amiSelectorTerms=[{"name": "base-*"}], **RESERVATIONS)
    claim = await rig.node(capacity_type="reserved")
    untag = {"Resources": [cloud.subnets[ZONES[0]]], "Tags": [{"Key": key} for key in DISCOVERY]}
    for change, reason in [
        (lambda: None, ""),
        (lambda: cloud.reservations[reservation].update(Tags=[]), "CapacityReservationDrift"),
        (lambda: cloud.ec2.delete_tags(**untag), "SubnetDrift"),
        (lambda: cloud.add_security_group("second"), "SecurityGroupDrift"),
        (lambda: cloud.add_image("base-2"), "AMIDrift"),
        (lambda: rig.node_class["spec"].update(userData="echo"), "NodeClassDrift"),
    ]:
        change()
        await rig.refresh()
        assert (await rig.inspect(claim)).drift == reason
    cloud.images.clear()
    assert await rig.provider.inspect([claim], await rig.refresh()) == []


def test_the_hash_ignores_order_defaults_and_selectors():
    def digest(ca="ca", **fields):
        return drift.hash_annotations(spec(**fields), ca)[drift.HASH]

    disks = [{"deviceName": name, "ebs": {"volumeSize": "1Gi"}} for name in "ab"]
    same = {"tags": {}, "kubelet": {}, "detailedMonitoring": False, "metadataOptions": {"httpTokens": "required"}}
    same |= {
        "amiFamily": "AL2023",
        "alias": "al2023@v1",
        "subnetSelectorTerms": [{"id": "subnet-1"}],
        "ipPrefixCount": 1,
    }
    assert digest(blockDeviceMappings=disks) == digest(blockDeviceMappings=disks[::-1], **same)
    others = [digest(), digest("new"), digest(alias="bottlerocket@latest"), digest(associatePublicIPAddress=False)]
    assert len(set(others)) == 4


async def test_taking_over_karpenters_node_rehashes_it_and_tags_only_what_is_missing(rig):
    await rig.resolve()
    claim = await rig.node()
    claim = replace(claim, metadata=replace(claim.metadata, annotations={drift.HASH: "1", drift.HASH_VERSION: "v5"}))
    rig.cloud.ec2.create_tags(Resources=[instance_id(claim)], Tags=[{"Key": "Name", "Value": "own"}])
    inspection = await rig.inspect(claim)
    assert inspection.drift == ""
    assert inspection.annotations.items() >= rig.resolved.annotations.items()

    async def is_tagged():
        return (await rig.inspect(claim)).annotations.get("karpenter.k8s.aws/tagged") == "true"

    await eventually(is_tagged)
    assert (
        rig.cloud.tags_of(instance_id(claim)).items() >= {"Name": "own", "karpenter.sh/nodeclaim": claim.name}.items()
    )


async def test_an_instance_of_another_cluster_is_neither_judged_nor_tagged(rig):
    await rig.resolve()
    claim = await rig.node()
    foreign = rig.cloud.add_instance({"eks:eks-cluster-name": "other"})
    claim = replace(claim, status=replace(claim.status, provider_id=foreign))
    assert await rig.provider.inspect([claim], rig.node_class) == []
    assert rig.aws.sent("CreateTags") == []


async def test_an_instance_that_left_its_reservation_becomes_on_demand(rig):
    rig.cloud.add_reservation("m5.large", ZONES[0], 1)
    await rig.resolve(**RESERVATIONS)
    claim = await rig.node(capacity_type="reserved")
    del rig.cloud.details[instance_id(claim)]["CapacityReservationId"]
    inspection = await rig.inspect(claim)
    assert (inspection.drift, inspection.labels[names.CAPACITY_TYPE], inspection.labels[ec2.RESERVATION_ID]) == (
        "",
        "on-demand",
        None,
    )


async def test_messages_become_interruptions_and_are_deleted_only_once_logged(rig, monkeypatch):
    monkeypatch.setenv("INTERRUPTION_QUEUE", CLUSTER)
    await rig.resolve()
    claim, cloud = await rig.node(capacity_type="spot"), rig.cloud
    own, foreign = instance_id(claim), cloud.add_instance({"eks:eks-cluster-name": "other"}).rpartition("/")[2]
    for detail_type in (SPOT_WARNING, "EC2 Instance Rebalance Recommendation"):
        cloud.send_event(detail_type, {"instance-id": own})
    for state in ("running", "stopping"):
        cloud.send_event("EC2 Instance State-change Notification", {"instance-id": own, "state": state})
    health = {"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [{"entityValue": own}]}
    cloud.send_event("AWS Health Event", health, source="aws.health")
    for detail in ({"instance-id": foreign}, {"instance-id": "i-*"}, {"instance-id": 7}, []):
        cloud.send_event(SPOT_WARNING, detail)
    cloud.sqs.send_message(QueueUrl=cloud.queue_url, MessageBody="not json")
    async with aclosing(rig.provider.notices()) as notices:
        found = await anext(notices)
        assert cloud.queue_length() == 10
        resumed = asyncio.ensure_future(anext(notices))
        await eventually(lambda: cloud.queue_length() == 0)
        resumed.cancel()
        await asyncio.wait([resumed])
    assert {each.provider_id for each in found} == {claim.status.provider_id}
    assert [(each.event_reason, each.action) for each in found] == [
        ("SpotInterrupted", "drain"),
        ("SpotRebalanceRecommendation", "warn"),
        ("InstanceStopping", "drain"),
        ("InstanceUnhealthy", "drain"),
    ]
    sent_ms = parse_time("2026-01-01T00:00:00Z")
    assert [each.ends_ms for each in found] == [sent_ms + 120_000, None, sent_ms, None]
    assert [(each.instance_type, each.zone, each.capacity_type) for each in found[0].shortages] == [
        ("m5.large", ZONES[0], "spot")
    ]
    assert REGISTRY.get_sample_value("karpenter_interruption_received_messages_total", {"message_type": "no_op"}) >= 4
    labels = {"instance_type": "m5.large", "capacity_type": "on-demand", "zone": ZONES[0]}
    assert REGISTRY.get_sample_value("karpenter_cloudprovider_instance_type_offering_price_estimate", labels) == 0.096


async def test_status_checks_act_only_on_lasting_failures_and_pending_events(rig):
    def failing(seconds):
        since = datetime.now(UTC) - timedelta(seconds=seconds)
        return {"SystemStatus": {"Details": [{"Name": "reachability", "Status": "failed", "ImpairedSince": since}]}}

    await rig.resolve()
    events = [{"Events": [{"Code": "instance-retirement", "Description": text}]} for text in ("[Completed] x", "x")]
    statuses = [failing(0), failing(130), *events]
    for instance, status in zip((await rig.launch(rig.claims(4))).instances, statuses, strict=True):
        rig.cloud.statuses.append(status | {"InstanceId": instance.provider_id.rpartition("/")[2]})
    assert await first_notices(rig.provider) == [("system_status", "force"), ("event_status", "drain")]


async def test_a_block_near_its_end_takes_no_launch_and_is_drained(rig):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=50)
    rig.cloud.add_reservation("m5.large", ZONES[0], 5, ReservationType="capacity-block", EndDate=end)
    await rig.resolve(**RESERVATIONS)
    await rig.node(capacity_type="reserved")
    await rig.node()
    await rig.refresh(11 * 60)
    assert (await rig.launch(rig.claims(capacity_type="reserved"))).failure.kind == "capacity"
    async with aclosing(rig.provider.notices()) as notices, asyncio.timeout(60):
        (notice,) = await anext(notices)
    assert (notice.cause, notice.action) == ("capacity_block_expiring", "drain")
    assert notice.ends_ms == (int(end.timestamp()) - 30 * 60) * 1000
