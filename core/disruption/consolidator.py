"""One pass of the consolidator over a snapshot: empty hosts, then drifted ones, then those that are underused."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from headrace.core.base.times import HOUR_MS, MINUTE_MS, SECOND_MS
from headrace.core.disruption.billing import hourly_saving
from headrace.core.disruption.candidates import Candidate, candidate_of, why_not_consolidatable
from headrace.core.disruption.consolidation import WINDOW, Consolidation
from headrace.core.disruption.crowding import crowded_hosts
from headrace.core.disruption.drift import why_halted
from headrace.core.disruption.emptying import MOST_WRITES, Emptying
from headrace.core.disruption.payoff import LASTING_SHARE, LEAST_HOURS
from headrace.core.disruption.renewal import due_hosts, renew, why_not_renewable
from headrace.core.disruption.scratch_cluster import ScratchCluster
from headrace.core.disruption.waiting import worth_keeping
from headrace.core.guard.check import Guard
from headrace.core.placement.capacity.buffers import with_buffers_seated
from headrace.core.placement.gangs.queue import with_requests_booked
from headrace.core.records.moves import DisruptionProposal, Move, by_reason
from headrace.core.records.refusals import Refusal
from headrace.core.state.cluster import Cluster
from headrace.core.state.traffic import Traffic
from headrace.core.state.windows import FLAPS

WORK = 2000
# A pass over a large pool considers so many of its roomiest hosts, beside those whose turn it is.
SHORTLIST = 128
# A pool whose demand never rests gets a thorough search this often, and else a skim.
SWEEP_EVERY_MS = 4 * HOUR_MS
# A large pool at rest gets skims too, until this long for each of its hosts has passed since the last sweep.
REST_MS_PER_HOST = 3 * SECOND_MS
NOT_REACHED = "the search has not reached it yet"


def review(cluster: Cluster) -> DisruptionProposal:
    """While earlier choices wait to be confirmed, only they are planned, so that the plan is fresh when admitted."""
    cluster = with_buffers_seated(with_requests_booked(cluster))
    return _Pass(cluster).confirm() if cluster.intents else _Pass(cluster).search()


def reasons_to_stay(cluster: Cluster, review: DisruptionProposal) -> dict[str, str]:
    """By host id, for every pool's host that a single pass leaves in place."""
    reasons = {host_id: refusal.why for host_id, refusal in review.refusals.items()}
    removed = {host_id for move in review.moves for host_id in move.sources}
    staying = (host for host in cluster.hosts.values() if host.pool and not host.leaving and host.id not in removed)
    return {host.id: reasons.get(host.id, NOT_REACHED) for host in staying}


def _has_pause(cluster: Cluster) -> bool:
    """Whether a node that flapped may soon be a destination again, or a pool may soon try replacements again."""
    return bool(FLAPS.entries(cluster.windows, cluster.now_ms)) or any(
        why_halted(cluster, each) for each in cluster.pools
    )


class _Pass:
    def __init__(self, cluster: Cluster) -> None:
        self._due = due_hosts(cluster)
        self._scratch = scratch = ScratchCluster(cluster, WORK, self._due)
        self._cluster, self._guard = cluster, Guard(scratch.cluster)
        self._traffic = traffic = Traffic(cluster)
        self._consolidation = Consolidation(scratch, traffic)
        self._rest_ms = MINUTE_MS if crowded_hosts(cluster) else 5 * MINUTE_MS if _has_pause(cluster) else HOUR_MS
        self._rest_ms = min(self._rest_ms, traffic.rest_ms(LASTING_SHARE / LEAST_HOURS) or HOUR_MS)

    def _candidates(self, host_ids: Sequence[str]) -> list[Candidate]:
        found, cluster = [], self._scratch.cluster
        for host in (cluster.hosts[host_id] for host_id in host_ids if host_id in cluster.hosts):
            candidate = candidate_of(cluster, host, self._guard)
            if isinstance(candidate, Candidate):
                found.append(candidate)
            elif host.pool and not host.leaving:
                self._scratch.blocked[host.id] = candidate
            if isinstance(candidate, Refusal) or candidate.obstacles:
                self._rest_ms = min(self._rest_ms, 5 * MINUTE_MS if host.pool else HOUR_MS)
        return found

    def _shortlist(self) -> list[Candidate]:
        cluster, pools, found = self._cluster, dict[str, list[str]](), dict[str, list[Candidate]]()
        roomy = dict.fromkeys(host.id for host in self._scratch.sampled_nodes)
        for host_id in (*sorted(cluster.hosts.keys() - roomy.keys()), *roomy):
            pools.setdefault(cluster.hosts[host_id].pool, []).append(host_id)

        def is_taken(host_id: str) -> bool:
            if host_id not in found:
                found[host_id] = self._candidates([host_id])
            return bool(self._consolidatable(found[host_id]))

        for own in pools.values():
            in_turn = sorted(host_id for host_id in own if host_id > cluster.search_cursor)
            urgent = [host_id for host_id in own if host_id in self._due or not self._has_movable_pods(host_id)]
            # One more than the window shows that the sweep has not ended.
            for host_ids, most in ((own, SHORTLIST), (in_turn, WINDOW + 1), (urgent, None)):
                list(islice(filter(is_taken, host_ids), most))
        return [each for _, candidates in sorted(found.items()) for each in candidates]

    def _has_movable_pods(self, host_id: str) -> bool:
        cluster = self._cluster
        load = cluster.bound.load(cluster.hosts[host_id].node_name)
        return not all(cluster.classes[each].tied_to_node for each in reversed(load.counts))

    def _passes(self, candidate: Candidate, reason: Refusal | None) -> bool:
        if reason:
            self._scratch.blocked[candidate.host.id] = reason
        return not reason

    def _consolidatable(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [each for each in candidates if self._passes(each, why_not_consolidatable(self._cluster, each))]

    def confirm(self) -> DisruptionProposal:
        scratch = self._scratch
        for intent in self._cluster.intents:
            sources = self._consolidatable(self._candidates(intent.sources))
            if intent.reason == "Empty":
                self._remove_empty([each for each in sources if each.is_empty])
            elif len(self._within_budget(sources)) == len(intent.sources):
                self._consolidation.confirm(sources)
        return self._proposal(scratch.blocked, self._cluster.search_cursor)

    def _proposal(self, refusals: dict[str, Refusal], cursor: str) -> DisruptionProposal:
        emptying = Emptying(self._cluster, self._guard, self._traffic, self._due)
        return DisruptionProposal(
            shunned=emptying.shunned(self._scratch.cluster.reserved.loads),
            deletion_costs=emptying.deletion_costs(),
            moves=tuple(self._scratch.moves),
            blocked=by_reason({host_id: each.why for host_id, each in refusals.items()}),
            grounds={each.why: each.ground for each in refusals.values()},
            cursor=cursor,
        )

    def search(self) -> DisruptionProposal:
        scratch, cluster = self._scratch, self._cluster
        candidates = self._shortlist()
        consolidatable = self._consolidatable(candidates)
        self._remove_empty(self._not_awaited([each for each in consolidatable if each.is_empty]))
        due = [each for each in candidates if each.host.id in self._due and scratch.is_free(each)]
        renewable = [each for each in due if self._passes(each, why_not_renewable(cluster, self._guard, each))]
        renew(scratch, renewable, self._due, scratch.work / 3)
        if due:
            self._rest_ms = min(self._rest_ms, MINUTE_MS if renewable else 5 * MINUTE_MS)
        underused = [each for each in consolidatable if not each.is_empty and scratch.is_free(each)]
        # Drift's own reason says more than consolidation's would.
        drift_reasons = {host_id: reason for host_id, reason in scratch.blocked.items() if host_id in self._due}
        allowed = self._within_budget(underused)
        is_thorough = bool(cluster.search_cursor) or cluster.now_ms >= cluster.swept_ms + SWEEP_EVERY_MS
        cursor = self._consolidation.search(allowed if is_thorough else self._skim(allowed), cluster.search_cursor)
        scratch.blocked |= drift_reasons
        self._within_budget(
            [each for each in underused if each.host.id not in scratch.blocked and scratch.is_free(each)]
        )
        for host_id in scratch.cluster.reserved.loads.keys() & {each.host.id for each in consolidatable}:
            scratch.blocked[host_id] = Refusal("it takes pods from nodes that are leaving")
        staying = {key: why for key, why in scratch.blocked.items() if key not in scratch.cluster.marked}
        scores = tuple(self._consolidation.refused_scores)
        proposal = self._proposal(staying, cursor)
        is_swept = is_thorough and not cursor and len(allowed) == len(underused)
        rest_ms = 0 if len(proposal.deletion_costs) == MOST_WRITES else self._rest_ms
        return replace(
            proposal, rest_ms=rest_ms, refused_scores=scores, swept=is_swept, futile=self._consolidation.futile
        )

    def _skim(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Skims the pools that are not due for a sweep. Returns the candidates that get a close look even so."""
        cluster = self._cluster
        # A move under way shows that more has changed than a little.
        sizes = Counter(() if cluster.moves else (host.pool for host in cluster.hosts.values()))
        due_ms = {name: cluster.swept_ms + size * REST_MS_PER_HOST for name, size in sizes.items() if size > SHORTLIST}
        resting = {name: at_ms - cluster.now_ms for name, at_ms in due_ms.items() if at_ms > cluster.now_ms}
        self._rest_ms = min([self._rest_ms, *resting.values()])
        skimmed = {*resting, *filter(self._traffic.is_moving, cluster.pools)}
        self._consolidation.skim([each for each in candidates if each.pool.name in skimmed])
        return [each for each in candidates if each.pool.name not in skimmed]

    def _within_budget(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        spent = {
            name: self._scratch.budgets.why_spent(name, "Underutilized") for name in {c.pool.name for c in candidates}
        }
        if any(spent.values()):
            self._rest_ms = min(self._rest_ms, MINUTE_MS)
        return [each for each in candidates if self._passes(each, spent[each.pool.name])]

    def _not_awaited(self, empty: Sequence[Candidate]) -> list[Candidate]:
        kept = {each.host.id for each in worth_keeping(self._cluster, empty)} - self._due.keys()
        self._rest_ms = min(self._rest_ms, MINUTE_MS if kept else HOUR_MS)
        reason = Refusal("its pool's next pod is likely to come sooner than a new node could boot")
        return [each for each in empty if self._passes(each, reason if each.host.id in kept else None)]

    def _remove_empty(self, candidates: Sequence[Candidate]) -> None:
        scratch, chosen = self._scratch, list[Candidate]()
        pools: dict[str, list[Candidate]] = {}
        for candidate in sorted(candidates, key=lambda each: (each.host.ready, -each.host.price)):
            pools.setdefault(candidate.pool.name, []).append(candidate)
        for name, own in sorted(pools.items()):
            wave = scratch.budgets.take_wave((each.host for each in own), "Empty")
            chosen += own[: min(len(wave), scratch.budgets.this_hour(name))]
        if chosen:
            ids = tuple(each.host.id for each in chosen)
            saving = hourly_saving(scratch.cluster, [each.host for each in chosen])
            evictions = sum(len(each.pods) for each in chosen)
            scratch.keep(Move(reason="Empty", sources=ids, hourly_saving=saving, evictions=evictions), chosen)
        for candidate in filter(scratch.is_free, candidates):
            spent = scratch.budgets.why_spent(candidate.pool.name, "Empty")
            scratch.blocked[candidate.host.id] = spent or Refusal("it waits for its turn")
            scratch.unfit.add(candidate.host.id)
            self._rest_ms = min(self._rest_ms, MINUTE_MS)
