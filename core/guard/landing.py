"""Whether an evicted pod's successor would find a place, without taking that of a running pod."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

from headrace.core.api import labels as names
from headrace.core.base.quantity import Resources, add_into, fits, subtract
from headrace.core.base.times import MINUTE_MS
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.model.selectors import node_matches, untolerated
from headrace.core.scheduler.model import Scheduler
from headrace.core.state.cluster import Cluster
from headrace.core.state.successors import successor_of

# From here on a priority is one of Kubernetes' own.
_SYSTEM_PRIORITY = 2_000_000_000


class Priorities:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lowest = min((cluster.classes[each].spec.priority for each in cluster.bound.places), default=0)

    def could_preempt(self, pod_class: PodClass) -> bool:
        return pod_class.spec.priority > self._lowest and pod_class.spec.preemption_policy != "Never"

    @cached_property
    def preemptors(self) -> list[PodClass]:
        """Of the workloads that may at any moment add a pod that preempts, should it find a node closed."""
        workloads = (each for each in self._cluster.classes.values() if not each.tied_to_node)
        return [each for each in workloads if self.could_preempt(each) and each.spec.priority < _SYSTEM_PRIORITY]


class Landing:
    """Answers for one state of the cluster."""

    def __init__(self, cluster: Cluster, evicting: Collection[str], binding: Mapping[str, str]) -> None:
        self._cluster, self._evicting, self._binding = cluster, evicting, binding
        self._priorities, self._scheduler = Priorities(cluster), Scheduler(cluster)

    @cached_property
    def _destinations(self) -> dict[str, str]:
        return {key: host_id for host_id, load in self._cluster.reserved.loads.items() for key in load.pods}

    @cached_property
    def _rivals(self) -> dict[str, PodClass]:
        """By key, the pods that kube-scheduler is about to place."""
        cluster = self._cluster
        return {
            key: cluster.classes[row.class_id]
            for host_id, load in cluster.reserved.loads.items()
            if host_id in cluster.hosts and cluster.hosts[host_id].initialized
            for key, row in load.pods.items()
            if not row.target_node and (not row.node or self._has_left(row))
        }

    @cached_property
    def _queued(self) -> Counter[str]:
        """By class, the pods that are meant for closed or booting nodes. kube-scheduler may find them room sooner."""
        cluster, planned = self._cluster, self._destinations.keys() - self._rivals.keys()
        waiting = (row for key, row in cluster.pending.items() if key in planned and not row.target_node)
        binding = (cluster.bound.load(node_name).pods[key] for key, node_name in self._binding.items())
        return Counter(row.class_id for row in (*waiting, *binding))

    def _has_left(self, reserved: PodRow) -> bool:
        row = self._cluster.bound.load(reserved.node).pods.get(reserved.key)
        if row is None or row.key in self._evicting or names.SURGED in self._cluster.classes[row.class_id].labels:
            return True
        return self._cluster.now_ms < row.deleting_ms + MINUTE_MS

    def note_departure(self, row: PodRow) -> None:
        self._rivals[row.key] = self._cluster.classes[row.class_id]

    def why_no_room(self, row: PodRow) -> str | None:
        host = self._cluster.hosts.get(self._destinations.get(row.key, ""))
        if host is None:
            why = self._cluster.unplaced.get(row.key)
            return f"pod {row.key} has no place to go{f': {why}' if why else ' yet'}"
        return None if host.initialized and host.ready else f"pod {row.key} waits for {host.name} to be ready"

    def why_preempting(self, row: PodRow) -> str | None:
        """Pods that could preempt go first, each only when it finds room wherever its rivals land."""
        pod_class = self._cluster.classes[successor_of(self._cluster, row).class_id]
        rivals = {key: each for key, each in self._rivals.items() if key != row.key}
        ahead = [key for key, each in rivals.items() if self._priorities.could_preempt(each)]
        if not self._priorities.could_preempt(pod_class):
            first = min((key for key in ahead if self._could_take_room_of(pod_class, key)), default=None)
            return first and f"pod {row.key} waits until pod {first}, of a higher priority, has a node"
        if self._has_certain_room(row, pod_class, rivals.values()) and all(
            self._has_certain_room(row, each, [pod_class, *(other for k, other in rivals.items() if k != key)])
            for key, each in {rivals[key].id: (key, rivals[key]) for key in ahead}.values()
        ):
            return None
        return f"the successor of pod {row.key} might preempt other pods, since no open node is sure to have room"

    def _could_take_room_of(self, pod_class: PodClass, rival_key: str) -> bool:
        host, spec = self._cluster.hosts.get(self._destinations.get(rival_key, "")), pod_class.spec
        return host is None or (
            node_matches(spec, host.labels, host.node_name) and not untolerated(spec.tolerations, host.taints)
        )

    def _has_certain_room(self, leaving: PodRow, pod_class: PodClass, rivals: Collection[PodClass]) -> bool:
        """The nodes that keep room for pods most often settle it, and are few."""
        hosts = self._cluster.hosts
        keeping = {hosts[each].node_name for each in self._cluster.reserved.loads if each in hosts} - {""}
        return any(self._is_room_among(among, leaving, pod_class, rivals) for among in (keeping, None))

    def _is_room_among(
        self, among: set[str] | None, leaving: PodRow, pod_class: PodClass, rivals: Collection[PodClass]
    ) -> bool:
        cluster = self._cluster
        # Its own anti-affinity and spread must not count the pod that is leaving.
        cluster.remove_pod(leaving)
        try:
            nodes = self._scheduler.feasible(pod_class, among)
        finally:
            cluster.add_pod(leaving)
        hosts = [host for node in nodes if (host := cluster.host_of(node.name)) and host.ready and not host.leaving]
        node_names = [host.node_name for host in hosts]
        for class_id, count in self._queued.items():
            if self._scheduler.feasible(cluster.classes[class_id], node_names):
                rivals = [*rivals, *[cluster.classes[class_id]] * count]
        needed: Resources = dict(pod_class.requests)
        for rival in rivals:
            add_into(needed, {name: amount for name, amount in rival.requests.items() if name in needed})
        return len(hosts) > len(rivals) or any(
            fits(needed, subtract(host.allocatable, cluster.bound.load(host.node_name).requested)) for host in hosts
        )
