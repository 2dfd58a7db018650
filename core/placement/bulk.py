"""Hands parcels of pods to the packing kernel, one pool weight after another, and drafts the nodes that it chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headrace.core.placement.diversity import trim
from headrace.core.placement.drafting import Drafter
from headrace.core.placement.ledger import Draft, Ledger, Seats
from headrace.core.placement.market import Market
from headrace.core.placement.packing.bins import Bin, OpenBin
from headrace.core.placement.packing.bound import lower_bound
from headrace.core.placement.packing.problem import TINY, Floats, Ints, Mask, Problem, Rule
from headrace.core.placement.packing.prune import undominated
from headrace.core.placement.packing.search import pack
from headrace.core.placement.packing.values import resource_weights
from headrace.core.placement.seating import Parcel
from headrace.core.placement.sites import Reach
from headrace.core.placement.wants import Cohort, Want

FEW_POOLS = 4


@dataclass(slots=True)
class Item:
    """Parcels that the kernel need not tell apart."""

    demand: Floats
    reach: Reach
    rules: tuple[Rule, ...]
    pods: int = 0
    seats: Seats = field(default_factory=list)

    def take(self, pods: int) -> Seats:
        self.pods -= pods
        taken = []
        while pods:
            want, count = self.seats.pop()
            if count > pods:
                self.seats.append((want, count - pods))
            taken.append((want, min(count, pods)))
            pods -= taken[-1][1]
        return taken


def items_of(parcels: Sequence[Parcel], slack: dict[Want, Floats]) -> list[Item]:
    items: dict[object, Item] = {}
    for want, reach, pods in reversed(parcels):
        demand = slack.get(want, want.cohort.demand)
        key = (demand.tobytes(), reach.id, want.rules, bool(want.cohort.mounts))
        item = items.get(key) or items.setdefault(key, Item(demand, reach, want.rules))
        item.pods += pods
        item.seats.append((want, pods))
    return list(items.values())[::-1]


def launch_for(ledger: Ledger, drafter: Drafter, items: list[Item], effort: int) -> None:
    """Draft nodes for as many of the pods as can have one. The rest stay in `items`."""
    market = ledger.market
    for item in items if ledger.drafts else ():
        _move(item, drafter, item.reach.area, gaps_only=True)
    for weight in market.weights:
        tier = ledger.usable & (market.weight == weight)
        for later, wave in enumerate(_waves(market, [item for item in items if item.pods], tier)):
            for item in wave if later else ():
                _move(item, drafter, market.area(market.areas[item.reach.area] & tier), gaps_only=True)
            parts = _independent(market, [item for item in wave if item.pods], tier)
            for part in parts:
                _pack_tier(ledger, part, tier, effort // len(parts))
            for item in wave:
                if item.pods:
                    _move(item, drafter, market.area(market.areas[item.reach.area] & tier), gaps_only=False)


def _waves(market: Market, items: list[Item], tier: Mask) -> list[list[Item]]:
    """Pods that could use many pools come after those tied to a few, or they would join all into one huge problem."""
    if len(market.blocks) <= FEW_POOLS:
        return [items]
    wide = {
        area
        for area in {item.reach.area for item in items}
        if np.count_nonzero(np.bincount(market.block_of[market.areas[area] & tier])) > FEW_POOLS
    }
    return [[item for item in items if (item.reach.area in wide) == late] for late in (False, True)]


def _independent(market: Market, items: list[Item], tier: Mask) -> list[list[Item]]:
    """Items split into sets that share no offer, such as those of different teams' pools."""
    parts: list[tuple[Mask, set[int]]] = []
    for area in dict.fromkeys(item.reach.area for item in items):
        offers, areas, apart = market.areas[area] & tier, {area}, []
        for part in parts:
            if (part[0] & offers).any():
                offers, areas = offers | part[0], areas | part[1]
            else:
                apart.append(part)
        parts = [*apart, (offers, areas)]
    return [[item for item in items if item.reach.area in areas] for offers, areas in parts if offers.any()]


def _move(item: Item, drafter: Drafter, area: int, *, gaps_only: bool) -> None:
    while item.pods:
        want, pods = item.seats[-1]
        placed = drafter.fill_gaps(want, area, pods) if gaps_only else drafter.place(want, area, pods)
        if not placed:
            return
        item.take(placed)


def _pack_tier(ledger: Ledger, items: list[Item], tier: Mask, effort: int) -> None:
    market, budgets = ledger.market, ledger.sites.budgets
    demand = np.array([item.demand for item in items])
    asked = demand.any(axis=0)
    areas = sorted({item.reach.area for item in items}, key=lambda area: market.areas[area].tobytes())
    allowed = np.array([market.areas[area] for area in areas]) & tier & budgets.affordable(ledger.headroom)
    # A budget that even a node for every pod could not exhaust would only stop offers from being pruned.
    most_used = budgets.usage[:, allowed.any(axis=0)].max(axis=1, initial=0) * sum(item.pods for item in items)
    binding = most_used > ledger.headroom
    key = (np.packbits(allowed).tobytes(), asked.tobytes(), binding.tobytes())
    if key not in market.fronts:
        market.fronts[key] = undominated(allowed, market.room[asked].T, budgets.usage[binding].T)
    offers = market.fronts[key]
    if not len(offers):
        return
    capacity, audience = trim(market, offers, allowed, market.room[asked])
    group_of = {area: group for group, area in enumerate(areas)}
    group = np.array([group_of[item.reach.area] for item in items])
    fits = audience[group]
    for resource, amounts in enumerate(demand[:, asked].T):
        fits &= amounts[:, None] <= capacity[:, resource]
    chosen = np.flatnonzero(fits.any(axis=1))
    if not len(chosen):
        return
    items = [items[index] for index in chosen.tolist()]
    problem = Problem(
        demand[chosen][:, asked],
        np.array([item.pods for item in items], dtype=np.int64),
        group[chosen],
        [item.rules for item in items],
        audience,
        capacity,
        market.price[offers],
        budgets.usage[binding][:, offers].T,
        ledger.headroom[binding],
    )
    for held in pack(problem, effort).bins:
        _draft(ledger, items, demand[chosen], held, int(offers[held.offer]))


def _draft(ledger: Ledger, items: list[Item], demand: Floats, held: Bin, offer: int) -> None:
    load = np.array(list(held.pods.values())) @ demand[list(held.pods)]
    areas = frozenset(items[index].reach.area for index in held.pods)
    for _ in range(held.copies):
        draft = Draft(offer, load, areas)
        for index, pods in held.pods.items():
            for want, count in items[index].take(pods):
                ledger.board(draft, want, count)
        ledger.launch(draft)


def fill_hosts(ledger: Ledger, items: list[Item], hosts: Ints) -> None:
    """Fill hosts that are already paid for as fully as new nodes would be, smallest first."""
    items = [item for item in items if not any(want.cohort.mounts for want, _ in item.seats)]
    if not items:
        return
    demand, reach = np.array([item.demand for item in items]), np.array([item.reach.hosts[hosts] for item in items])
    left, room = np.array([item.pods for item in items], dtype=np.int64), np.maximum(ledger.free[:, hosts].T, 0)
    if len(offers := np.flatnonzero(ledger.usable)):
        # What does not fit will be bought, so a resource is worth what the market charges for it.
        weight = resource_weights(ledger.market.room[:, offers].T, ledger.market.price[offers])
    else:
        supply = np.maximum(room.sum(axis=0), 1)
        weight = np.minimum(left @ demand / supply, 2) ** 2 / supply
    none = np.zeros((len(hosts), 0))
    problem = Problem(
        demand, left, np.arange(len(items)), [each.rules for each in items], reach, room, room @ weight, none, none[0]
    )
    value = demand @ weight
    appeal = value * (1.3 - 0.3 * reach.mean(axis=1) + value / (value.max() + TINY))
    for column in np.argsort(problem.price, kind="stable").tolist():
        host, node = int(hosts[column]), OpenBin(problem, left, room[column])
        for counter in ledger.census.counter_list:
            node.counters.counts[counter.id] = int(counter.counts[host])
            node.counters.limits[counter.id] = int(counter.limits[host])
        node.add_solitary(reach[:, column])
        node.fill(reach[:, column], appeal, weight)
        for index, pods in node.pods.items():
            left[index] -= pods
            for want, count in items[index].take(pods):
                ledger.seat(want, host, count)


def bound_of(market: Market, cohorts: Sequence[Cohort]) -> float:
    """A price that no nodes for these pods can beat, whatever their pools' weights and limits or their domains."""
    items = items_of([Parcel(cohort.want, cohort.want.reach, cohort.waiting) for cohort in cohorts], {})
    areas, group = np.unique([item.reach.area for item in items], return_inverse=True)
    allowed = np.array([market.areas[area] for area in areas]) & market.sound
    demand = np.array([item.demand for item in items])
    asked = demand.any(axis=0)
    no_budgets = np.zeros((market.size, 0))
    offers = undominated(allowed, market.room[asked].T, no_budgets)
    problem = Problem(
        demand[:, asked],
        np.array([item.pods for item in items], dtype=np.int64),
        group,
        [item.rules for item in items],
        allowed[:, offers],
        market.room[asked][:, offers].T,
        market.price[offers],
        no_budgets[offers],
        np.zeros(0),
    )
    return lower_bound(problem) if len(offers) else 0.0
