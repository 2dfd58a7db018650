"""Disruption budgets: how many of a pool's nodes may be out at once, and how many in an hour."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from headrace.core.api.karpenter import Budget, NodePool
from headrace.core.api.labels import TERMINATION_FINALIZER
from headrace.core.api.meta import is_true
from headrace.core.base.schedules import is_schedule, ticked_within
from headrace.core.base.times import parse_duration
from headrace.core.guard.policy import NODES_PER_HOUR, policy_of
from headrace.core.model.hosts import Host
from headrace.core.records.moves import Reason
from headrace.core.records.refusals import Ground, Refusal
from headrace.core.state.cluster import Cluster
from headrace.core.state.windows import DISRUPTIONS

UNLIMITED = 2**31 - 1
_NODES = re.compile(r"([0-9]{1,9})(%?)")


def budget_problem(pool: NodePool) -> Refusal | None:
    for budget in pool.spec.disruption.budgets:
        if not _NODES.fullmatch(budget.nodes):
            why = f'a budget of NodePool {pool.name} has nodes "{budget.nodes}", which is no count or percentage'
            return Refusal(why, Ground.BUDGET_CLOSED)
        if budget.schedule is not None and not (
            is_schedule(budget.schedule) and parse_duration(budget.duration) is not None
        ):
            why = f'a budget of NodePool {pool.name} has the schedule "{budget.schedule}", which cannot be read'
            return Refusal(why, Ground.BUDGET_CLOSED)
    return Refusal(problem, Ground.THROTTLED) if (problem := policy_of(pool).problem) else None


def _nodes(budget: Budget, pool_size: int) -> int:
    count = int(budget.nodes.removesuffix("%"))
    return -(-count * pool_size // 100) if budget.nodes.endswith("%") else count


def allowed_disruptions(pool: NodePool, reason: Reason, pool_size: int, now_ms: int) -> int:
    """The lowest active budget, before the nodes that are already out."""
    if budget_problem(pool):
        return 0
    active = (
        budget
        for budget in pool.spec.disruption.budgets
        if (not budget.reasons or reason in budget.reasons)
        and (budget.schedule is None or ticked_within(budget.schedule, now_ms, parse_duration(budget.duration) or 0))
    )
    return min((_nodes(budget, pool_size) for budget in active), default=UNLIMITED)


def _has_ended(cluster: Cluster, host: Host) -> bool:
    """Someone else's finalizer may keep its Node for ever."""
    if not host.deleting:
        return False
    if claim := cluster.claims.get(host.claim_name):
        return is_true(claim.status.conditions, "InstanceTerminating")
    return TERMINATION_FINALIZER not in cluster.nodes[host.node_name].metadata.finalizers


class Budgets:
    """What is left of each pool's budgets. `waiting` are marked hosts whose turn has not come, which use none yet."""

    def __init__(self, cluster: Cluster, waiting: Collection[str] = ()) -> None:
        self._cluster = cluster
        self.size: Counter[str] = Counter()
        self.out: Counter[str] = Counter()
        self._going: Counter[str] = Counter()
        undrained = (
            each for running in cluster.moves.values() for each in running.undeleted if each not in running.draining
        )
        self._spent_this_hour = Counter(cluster.hosts[each].pool for each in undrained if each in cluster.hosts)
        self._allowed: dict[tuple[str, Reason], int] = {}
        for host in cluster.hosts.values():
            if host.pool and host.initialized and not _has_ended(cluster, host):
                is_going = host.deleting or (host.leaving and host.id not in waiting)
                self.size[host.pool] += 1
                self.out[host.pool] += is_going or not host.ready
                self._going[host.pool] += is_going

    def allowed(self, pool_name: str, reason: Reason) -> int:
        if (pool_name, reason) not in self._allowed:
            pool, size = self._cluster.pools.get(pool_name), self.size[pool_name]
            self._allowed[pool_name, reason] = (
                allowed_disruptions(pool, reason, size, self._cluster.now_ms) if pool else 0
            )
        return self._allowed[pool_name, reason]

    def at_once(self, pool_name: str, reason: Reason) -> int:
        allowed, roll = self.allowed(pool_name, reason), self._cluster.rolls.get(pool_name)
        if roll and reason == "Drifted" and (roll.hold or roll.is_first):
            allowed = 0 if roll.hold else min(allowed, 1)
        return max(0, allowed - self.out[pool_name])

    def this_hour(self, pool_name: str) -> int:
        pool = self._cluster.pools.get(pool_name)
        most = policy_of(pool).nodes_per_hour if pool else 0
        if most is None:
            return UNLIMITED
        spent = DISRUPTIONS.total(self._cluster.windows, pool_name, self._cluster.now_ms)
        return max(0, most - int(spent) - self._spent_this_hour[pool_name])

    def left(self, pool_name: str, reason: Reason) -> int:
        return min(self.at_once(pool_name, reason), self.this_hour(pool_name))

    def why_spent(self, pool_name: str, reason: Reason) -> Refusal | None:
        if problem := budget_problem(self._cluster.pools[pool_name]):
            return problem
        if not self.this_hour(pool_name):
            return Refusal(f"NodePool {pool_name} has reached its {NODES_PER_HOUR}", Ground.THROTTLED)
        if not self.allowed(pool_name, reason):
            return Refusal(f"a budget of NodePool {pool_name} allows no {reason} disruption now", Ground.BUDGET_CLOSED)
        if reason == "Drifted" and (roll := self._cluster.rolls.get(pool_name)) and roll.hold:
            return Refusal(f"the rolling update of NodePool {pool_name} waits: {roll.hold}", Ground.THROTTLED)
        if not self.at_once(pool_name, reason):
            why = f"the {reason} budget of NodePool {pool_name} is used up by nodes that are leaving or not ready"
            return Refusal(why, Ground.THROTTLED)
        return None

    def spend(self, hosts: Iterable[Host]) -> None:
        for host in hosts:
            self.out[host.pool] += host.ready
            self._going[host.pool] += 1
            self._spent_this_hour[host.pool] += 1

    def has_room_for(self, host: Host, reason: Reason) -> bool:
        """A node that is down disrupts nothing by going, so only nodes that are going count against it."""
        return self.allowed(host.pool, reason) > (self.out if host.ready else self._going)[host.pool]

    def take_wave(self, hosts: Iterable[Host], reason: Reason) -> list[Host]:
        """The longest run of these hosts, from the first, that may leave now."""
        wave: list[Host] = []
        taken: Counter[str] = Counter()
        down: Counter[str] = Counter()
        for host in hosts:
            taken[host.pool] += 1
            if reason == "Empty" and not host.ready:
                down[host.pool] += 1
                fits = taken[host.pool] <= self.allowed(host.pool, reason) - self._going[host.pool]
            else:
                fits = taken[host.pool] - down[host.pool] <= self.at_once(host.pool, reason)
            if not fits:
                break
            wave.append(host)
        return wave
