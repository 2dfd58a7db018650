"""Pods that must share a node, and that kube-scheduler would part by placing the first of them alone."""

from headrace.core.api import labels as names
from headrace.core.model.hosts import Host
from headrace.core.scheduler.binding import is_steerable
from headrace.core.scheduler.model import Scheduler
from headrace.core.scheduler.terms import term_selects
from headrace.core.state.cluster import Cluster


def would_split_a_group(cluster: Cluster, host: Host) -> bool:
    """Whether opening a held node now could draw one pod of a group away from the node that is starting for all."""
    for class_id, places in cluster.reserved.places.items():
        follower = cluster.classes[class_id]
        terms = [each for each in follower.spec.affinity.pod_affinity.required if each.topology_key == names.HOSTNAME]
        for other in filter(None, map(cluster.hosts.get, places.keys() - {host.id} if terms else ())):
            for leader in map(cluster.classes.__getitem__, cluster.reserved.load(other.id).counts):
                is_coming = not other.initialized or (other.held and is_steerable(cluster, leader))
                leads = is_coming and any(term_selects(cluster, term, follower, leader) for term in terms)
                if leads and not Scheduler(cluster, ignore_cordon=True).why_not(leader, host.node_name):
                    return True
    return False
