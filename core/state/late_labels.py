"""Labels that no pool declares, and that something puts on its nodes after they boot, as feature discovery does.

A daemon that selects on one needs room on the next node too. Only daemons are judged so: room kept in vain costs a
little, but a node bought for a pod that never gets its label would be bought again and again.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.api.meta import Expression, NodeSelector, NodeSelectorTerm
from headrace.core.model.future_labels import future_labels, pool_labels
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodClass
from headrace.core.model.selectors import all_hold, among, terms_of
from headrace.core.state.cluster import Cluster
from headrace.core.state.peers import Peers, was_settled


def with_late_labels(cluster: Cluster, peers: Peers, daemon: PodClass) -> PodClass:
    """The daemon, with a further term of node affinity for the nodes that are yet to get the labels that it awaits."""
    spec, terms = daemon.spec, terms_of(daemon.spec)
    if not (more := tuple(each for term in terms for each in _foreseen(cluster, peers, term))):
        return daemon
    node_affinity = replace(spec.affinity.node_affinity, required=NodeSelector(node_selector_terms=terms + more))
    affinity = replace(spec.affinity, node_affinity=node_affinity)
    return replace(daemon, spec=replace(spec, node_selector={}, affinity=affinity))


def _foreseen(cluster: Cluster, peers: Peers, term: NodeSelectorTerm) -> Iterator[NodeSelectorTerm]:
    needed = [each for each in term.match_expressions if each.key not in names.WELL_KNOWN and not all_hold([each], {})]
    by_pool: dict[str, list[Host]] = {}
    for host in cluster.hosts.values() if needed else ():
        by_pool.setdefault(host.pool, []).append(host)
    for name in sorted(by_pool.keys() & cluster.pools.keys()):
        hosts = by_pool[name]
        declared = _declared(cluster, cluster.pools[name])
        late = [each for each in needed if each.key not in declared]
        if not late or not any(late[0].key in host.labels for host in hosts):
            continue
        rest = tuple(each for each in term.match_expressions if each not in late)
        votes, passed_over = Counter[str](), []
        for host in (host for host in hosts if all_hold(rest, host.labels)):
            is_settled = was_settled(host, cluster.now_ms)
            if not (has := all_hold(late, host.labels)) and is_settled:
                passed_over.append(host.node_name)
            if (has or is_settled) and peers.includes(host) and not _was_given(cluster, host, late):
                votes[host.labels.get(names.INSTANCE_TYPE, "")] += 1 if has else -1
        # Most peers of a type decide for it, and most of the pool's for a type without any.
        in_general = votes.total() > 0
        exceptions = tuple(sorted(kind for kind, lead in votes.items() if (lead > 0) != in_general))
        if in_general or exceptions:
            types = Expression(key=names.INSTANCE_TYPE, operator="NotIn" if in_general else "In", values=exceptions)
            nodes = Expression(key="metadata.name", operator="NotIn", values=tuple(sorted(passed_over)))
            yield NodeSelectorTerm(
                match_expressions=(*rest, among(names.NODE_POOL, name), types),
                match_fields=(*term.match_fields, nodes),
            )


def _was_given(cluster: Cluster, host: Host, late: list[Expression]) -> bool:
    """Whether its pool declared the label when it was launched. Dropping a requirement drifts no node."""
    claim = cluster.claims.get(host.claim_name)
    return claim is not None and any(entry.key == each.key for entry in claim.spec.requirements for each in late)


def _declared(cluster: Cluster, pool: NodePool) -> set[str]:
    """The keys whose values on a new node are known before it boots."""
    catalog = cluster.catalog_of(pool)
    keys = {*future_labels(pool_labels(pool), catalog), *(each.key for each in pool.spec.template.spec.requirements)}
    return keys.union(names.OLD_KEYS, *((catalog.well_known_keys, catalog.key_aliases) if catalog else ()))
