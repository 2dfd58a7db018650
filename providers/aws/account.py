"""The parts that resolving, launching and inspecting share."""

from collections.abc import Sequence
from functools import partial

import msgspec

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.kops import CPU_CREDITS
from headrace.core.api.meta import Json
from headrace.core.base.times import MINUTE_MS
from headrace.core.clouds.aws.node_class import EC2NodeClass
from headrace.core.model.instance_facts import Facts
from headrace.core.model.offerings import ClassCatalog
from headrace.providers.aws import drift, selectors
from headrace.providers.aws.api import AwsApi
from headrace.providers.aws.balancers import Balancers
from headrace.providers.aws.cluster import ClusterFacts
from headrace.providers.aws.inventory import Inventory, Surroundings
from headrace.providers.aws.kops import KopsSources
from headrace.providers.aws.ledger import Ledger
from headrace.providers.aws.machines import Machine, Machines, machine_of_claim
from headrace.providers.aws.profiles import Profiles
from headrace.providers.aws.queue import Queue
from headrace.providers.aws.selectors import PlacementGroup
from headrace.providers.aws.settings import AwsSettings
from headrace.providers.aws.shifts import Shifts
from headrace.providers.aws.templates import Templates
from headrace.providers.cache import Cache
from headrace.providers.clock import Clock
from headrace.providers.cloud import InvalidClassError
from headrace.providers.kubernetes.api import LiveClusterApi, list_all


class Account:
    """One cluster's view of one AWS region."""

    def __init__(
        self, api: AwsApi, kube: LiveClusterApi, settings: AwsSettings, listed: Sequence[Facts], now_ms: Clock
    ) -> None:
        self.api, self.kube, self.settings, self.now_ms = api, kube, settings, now_ms
        self.cluster = ClusterFacts(api, kube, settings, now_ms)
        self.shifts = Shifts(api, self.cluster, settings, now_ms)
        self.inventory = Inventory(api, settings, listed, now_ms)
        self.templates = Templates(api, settings, now_ms)
        self.profiles = Profiles(api, settings, now_ms)
        self.machines = Machines(api, settings, now_ms)
        self.queue = Queue(api, settings.interruption_queue)
        self.kops = KopsSources(api, now_ms)
        self.balancers = Balancers(api, settings.cluster_name, now_ms)
        self.ledger = Ledger(now_ms)
        self.zone_ids: dict[str, str | None] = {}
        # For capacity blocks near their end: when EC2 starts to terminate their instances.
        self.reclaim_ms_by_block: dict[str, int] = {}
        self._placement_groups: Cache[PlacementGroup | None] = Cache(now_ms)

    async def read_class(self, raw: Json) -> EC2NodeClass:
        """Every use of a class starts here, so this is the place for user data that is kept elsewhere."""
        try:
            node_class = msgspec.convert(raw, EC2NodeClass)
        except msgspec.ValidationError as error:
            raise InvalidClassError(f"the EC2NodeClass is not valid: {error}") from error
        self.zone_ids |= {subnet.zone: subnet.zone_id for subnet in node_class.status.subnets}
        return await self.kops.complete(node_class)

    async def placement_group(self, node_class: EC2NodeClass) -> PlacementGroup | None:
        selector = node_class.spec.placement_group_selector
        if selector is None:
            return None
        find = partial(selectors.placement_group, self.api, selector)
        return await self._placement_groups.get(selector, MINUTE_MS, find)

    async def catalog(self, node_class: EC2NodeClass) -> ClassCatalog:
        await self.inventory.ready()
        # Until a reservation has been described in this process, EC2 is left to say whether it has room.
        slots = {each.id: self.ledger.free_slots.get(each.id, 1) for each in node_class.status.capacity_reservations}
        subnets, group = node_class.status.subnets, await self.placement_group(node_class)
        shifted = await self.shifts.zone_ids()
        closed = {each.zone for each in subnets if each.zone_id in shifted} | self.ledger.exhausted_zones(subnets)
        around = Surroundings(group, slots, frozenset(closed), spot_ends_unannounced=not self.queue.brings_news)
        return self.inventory.catalog(node_class, around)

    async def hash_annotations(self, node_class: EC2NodeClass) -> dict[str, str]:
        cpu_credits = node_class.metadata.annotations.get(CPU_CREDITS, "")
        return drift.hash_annotations(node_class.spec, await self.cluster.ca_bundle(node_class.spec), cpu_credits)

    async def is_shifted(self, zone: str) -> bool:
        shifted = await self.shifts.zone_ids()
        if shifted and zone not in self.zone_ids:
            # Just after a start, no class may have been read yet.
            for each in await list_all(self.kube, "EC2NodeClass"):
                self.zone_ids |= {one["zone"]: one.get("zoneID") for one in each.get("status", {}).get("subnets", ())}
        return self.zone_ids.get(zone) in shifted

    async def claimed_machines(self) -> list[Machine]:
        """As far as their NodeClaims tell, for when EC2 does not."""
        claims = (msgspec.convert(each, NodeClaim) for each in await list_all(self.kube, "NodeClaim"))
        return [machine for claim in claims if (machine := machine_of_claim(claim, self.settings))]
