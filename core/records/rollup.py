"""An hour's spend: while it is being added up, and once it is published."""

from msgspec import Struct, field

from headrace.core.base.stored import MutableStrict

NANOS = 10**9
# No pool, namespace or label can have such a name.
NO_POOL, EMPTY_NODES, NO_LABEL, OTHER = "(no pool)", "(empty nodes)", "(no label)", "(other)"
_MOST_LABEL_KEYS, _MOST_LABEL_VALUES = 50, 1000


class Spend(Struct, frozen=True):
    """Dollars, and the part of them that paid for room which no pod requested."""

    dollars: float
    idle: float


class Rollup(Struct, frozen=True, kw_only=True, rename="camel"):
    """The spend of one UTC hour, divided in three ways."""

    start_ms: int
    end_ms: int
    pools: dict[str, Spend]
    namespaces: dict[str, Spend]
    # By the key of a pod label, then by its value.
    labels: dict[str, dict[str, Spend]]
    unpriced_node_hours: float


# Billionths of a dollar by name, spent and idle. Whole numbers add up alike in any order, so a replay agrees.
Tally = dict[str, tuple[int, int]]


def add(tally: Tally, name: str, spent: int, idle: int) -> None:
    before = tally.get(name, (0, 0))
    tally[name] = before[0] + spent, before[1] + idle


class Hour(MutableStrict):
    start_ms: int = 0
    pools: Tally = {}
    namespaces: Tally = {}
    labels: dict[str, Tally] = {}
    unpriced_ms: int = 0

    def rollup(self, end_ms: int) -> Rollup:
        keys = sorted(self.labels, key=lambda key: (-sum(spent for spent, _ in self.labels[key].values()), key))
        return Rollup(
            start_ms=self.start_ms,
            end_ms=end_ms,
            pools=_in_dollars(self.pools),
            namespaces=_in_dollars(self.namespaces),
            labels={key: _in_dollars(_largest(self.labels[key])) for key in sorted(keys[:_MOST_LABEL_KEYS])},
            unpriced_node_hours=round(self.unpriced_ms / 3_600_000, 4),
        )


class Run(MutableStrict, array_like=True):
    """A machine that is being paid for, and the time up to which it has been counted."""

    pool: str
    price: float
    counted_ms: int


class Meter(MutableStrict):
    hour: Hour = field(default_factory=Hour)
    # By host id.
    runs: dict[str, Run] = {}
    due_ms: int = 0


def _largest(tally: Tally) -> Tally:
    kept: Tally = {}
    for rank, name in enumerate(sorted(tally, key=lambda name: (-tally[name][0], name))):
        add(kept, name if rank < _MOST_LABEL_VALUES else OTHER, *tally[name])
    return kept


def _in_dollars(tally: Tally) -> dict[str, Spend]:
    return {name: Spend(spent / NANOS, idle / NANOS) for name, (spent, idle) in sorted(tally.items())}
