"""Zone outages, shifts, lost replies and a slow EC2."""

import asyncio
import re
import threading
from contextlib import aclosing

import msgspec
import pytest
from botocore.parsers import EC2QueryParser

from headrace.core.api.meta import ObjectRef
from headrace.core.clouds.aws import instance_types as ec2
from headrace.core.model.settings import Settings
from headrace.providers.aws.api import AwsError
from headrace.tools.doctor.readiness import Doctor
from tests.providers.aws import wire
from tests.providers.aws.builders import CLUSTER
from tests.providers.aws.fake_cloud import ZONES
from tests.providers.aws.fixtures import instance_id
from tests.providers.contract.harness import new_token

A, B, _ = ZONES


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


async def test_a_zone_that_is_out_stops_no_termination_or_inspection_in_another(rig):
    await rig.resolve()
    lost, well = await rig.node(zone=A), await rig.node(zone=B)
    rig.cloud.down.add(A)
    assert [each.claim for each in await rig.provider.inspect([lost, well], rig.node_class)] == [well.name]
    ids = [lost.status.provider_id, well.status.provider_id, f"aws:///{B}/i-0123456789abcdef0"]
    failed, *others = await asyncio.gather(*map(rig.provider.terminate, ids), return_exceptions=True)
    assert (type(failed), others) == (AwsError, [False, True])
    assert [each["InstanceId"] for each in rig.cloud.running()] == [instance_id(lost)]


async def test_an_instance_missing_from_a_shifted_zone_is_not_gone_even_after_a_restart(rig):
    rig.kube.objects["EC2NodeClass"] = [await rig.resolve()]
    shifted, other = await rig.node(zone=A), await rig.node(zone=B)
    rig.kube.objects["NodeClaim"] = msgspec.to_builtins([shifted, other])
    rig.cloud.shifts.append(shifted.metadata.labels[ec2.ZONE_ID])
    rig.cloud.hidden |= {instance_id(shifted), instance_id(other)}
    await rig.restart()
    assert [await rig.provider.terminate(each.status.provider_id) for each in (shifted, other)] == [False, True]
    assert [each.provider_id for each in await rig.provider.list_instances()] == [shifted.status.provider_id]


async def test_a_cluster_without_zonal_shift_is_ready_and_seldom_asks(rig):
    rig.aws.fail("GetManagedResource", "AccessDeniedException", 403)
    await rig.resolve()
    await rig.refresh()
    assert (rig.conditions["Ready"][0], len(rig.aws.sent("GetManagedResource"))) == ("True", 1)


async def test_a_lost_reply_is_asked_for_again_in_the_same_words(rig):
    await rig.resolve()
    claims, token = rig.claims(2, ["c5.large", "m5.large"]), new_token()
    rig.cloud.hides_new_instances = True
    rig.aws.fail("CreateFleet", "InternalError", 500, after=True)
    await rig.launch(claims, token)
    rig.cloud.add_subnet(A, "10.0.128.0/18")
    await rig.refresh(120)
    rig.cloud.down.add(B)
    rig.aws.fail("CreateFleet", "RequestLimitExceeded", 503)
    assert (await rig.launch(claims, token, resumed=True)).failure.kind == "unknown"
    result = await rig.launch(claims, token, resumed=True)
    assert (len(result.instances), result.failure, len(rig.cloud.running())) == (2, None, 2)


async def test_a_spot_warning_needs_no_answer_from_ec2_even_after_a_restart(rig, monkeypatch):
    monkeypatch.setenv("INTERRUPTION_QUEUE", CLUSTER)
    await rig.resolve()
    claim = await rig.node(capacity_type="spot")
    rig.kube.objects["NodeClaim"] = [msgspec.to_builtins(claim)]
    await rig.restart()
    for operation in ("DescribeInstances", "DescribeInstanceStatus"):
        rig.aws.fail(operation, "RequestLimitExceeded", 503, times=1000)
    for each in ("i-0123456789abcdef0", instance_id(claim)):
        rig.cloud.send_event("EC2 Spot Instance Interruption Warning", {"instance-id": each})
    async with aclosing(rig.provider.notices()) as notices, asyncio.timeout(60):
        (notice,) = await anext(notices)
    assert (notice.provider_id, notice.shortages[0].instance_type) == (claim.status.provider_id, "m5.large")


async def test_status_checks_ask_only_for_trouble_and_go_on_after_a_denial(rig):
    await rig.resolve()
    claim = await rig.node()
    rig.cloud.statuses.append({"InstanceId": instance_id(claim), "Events": [{"Code": "instance-stop"}]})
    rig.aws.fail("DescribeInstanceStatus", "UnauthorizedOperation", 403)
    rig.aws.before["DescribeInstanceStatus"].insert(0, lambda: None)
    rig.aws.after["DescribeInstanceStatus"].append(lambda: rig.advance(61))
    async with aclosing(rig.provider.notices()) as notices, asyncio.timeout(60):
        assert [each.cause for each in await anext(notices)] == ["event_status"]
    assert all(each["Filters"] for each in rig.aws.sent("DescribeInstanceStatus"))


async def test_doctor_fails_on_rights_that_no_class_shows(aws):
    doctor = Doctor("aws", Settings(), None, None, None, ObjectRef("Lease", "lease"), None)
    assert (await doctor._iam()).status == "ok"
    aws.fail("DescribeInstanceStatus", "UnauthorizedOperation", 403)
    aws.fail("ListInstanceProfiles", "AccessDenied", 403)
    check = await doctor._iam()
    assert check.status == "failed"
    assert re.findall(r"\w+:\w+", check.finding) == ["ec2:DescribeInstanceStatus", "iam:ListInstanceProfiles"]


async def test_a_long_listing_is_parsed_off_the_event_loop(rig, monkeypatch):
    def parse(self, response, shape):
        threads.add(threading.current_thread()) if b"<reservationSet>" in response["body"] else None
        return real(self, response, shape)

    await rig.resolve()
    await rig.launch(rig.claims(30))
    threads, real = set(), EC2QueryParser.parse
    monkeypatch.setattr(EC2QueryParser, "parse", parse)
    assert len(await rig.provider.list_instances()) == 30
    assert any(each.name.startswith("asyncio") for each in threads)
    assert rig.aws.sent("DescribeInstances")[-1]["MaxResults"] <= 200


@pytest.mark.parametrize(
    ("operation", "parameters"),
    [
        ("DescribeInstanceTypes", {"MaxResults": 101}),
        ("DescribeInstanceTypeOfferings", {"LocationType": "zone"}),
        ("DescribeSubnets", {"Filters": [{"Name": "subnet-name", "Values": ["a"]}]}),
        ("DeleteLaunchTemplate", {"LaunchTemplateName": "$$$"}),
    ],
)
def test_the_stand_in_notices_a_request_that_the_sdk_lets_through(operation, parameters):
    assert len(wire.faults("ec2", operation, parameters)) == 1
