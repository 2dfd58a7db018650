"""The algebra of node requirements: which values of each label are allowed."""

import re
from collections.abc import Collection, Iterable, Mapping

import msgspec

from headrace.core.api.karpenter import NodeRequirement
from headrace.core.api.labels import OLD_KEYS
from headrace.core.api.meta import Expression

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def as_integer(value: str) -> int | None:
    return int(value) if _INTEGER.fullmatch(value) else None


class Requirement(msgspec.Struct, frozen=True):
    """`values`, or everything but them when `complement` is set; and whether the label may be absent."""

    values: frozenset[str] = frozenset()
    complement: bool = True
    may_be_absent: bool = True
    at_least: int | None = None
    at_most: int | None = None
    min_values: int = 0

    def allows(self, value: str | None) -> bool:
        if value is None:
            return self.may_be_absent
        if (value in self.values) == self.complement:
            return False
        if self.at_least is None and self.at_most is None:
            return True
        number = as_integer(value)
        return (
            number is not None
            and (self.at_least is None or number >= self.at_least)
            and (self.at_most is None or number <= self.at_most)
        )

    def __and__(self, other: "Requirement") -> "Requirement":
        absent, min_values = self.may_be_absent and other.may_be_absent, max(self.min_values, other.min_values)
        if not (self.complement and other.complement):
            finite, rest = (other, self) if self.complement else (self, other)
            return Requirement(frozenset(filter(rest.allows, finite.values)), False, absent, min_values=min_values)
        at_least = max((bound for bound in (self.at_least, other.at_least) if bound is not None), default=None)
        at_most = min((bound for bound in (self.at_most, other.at_most) if bound is not None), default=None)
        return Requirement(self.values | other.values, True, absent, at_least, at_most, min_values)

    def any_value(self) -> str | None:
        """An allowed value, always the same one, or None when no value is allowed."""
        if not self.complement:
            return min(self.values, default=None)
        start = self.at_least if self.at_least is not None else min(0, (self.at_most or 0) - len(self.values))
        start = 0 if self.allows("0") else start
        return next(filter(self.allows, map(str, range(start, start + len(self.values) + 1))), None)

    @property
    def satisfiable(self) -> bool:
        return self.may_be_absent or self.any_value() is not None


Requirements = dict[str, Requirement]

ANYTHING = Requirement()
NOTHING = Requirement(complement=False, may_be_absent=False)


def one_of(*values: str) -> Requirement:
    return Requirement(frozenset(values), complement=False, may_be_absent=False)


def requirement_of(operator: str, values: Collection[str], min_values: int = 0) -> Requirement:
    """A malformed entry allows nothing, as in kube-scheduler."""
    match operator:
        case "In":
            return Requirement(frozenset(values), False, False, min_values=min_values)
        case "NotIn":
            return Requirement(frozenset(values), min_values=min_values)
        case "Exists":
            return Requirement(may_be_absent=False, min_values=min_values)
        case "DoesNotExist":
            return Requirement(complement=False)
    bound = as_integer(next(iter(values))) if len(values) == 1 else None
    if bound is not None and operator in ("Gt", "Gte"):
        return Requirement(may_be_absent=False, at_least=bound + (operator == "Gt"), min_values=min_values)
    if bound is not None and operator in ("Lt", "Lte"):
        return Requirement(may_be_absent=False, at_most=bound - (operator == "Lt"), min_values=min_values)
    return NOTHING


def requirements_of(
    entries: Iterable[Expression | NodeRequirement] = (),
    labels: Mapping[str, str] = {},
    key_aliases: Mapping[str, str] = {},
    value_aliases: Mapping[str, Mapping[str, str]] = {},
) -> Requirements:
    """Intersect selector entries and labels, reading old and provider-specific spellings as the stable ones."""
    merged: Requirements = {}
    for entry in (*entries, *(Expression(key=key, operator="In", values=(value,)) for key, value in labels.items())):
        key = key_aliases.get(entry.key) or OLD_KEYS.get(entry.key, entry.key)
        translated = value_aliases.get(key, {})
        min_values = (entry.min_values or 0) if isinstance(entry, NodeRequirement) else 0
        requirement = requirement_of(entry.operator, [translated.get(v, v) for v in entry.values], min_values)
        merged[key] = merged[key] & requirement if key in merged else requirement
    return merged


def intersect(left: Requirements, right: Requirements) -> Requirements:
    return left | {key: left[key] & wanted if key in left else wanted for key, wanted in right.items()}


def first_unmet(requirements: Requirements, labels: Mapping[str, str]) -> str | None:
    """The first key whose requirement a node with exactly these labels fails."""
    return next((key for key, wanted in requirements.items() if not wanted.allows(labels.get(key))), None)


def to_entries(requirements: Requirements) -> tuple[NodeRequirement, ...]:
    """Spell requirements as a NodeClaim holds them."""
    return tuple(
        NodeRequirement(key=key, operator=operator, values=values, min_values=wanted.min_values or None)
        for key, wanted in sorted(requirements.items())
        for operator, values in _spellings(wanted)
    )


def _spellings(wanted: Requirement) -> list[tuple[str, tuple[str, ...]]]:
    values = tuple(sorted(wanted.values))
    if not wanted.complement:
        return [("In", values)] if values else [("DoesNotExist", ())]
    bounds = (("Gte", wanted.at_least), ("Lte", wanted.at_most))
    spellings: list[tuple[str, tuple[str, ...]]] = [
        (operator, (str(max(bound, 0)),)) for operator, bound in bounds if bound is not None
    ]
    if not spellings and not wanted.may_be_absent:
        spellings.append(("Exists", ()))
    return [*spellings, ("NotIn", values)] if values else spellings
