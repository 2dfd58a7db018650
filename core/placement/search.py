"""One try at placing every cohort: domains and hosts first, then new nodes, relaxing preferences as pods fail."""

from collections.abc import Collection, Sequence

import numpy as np

from headrace.core.placement.bulk import fill_hosts, items_of, launch_for
from headrace.core.placement.drafting import Drafter, may_found
from headrace.core.placement.ledger import Ledger
from headrace.core.placement.packing.problem import Floats, Mask
from headrace.core.placement.seating import Escort, Parcel, Seater
from headrace.core.placement.wants import Cohort, Want


class DomainShortfallError(Exception):
    """Pods that were counted in a domain got no node there, so others that relied on them may be misplaced."""

    def __init__(self, class_ids: set[str]) -> None:
        self.class_ids = class_ids


class Search:
    """Pods of the `careful` classes get their node when they get their domain: dearer, but never short."""

    def __init__(
        self,
        ledger: Ledger,
        cohorts: Sequence[Cohort],
        slack: dict[Cohort, Floats],
        *,
        best_effort: bool,
        careful: Collection[str],
    ) -> None:
        self._ledger, self._careful = ledger, careful
        self._cohorts = _hardest_first(ledger, cohorts)
        self._slack = {want: demand for cohort, demand in slack.items() for want in cohort.wants}
        self._drafter = Drafter(ledger, best_effort=best_effort)

    def run(self, refilled: Mask, effort: int) -> None:
        """`refilled` are hosts to pack like new nodes, rather than pod by pod."""
        ledger = self._ledger
        seater = Seater(ledger, self._drafter, refilled, self._company())
        waiting, first = self._cohorts, True
        while waiting:
            self._seat_all(seater, waiting, first)
            parcels, seater.parcels = seater.parcels, []
            self._launch(parcels, refilled, effort)
            waiting = [cohort for cohort in waiting if cohort.waiting and _goes_again(cohort, bool(parcels))]
            for cohort in waiting:
                cohort.level = min(cohort.level + 1, len(cohort.wants) - 1)
            first = False

    def _seat_all(self, seater: Seater, cohorts: list[Cohort], first: bool) -> None:
        """Go round while any pod is placed, since one may be what another waits for. Then relax, and go on."""
        while cohorts:
            before = sum(cohort.waiting for cohort in cohorts)
            for cohort in cohorts:
                if cohort.waiting:
                    self._seat(seater, cohort, first)
            cohorts = [cohort for cohort in cohorts if cohort.waiting]
            if sum(cohort.waiting for cohort in cohorts) < before:
                continue
            # Which domains are real is known only once the other pods have their nodes.
            relaxable = [
                cohort
                for cohort in cohorts
                if cohort.level + 1 < len(cohort.wants) and not cohort.wants[cohort.level + 1].attempt.real_domains
            ]
            if not relaxable:
                return
            for cohort in relaxable:
                cohort.level += 1

    def _seat(self, seater: Seater, cohort: Cohort, first: bool) -> None:
        want = cohort.want
        if want.needs:
            self._seat_with_company(seater, want)
        else:
            at_once = bool(want.checks or want.feeds) and (not first or cohort.pod_class.id in self._careful)
            cohort.waiting -= seater.seat(want, cohort.waiting, at_once=at_once)

    def _seat_with_company(self, seater: Seater, want: Want) -> None:
        """Pods that must share a node with others bring one of those along, when there is none with room beside it."""
        cohort, counters = want.cohort, {counter.id for counter, _ in want.needs}
        if may_found(want):
            followers = sum(each.demand * each.waiting for each in self._counted_by(counters)) - cohort.demand
            cohort.waiting -= seater.seat(want, 1, at_once=True, escort=Escort(want.reach, np.asarray(followers)))
        escort = Escort(want.reach, cohort.demand)
        cohort.waiting -= seater.seat(want, cohort.waiting, at_once=True)
        for leader in self._counted_by(counters):
            while cohort.waiting and leader.waiting and leader is not cohort:
                if not seater.seat(leader.want, 1, at_once=True, escort=escort):
                    break
                leader.waiting -= 1
                followed = seater.seat(want, cohort.waiting, at_once=True)
                cohort.waiting -= followed
                if not followed:
                    return

    def _counted_by(self, counters: set[int]) -> list[Cohort]:
        return [each for each in self._cohorts if any(rule.counter in counters for rule in each.rules)]

    def _launch(self, parcels: list[Parcel], refilled: Mask, effort: int) -> None:
        items = items_of(parcels, self._slack)
        if refilled.any():
            fill_hosts(self._ledger, items, np.flatnonzero(refilled))
        launch_for(self._ledger, self._drafter, items, effort)
        left = [seat for item in items for seat in item.seats]
        if short := {want.cohort.pod_class.id for want, _ in left if want.checks or want.feeds}:
            raise DomainShortfallError(short)
        for want, pods in left:
            want.cohort.waiting += pods

    def _company(self) -> Floats:
        pods: dict[int, int] = {}
        for cohort in self._cohorts:
            area = cohort.wants[0].reach.area
            pods[area] = pods.get(area, 0) + cohort.waiting
        market = self._ledger.market
        company = np.zeros(market.size)
        for area, count in pods.items():
            company += market.areas[area] * count
        return company


def _goes_again(cohort: Cohort, packed: bool) -> bool:
    """It has a preference left to give up, or the pods that it must be beside may just have got their nodes."""
    return cohort.level + 1 < len(cohort.wants) or (packed and bool(cohort.want.needs))


def _hardest_first(ledger: Ledger, cohorts: Sequence[Cohort]) -> list[Cohort]:
    """Pods that need company, then those with the fewest places to go, then the largest."""
    demand = np.array([cohort.demand for cohort in cohorts])
    size = (demand / np.maximum(demand.mean(axis=0), 1)).sum(axis=1).tolist()
    reaches = {cohort.wants[0].reach.id: cohort.wants[0].reach for cohort in cohorts}
    width = {key: int(reach.hosts.sum() + ledger.market.areas[reach.area].sum()) for key, reach in reaches.items()}

    def hardness(index: int) -> tuple[bool, int, bool, float]:
        want = cohorts[index].wants[0]
        return not want.needs, width[want.reach.id], not (want.rules or want.checks), -size[index]

    return [cohorts[index] for index in sorted(range(len(cohorts)), key=hardness)]
