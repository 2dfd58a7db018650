"""Finds the nodes that have been unhealthy for too long, unless so many are that the fault must lie elsewhere."""

from headrace.core.guard.breakers import fault_of
from headrace.core.guard.check import Guard
from headrace.core.records.causes import Cause
from headrace.core.records.moves import DisruptionProposal, Repair, by_reason
from headrace.core.state.cluster import Cluster


def review(cluster: Cluster) -> DisruptionProposal:
    if not cluster.settings.gates.node_repair:
        return DisruptionProposal()
    guard, repairs, blocked = Guard(cluster), [], {}
    for host_id, host in sorted(cluster.hosts.items()):
        fault = fault_of(cluster, host) if host.claim_name and not guard.why_foreign(host) else None
        if fault is None or fault[0] > cluster.now_ms:
            continue
        if obstacles := guard.of_host(host, Cause.REPAIR):
            blocked[host_id] = obstacles[0].why
        else:
            repairs.append(Repair(host_id, fault[1].condition, fault[1].status))
    return DisruptionProposal(repairs=tuple(repairs), blocked=by_reason(blocked))
