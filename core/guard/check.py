"""Everything that stands in the way of destroying a host or a pod for some cause, the lasting obstacles first."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from headrace.core.api import labels as names
from headrace.core.guard.breakers import tripped_pools, why_too_many_leaks
from headrace.core.guard.landing import Landing
from headrace.core.guard.node_budgets import Budgets
from headrace.core.guard.pod_budgets import PodBudgets
from headrace.core.guard.policy import may_surge, pause_reason
from headrace.core.guard.services import Services
from headrace.core.guard.work import why_irreplaceable, would_start_over
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodRow
from headrace.core.model.protection import (
    is_drainable,
    protected_until_ms,
    protecting_annotation,
    why_node_is_annotated,
)
from headrace.core.records.causes import PASSES, Cause, Obstacle, Protection
from headrace.core.records.moves import REASONS, Reason
from headrace.core.state.cluster import Cluster

_Finding = tuple[Protection, str | None]
# Kafka's own pod may be stuck on a broken node, and a node that never initialized costs money whatever Kafka does.
_GOING_ON_WITHOUT_KAFKA = (Cause.REPAIR, Cause.NEVER_INITIALIZED)


class Guard:
    """Answers for one state of the cluster.

    `evicting` are the pods whose eviction has been asked for, and `leaks` is how many instances look leaked now.
    `binding` has the node of each pod that counts as bound, though the watch has not confirmed it.
    """

    def __init__(
        self, cluster: Cluster, evicting: Collection[str] = (), binding: Mapping[str, str] = {}, *, leaks: int = 0
    ) -> None:
        self._cluster, self._evicting, self._binding, self._leaks = cluster, evicting, binding, leaks
        self.pod_budgets, self.services = PodBudgets(cluster), Services(cluster, evicting)
        self._plain: dict[str, bool] = {}
        self._overdue: dict[str, dict[str, str]] = {}

    @cached_property
    def landing(self) -> Landing:
        return Landing(self._cluster, self._evicting, self._binding)

    def of_host(self, host: Host, cause: Cause) -> list[Obstacle]:
        """What keeps the machine itself. Its pods are asked one by one, as it drains."""
        return _standing(self._host_findings(host, cause), cause)

    def of_pods(self, host: Host, cause: Cause) -> list[Obstacle]:
        """What a drain would meet that it could not overcome by itself, and so keeps the host out of a plan."""
        doubtful = {each for each in self._cluster.bound.load(host.node_name).counts if not self._is_plain(each)}
        rows = (row for row in self._cluster.pods_on(host) if row.class_id in doubtful) if doubtful else ()
        return _standing((each for row in rows for each in self._plan_findings(row)), cause)

    def of_leftover(self, row: PodRow, cause: Cause) -> list[Obstacle]:
        """For a pod that tolerates the drain's taint, and ends when its node's instance does."""
        turn = self.services.why_not_its_turn(row) if self.services.serves(row) else None
        return _standing((*self._pod_findings(row), (Protection.RECOVERY, turn)), cause)

    def of_eviction(self, row: PodRow, cause: Cause) -> list[Obstacle]:
        return _standing(self._eviction_findings(row, cause), cause)

    def of_leak(self, foreign: str | None, pool: str, *, may_have_served: bool) -> list[Obstacle]:
        """For an instance without a claim. `foreign` says why it is not proved to be this cluster's."""
        findings = (
            (Protection.OWNERSHIP, foreign),
            (Protection.PAUSE, pause_reason(self._cluster, pool, despite_fallback=True)),
            (Protection.BREAKER, self._leak_breaker if may_have_served else None),
        )
        return _standing(findings, Cause.LEAK)

    def why_foreign(self, host: Host) -> str | None:
        claim = self._cluster.claims.get(host.claim_name)
        return "its NodeClaim is another controller's" if claim and not self._cluster.manages(claim) else None

    def _host_findings(self, host: Host, cause: Cause) -> Iterator[_Finding]:
        cluster, pool = self._cluster, self._cluster.pools.get(host.pool)
        yield Protection.OWNERSHIP, self.why_foreign(host)
        yield Protection.PAUSE, pause_reason(cluster, host.pool, despite_fallback=cause in _GOING_ON_WITHOUT_KAFKA)
        yield Protection.NODE_ANNOTATION, why_node_is_annotated(cluster.nodes.get(host.node_name))
        if cause is Cause.REPAIR:
            yield Protection.BREAKER, self._tripped_pools.get(host.pool)
        elif cause.value in REASONS and not (pool and cluster.manages(pool)):
            yield (
                Protection.OWNERSHIP,
                f"NodePool {host.pool} is not one of Headrace's" if host.pool else "no NodePool manages it",
            )
        elif (reason := self._next_to_drain.get(host.id)) and not self.budgets.has_room_for(host, reason):
            # A planner counts what its own moves will spend. This is for a move that is under way.
            spent = self.budgets.why_spent(host.pool, reason)
            yield Protection.NODE_BUDGET, spent.why if spent else None
        if cause is Cause.DRIFTED:
            yield Protection.RECOVERY, self._why_drift_waits(host)

    @cached_property
    def _next_to_drain(self) -> dict[str, Reason]:
        moves = self._cluster.moves.values()
        return {
            each: running.move.reason for running in moves for each in running.undeleted if each not in running.draining
        }

    @cached_property
    def budgets(self) -> Budgets:
        return Budgets(self._cluster, self._next_to_drain)

    def start_drain(self, host: Host) -> None:
        self.budgets.spend([host])
        del self._next_to_drain[host.id]

    def _why_drift_waits(self, host: Host) -> str | None:
        """A host that holds the pods that did not come back may go, since that may be the cure."""
        if host.pool not in self._overdue:
            keys = sorted(key for key, absence in self._cluster.absences.items() if absence.drifting_pool == host.pool)
            self._overdue[host.pool] = {key: why for key in keys if (why := self.services.why_overdue(key))}
        if not (overdue := self._overdue[host.pool]):
            return None
        unready = (self._cluster.classes[row.class_id] for row in self._cluster.pods_on(host) if not row.ready)
        return None if any(self.services.key_of(each) in overdue for each in unready) else next(iter(overdue.values()))

    @cached_property
    def _tripped_pools(self) -> dict[str, str]:
        return tripped_pools(self._cluster)

    @cached_property
    def _leak_breaker(self) -> str | None:
        return why_too_many_leaks(self._cluster, self._leaks)

    def _is_plain(self, class_id: str) -> bool:
        if class_id not in self._plain:
            pod_class = self._cluster.classes[class_id]
            self._plain[class_id] = (
                self.services.is_sturdy(pod_class)
                and self.pod_budgets.keep_none(pod_class)
                and not would_start_over(self._cluster, pod_class)
                and not (protecting_annotation(pod_class) or why_irreplaceable(self._cluster, pod_class))
            )
        return self._plain[class_id]

    def _pod_findings(self, row: PodRow) -> Iterator[_Finding]:
        cluster, pod_class, services = self._cluster, self._cluster.classes[row.class_id], self.services
        if row.deleting_ms or pod_class.owner_kind == "CapacityBuffer":
            return
        if protected_until_ms(row, pod_class) > cluster.now_ms:
            yield Protection.POD_ANNOTATION, f"pod {row.key} is annotated {protecting_annotation(pod_class)}"
        if is_drainable(pod_class) or not pod_class.tied_to_node:
            yield Protection.PDB, self.pod_budgets.why_kept(row)
        if why := why_irreplaceable(cluster, pod_class):
            yield Protection.UNFINISHED_WORK, f"pod {row.key} {why}"
        elif would_start_over(cluster, pod_class):
            yield Protection.RUNNING_WORK, f"pod {row.key} would start its work over, and is left to finish"
        if services.serves(row) and not services.is_sturdy(pod_class):
            yield Protection.RECOVERY, services.why_overdue(services.key_of(pod_class), row.key)
            if not may_surge(cluster, pod_class):
                yield Protection.LAST_READY_POD, services.why_last(row)

    def _plan_findings(self, row: PodRow) -> Iterator[_Finding]:
        yield from self._pod_findings(row)
        pod_class, services = self._cluster.classes[row.class_id], self.services
        if (
            not is_drainable(pod_class)
            and services.key_of(pod_class)
            and services.serves(row)
            and not services.ready_peer(row)
        ):
            yield (
                Protection.LAST_READY_POD,
                f"pod {row.key} is the last ready pod of its service, and cannot be drained",
            )

    def _eviction_findings(self, row: PodRow, cause: Cause) -> Iterator[_Finding]:
        cluster, pod_class = self._cluster, self._cluster.classes[row.class_id]
        host = cluster.hosts[cluster.host_id_by_node[row.node]]
        yield Protection.OWNERSHIP, self.why_foreign(host)
        yield from self._pod_findings(row)
        if pod_class.tied_to_node or cause in (Cause.DEADLINE, Cause.REPAIR):
            return
        yield Protection.PAUSE, pause_reason(cluster, host.pool, despite_fallback=True)
        if self.services.serves(row):
            yield Protection.LAST_READY_POD, self.services.why_last(row)
            if too_soon := self.services.why_too_soon(row):
                # Looking for room takes longer, and most pods of a large drain wait here.
                yield Protection.RECOVERY, too_soon
                return
        # A pod on a dead node is down already. The successor of a surged one has come already.
        if host.ready and pod_class.owner and names.SURGED not in pod_class.labels:
            yield Protection.ROOM, self.landing.why_no_room(row)
            yield Protection.PREEMPTION, self.landing.why_preempting(row)


def _standing(findings: Iterable[_Finding], cause: Cause) -> list[Obstacle]:
    found = (Obstacle(protection, why) for protection, why in findings if why and protection not in PASSES[cause])
    return sorted(dict.fromkeys(found), key=lambda obstacle: obstacle.protection.value)


def in_words(obstacles: Iterable[Obstacle]) -> str:
    """One of each kind, since a node may have a hundred pods that are protected alike."""
    first: dict[Protection, str] = {}
    for protection, why in obstacles:
        first.setdefault(protection, why)
    return "; ".join(first.values())
