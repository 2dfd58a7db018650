"""The plan so far: room taken on hosts, nodes drafted, and what is left of the budgets."""

from dataclasses import dataclass, field

import numpy as np

from headrace.core.placement.diversity import distinct_values, unmet_key
from headrace.core.placement.packing.problem import UNLIMITED, Counters, Floats, Ints, Mask
from headrace.core.placement.sites import Domains, Sites
from headrace.core.placement.topology import Census
from headrace.core.placement.volumes import Mount, Volumes
from headrace.core.placement.wants import Want

Seats = list[tuple[Want, int]]


@dataclass(eq=False, slots=True)
class Draft:
    """A node to be launched. It can still take pods, by becoming a larger type."""

    offer: int
    load: Floats
    # The areas of the market that its pods need it to be in.
    areas: frozenset[int]
    seats: Seats = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)
    # Set when the pool's minValues had to be lowered for this node.
    min_values: dict[str, int] | None = None


class Ledger:
    def __init__(
        self, sites: Sites, census: Census, volumes: Volumes, open_hosts: Mask, headroom: Floats, usable: Mask
    ) -> None:
        self.sites, self.market, self.census, self._volumes = sites, sites.market, census, volumes
        self.open_hosts, self.usable = open_hosts, usable
        self.headroom = np.maximum(headroom, 0)
        self.free = sites.hosts.free.copy()
        self.seated: dict[int, Seats] = {}
        self.drafts: list[Draft] = []
        self._mounts: dict[int, tuple[Mount, ...]] = {}
        self._offers_in: dict[frozenset[int], Ints] = {}

    def room_on_hosts(self, want: Want, hosts: Mask, kept_free: Floats | None = None) -> Ints:
        """How many of the pods each host could take, if it is to keep some room free."""
        demand, free = want.cohort.demand, self.free if kept_free is None else self.free - kept_free[:, None]
        asked = demand > 0 if kept_free is None else (demand + kept_free) > 0
        fit = (free[asked] / np.maximum(demand[asked, None], 1e-9)).min(axis=0).clip(0, UNLIMITED)
        room = fit.astype(np.int64) * (hosts & want.reach.hosts)
        for counter_id, counts, limit in want.rules:
            counter = self.census.counter_list[counter_id]
            if counts:
                room = np.minimum(room, np.minimum(counter.limits, limit) - counter.counts)
            else:
                room = room * (counter.counts <= limit)
        return np.asarray(np.maximum(room, 0))

    def best_hosts(self, want: Want, among: Mask, most: int) -> list[int]:
        """The best hosts, last first: running ones before booting ones, then the one that would be left fullest."""
        hosts, table, demand = np.flatnonzero(among), self.sites.hosts, want.cohort.demand
        spare = len(demand) * (~table.initialized[hosts]).astype(np.float64)
        for resource in np.flatnonzero(demand).tolist():
            spare += self.free[resource][hosts] / table.allocatable[resource][hosts]
        if len(hosts) > most:
            close = spare <= np.partition(spare, most)[most]
            hosts, spare = hosts[close], spare[close]
        best: list[int] = hosts[np.argsort(spare, kind="stable")[:most]].tolist()
        return best[::-1]

    def seat(self, want: Want, host: int, pods: int) -> bool:
        """Give pods room on a host. It fails only when the host cannot serve their volumes."""
        cohort = want.cohort
        if cohort.mounts:
            planned = self._mounts.get(host, ())
            if not self._volumes.serves(self.sites.hosts.hosts[host], cohort.mounts, planned, cohort.since_ms):
                return False
            self._mounts[host] = (*planned, *cohort.mounts)
        self.free[:, host] -= cohort.demand * pods
        for counter_id, counts, limit in want.rules:
            counter = self.census.counter_list[counter_id]
            counter.counts[host] += pods * counts
            counter.total[0] += pods * counts
            counter.limits[host] = min(counter.limits[host], limit)
        self.seated.setdefault(host, []).append((want, pods))
        return True

    def board(self, draft: Draft, want: Want, pods: int) -> None:
        """Record pods on a draft whose load and offer already allow for them."""
        draft.seats.append((want, pods))
        if want.rules:
            draft.counters.add(want.rules, pods)
            for rule in want.rules:
                self.census.counter_list[rule.counter].total[0] += pods * rule.counts

    def offers_in(self, areas: frozenset[int]) -> Ints:
        """The usable offers that lie in all of these areas, cheapest first."""
        if areas not in self._offers_in:
            masks = [self.market.areas[area] for area in areas]
            self._offers_in[areas] = np.flatnonzero(np.logical_and.reduce([self.usable, *masks]))
        return self._offers_in[areas]

    def offers_for(self, areas: frozenset[int], load: Floats, replacing: Draft | None = None) -> Ints:
        """The offers that hold a load within the budgets."""
        offers, budgets = self.offers_in(areas), self.sites.budgets
        if len(offers) and budgets.all:
            refund = budgets.usage[:, replacing.offer] if replacing else 0
            offers = offers[budgets.affordable(self.headroom + refund)[offers]]
        for room, amount in zip(self.market.room, load.tolist(), strict=True):
            if amount and len(offers):
                offers = offers[room[offers] >= amount]
        return offers

    def first_diverse(self, offers: Ints, lowered: dict[str, int] | None = None) -> int | None:
        """The cheapest of these offers whose pool finds its minValues among them."""
        while len(offers):
            block = self.market.block_of[offers[0]]
            min_values = self.market.blocks[block].pool.min_values if lowered is None else lowered
            same = self.market.block_of[offers] == block if min_values else None
            if same is None or unmet_key(self.market, offers[same], min_values) is None:
                return int(offers[0])
            offers = offers[~same]
        return None

    def achievable(self, offers: Ints) -> dict[str, int]:
        """The minValues of the first offer's pool, lowered to what these offers have."""
        block = self.market.block_of[offers[0]]
        same, asked = offers[self.market.block_of[offers] == block], self.market.blocks[block].pool.min_values
        return {key: min(least, distinct_values(self.market, same, key)) for key, least in asked.items()}

    def pin(self, draft: Draft, domains: Domains) -> int:
        """Keep a draft in the domain that it is in now, and return that."""
        domain = int(domains.of_offer[draft.offer])
        draft.areas |= {self.market.area(domains.of_offer == domain)}
        return domain

    def launch(self, draft: Draft) -> None:
        self.drafts.append(draft)
        self.headroom -= self.sites.budgets.usage[:, draft.offer]

    def resize(self, draft: Draft, offer: int) -> None:
        usage = self.sites.budgets.usage
        self.headroom += usage[:, draft.offer] - usage[:, offer]
        draft.offer = offer
