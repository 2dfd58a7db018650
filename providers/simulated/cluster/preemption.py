"""kube-scheduler's DefaultPreemption: which pods of lower priority give way to one that fits nowhere."""

from collections import Counter
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.base.quantity import add_into, fits, parse_resources
from headrace.core.base.times import parse_time
from headrace.core.model.pods import PodRow
from headrace.core.model.selectors import node_matches, untolerated
from headrace.providers.simulated.cluster.budgets import Budgets
from headrace.providers.simulated.cluster.objects import disruption_of, key_of
from headrace.providers.simulated.cluster.placements import Placements
from headrace.providers.simulated.cluster.store import Store

_REASON = "PreemptionByScheduler"


class Preemption(NamedTuple):
    at_ms: int
    preemptor: str
    victim: str
    node: str


class _Candidate(NamedTuple):
    node: str
    victims: list[PodRow]
    # The victims that a disruption budget would have spared.
    violations: int


class Preemptor:
    def __init__(self, store: Store, placements: Placements, budgets: Budgets) -> None:
        self._store, self._placements, self._budgets = store, placements, budgets
        self.preemptions: list[Preemption] = []

    def make_room(self, row: PodRow, among: list[str]) -> str:
        """Deletes the victims. Returns the node that the pod is nominated to from now on, if any."""
        placements = self._placements
        nominated = placements.nominations.get(row.key, "")
        if placements.class_of(row).spec.preemption_policy == "Never":
            return nominated
        if nominated in among and self._awaits_victims(row, nominated):
            return nominated
        candidates = [found for name in sorted(among) if (found := self._candidate(row, name))]
        if not candidates:
            return ""
        self._store.rng.shuffle(candidates)
        chosen = min(candidates, key=self._harm)
        for victim in chosen.victims:
            if not victim.deleting_ms:
                self.preemptions.append(Preemption(self._store.now_ms(), row.key, victim.key, chosen.node))
                self._store.disrupt(victim.key, _REASON)
        return chosen.node

    def _lower(self, row: PodRow, node_name: str) -> list[PodRow]:
        cluster, priority = self._placements.cluster, self._placements.priority(row)
        load = cluster.bound.load(node_name)
        lower = {class_id for class_id in load.counts if cluster.classes[class_id].spec.priority < priority}
        return [each for each in load.pods.values() if each.class_id in lower] if lower else []

    def _is_open(self, row: PodRow, node_name: str) -> bool:
        """Whether it is only other pods that can keep this one off the node."""
        node, spec = self._placements.cluster.nodes[node_name], self._placements.class_of(row).spec
        taints = (*node.spec.taints, *[names.CORDON_TAINT] * node.spec.unschedulable)
        return not untolerated(spec.tolerations, taints) and node_matches(spec, node.metadata.labels, node_name)

    def _awaits_victims(self, row: PodRow, node_name: str) -> bool:
        pods = self._store.objects["Pod"]
        return self._is_open(row, node_name) and any(
            each.deleting_ms and disruption_of(pods[each.key]) == _REASON for each in self._lower(row, node_name)
        )

    def _could_hold(self, row: PodRow, node_name: str, leaving: list[PodRow]) -> bool:
        """Rules out most nodes at a fraction of what the filters cost."""
        placements = self._placements
        free = parse_resources(placements.cluster.nodes[node_name].status.allocatable)
        add_into(free, placements.cluster.bound.load(node_name).requested, -1)
        for each in leaving:
            add_into(free, placements.class_of(each).requests)
        return fits(placements.class_of(row).requests, free)

    def _candidate(self, row: PodRow, node_name: str) -> _Candidate | None:
        """Takes every lower pod off the node, and then spares those that it can: guarded ones first, then by rank."""
        placements, lower = self._placements, self._lower(row, node_name)
        if not (lower and self._is_open(row, node_name) and self._could_hold(row, node_name, lower)):
            return None
        lower.sort(key=self._rank)
        guarded, victims = self._guarded(lower), []
        placements.remove(lower)
        if not placements.fits(row, node_name):
            placements.add(lower)
            return None
        for each in sorted(lower, key=lambda each: each.key not in guarded):
            placements.add([each])
            if not placements.fits(row, node_name):
                placements.remove([each])
                victims.append(each)
        placements.add(victims)
        return _Candidate(node_name, victims, sum(each.key in guarded for each in victims)) if victims else None

    def _guarded(self, rows: list[PodRow]) -> set[str]:
        """The pods that would be too many for a budget, if all went in this order."""
        taken: Counter[str] = Counter()
        guarded = set()
        for row in rows:
            for budget in self._budgets.covering(self._store.objects["Pod"][row.key]):
                # Unlike the Eviction API, the scheduler takes an empty selector to match nothing.
                if any(budget["spec"]["selector"].values()):
                    taken[key_of(budget)] += 1
                    if taken[key_of(budget)] > budget.get("status", {}).get("disruptionsAllowed", 0):
                        guarded.add(row.key)
        return guarded

    def _rank(self, row: PodRow) -> tuple[int, int]:
        """The more important pod sorts first: by priority, and then the one that started earlier."""
        started = self._store.objects["Pod"][row.key]["status"].get("startTime")
        return -self._placements.priority(row), parse_time(started) or self._store.now_ms()

    def _harm(self, candidate: _Candidate) -> tuple[int, ...]:
        priorities = list(map(self._placements.priority, candidate.victims))
        _, started_ms = min(map(self._rank, candidate.victims))
        # The offset keeps more victims from looking better where priorities are negative.
        total = sum(priority + 2**31 for priority in priorities)
        return candidate.violations, max(priorities), total, len(priorities), -started_ms
