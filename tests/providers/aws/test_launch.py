"""CreateFleet: what is asked for, and what happens when it fails."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from headrace.core.api import labels as names
from headrace.core.clouds.aws import instance_types as ec2
from tests.providers.aws import boot_data
from tests.providers.aws.builders import DISCOVERY
from tests.providers.aws.fake_cloud import ENDPOINT, ZONES
from tests.providers.aws.fixtures import instance_id
from tests.providers.contract.harness import new_claims, new_token

A, B, _ = ZONES
RESERVATIONS = {"capacityReservationSelectorTerms": [{"tags": DISCOVERY}]}
HOSTILE = """</Value><b>&amp; $(touch x) "'; é"""


def overrides(request):
    return sorted(
        (o for each in request["LaunchTemplateConfigs"] for o in each["Overrides"]), key=lambda o: o["Priority"]
    )


def short_of(result):
    return {(each.instance_type, each.zone, each.capacity_type) for each in result.shortages}


async def test_the_template_carries_the_class_and_the_claim(rig):
    rig.kube.dns_ip = "fd00::a"
    await rig.resolve(
        tags={"note": HOSTILE},
        blockDeviceMappings=[{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100G", "kmsKeyID": "key"}}],
        associatePublicIPAddress=False,
        ipPrefixCount=2,
        connectionTracking={"udpTimeout": 45},
        cpuOptions={"nestedVirtualization": "disabled"},
        context="ctx",
    )
    taints = {"taints": [{"key": "a", "effect": "NoSchedule"}], "startupTaints": [{"key": "b", "effect": "NoExecute"}]}
    claim = await rig.node(labels={"team": "x"}, allowed={ec2.TENANCY: ["dedicated"]}, **taints)
    template = rig.template_of(claim)
    assert template.data["NetworkInterfaces"] == [
        {
            "NetworkCardIndex": 0,
            "DeviceIndex": 0,
            "Groups": [rig.cloud.group],
            "AssociatePublicIpAddress": False,
            "ConnectionTrackingSpecification": {"UdpTimeout": 45},
            "Ipv6AddressCount": 1,
            "PrimaryIpv6": True,
            "Ipv6PrefixCount": 2,
        }
    ]
    assert template.data["BlockDeviceMappings"] == [
        {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 94, "KmsKeyId": "key"}}
    ]
    assert template.data["MetadataOptions"].items() >= {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}.items()
    assert template.data["CpuOptions"] == {"NestedVirtualization": "disabled"}
    assert template.data["Placement"]["Tenancy"] == claim.metadata.labels[ec2.TENANCY] == "dedicated"
    boot = boot_data.read("AL2023", template.user_data)
    assert boot.taints == {"a=:NoSchedule", "b=:NoExecute", "karpenter.sh/unregistered=:NoExecute"}
    assert (
        boot.labels.items() >= {"team": "x", names.CAPACITY_TYPE: "on-demand", names.DO_NOT_SYNC_TAINTS: "true"}.items()
    )
    assert boot.settings["cluster"]["apiServerEndpoint"] == ENDPOINT
    assert (
        rig.cloud.tags_of(instance_id(claim)).items()
        >= {"note": HOSTILE, "kubernetes.io/cluster/test": "owned"}.items()
    )
    assert rig.aws.sent("CreateFleet")[0]["Context"] == "ctx"


async def test_efa_interfaces_are_attached_only_when_requested(rig):
    await rig.resolve()
    plain = await rig.launch(rig.claims(types=["p4d.24xlarge"]))
    assert ec2.EFA not in plain.instances[0].capacity
    claim = await rig.node(types=["p4d.24xlarge"], resources={"requests": {ec2.EFA: 1}})
    interfaces = rig.template_of(claim).data["NetworkInterfaces"]
    assert [(each["NetworkCardIndex"], each["DeviceIndex"], each["InterfaceType"]) for each in interfaces] == [
        (card, min(card, 1), "efa") for card in range(4)
    ]


async def test_spot_keeps_its_alternatives_and_records_the_price_of_the_moment(rig):
    await rig.resolve()
    types = ["c5a.large", "c5.large", "m5a.large", "m5.large", "r5.large", "g4dn.xlarge", "m5.metal"]
    rig.cloud.spot_prices["m5.large", A] = 0.011
    (instance,) = (await rig.launch(rig.claims(types=types, capacity_type="spot"))).instances
    (request,) = rig.aws.sent("CreateFleet")
    assert request["SpotOptions"] == {"AllocationStrategy": "price-capacity-optimized"}
    assert [each["InstanceType"] for each in overrides(request)] == types[:5]
    assert (instance.labels[names.INSTANCE_TYPE], instance.labels[names.CAPACITY_TYPE], instance.price) == (
        "m5.large",
        "spot",
        0.011,
    )


async def test_a_claim_without_a_plan_gets_spot_first_and_only_types_that_fit(rig, monkeypatch):
    monkeypatch.setenv("INTERRUPTION_QUEUE", "test")
    await rig.resolve()
    (instance,) = (await rig.launch(new_claims(rig.node_class, resources={"requests": {"cpu": 10}}))).instances
    assert (instance.labels[names.CAPACITY_TYPE], instance.labels[ec2.INSTANCE + "size"]) == ("spot", "4xlarge")


async def test_a_capacity_error_delays_only_its_offering_and_only_for_three_minutes(rig):
    await rig.resolve()
    rig.cloud.stock["c5.large", A] = 2
    both = ["c5.large", "m5.large"]
    result = await rig.launch(rig.claims(3, both))
    assert sorted(each.labels[names.INSTANCE_TYPE] for each in result.instances) == ["c5.large", "c5.large", "m5.large"]
    assert (result.failure, short_of(result)) == (None, {("c5.large", A, "on-demand")})
    rig.cloud.stock.clear()
    for zone, seconds, first in ((A, 0, "m5.large"), (B, 0, "c5.large"), (A, 181, "c5.large")):
        rig.advance(seconds)
        await rig.launch(rig.claims(1, both, zone=zone))
        assert overrides(rig.aws.sent("CreateFleet")[-1])[0]["InstanceType"] == first


async def test_each_class_of_error(rig):
    await rig.resolve()
    offering = {("m5.large", A, "spot")}
    for code, kind, reason, short in [
        ("UnfulfillableCapacity", "capacity", "InsufficientCapacity", offering),
        ("MaxSpotInstanceCountExceeded", "capacity", "SpotQuotaExceeded", offering),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "capacity", "SpotSLRCreationFailed", {("", "", "spot")}),
        ("UnauthorizedOperation", "refused", "Unauthorized", set()),
        ("InvalidAMIID.NotFound", "refused", "AMINotFound", set()),
        ("Unheard", "refused", "LaunchFailed", set()),
    ]:
        rig.advance(181)
        rig.cloud.refusals["m5.large", A] = code
        result = await rig.launch(rig.claims(capacity_type="spot"))
        assert (result.failure.kind, result.failure.reason, short_of(result)) == (kind, reason, short)


async def test_throttling_marks_nothing_and_holds_up_no_other_launch(rig):
    await rig.resolve()
    rig.aws.fail("CreateFleet", "RequestLimitExceeded", 503)
    throttled = await rig.launch()
    assert (throttled.failure.kind, throttled.failure.reason, throttled.shortages) == (
        "refused",
        "RequestLimitExceeded",
        (),
    )
    assert len((await rig.launch()).instances) == 1


async def test_a_full_subnet_gives_way_to_the_next_and_the_zone_goes_with_the_last(rig):
    spare = rig.cloud.add_subnet(A, "10.0.200.0/24")
    await rig.resolve()
    rig.cloud.refusals[rig.cloud.subnets[A]] = "InsufficientFreeAddressesInSubnet"
    assert short_of(await rig.launch()) == {("m5.large", A, "on-demand")}
    await rig.node(types=["c5.large"])
    assert rig.cloud.running()[0]["SubnetId"] == spare
    rig.cloud.refusals[spare] = "InsufficientFreeAddressesInSubnet"
    assert ("", A, "") in short_of(await rig.launch(rig.claims(types=["c5.large"])))


async def test_a_template_that_vanished_is_made_again(rig):
    await rig.resolve()
    await rig.node()
    for name in list(rig.cloud.templates):
        rig.cloud.ec2.delete_launch_template(LaunchTemplateName=name)
    rig.cloud.templates.clear()
    assert len((await rig.launch()).instances) == 1


@pytest.mark.parametrize("left", [3, 2], ids=["same-request", "changed-request"])
async def test_a_lost_reply_and_a_restart_buy_nothing_twice_while_ec2_still_hides_the_instances(rig, left):
    await rig.resolve()
    claims, token = rig.claims(3), new_token()
    rig.cloud.hides_new_instances = True
    rig.aws.fail("CreateFleet", "InternalError", 500, after=True)
    assert (await rig.launch(claims, token)).failure.kind == "unknown"
    await rig.restart()
    rig.aws.fail("CreateFleet", "RequestLimitExceeded", 503)
    assert (await rig.launch(claims[:left], token, resumed=True)).failure.kind == "unknown"
    result = await rig.launch(claims[:left], token, resumed=True)
    if left < 3:
        assert (result.instances, result.failure.kind) == ((), "unknown")
        rig.cloud.hidden.pop()
        assert (await rig.launch(claims[:left], token, resumed=True)).failure.kind == "unknown"
        rig.cloud.hidden.clear()
        result = await rig.launch(claims[:left], token, resumed=True)
    assert (len(result.instances), result.failure, len(rig.cloud.running())) == (3, None, 3)


@pytest.mark.parametrize("appears", [True, False])
async def test_a_batch_that_ec2_shows_in_part_is_held_back_for_five_minutes(rig, appears):
    await rig.resolve()
    claims, token = rig.claims(3), new_token()
    rig.aws.fail("CreateFleet", "InternalError", 500, after=True)
    await rig.launch(claims, token)
    rig.cloud.hidden.add(rig.cloud.running()[0]["InstanceId"])
    await rig.restart()
    result = await rig.launch(claims, token, resumed=True)
    assert (result.instances, result.failure.kind) == ((), "unknown")
    if appears:
        rig.cloud.hidden.clear()
    else:
        rig.advance(301)
    result = await rig.launch(claims, token, resumed=True)
    assert (len(result.instances), result.failure and result.failure.kind) == ((3, None) if appears else (2, "refused"))


async def test_a_resumed_token_is_kept_when_its_class_or_its_offering_is_lost(rig):
    rig.cloud.add_reservation("m5.large", A, 1)
    await rig.resolve(**RESERVATIONS)
    claims, token = rig.claims(capacity_type="reserved"), new_token()
    rig.cloud.hides_new_instances = True
    rig.aws.fail("CreateFleet", "InternalError", 500, after=True)
    await rig.launch(claims, token)
    await rig.restart()
    await rig.resolve(rig.node_class)
    unreadable = rig.node_class | {"spec": {"userData": 1}}
    broken = {"type": "Ready", "status": "False", "observedGeneration": 1}
    unready = rig.node_class | {"status": rig.node_class["status"] | {"conditions": [broken]}}
    for node_class in (rig.node_class, unreadable, unready):
        assert (await rig.provider.launch(token, claims, node_class, resumed=True)).failure.kind == "unknown"
    rig.cloud.hidden.clear()
    assert len((await rig.launch(claims, token, resumed=True)).instances) == len(rig.cloud.running()) == 1


async def test_a_token_that_launched_nothing_is_given_up_after_five_minutes(rig):
    await rig.resolve()
    rig.cloud.stock["m5.large", A] = 0
    claims = rig.claims(2)
    token = (await rig.launch(claims)).token
    await rig.restart()
    assert (await rig.launch(claims[:1], token, resumed=True)).failure.kind == "unknown"
    rig.advance(240)
    assert (await rig.launch(claims[:1], token, resumed=True)).failure.kind == "unknown"
    rig.advance(61)
    assert (await rig.launch(claims[:1], token, resumed=True)).failure.kind == "refused"


async def test_an_instance_too_new_to_show_is_still_listed_and_terminated(rig):
    await rig.resolve()
    rig.cloud.hides_new_instances = True
    claim = await rig.node()
    assert [each.provider_id for each in await rig.provider.list_instances()] == [claim.status.provider_id]
    assert not await rig.provider.terminate(claim.status.provider_id)
    assert rig.cloud.running() == []


async def test_a_failed_listing_raises_and_a_failed_describe_terminates_nothing(rig):
    await rig.resolve()
    claim = await rig.node()
    rig.aws.fail("DescribeInstances", "AuthFailure", 401, times=2)
    for call in (rig.provider.list_instances(), rig.provider.terminate(claim.status.provider_id)):
        with pytest.raises(Exception, match="AuthFailure"):
            await call
    assert len(rig.cloud.running()) == 1


async def test_terminations_share_calls_and_one_protected_instance_stops_no_other(rig):
    await rig.resolve()
    protected, *others = [each.provider_id for each in (await rig.launch(rig.claims(8))).instances]
    rig.cloud.protected.add(protected.rpartition("/")[2])
    outcomes = await asyncio.gather(*map(rig.provider.terminate, [protected, *others]), return_exceptions=True)
    assert "OperationNotPermitted" in str(outcomes[0])
    assert (outcomes[1:], len(rig.cloud.running())) == ([False] * 7, 1)
    assert (len(rig.aws.sent("DescribeInstances")), len(rig.aws.sent("TerminateInstances")[0]["InstanceIds"])) == (1, 8)


async def test_a_reservation_is_used_up_and_then_no_longer_offered(rig):
    reservation = rig.cloud.add_reservation("m5.large", A, 2)
    await rig.resolve(**RESERVATIONS)
    offering = rig.resolved.catalog.instance_types["m5.large"].offering(A, "reserved")
    assert (offering.reservation_capacity, offering.price) == (2, 0.096 / 10_000_000)
    result = await rig.launch(rig.claims(3, capacity_type="reserved"))
    assert [each.labels[ec2.RESERVATION_ID] for each in result.instances] == [reservation] * 2
    assert (result.failure.kind, result.shortages[0].reservation_id) == ("capacity", reservation)
    await rig.refresh()
    assert not rig.resolved.catalog.instance_types["m5.large"].offering(A, "reserved").available
    assert rig.template_of(await rig.node()).data["CapacityReservationSpecification"] == {
        "CapacityReservationPreference": "none"
    }


async def test_blocks_and_interruptible_reservations_have_their_own_markets(rig):
    end = datetime.now(UTC) + timedelta(days=1)
    rig.cloud.add_reservation("p4d.24xlarge", A, 1, ReservationType="capacity-block", EndDate=end)
    rig.cloud.add_reservation("m5.large", A, 1, Interruptible=True)
    await rig.resolve(**RESERVATIONS)
    for name, target, market in [
        ("p4d.24xlarge", "capacity-block", "capacity-block"),
        ("m5.large", "reserved-capacity", "interruptible-capacity-reservation"),
    ]:
        claim = await rig.node(types=[name], capacity_type="reserved")
        request = rig.aws.sent("CreateFleet")[-1]
        assert request["TargetCapacitySpecification"]["DefaultTargetCapacityType"] == target
        assert rig.template_of(claim).data["InstanceMarketOptions"] == {"MarketType": market}
    assert request["ReservedCapacityOptions"] == {"ReservationTypes": [market]}


async def test_partitions_are_pinned_only_on_request_and_a_shortage_stays_in_its_group(rig):
    group = {"GroupId": "pg-1", "GroupName": "own", "State": "available", "Strategy": "partition", "PartitionCount": 3}
    rig.cloud.placement_groups.append(group)
    await rig.resolve(placementGroupSelector={"name": "own"})
    pinned, free = await rig.node(allowed={ec2.PARTITION: ["3"]}), await rig.node()
    assert rig.template_of(pinned).data["Placement"] == {"Tenancy": "default", "GroupId": "pg-1", "PartitionNumber": 3}
    assert pinned.metadata.labels[ec2.PARTITION] == "3"
    assert (await rig.inspect(free)).labels == {ec2.PARTITION: "2"}
    rig.cloud.stock["m5.large", A] = 0
    assert (await rig.launch()).failure.kind == "capacity"
    rig.cloud.stock.clear()
    await rig.resolve(name="ungrouped")
    assert len((await rig.launch()).instances) == 1


async def test_a_thousand_launches_of_twenty_shapes_take_at_most_a_hundred_calls(rig):
    await rig.resolve()
    types = [name for name in rig.resolved.catalog.instance_types if name[0] in "cmr" and "metal" not in name]
    pools = [{names.NODE_POOL: f"pool-{index}"} for index in range(20)]
    shapes = [
        rig.claims(50, types[index:] + types[:index], ("on-demand", "spot")[index % 2], labels=pool)
        for index, pool in enumerate(pools)
    ]
    results = await asyncio.gather(*map(rig.launch, shapes))
    assert len({each.provider_id for result in results for each in result.instances}) == 1000
    calls = [call for call in rig.aws.calls if call.operation in ("CreateFleet", "CreateLaunchTemplate")]
    assert len(calls) <= 100
    spot = [request for request in rig.aws.sent("CreateFleet") if "SpotOptions" in request]
    assert min(len(overrides(request)) for request in spot) >= 15
