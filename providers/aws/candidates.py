"""Chooses the offerings that one CreateFleet request may draw from, best first."""

from collections.abc import Collection

from headrace.core.api import labels as names
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.model.offerings import ClassCatalog, InstanceType, Offering, Shortage
from headrace.core.model.requirements import ANYTHING
from headrace.providers.offers import Demand, Offer

MAX_TYPES = 60
_DEVICES = {*aws.GPU_RESOURCES.values(), "aws.amazon.com/neuron"}
_ENCLAVE_RESOURCES = ("eks.amazonaws.com/nitro-sandbox", "eks.amazonaws.com/nip-slots")


class NoCandidatesError(Exception):
    pass


class Ec2Demand(Demand):
    @property
    def tenancy(self) -> str:
        return "default" if self.requirements.get(aws.TENANCY, ANYTHING).allows("default") else "dedicated"

    @property
    def wants_efa(self) -> bool:
        return self.requests.get(aws.EFA, 0) > 0

    @property
    def wants_enclave(self) -> bool:
        return any(map(self.requests.get, _ENCLAVE_RESOURCES))

    @property
    def min_values(self) -> dict[str, int]:
        return {key: wanted.min_values for key, wanted in self.requirements.items() if wanted.min_values}


def choose(demand: Ec2Demand, catalog: ClassCatalog, shortages: Collection[Shortage]) -> list[Offer]:
    """All are of one capacity type. The planned offering leads, and the rest follow by price."""
    found = [
        each
        for each in demand.offers(catalog)
        if not any(shortage.covers(each.type.name, each.offering) for shortage in shortages)
    ]
    found.sort(key=lambda each: (not each.is_planned, each.offering.price))
    if not found:
        raise NoCandidatesError("no instance type that the claim allows is available")
    if not demand.min_values:
        found = _without_dear_spot(_without_exotic(found))
    capacity_type = _capacity_type(found, catalog)
    found = [each for each in found if each.offering.capacity_type == capacity_type]
    if capacity_type == names.RESERVED:
        found = _best_reservations(found)
    if partition := found[0].offering.labels.get(aws.PARTITION):
        found = [each for each in found if each.offering.labels[aws.PARTITION] == partition]
    kept = _cheapest_types(demand, list({each.type.name: each.type for each in found}.values()))
    return [each for each in found if each.type.name in kept]


def _without_exotic(found: list[Offer]) -> list[Offer]:
    def is_exotic(each: InstanceType) -> bool:
        return "metal" in each.name or not _DEVICES.isdisjoint(each.capacity)

    if all(is_exotic(each.type) for each in found):
        return found
    return [each for each in found if each.is_planned or each.offering.reservation_id or not is_exotic(each.type)]


def _without_dear_spot(found: list[Offer]) -> list[Offer]:
    on_demand = [each.offering.price for each in found if each.offering.capacity_type == names.ON_DEMAND]
    ceiling = min(on_demand, default=float("inf"))
    return [
        each
        for each in found
        if each.is_planned or each.offering.capacity_type != names.SPOT or each.offering.price <= ceiling
    ]


def _capacity_type(found: list[Offer], catalog: ClassCatalog) -> str:
    if found[0].is_planned:
        return found[0].offering.capacity_type
    on_offer = {each.offering.capacity_type for each in found}
    markets = (names.ON_DEMAND, names.SPOT) if catalog.spot_ends_unannounced else (names.SPOT, names.ON_DEMAND)
    return next(each for each in (names.RESERVED, *markets) if each in on_offer)


def reservation_kind(offering: Offering) -> str:
    """Empty, `default`, `capacity-block` or `interruptible`. One fleet takes one kind."""
    if offering.labels.get(aws.RESERVATION_INTERRUPTIBLE) == "true":
        return "interruptible"
    return offering.labels.get(aws.RESERVATION_TYPE, "")


def _best_reservations(found: list[Offer]) -> list[Offer]:
    def rank(each: Offer) -> tuple[bool, float, int, int]:
        kind = ("default", "capacity-block", "interruptible").index(reservation_kind(each.offering))
        return not each.is_planned, each.offering.price, kind, -each.offering.reservation_capacity

    ranked = sorted(found, key=rank)
    kind = reservation_kind(ranked[0].offering)
    roomiest: dict[tuple[str, str], Offer] = {}
    for each in ranked[:1] if kind == "capacity-block" else ranked:
        if reservation_kind(each.offering) == kind:
            roomiest.setdefault((each.type.name, each.offering.zone), each)
    return list(roomiest.values())


def _cheapest_types(demand: Ec2Demand, ranked: list[InstanceType]) -> set[str]:
    """Types that `minValues` needs are kept first, so that the cut breaks it only if it must."""
    kept: dict[str, InstanceType] = {ranked[0].name: ranked[0]}
    for key, count in demand.min_values.items():
        values = {each.labels[key] for each in kept.values() if key in each.labels}
        for each in ranked:
            if len(values) < count and key in each.labels and each.labels[key] not in values:
                values.add(each.labels[key])
                kept[each.name] = each
        if len(kept) > MAX_TYPES and not demand.min_values_relaxed:
            raise NoCandidatesError(f"minValues of {key} needs more than the {MAX_TYPES} types that one launch takes")
    return set(list(dict.fromkeys([*kept, *(each.name for each in ranked)]))[:MAX_TYPES])
