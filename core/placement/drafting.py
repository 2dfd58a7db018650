"""Places pods on new nodes one step at a time. It is exact for every constraint, and serves what the kernel cannot."""

import numpy as np

from headrace.core.placement.ledger import Draft, Ledger
from headrace.core.placement.packing.problem import Floats, copies_that_fit
from headrace.core.placement.wants import Want

# Types come in sizes that double, so a node is let grow by about that much for one more pod.
GROWTH = 2.0


class Drafter:
    def __init__(self, ledger: Ledger, *, best_effort: bool) -> None:
        self._ledger, self._market, self._best_effort = ledger, ledger.market, best_effort
        self._full: set[tuple[Want, int, Draft]] = set()

    def fill_gaps(self, want: Want, area: int, most: int) -> int:
        """Use room that drafts have to spare at their present type."""
        ledger, placed, inside = self._ledger, 0, self._market.areas[area]
        drafts = [draft for draft in ledger.drafts if inside[draft.offer]]
        if not drafts:
            return 0
        spare = self._market.room[:, [draft.offer for draft in drafts]].T - [draft.load for draft in drafts]
        room = copies_that_fit(spare, want.cohort.demand[None])[:, 0]
        for index in np.flatnonzero(room >= 1).tolist():
            draft = drafts[index]
            pods = min(most - placed, int(room[index]), self._room_by_rules(draft, want))
            if pods > 0 and (offer := self._grown(draft, area, want.cohort.demand * pods)) is not None:
                placed += self._join(draft, want, area, pods, offer) if self._is_free(draft, offer) else 0
        return placed

    def place(self, want: Want, area: int, most: int, kept_free: Floats | None = None) -> int:
        """Put some pods, at least one if any can go, on a draft or a new node. Returns how many."""
        demand = want.cohort.demand + (0 if kept_free is None else kept_free)
        fresh = self._fresh(area, demand) if may_found(want) else None
        for draft in reversed(self._ledger.drafts):
            if (want, area, draft) in self._full or self._room_by_rules(draft, want) <= 0:
                continue
            offer = self._grown(draft, area, demand)
            if offer is None and kept_free is None:
                self._full.add((want, area, draft))
            if offer is not None and (fresh is None or self._is_worth_growing(draft, offer, fresh.offer)):
                return self._join(draft, want, area, self._as_many(draft, want, offer, most, kept_free), offer)
        if fresh is None or self._room_by_rules(fresh, want) <= 0:
            return 0
        self._ledger.launch(fresh)
        return self._join(fresh, want, area, self._as_many(fresh, want, fresh.offer, most, kept_free), fresh.offer)

    def _as_many(self, draft: Draft, want: Want, offer: int, most: int, kept_free: Floats | None) -> int:
        """How many pods the offer takes without changing again."""
        if most == 1 or kept_free is not None or self._market.blocks[self._market.block_of[offer]].pool.min_values:
            return 1
        fit = copies_that_fit((self._market.room[:, offer] - draft.load)[None], want.cohort.demand[None])
        return min(most, int(fit[0, 0]), self._room_by_rules(draft, want))

    def _room_by_rules(self, draft: Draft, want: Want) -> int:
        has_company = all(draft.counters.counts.get(counter.id) for counter, _ in want.needs)
        return draft.counters.room(want.rules) if has_company or may_found(want) else 0

    def _fresh(self, area: int, load: Floats) -> Draft | None:
        """An empty node for this load from the heaviest pool that has one."""
        ledger, areas, empty = self._ledger, frozenset([area]), np.zeros(len(load))
        offers = ledger.offers_for(areas, load)
        for weight in self._market.weights:
            if not len(tier := offers[self._market.weight[offers] == weight]):
                continue
            if (offer := ledger.first_diverse(tier)) is not None:
                return Draft(offer, empty, areas)
            if self._best_effort:
                return Draft(int(tier[0]), empty, areas, min_values=ledger.achievable(tier))
        return None

    def _grown(self, draft: Draft, area: int, more: Floats) -> int | None:
        offers = self._ledger.offers_for(draft.areas | {area}, draft.load + more, draft)
        if not len(offers):
            return None
        peers = self._market.weight if draft.min_values is None else self._market.block_of
        return self._ledger.first_diverse(offers[peers[offers] == peers[draft.offer]], draft.min_values)

    def _is_free(self, draft: Draft, offer: int) -> bool:
        return bool(self._market.price[offer] <= self._market.price[draft.offer])

    def _is_worth_growing(self, draft: Draft, offer: int, fresh: int) -> bool:
        price, weight = self._market.price, self._market.weight
        return bool(weight[offer] >= weight[fresh] and price[offer] <= GROWTH * price[draft.offer] + price[fresh])

    def _join(self, draft: Draft, want: Want, area: int, pods: int, offer: int) -> int:
        self._ledger.resize(draft, offer)
        draft.load, draft.areas = draft.load + want.cohort.demand * pods, draft.areas | {area}
        self._ledger.board(draft, want, pods)
        return pods


def may_found(want: Want) -> bool:
    """Whether the pod may go where none of the pods that it must share a node with is."""
    return all(founds is not None and not any(map(any, founds)) for _, founds in want.needs)
