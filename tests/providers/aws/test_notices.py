"""When a notice says that an instance ends, and what happens without a queue."""

import asyncio
import json
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest

from headrace.core.api import labels as names
from headrace.core.api.meta import ObjectRef
from headrace.core.base.times import MINUTE_MS, parse_time
from headrace.core.model.settings import Settings
from headrace.providers.aws import events
from headrace.tools.doctor.readiness import Doctor
from testbed.services.process import eventually
from tests.providers.aws.builders import CLUSTER, DISCOVERY

SENT, LATER = "2026-01-01T00:00:00Z", "2026-01-09T03:00:00Z"
SENT_MS, LATER_MS = parse_time(SENT), parse_time(LATER)
NOW_MS = SENT_MS + 20_000
SPOT = "EC2 Spot Instance Interruption Warning"
RESERVATION = "EC2 Capacity Reservation Instance Interruption Warning"
HEALTH = "AWS Health Event"


def scheduled(code, start="Fri, 9 Jan 2026 03:00:00 GMT"):
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [{"entityValue": "i-1"}]}
    return detail | {"eventTypeCode": code, "startTime": start}


@pytest.mark.parametrize(
    ("detail_type", "sent", "detail", "ends_ms"),
    [
        (SPOT, SENT, {}, SENT_MS + 2 * MINUTE_MS),
        (SPOT, None, {}, NOW_MS + 2 * MINUTE_MS),
        (RESERVATION, SENT, {"instance-termination-time": LATER}, LATER_MS),
        (RESERVATION, SENT, {"instance-termination-time": ["soon"]}, SENT_MS + 2 * MINUTE_MS),
        (HEALTH, SENT, scheduled("AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED"), LATER_MS),
        (HEALTH, SENT, scheduled("AWS_EC2_INSTANCE_STOP_SCHEDULED", "soon"), None),
        (HEALTH, SENT, scheduled("AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED"), None),
    ],
)
def test_a_message_gives_the_end_of_its_instance(detail_type, sent, detail, ends_ms):
    source = "aws.health" if detail_type == HEALTH else "aws.ec2"
    message = {"version": "0", "source": source, "detail-type": detail_type, "time": sent}
    event = events.parse_message(json.dumps(message | {"detail": detail | {"instance-id": "i-1"}}), NOW_MS)
    assert (event.instance_ids, event.ends_ms) == (("i-1",), ends_ms)


def test_a_status_gives_the_first_pending_event_that_takes_the_instance_down():
    def event(code, day, text=""):
        return {"Code": code, "NotBefore": datetime(2026, 1, day, 3, tzinfo=UTC), "Description": text}

    listed = [event("instance-stop", 2, "[Canceled] x"), event("system-maintenance", 3)]
    assert events.status_event({"InstanceId": "i-1", "Events": listed}, NOW_MS).ends_ms is None
    listed += [event("instance-retirement", 20), event("system-reboot", 9)]
    assert events.status_event({"InstanceId": "i-1", "Events": listed}, NOW_MS).ends_ms == LATER_MS


@pytest.mark.parametrize(("queue", "market"), [("", names.ON_DEMAND), (CLUSTER, names.SPOT)])
async def test_a_launch_that_may_be_either_is_spot_only_with_a_queue(rig, monkeypatch, queue, market):
    monkeypatch.setenv("INTERRUPTION_QUEUE", queue)
    await rig.resolve()
    assert rig.resolved.catalog.spot_ends_unannounced == (not queue)
    claim = await rig.node(planned=None, allowed={names.CAPACITY_TYPE: [names.SPOT, names.ON_DEMAND]})
    assert claim.metadata.labels[names.CAPACITY_TYPE] == market


async def test_a_queue_that_cannot_be_read_counts_as_none_until_it_can(rig, monkeypatch):
    async def is_unannounced():
        await rig.resolve()
        return rig.resolved.catalog.spot_ends_unannounced

    monkeypatch.setenv("INTERRUPTION_QUEUE", CLUSTER)
    assert not await is_unannounced()
    rig.aws.fail("ReceiveMessage", "AccessDenied", 403, times=1000)
    claim = await rig.node()
    rig.cloud.send_event(SPOT, {"instance-id": claim.status.provider_id.rpartition("/")[2]})
    async with aclosing(rig.provider.notices()) as notices:
        listening = asyncio.ensure_future(anext(notices))
        await eventually(is_unannounced)
        rig.aws.before["ReceiveMessage"].clear()
        await asyncio.wait_for(listening, 60)
    assert not await is_unannounced()


@pytest.mark.parametrize(
    ("queue", "markets", "status"),
    [
        ("", None, "failed"),
        ("", ["spot", "on-demand"], "failed"),
        ("", ["on-demand"], "warning"),
        (CLUSTER, ["spot"], "ok"),
    ],
)
async def test_doctor_fails_where_a_pool_allows_spot_without_a_queue(rig, monkeypatch, queue, markets, status):
    monkeypatch.setenv("INTERRUPTION_QUEUE", queue)
    spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [{"key": names.CAPACITY_TYPE, "operator": "In", "values": markets}] if markets else [],
    }
    rig.kube.objects["NodePool"] = [{"metadata": {"name": "batch"}, "spec": {"template": {"spec": spec}}}]
    check = await Doctor("aws", Settings(), None, None, None, ObjectRef("Lease", "lease"), None)._queue(rig.kube)
    assert (check.status, "batch" in check.finding) == (status, status == "failed")


async def test_an_ultraservers_block_expires_half_an_hour_before_others(rig):
    end = datetime.now(UTC) + timedelta(minutes=65)
    for name in ("p6e-gb200.36xlarge", "p5.48xlarge"):
        rig.cloud.add_reservation(name, "us-east-1a", 1, ReservationType="capacity-block", EndDate=end)
    status = (await rig.resolve(capacityReservationSelectorTerms=[{"tags": DISCOVERY}]))["status"]
    states = {each["instanceType"]: each.get("state", "active") for each in status["capacityReservations"]}
    assert states == {"p6e-gb200.36xlarge": "expiring", "p5.48xlarge": "active"}
