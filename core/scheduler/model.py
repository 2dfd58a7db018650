"""The filters in kube-scheduler's order, and the choice among the nodes that pass."""

from collections.abc import Callable, Iterable, Sequence

from headrace.core.api import labels as names
from headrace.core.api.node import Node
from headrace.core.base.quantity import format_amount
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import node_matches, tolerates, untolerated
from headrace.core.scheduler.affinity import affinity_check
from headrace.core.scheduler.scores import total_scores
from headrace.core.scheduler.spread import spread_check
from headrace.core.scheduler.view import Check, View
from headrace.core.scheduler.volumes import volume_check
from headrace.core.state.cluster import Cluster

TieBreak = Callable[[Sequence[str]], str]


class Scheduler:
    """Remembers what it learns about nodes and selectors, so keep one for a run of pods.

    Pods may come and go between calls. Make a new one when a node, or any other object, changes.
    """

    def __init__(self, cluster: Cluster, *, ignore_cordon: bool = False) -> None:
        self._view = View(cluster, ignore_cordon=ignore_cordon)

    def why_not(self, pod_class: PodClass, node_name: str) -> str | None:
        """What keeps the pod off the node, or None."""
        node = self._view.cluster.nodes.get(node_name)
        if node is None:
            return "the node does not exist"
        if short := self._lacking(pod_class, node):
            wanted = format_amount(short, pod_class.requests[short])
            return f"the node has less than {wanted} {short} free"
        return self._repelled(pod_class, node) or _first_reason(self._checks(pod_class), node)

    def feasible(self, pod_class: PodClass, among: Iterable[str] | None = None) -> list[Node]:
        """The nodes that pass every filter, by name."""
        nodes = self._view.cluster.nodes
        roomy = [
            node
            for node in (nodes[name] for name in sorted(nodes if among is None else among))
            if not (self._lacking(pod_class, node) or self._repelled(pod_class, node))
        ]
        checks = self._checks(pod_class) if roomy else []
        return [node for node in roomy if not _first_reason(checks, node)]

    def best_node(
        self, pod_class: PodClass, tie_break: TieBreak = min, among: Iterable[str] | None = None
    ) -> str | None:
        """The feasible node with the highest score. `tie_break` picks from the sorted names of several."""
        nodes = self.feasible(pod_class, among)
        if len(nodes) < 2:
            return nodes[0].name if nodes else None
        scores = total_scores(self._view, pod_class, nodes)
        top = max(scores)
        best = [node.name for node, score in zip(nodes, scores, strict=True) if score == top]
        return best[0] if len(best) == 1 else tie_break(best)

    def _lacking(self, pod_class: PodClass, node: Node) -> str | None:
        name = node.metadata.name
        allocatable, requested = self._view.allocatable(name), self._view.cluster.bound.load(name).requested
        for resource, amount in pod_class.requests.items():
            if amount > allocatable.get(resource, 0) - requested.get(resource, 0):
                return resource
        return None

    def _repelled(self, pod_class: PodClass, node: Node) -> str | None:
        spec, view = pod_class.spec, self._view
        if node.spec.unschedulable and not (view.ignore_cordon or tolerates(spec.tolerations, names.CORDON_TAINT)):
            return "the node is cordoned"
        if node.spec.taints and (taint := untolerated(spec.tolerations, view.taints(node))):
            return f"the pod does not tolerate the taint {taint.key}:{taint.effect}"
        if not node_matches(spec, node.metadata.labels, node.metadata.name):
            return "the node does not match the pod's node selector or affinity"
        for port in pod_class.host_ports:
            for class_id in view.cluster.bound.load(node.name).counts:
                if any(map(port.clashes, view.cluster.classes[class_id].host_ports)):
                    return f"host port {port.port} is taken"
        return None

    def _checks(self, pod_class: PodClass) -> list[Check]:
        made = (make(self._view, pod_class) for make in (volume_check, spread_check, affinity_check))
        return [check for check in made if check]


def _first_reason(checks: list[Check], node: Node) -> str | None:
    for check in checks:
        if reason := check(node):
            return reason
    return None
