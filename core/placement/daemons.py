"""Which of many nodes each DaemonSet runs on."""

from typing import NamedTuple

from headrace.core.cluster import Cluster
from headrace.core.daemons import daemon_classes
from headrace.core.placement.packing.problem import Mask
from headrace.core.placement.tables import NodeTable
from headrace.core.pods import PodClass


class Daemon(NamedTuple):
    key: str
    pod_class: PodClass

    def runs_on(self, nodes: NodeTable) -> Mask:
        spec = self.pod_class.spec
        required = spec.affinity.node_affinity.required
        terms = required.node_selector_terms if required else ()
        return nodes.matching(terms, spec.node_selector.items()) & nodes.tolerated(spec.tolerations)


def daemons_of(cluster: Cluster) -> list[Daemon]:
    return [Daemon(f"{each.namespace}/{each.owner.name}", each) for each in daemon_classes(cluster) if each.owner]
