"""A pod's constraints at each step of giving up its preferences."""

from collections.abc import Iterator
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.api.meta import Expression
from headrace.core.api.pod import Affinity, PodAffinityTerm, SpreadConstraint, Toleration, WeightedPodAffinityTerm
from headrace.core.model.future_labels import UNNAMED
from headrace.core.model.pods import PodClass
from headrace.core.model.requirements import ANYTHING, Requirements, intersect
from headrace.core.model.selectors import HostPort, among
from headrace.core.placement.supply.tables import LabelAliases, Terms
from headrace.core.scheduler.spread import default_spreads
from headrace.core.state.cluster import Cluster

_NO_AFFINITY = Affinity()


class NodeFilter(NamedTuple):
    """What a pod asks of a node, whatever else runs there."""

    selector: tuple[tuple[str, str], ...]
    tolerations: tuple[Toleration, ...]
    terms: Terms = ()
    preferred: tuple[Expression, ...] = ()
    heeds_soft_taints: bool = False
    volumes: tuple[Terms, ...] = ()
    ports: tuple[HostPort, ...] = ()

    def expressions(self) -> list[Expression]:
        """Everything that it asks of a node's labels, whichever term asks it."""
        terms = (*self.terms, *(term for terms in self.volumes for term in terms))
        selected = (among(key, value) for key, value in self.selector)
        return [*selected, *self.preferred, *(each for term in terms for each in term.match_expressions)]

    def wishes(self, aliases: LabelAliases) -> list[Requirements]:
        base = aliases.read(self.preferred, self.selector)
        return [intersect(base, aliases.read(term.match_expressions)) for term in self.terms] or [base]


class RelaxationLevel(NamedTuple):
    nodes: NodeFilter
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    preferred_affinity: tuple[PodAffinityTerm, ...] = ()
    preferred_anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spreads: tuple[SpreadConstraint, ...] = ()
    # Spread only over domains that have a node or can have one for this pod, which is all that kube-scheduler asks.
    real_domains: bool = False

    @property
    def terms(self) -> tuple[PodAffinityTerm | SpreadConstraint, ...]:
        preferred = self.preferred_affinity + self.preferred_anti_affinity
        return self.affinity + self.anti_affinity + preferred + self.spreads


def relaxations_of(
    cluster: Cluster, pod_class: PodClass, volumes: tuple[Terms, ...], soft_taints: bool
) -> list[RelaxationLevel]:
    """Strictest first. The last one holds only what kube-scheduler requires."""
    spec = pod_class.spec
    selector = tuple(sorted(spec.node_selector.items())) if spec.node_selector else ()
    nodes = NodeFilter(selector, spec.tolerations, (), (), soft_taints, volumes, pod_class.host_ports)
    spreads = spec.topology_spread_constraints or default_spreads(cluster, pod_class, cluster.settings.default_spread)
    if not (spreads or soft_taints) and spec.affinity == _NO_AFFINITY:
        return [RelaxationLevel(nodes)]
    affinity, respect = spec.affinity, cluster.settings.preference_policy != "Ignore"
    required = affinity.node_affinity.required
    liked = sorted(affinity.node_affinity.preferred, key=lambda term: -term.weight) if respect else []
    first = RelaxationLevel(
        nodes._replace(terms=required.node_selector_terms if required else ()),
        affinity.pod_affinity.required,
        affinity.pod_anti_affinity.required,
        _heaviest_first(affinity.pod_affinity.preferred) if respect else (),
        _heaviest_first(affinity.pod_anti_affinity.preferred) if respect else (),
        tuple(spread for spread in spreads if respect or spread.when_unsatisfiable == "DoNotSchedule"),
    )
    return list(_relax(first, [term.preference.match_expressions for term in liked]))


def _relax(level: RelaxationLevel, liked: list[tuple[Expression, ...]]) -> Iterator[RelaxationLevel]:
    def with_nodes(nodes: NodeFilter) -> RelaxationLevel:
        return level._replace(nodes=nodes)

    if liked:
        level = with_nodes(level.nodes._replace(preferred=liked[0]))
    for term in level.nodes.terms[:-1]:
        yield with_nodes(level.nodes._replace(terms=(term,)))
    # Every term stays on offer from here, as an earlier one may have failed only through a preference.
    yield level
    while level.preferred_affinity:
        yield (level := level._replace(preferred_affinity=level.preferred_affinity[1:]))
    while level.preferred_anti_affinity:
        yield (level := level._replace(preferred_anti_affinity=level.preferred_anti_affinity[1:]))
    for preferred in [*liked[1:], ()] if liked else []:
        yield (level := with_nodes(level.nodes._replace(preferred=preferred)))
    for soft in [spread for spread in level.spreads if spread.when_unsatisfiable != "DoNotSchedule"]:
        yield (level := level._replace(spreads=tuple(each for each in level.spreads if each is not soft)))
    if level.nodes.heeds_soft_taints:
        yield (level := with_nodes(level.nodes._replace(heeds_soft_taints=False)))
    if any(spread.topology_key != names.HOSTNAME for spread in level.spreads):
        yield level._replace(real_domains=True)


def _heaviest_first(terms: tuple[WeightedPodAffinityTerm, ...]) -> tuple[PodAffinityTerm, ...]:
    return tuple(term.pod_affinity_term for term in sorted(terms, key=lambda term: -term.weight)) if terms else ()


class Refusal(NamedTuple):
    reason: str
    quiet: bool = False


def refusal_of(nodes: NodeFilter, aliases: LabelAliases, well_known: frozenset[str]) -> Refusal | None:
    """Why no pool may serve a pod with these required constraints, whatever it offers."""
    wishes = nodes.wishes(aliases)
    fields = [aliases.read(term.match_fields) for term in nodes.terms] or [{}]
    obstacles = [_beyond_any_pool(wish | named, well_known) for wish, named in zip(wishes, fields, strict=True)]
    if all(obstacles):
        return Refusal(obstacles[0])
    if all((wanted := wish.get(names.NODE_POOL, ANYTHING)).may_be_absent and not wanted.any_value() for wish in wishes):
        return Refusal("it asks for a node that no pool manages", quiet=True)
    known = (names.ON_DEMAND, names.SPOT, names.RESERVED)
    kinds = [wish.get(names.CAPACITY_TYPE, ANYTHING) for wish in wishes]
    if all(kind.values and not kind.complement and kind.values.isdisjoint(known) for kind in kinds):
        return Refusal(f"it asks for an unknown {names.CAPACITY_TYPE}; use on-demand, spot or reserved")
    return None


def _beyond_any_pool(wish: Requirements, well_known: frozenset[str]) -> str:
    """A new node has a name that no pod could have known, and none of the labels that pools may not set."""
    for key in sorted(wish.keys() - well_known):
        domain = key.rpartition("/")[0]
        if key == "metadata.name" and not wish[key].allows(UNNAMED):
            return "its node affinity uses matchFields, which cannot name a node that does not exist yet"
        is_reserved = key == names.HOSTNAME or domain == "karpenter.sh" or domain.endswith(".karpenter.sh")
        if is_reserved and not wish[key].allows(UNNAMED if key == names.HOSTNAME else None):
            return f"it selects on {key}, which no pool may set"
    return ""
