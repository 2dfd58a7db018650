"""Selectors, tolerations and host ports against concrete labels, exactly as Kubernetes reads them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from headrace.core.api.meta import Expression, LabelSelector, NodeSelector, NodeSelectorTerm, Taint
from headrace.core.api.pod import PodSpec, Toleration
from headrace.core.model.requirements import Requirement, as_integer, requirement_of

_UNSPECIFIED_ADDRESSES = ("", "0.0.0.0", "::")


@lru_cache(maxsize=8192)
def _requirement(expression: Expression) -> Requirement:
    return requirement_of(expression.operator, expression.values)


def among(key: str, *values: str) -> Expression:
    return Expression(key=key, operator="In", values=values)


def term_of(*expressions: Expression) -> NodeSelectorTerm:
    return NodeSelectorTerm(match_expressions=expressions)


def all_hold(expressions: Iterable[Expression], labels: Mapping[str, str]) -> bool:
    return all(_requirement(expression).allows(labels.get(expression.key)) for expression in expressions)


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """An absent selector selects nothing; an empty one, everything."""
    return (
        selector is not None
        and selector.match_labels.items() <= labels.items()
        and all_hold(selector.match_expressions, labels)
    )


def term_matches(term: NodeSelectorTerm, labels: Mapping[str, str], node_name: str = "") -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all_hold(term.match_expressions, labels)
        and all_hold(term.match_fields, {"metadata.name": node_name})
    )


def node_selector_matches(selector: NodeSelector | None, labels: Mapping[str, str], node_name: str = "") -> bool:
    return selector is None or any(term_matches(term, labels, node_name) for term in selector.node_selector_terms)


def node_matches(spec: PodSpec, labels: Mapping[str, str], node_name: str = "") -> bool:
    """Whether a node meets the pod's node selector and required node affinity."""
    return spec.node_selector.items() <= labels.items() and node_selector_matches(
        spec.affinity.node_affinity.required, labels, node_name
    )


def terms_of(spec: PodSpec) -> tuple[NodeSelectorTerm, ...]:
    """The pod's node selector and required node affinity as one list of alternatives. Empty means any node."""
    selected = tuple(among(key, value) for key, value in sorted(spec.node_selector.items()))
    required = spec.affinity.node_affinity.required
    if not (required and required.node_selector_terms):
        return (NodeSelectorTerm(match_expressions=selected),) if selected else ()
    return tuple(
        replace(term, match_expressions=selected + term.match_expressions) if term != NodeSelectorTerm() else term
        for term in required.node_selector_terms
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return as_integer(taint.value) is not None and requirement_of(toleration.operator, [toleration.value]).allows(
            taint.value
        )
    return toleration.operator == "Exists" or toleration.value == taint.value


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(_tolerates(toleration, taint) for toleration in tolerations)


def untolerated(tolerations: tuple[Toleration, ...], taints: Iterable[Taint], *, soft: bool = False) -> Taint | None:
    """The first taint that repels the pod. `PreferNoSchedule` counts only with `soft`."""
    for taint in taints:
        if (soft or taint.effect != "PreferNoSchedule") and not tolerates(tolerations, taint):
            return taint
    return None


def has_taint(taints: Iterable[Taint], wanted: Taint) -> bool:
    return any(taint.key == wanted.key and taint.effect == wanted.effect for taint in taints)


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def clashes(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address
            or self.address in _UNSPECIFIED_ADDRESSES
            or other.address in _UNSPECIFIED_ADDRESSES
        )
