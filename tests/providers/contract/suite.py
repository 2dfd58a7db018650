"""What every cloud provider must do. A provider's tests subclass `ProviderContract` and define a `harness` fixture."""

import asyncio

import pytest

from headrace.core.api import labels as names
from headrace.core.api.meta import is_true
from headrace.core.base.errors import HeadraceError
from tests.providers.contract.harness import launched, new_claims, new_token, resolve


async def start(harness):
    provider = await harness.open_provider()
    resolved, node_class = await resolve(provider, harness.node_class)
    return provider, resolved, node_class


def claims_for(harness, node_class, count=1, *, planned=0, types=None, **spec):
    allowed = {
        names.INSTANCE_TYPE: list(types or harness.instance_types),
        names.ZONE: [harness.zone],
        names.CAPACITY_TYPE: [names.ON_DEMAND],
    }
    offering = f"{harness.instance_types[planned]}/{harness.zone}/{names.ON_DEMAND}"
    return new_claims(node_class, count, planned=offering, allowed=allowed, **spec)


async def launch(provider, claims, node_class, token=None, *, resumed=False):
    return await provider.launch(token or new_token(), claims, node_class, resumed=resumed)


def ids(instances):
    return sorted(instance.provider_id for instance in instances)


class ProviderContract:
    async def test_a_valid_class_is_ready_and_offers_priced_types(self, harness):
        provider, resolved, node_class = await start(harness)
        assert node_class["kind"] in provider.class_kinds
        assert is_true(resolved.conditions, "Ready"), resolved.conditions
        cheap, dear = (resolved.catalog.instance_types[name] for name in harness.instance_types)
        offerings = [each.offering(harness.zone, names.ON_DEMAND) for each in (cheap, dear)]
        assert all(offering.available for offering in offerings)
        assert 0 < offerings[0].price < offerings[1].price
        assert 0 < cheap.allocatable()["memory"] < cheap.capacity["memory"]
        assert cheap.labels[names.INSTANCE_TYPE] == cheap.name

    async def test_an_unchanged_class_resolves_to_the_same_catalog_object(self, harness):
        provider, resolved, node_class = await start(harness)
        again, _ = await resolve(provider, node_class)
        assert again.catalog is resolved.catalog

    async def test_the_planned_offering_is_launched_even_when_an_alternative_is_cheaper(self, harness):
        provider, resolved, node_class = await start(harness)
        result = await launch(provider, claims_for(harness, node_class, planned=1), node_class)
        (instance,) = result.instances
        planned = resolved.catalog.instance_types[harness.instance_types[1]]
        offering = planned.offering(harness.zone, names.ON_DEMAND)
        assert result.failure is None
        assert instance.token == result.token
        assert instance.labels.items() >= planned.labels_of(offering).items()
        assert instance.allocatable["cpu"] == planned.allocatable(offering)["cpu"]
        assert instance.price == offering.price

    async def test_a_batch_gets_one_instance_for_each_claim(self, harness):
        provider, _, node_class = await start(harness)
        result = await launch(provider, claims_for(harness, node_class, 3), node_class)
        assert len(set(ids(result.instances))) == harness.count_machines() == 3
        listed = await provider.list_instances()
        assert ids(listed) == ids(result.instances)
        assert {instance.token for instance in listed} == {result.token}

    async def test_repeating_a_token_launches_nothing_more(self, harness):
        provider, _, node_class = await start(harness)
        claims = claims_for(harness, node_class, 2)
        first = await launch(provider, claims, node_class)
        second = await launch(provider, claims, node_class, first.token)
        assert ids(second.instances) == ids(first.instances)
        assert harness.count_machines() == 2

    async def test_after_a_restart_a_token_gives_back_all_its_instances(self, harness):
        provider, _, node_class = await start(harness)
        claims = claims_for(harness, node_class, 3)
        first = await launch(provider, claims, node_class)
        restarted = await harness.open_provider()
        second = await launch(restarted, claims[:2], node_class, first.token, resumed=True)
        assert ids(second.instances) == ids(first.instances)
        assert harness.count_machines() == 3
        for instance in second.instances:
            assert instance.labels[names.INSTANCE_TYPE] == harness.instance_types[0]
            assert instance.allocatable["cpu"] > 0

    async def test_a_resumed_token_that_never_reached_the_cloud_launches(self, harness):
        provider, _, node_class = await start(harness)
        result = await launch(provider, claims_for(harness, node_class), node_class, resumed=True)
        assert len(result.instances) == harness.count_machines() == 1

    async def test_a_lack_of_capacity_names_only_the_offering_concerned(self, harness):
        provider, resolved, node_class = await start(harness)
        scarce, other = (resolved.catalog.instance_types[name] for name in harness.instance_types)
        harness.exhaust(scarce.name, harness.zone)
        result = await launch(provider, claims_for(harness, node_class, types=[scarce.name]), node_class)
        assert (result.instances, result.failure.kind, harness.count_machines()) == ((), "capacity", 0)
        short = [
            any(
                shortage.covers(each.name, each.offering(harness.zone, names.ON_DEMAND))
                for shortage in result.shortages
            )
            for each in (scarce, other)
        ]
        assert short == [True, False]

    async def test_an_alternative_stands_in_for_an_exhausted_offering(self, harness):
        provider, _, node_class = await start(harness)
        harness.exhaust(harness.instance_types[0], harness.zone)
        result = await launch(provider, claims_for(harness, node_class), node_class)
        assert [instance.labels[names.INSTANCE_TYPE] for instance in result.instances] == [harness.instance_types[1]]

    async def test_a_resource_that_only_the_plan_knows_rules_out_no_alternative(self, harness):
        provider, _, node_class = await start(harness)
        harness.exhaust(harness.instance_types[0], harness.zone)
        claims = claims_for(harness, node_class, resources={"requests": {"cpu": "500m", "example.com/fuse": 1}})
        result = await launch(provider, claims, node_class)
        assert [instance.labels[names.INSTANCE_TYPE] for instance in result.instances] == [harness.instance_types[1]]

    async def test_a_claims_labels_bind_like_its_requirements(self, harness):
        provider, _, node_class = await start(harness)
        labels = {names.INSTANCE_TYPE: harness.instance_types[1], names.CAPACITY_TYPE: names.ON_DEMAND}
        (instance,) = (await launch(provider, new_claims(node_class, labels=labels), node_class)).instances
        assert instance.labels.items() >= labels.items()

    async def test_a_claim_that_no_type_meets_is_a_lack_of_capacity(self, harness):
        provider, _, node_class = await start(harness)
        claims = new_claims(node_class, allowed={names.INSTANCE_TYPE: ["no-such-type"]})
        result = await launch(provider, claims, node_class)
        assert (result.failure.kind, harness.count_machines()) == ("capacity", 0)

    async def test_terminating_ends_one_instance_and_can_be_repeated(self, harness):
        provider, _, node_class = await start(harness)
        doomed, spared = (await launch(provider, claims_for(harness, node_class, 2), node_class)).instances
        async with asyncio.timeout(60):
            while not await provider.terminate(doomed.provider_id):
                await asyncio.sleep(0.05)
        assert await provider.terminate(doomed.provider_id)
        assert ids(await provider.list_instances()) == [spared.provider_id]
        assert harness.count_machines() == 1

    async def test_another_clusters_machine_is_neither_listed_nor_terminated(self, harness):
        provider, _, _ = await start(harness)
        foreign = harness.add_foreign_machine() if harness.add_foreign_machine else "other:///machine"
        assert ids(await provider.list_instances()) == []
        with pytest.raises(HeadraceError):
            await provider.terminate(foreign)

    async def test_a_claim_drifts_only_once_its_class_changes(self, harness):
        provider, _, node_class = await start(harness)
        (claim,) = claims_for(harness, node_class)
        claim = launched(claim, (await launch(provider, [claim], node_class)).instances[0])
        assert [(each.claim, each.drift) for each in await provider.inspect([claim], node_class)] == [(claim.name, "")]
        changed = node_class | {
            "metadata": node_class["metadata"] | {"generation": 2},
            "spec": node_class["spec"] | (harness.drifting_change or {"kubelet": {"cpuCFSQuota": False}}),
        }
        _, changed = await resolve(provider, changed)
        assert [each.drift for each in await provider.inspect([claim], changed)] == ["NodeClassDrift"]

    async def test_finalizing_a_class_can_be_repeated_and_spares_machines(self, harness):
        provider, _, node_class = await start(harness)
        await launch(provider, claims_for(harness, node_class), node_class)
        _, unused = await resolve(provider, harness.node_class | {"metadata": {"name": "unused"}})
        await provider.finalize_class(unused)
        await provider.finalize_class(unused)
        assert harness.count_machines() == 1
