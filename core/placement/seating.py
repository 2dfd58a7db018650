"""Decides pod by pod, as kube-scheduler would allow, on which host or in which domains each pod goes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.core.placement.drafting import Drafter, may_found
from headrace.core.placement.ledger import Ledger
from headrace.core.placement.packing.problem import UNLIMITED, Floats, Ints, Mask, copies_that_fit
from headrace.core.placement.sites import OUTSIDE, Cell, Reach
from headrace.core.placement.topology import Check, Spread, Tally
from headrace.core.placement.wants import Want


class Parcel(NamedTuple):
    """Pods that still need new nodes, anywhere in a reach."""

    want: Want
    reach: Reach
    pods: int


class Escort(NamedTuple):
    """Room to keep beside a pod, for others that must share its node."""

    reach: Reach
    demand: Floats


@dataclass(slots=True)
class Option:
    """One cell, as one want sees it."""

    reach: Reach
    checks: list[tuple[Check, int, bool]]
    feeds: list[tuple[Tally, int]]
    # Lower is better. None when no new node can be had there.
    rank: tuple[float, ...] | None
    hosts: list[int]
    # Roughly how many more of the pods the refilled hosts here could take.
    pourable: float
    parcelled: int = 0

    @property
    def takes_parcels(self) -> bool:
        return self.rank is not None or self.pourable > 0

    def room(self) -> int:
        return min([check.room(domain, feeds) for check, domain, feeds in self.checks], default=UNLIMITED)

    def crowding(self) -> int:
        return sum([tally.counts[domain] for tally, domain in self.feeds])

    def strands_followers(self) -> bool:
        return any(tally.followable and domain not in tally.followable for tally, domain in self.feeds)

    def count(self, pods: int) -> None:
        for tally, domain in self.feeds:
            tally.counts[domain] += pods


class Seater:
    def __init__(self, ledger: Ledger, drafter: Drafter, refilled: Mask, company: Floats) -> None:
        self._ledger, self._drafter, self._sites = ledger, drafter, ledger.sites
        self._refilled = np.flatnonzero(refilled)
        self._unpoured = np.maximum(ledger.free[:, self._refilled], 0)
        self._any_host = bool(ledger.open_hosts.any())
        self._other_hosts = ledger.open_hosts & ~refilled
        # By offer: how many of this call's pods could use it. Pods with a free choice of domain go where others are.
        self._company = company
        self._ranks: dict[tuple[int, bytes], tuple[float, ...] | None] = {}
        self.parcels: list[Parcel] = []

    def seat(self, want: Want, most: int, *, at_once: bool, escort: Escort | None = None) -> int:
        """Place up to `most` pods on hosts, and then on drafts if `at_once`, or else in parcels. Returns how many."""
        if not (want.checks or want.feeds or at_once or self._any_host):
            self.parcels.append(Parcel(want, want.reach, most))
            return most
        options, room = self._options(want, escort, at_once or bool(want.cohort.mounts))
        left = most
        while left and (placed := self._step(want, options, room, left, at_once, escort)):
            left -= placed
        for option in options:
            if option.parcelled:
                self._parcel(Parcel(want, option.reach, option.parcelled))
        return most - left

    def _parcel(self, parcel: Parcel) -> None:
        self.parcels.append(parcel)
        # Pods that may go anywhere say nothing of which domain has room.
        if len(self._refilled) and not (inside := parcel.reach.hosts[self._refilled]).all():
            room = self._unpoured[:, inside]
            share = parcel.want.cohort.demand * parcel.pods / np.maximum(room.sum(axis=1), 1)
            self._unpoured[:, inside] = room * np.maximum(1 - share, 0)[:, None]

    def _pourable(self, want: Want, reach: Reach) -> float:
        if not len(self._refilled):
            return 0
        room = self._unpoured[:, reach.hosts[self._refilled]].sum(axis=1)
        return float(copies_that_fit(room[None], want.cohort.demand[None])[0, 0])

    def _step(
        self, want: Want, options: list[Option], room: Ints, left: int, at_once: bool, escort: Escort | None
    ) -> int:
        if not at_once and (dealt := _deal_evenly(options, left)):
            return dealt
        allowed = [(option, min(pods, left)) for option in options if (pods := option.room())]
        if len(allowed) > 1:
            allowed.sort(key=lambda pair: _preference(pair[0]))
        for option, pods in allowed:
            placed = self._on_host(want, option, room, pods)
            if not placed and option.takes_parcels and not at_once:
                option.parcelled += (placed := pods)
            elif not placed and at_once:
                placed = self._drafter.place(want, option.reach.area, pods, escort.demand if escort else None)
            if placed:
                option.count(placed)
                return placed
        return 0

    def _on_host(self, want: Want, option: Option, room: Ints, most: int) -> int:
        while option.hosts:
            host = option.hosts[-1]
            pods = min(most, int(room[host]))
            has_company = all(counter.counts[host] for counter, _ in want.needs) or may_found(want)
            if pods and has_company and self._ledger.seat(want, host, pods):
                room[host] -= pods
                return pods
            option.hosts.pop()
        return 0

    def _options(self, want: Want, escort: Escort | None, any_host: bool) -> tuple[list[Option], Ints]:
        sites, ledger, reach = self._sites, self._ledger, want.reach
        if escort:
            reach = sites.narrowed(reach, escort.reach.hosts, sites.market.areas[escort.reach.area])
        tallies = (*(check.tally for check in want.checks), *want.feeds)
        keys = {tally.domains.id: tally.domains for tally in tallies}
        cells = sites.cells(reach, list(keys.values())) if keys else [Cell((), reach)]
        room = np.zeros(0, dtype=np.int64)
        if self._any_host:
            among = ledger.open_hosts if any_host else self._other_hosts
            room = ledger.room_on_hosts(want, among, escort.demand if escort else None)
        # Volumes and company can still turn a host down, so those pods look at all of them.
        most = len(room) if want.cohort.mounts or want.needs else want.cohort.waiting
        options = []
        for cell in cells:
            domain = dict(zip(keys, cell.domains, strict=True))
            options.append(
                Option(
                    cell.reach,
                    [(check, domain[check.tally.domains.id], check.tally in want.feeds) for check in want.checks],
                    [(tally, domain[tally.domains.id]) for tally in want.feeds if domain[tally.domains.id] != OUTSIDE],
                    self._rank(want, cell.reach.area) if keys else (),
                    ledger.best_hosts(want, cell.reach.hosts & (room > 0), most) if room.any() else [],
                    self._pourable(want, cell.reach) if keys else 0,
                )
            )
        if want.attempt.real_domains:
            self._keep_real_domains(want, options)
        return options, room

    def _keep_real_domains(self, want: Want, options: list[Option]) -> None:
        """Spread over the domains that have a node or a draft, and those where these pods could have one."""
        launchable = [
            (
                option,
                {index for index, (check, domain, feeds) in enumerate(option.checks) if not check.room(domain, feeds)},
            )
            for option in options
            if option.rank is not None and may_found(want)
        ]
        for index, (check, _, feeds) in enumerate(options[0].checks if options else ()):
            if isinstance(check, Spread):
                domains = check.tally.domains
                drafted = {self._ledger.pin(draft, domains) for draft in self._ledger.drafts}
                reachable = {option.checks[index][1] for option, shut in launchable if shut <= {index}} & check.over
                real = check._replace(over=(domains.with_hosts | drafted | reachable) - {OUTSIDE})
                for option in options:
                    option.checks[index] = (real, option.checks[index][1], feeds)

    def _rank(self, want: Want, area: int) -> tuple[float, ...] | None:
        """The heaviest pool first, then the lowest price per pod, then the most company."""
        demand, market = want.cohort.demand, self._sites.market
        key = (area, demand.tobytes())
        if key not in self._ranks:
            self._ranks[key] = None
            offers = self._ledger.offers_in(frozenset([area]))
            fit = copies_that_fit(market.room[:, offers].T, demand[None])[:, 0]
            offers, fit = offers[fit >= 1], fit[fit >= 1]
            if len(offers):
                weight = market.weight[offers]
                price = (market.price[offers] / fit)[weight == weight.max()].min()
                self._ranks[key] = (-float(weight.max()), float(price), -float(self._company[offers].max()))
        return self._ranks[key]


def _preference(option: Option) -> tuple[object, ...]:
    weight, price, company = option.rank or (np.inf, np.inf, np.inf)
    pourable = max(option.pourable - option.parcelled, 0)
    return option.strands_followers(), not option.hosts, -pourable, weight, price, option.crowding(), company


def _deal_evenly(options: list[Option], pods: int) -> int:
    """The common case in one step: under one spread that holds, the same number more in every domain keeps it."""
    if pods < 2 * len(options) or any(
        len(each.checks) != 1 or each.hosts or not each.takes_parcels for each in options
    ):
        return 0
    check, _, feeds = options[0].checks[0] if options else (None, 0, False)
    if not (isinstance(check, Spread) and feeds and len(check.over) >= check.min_domains):
        return 0
    inside = [option for option in options if option.checks[0][1] in check.over]
    counts = [check.tally.counts[domain] for domain in check.over]
    if sorted(option.checks[0][1] for option in inside) != sorted(check.over) or not inside:
        return 0
    if max(counts) - min(counts) > check.max_skew:
        return 0
    share = pods // len(inside)
    for option in inside:
        option.parcelled += share
        option.count(share)
    return share * len(inside)
