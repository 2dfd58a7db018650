"""The terms in which `topology.py` is written."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import asdict

from headrace.core.state.cluster import Cluster
from headrace.core.state.windows import Table
from headrace.streams.log.records import Channel
from headrace.streams.log.topics import Topic

A = TypeVar("A", covariant=True)
T = TypeVar("T", contravariant=True)
Acknowledge = Callable[[], object]


class Sink(Protocol[T]):
    """Writes values to a topic, and returns once they are stored."""

    def __call__(self, *values: T, at_ms: int) -> Awaitable[None]: ...


@dataclass(frozen=True)
class Outside:
    name: str


@dataclass(frozen=True)
class Handoff:
    """One agent calls another, and waits for it."""

    name: str


@dataclass(frozen=True)
class Tables:
    """Views of the one state that the fold writes. They are stored together, as checkpoints, so that they agree."""

    changelog: Topic
    by_name: Mapping[str, Callable[[Cluster], Mapping[str, object]]]


@dataclass(frozen=True, eq=False)
class Agent(Generic[A]):
    name: str
    # Is called with each sink as a keyword argument. What it returns has `receive`, if it reads a topic or a handoff.
    code: Callable[..., A]
    sources: Sequence[Channel[Any] | Handoff | Outside]
    sinks: Mapping[str, Channel[Any] | Handoff | Tables]
    acts_on: Outside | None = None


def windowed(table: Table) -> Callable[[Cluster], Mapping[str, object]]:
    return lambda cluster: {
        key: [asdict(bucket) for bucket in buckets]
        for key, buckets in table.entries(cluster.windows, cluster.now_ms).items()
    }


def after(count: int, acknowledge: Acknowledge) -> Acknowledge:
    """For a record whose work is in several parts: the last part to finish acknowledges it."""

    def finish_part() -> None:
        nonlocal count
        count -= 1
        if count == 0:
            acknowledge()

    return finish_part
