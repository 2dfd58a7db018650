"""The search for hosts to remove or repack. An estimate suggests sets, the placer prices them, a rehearsal checks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.base.times import HOUR_MS
from headrace.core.base.words import count
from headrace.core.disruption.billing import billed_difference
from headrace.core.disruption.candidates import Candidate, is_settling
from headrace.core.disruption.drift import why_halted
from headrace.core.disruption.estimate import Estimate, Option, Subset
from headrace.core.disruption.payoff import BALANCED_THRESHOLD, Payoff
from headrace.core.disruption.replacements import SPOT_GATE, narrow, stays_on_spot
from headrace.core.disruption.scratch_cluster import EFFORT, ScratchCluster
from headrace.core.disruption.waiting import finishing_hosts
from headrace.core.model.hosts import Host
from headrace.core.records.moves import Move
from headrace.core.records.refusals import Ground, Refusal
from headrace.core.state.owners import describe_service, workload_of
from headrace.core.state.traffic import Traffic
from headrace.core.state.windows import FUTILE_SEARCHES

MOST_SOURCES, MOST_PODS = 64, 512
# The estimate counts on the free room of so many hosts beside the candidates.
MOST_OTHERS = 512
# A move may have more sources than the budget lets go at once. They then drain in waves.
MOST_WAVES = 8
# The search for sets stops after this many tries in a row that found nothing better.
PATIENCE = 8
# A set is tried only if the estimate puts it this far above the best so far.
PROMISE = 1.03
# The hosts that one pass looks at closely, beside the best of the whole cluster.
WINDOW, FAVOURITES = 64, 6
# Shares of the free room that the estimate counts on. With none, it looks for pure repacks.
TRUSTS = (0.95, 1.0, 0.85, 0.6, 0.0)
# A skim does this much work, on sets that may gain this many dollars an hour, or this share of the hosts' price.
SKIM_WORK, LEAST_GAIN, LEAST_GAIN_SHARE = 300, 0.1, 0.004
# The estimate errs alike until this share of a pool's demand has turned over.
FORGET_SHARE = 0.03
TOO_RESTLESS = "its pool's demand keeps changing, and no move would pay for its evictions before the next change"
NO_CHEAPER_FIT = "its pods fit on nothing cheaper"


@dataclass(frozen=True)
class Offer:
    """A move that pays, if kube-scheduler plays along."""

    sources: list[Candidate]
    move: Move
    gain: float
    # The gain, less what a Balanced pool demands.
    score: float


def _kind(host: Host) -> tuple[str, ...]:
    """Hosts of one kind can most likely take each other's pods."""
    return host.pool, host.labels.get(names.ARCH, ""), host.labels.get(names.CAPACITY_TYPE, "")


def _bought_again(offer: Offer) -> Candidate | None:
    """A source of the same type as a replacement might stay instead, and keep its pods."""
    bought = {node.instance_type for node in offer.move.plan.nodes}
    twins = (each for each in offer.sources if each.host.labels.get(names.INSTANCE_TYPE) in bought)
    return max(twins, key=lambda each: len(each.pods), default=None)


class Consolidation:
    def __init__(self, scratch: ScratchCluster, traffic: Traffic) -> None:
        self._scratch, self._traffic, self._payoff = scratch, traffic, Payoff(scratch.cluster, traffic)
        self._closed = {*scratch.due, *finishing_hosts(scratch.cluster)} | {
            host.id for host in scratch.cluster.hosts.values() if is_settling(scratch.cluster, host)
        }
        self._offers: dict[frozenset[str], Offer | Refusal] = {}
        self._spoilt: set[frozenset[str]] = set()
        self._effort = EFFORT
        self.futile: dict[str, float] = {}
        self.refused_scores: list[tuple[str, float]] = []

    def confirm(self, sources: Sequence[Candidate]) -> None:
        """Plan an earlier choice again."""
        if self._try(sources) and len(sources) == 1:
            self._replace_whole(sources)

    def _try(self, sources: Sequence[Candidate]) -> bool:
        """Returns whether the move would pay, and only kube-scheduler would spoil it."""
        offer = self._offer(sources)
        if reason := offer if isinstance(offer, Refusal) else self._take(offer):
            self._scratch.blocked.update((source.host.id, reason) for source in sources)
        return reason is not None and frozenset(each.host.id for each in sources) in self._spoilt

    def _replace_whole(self, candidates: Sequence[Candidate]) -> None:
        """kube-scheduler seldom fills gaps as tightly as a plan does. New nodes for all pods depend on no gap."""
        priced = (self._price([each], self._scratch.cluster.hosts) for each in candidates)
        offers = sorted((each for each in priced if isinstance(each, Offer)), key=lambda each: -each.score)
        any(self._take(offer) is None for offer in offers)

    def skim(self, candidates: Sequence[Candidate]) -> None:
        """Try only what the estimate finds well worth it. Where demand never rests, most passes do no more."""
        scratch = self._scratch
        least = min(LEAST_GAIN, LEAST_GAIN_SHARE * math.fsum(each.host.price for each in candidates))
        self._effort = 0
        self._search_sets(candidates, max(0, scratch.work - SKIM_WORK), least, is_repeat=True)
        self._effort = EFFORT
        moving = set(filter(self._traffic.is_moving, {each.pool.name for each in candidates}))
        for candidate in filter(self._is_open, candidates):
            if candidate.pool.name in moving:
                scratch.blocked[candidate.host.id] = Refusal(TOO_RESTLESS)

    def search(self, candidates: Sequence[Candidate], cursor: str) -> str:
        """Look for moves among all candidates, then closely at those after `cursor`. Returns where that stopped."""
        scratch = self._scratch
        if not candidates:
            return cursor
        window = [each for each in candidates if each.host.id > cursor][:WINDOW]
        floor = scratch.work / 2
        self._search_sets(candidates, floor, is_repeat=bool(cursor))
        if len(window) < len(candidates):
            self._search_sets(window, floor / 2, is_repeat=bool(cursor), scope="/window")
        # Free room goes to the hosts that save most for each pod, before the sweep reaches others.
        # Were they tried in each of its passes, a large pool's sweep would pass one host at a time.
        favourites = [] if cursor else sorted(window, key=lambda each: len(each.pods) / each.host.price)
        for candidate in favourites[:FAVOURITES]:
            if scratch.work > 0 and self._is_open(candidate):
                self._try([candidate])
        spoilt: list[Candidate] = []
        for done, candidate in enumerate(window):
            # The first is looked at whatever it costs, so that the cursor always moves on.
            if done and scratch.work <= 0:
                return window[done - 1].host.id
            if self._is_open(candidate):
                spoilt += [candidate] * self._try([candidate])
        if not scratch.moves:
            self._replace_whole(spoilt)
        return window[-1].host.id if window and window[-1] is not candidates[-1] else ""

    def _is_open(self, candidate: Candidate) -> bool:
        return self._scratch.is_free(candidate) and self._scratch.budgets.left(candidate.pool.name, "Underutilized") > 0

    def _search_sets(
        self, candidates: Sequence[Candidate], floor: float, least: float = 0, *, is_repeat: bool, scope: str = ""
    ) -> None:
        """A repeat asks more of the estimate where its last promise was vain, and so leaves work for the sweep.

        Promises are remembered by `scope`, since a part of the hosts promises less than all.
        """
        kinds: dict[tuple[str, ...], list[Candidate]] = {}
        for candidate in candidates:
            kinds.setdefault(_kind(candidate.host), []).append(candidate)
        for done, (kind, alike) in enumerate(sorted(kinds.items())):
            own_floor = self._scratch.work - (self._scratch.work - floor) / (len(kinds) - done)
            while self._scratch.work > own_floor and len(alike := list(filter(self._is_open, alike))) > 1:
                estimate, most, key = self._estimate(alike), self._most_sources(alike), "/".join(kind) + scope
                favourites = [estimate.best(most, trust) for trust in TRUSTS]
                promised = max(each.hourly_gain for each in favourites)
                if promised <= least + is_repeat * PROMISE * self._promised_in_vain(kind[0], key):
                    break
                if not self._take_best(self._climb(alike, estimate, favourites, own_floor, least)):
                    self.futile[key] = promised
                    break

    def _promised_in_vain(self, pool_name: str, kind: str) -> float:
        cluster = self._scratch.cluster
        since_ms = cluster.now_ms - HOUR_MS * FORGET_SHARE / max(self._traffic.habit(pool_name), 1e-9)
        buckets = FUTILE_SEARCHES.buckets(cluster.windows, kind, cluster.now_ms)
        return max((each.mean for each in buckets if each.start_ms > since_ms), default=0)

    def _take_best(self, offers: list[Offer]) -> bool:
        """Where the best sets fail, a part of one leaves more room to spare."""
        ranked = sorted(offers, key=lambda offer: -offer.score)[:2]
        if any(self._take(offer) is None for offer in ranked):
            return True
        sources = sorted(ranked[0].sources, key=lambda each: len(each.pods) / each.host.price) if ranked else []
        while self._scratch.work > 0 and len(sources := sources[: 2 * len(sources) // 3]) > 1:
            offer = self._offer(sorted(sources, key=lambda each: each.host.id))
            if isinstance(offer, Offer) and self._take(offer) is None:
                return True
        return False

    def _climb(
        self, alike: Sequence[Candidate], estimate: Estimate, favourites: list[Option], floor: float, least: float
    ) -> list[Offer]:
        """Price the estimate's favourites, then the neighbours of the best, while any could beat it."""
        queue = list(dict.fromkeys(each.hosts for each in favourites if each.hourly_gain > least))
        most, tried, offers = self._most_sources(alike), set[Subset](), list[Offer]()
        best, centre, misses = 0.0, next(iter(queue), None), 0
        while centre is not None and misses < PATIENCE and (self._scratch.work > floor or not tried):
            if not queue:
                hopeful = (
                    each.hosts
                    for each in estimate.neighbours(centre, most)
                    if each.hourly_gain > max(least, PROMISE * best)
                )
                queue = [hosts for hosts in hopeful if hosts not in tried][:1]
                if not queue:
                    break
            tried.add(subset := queue.pop(0))
            offer, misses = self._offer([alike[index] for index in sorted(subset)]), misses + 1
            if isinstance(offer, Offer):
                offers.append(offer)
                if offer.score > best:
                    best, centre, misses = offer.score, subset, 0
                    if (twin := _bought_again(offer)) and (rest := subset - {alike.index(twin)}) not in tried and rest:
                        queue.insert(0, rest)
        return offers

    def _estimate(self, alike: Sequence[Candidate]) -> Estimate:
        scratch, own, kind = self._scratch, {each.host.id for each in alike}, _kind(alike[0].host)
        skipped = own | self._closed | scratch.unfit
        near = (host for host in scratch.sampled_nodes if host.id not in skipped and _kind(host)[:2] == kind[:2])
        others = list(islice(near, MOST_OTHERS))
        scratch.work -= 10 + 0.1 * len(alike) + 0.02 * len(others)
        return Estimate(
            scratch.cluster, [each.host for each in alike], list(map(self._payoff.net_saving, alike)), others
        )

    def _most_sources(self, alike: Sequence[Candidate]) -> int:
        budgets, name = self._scratch.budgets, alike[0].pool.name
        by_pods = max(2, MOST_PODS * len(alike) // sum(len(each.pods) for each in alike))
        return min(MOST_SOURCES, by_pods, MOST_WAVES * budgets.at_once(name, "Underutilized"), budgets.this_hour(name))

    def _offer(self, sources: Sequence[Candidate]) -> Offer | Refusal:
        key = frozenset(source.host.id for source in sources)
        if key not in self._offers:
            self._offers[key] = self._why_futile(sources) or self._price(list(sources), self._closed)
        return self._offers[key]

    def _why_futile(self, sources: Sequence[Candidate]) -> Refusal | None:
        """What can be told without packing any new node."""
        scratch, hosts = self._scratch, [each.host for each in sources]
        if (billed := billed_difference(scratch.cluster, hosts)) < -1e-9 and (
            math.fsum(each.host.price - self._payoff.eviction_cost(each) for each in sources) + billed <= 0
        ):
            return Refusal("under the commitments, removing it would take too little off the bill")
        if stays_on_spot(scratch.cluster, hosts) and isinstance(
            scratch.plan(sources, self._closed, launch=False), Refusal
        ):
            return Refusal(f"its pods fit on no other node, and {SPOT_GATE}")
        return None

    def _price(self, sources: list[Candidate], closed: Collection[str]) -> Offer | Refusal:
        scratch, payoff = self._scratch, self._payoff
        if math.fsum(each.host.price - payoff.eviction_cost(each) for each in sources) <= 0:
            return self._why_unprofitable(sources)
        plan = scratch.plan(sources, closed, effort=self._effort)
        if isinstance(plan, Refusal):
            return plan
        if halted := next(filter(None, (why_halted(scratch.cluster, node.pool) for node in plan.nodes)), None):
            return Refusal(halted)
        price, evictions = math.fsum(each.host.price for each in sources), sum(len(each.pods) for each in sources)
        billed = billed_difference(scratch.cluster, [each.host for each in sources], plan.nodes)
        saving, gain = price - plan.hourly_cost + billed, payoff.gain(sources, plan.nodes) + billed
        if saving <= 1e-9:
            return Refusal(NO_CHEAPER_FIT)
        if gain <= 0:
            return self._why_unprofitable(sources, saving)
        scores = payoff.balanced_scores(sources, saving)
        if refused := [(pool, score) for pool, score in scores.items() if score < BALANCED_THRESHOLD - 1e-9]:
            self.refused_scores += refused
            why = f"the move scores {refused[0][1]:.2f} under the Balanced policy, which needs {BALANCED_THRESHOLD}"
            return Refusal(why)
        ids = tuple(source.host.id for source in sources)
        move = Move(
            reason="Underutilized", sources=ids, plan=plan, hourly_saving=saving, evictions=evictions, scores=scores
        )
        return Offer(
            sources, move, gain, min(gain, math.fsum(map(payoff.net_saving, sources)) - plan.hourly_cost + billed)
        )

    def _why_unprofitable(self, sources: Sequence[Candidate], saving: float | None = None) -> Refusal:
        classes = [self._scratch.cluster.classes[row.class_id] for source in sources for row in source.pods]
        what = "removing it" if saving is None else f"saving ${saving:.4f} an hour"
        reason = f"{what} does not pay for the move and {count(len(classes), 'eviction')}"
        if self._payoff.is_brief(sources[0].pool.name):
            reason += " before its pool's demand changes again"
        if spent := next((each for each in classes if self._payoff.rations_spent(each) >= 1), None):
            reason += (
                f", and {describe_service(workload_of(self._scratch.cluster, spent))} has had its ration for the day"
            )
        return Refusal(reason)

    def _take(self, offer: Offer) -> Refusal | None:
        move = self._checked(offer)
        if isinstance(move, Refusal):
            self._offers[frozenset(offer.move.sources)] = move
            if move.ground is Ground.NO_PLACE and offer.move.plan.existing:
                self._spoilt.add(frozenset(offer.move.sources))
            return move
        self._scratch.keep(move, offer.sources)
        self._offers.clear()
        return None

    def _checked(self, offer: Offer) -> Move | Refusal:
        scratch, plan = self._scratch, offer.move.plan
        nodes = narrow(scratch.cluster, [source.host for source in offer.sources], plan.nodes, offer.gain)
        if isinstance(nodes, str):
            return Refusal(nodes)
        if isinstance(move := scratch.rehearsed(offer.move, offer.sources), Refusal):
            return move
        if scratch.starves_buffers(offer.sources, plan):
            return Refusal("the capacity buffers would no longer fit")
        return replace(move, plan=replace(plan, nodes=tuple(nodes)))
