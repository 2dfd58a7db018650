"""A log in which every record type appears and no field has its default, which no real run comes close to."""

import itertools
from typing import get_type_hints

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from headrace.core.api.kinds import KubeObject
from headrace.core.base.times import format_time
from headrace.core.model.offerings import ClassCatalog
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.records.changes import Position
from headrace.core.state import shards
from headrace.core.state.cluster import Cluster
from headrace.core.state.controllers import ControllerState
from headrace.core.state.state import State
from headrace.core.state.windows import TABLES, Bucket
from headrace.streams.log.checkpoints import CheckpointTable, Mark
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.records import CHANNELS, publish
from headrace.streams.log.topics import Topic

AT_MS = 1_800_000_000_000


class Filler:
    """No two values are equal, so fields that swap places show."""

    def __init__(self):
        self._serial = itertools.count(1000)

    def one(self, kind):
        return self.each(kind)[0]

    def each(self, kind):
        """As many values as it takes to show every member of every union in the type."""
        return self._values(inspect.type_info(kind), "", ())

    def _values(self, info, name, parents):
        def inner(child, name=name):
            return self._values(child, name, (*parents, getattr(info, "cls", None)))

        match info:
            case inspect.Metadata():
                return inner(info.type)
            case inspect.UnionType():
                members = [each for each in info.types if not isinstance(each, inspect.NoneType)]
                are_structs = all(isinstance(each, inspect.StructType) for each in members)
                return [value for each in (members if are_structs else members[:1]) for value in inner(each)]
            case inspect.StructType() | inspect.NamedTupleType():
                if info.cls in parents:
                    return [info.cls()]
                columns = {field.name: inner(field.type, field.name) for field in info.fields}
                rows = range(max(map(len, columns.values()), default=1))
                return [info.cls(**{key: each[row % len(each)] for key, each in columns.items()}) for row in rows]
            case inspect.DictType():
                return [{self._text("key"): value for value in inner(info.value_type)}]
            case inspect.TupleType():
                return [tuple(inner(each)[0] for each in info.item_types)]
            case inspect.CollectionType():
                build = {inspect.ListType: list, inspect.SetType: set, inspect.FrozenSetType: frozenset}
                return [build.get(type(info), tuple)(inner(info.item_type))]
            case inspect.LiteralType():
                return list(info.values)
            case inspect.EnumType():
                return list(info.cls)
            case inspect.BoolType():
                return [True]
            case inspect.IntType():
                return [next(self._serial)]
            case inspect.FloatType():
                return [next(self._serial) + 0.5]
            case inspect.BytesType():
                return [self._text(name).encode()]
        return [self._text(name)]

    def _text(self, name):
        """Digits are a name and a quantity alike."""
        serial = next(self._serial)
        return format_time(AT_MS + serial * 1000) if name.endswith(("_timestamp", "_time")) else str(serial)


def with_flags_turned(value):
    """A flag whose default is true would otherwise be left out of the record."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        turned = {f.name: False if f.default is True else with_flags_turned(getattr(value, f.name)) for f in fields}
        return replace(value, **turned)
    if isinstance(value, dict):
        return {key: with_flags_turned(each) for key, each in value.items()}
    return type(value)(map(with_flags_turned, value)) if type(value) in (list, tuple) else value


def full_state():
    def filled(kind):
        return with_flags_turned(filler.one(kind))

    filler, hints = Filler(), get_type_hints(Cluster)
    cluster = Cluster(**{name: filled(hints[name]) for name in shards.STORED_FIELDS.values()})
    cluster.windows = {f"{name}/key": (filled(Bucket),) for name in TABLES}
    cluster.catalogs["EC2NodeClass/default"] = filled(ClassCatalog)
    for item in filler.each(KubeObject):
        cluster.put(with_flags_turned(item))
    cluster.marked = set(cluster.hosts)
    pod_class = filled(PodClass)
    cluster.classes[pod_class.id] = pod_class
    pending, bound, reserved = (replace(filled(PodRow), class_id=pod_class.id) for _ in range(3))
    cluster.pending[pending.key] = pending
    cluster.add_pod(bound)
    cluster.reserved.add("host", reserved, pod_class)
    return State(cluster, filled(ControllerState))


def full_records(topic):
    """The `Channel` keeps its type only in the codec."""
    return [with_flags_turned(each) for each in Filler().each(CHANNELS[topic].codec._decoder.type)]


async def record(folder):
    async with EmbeddedLog(folder) as log:
        await log.claim("every-field", AT_MS)
        for topic, channel in CHANNELS.items():
            await publish(log, channel, *full_records(topic), at_ms=AT_MS)
        table = {}

        async def flush():
            pass

        await CheckpointTable(log, table, flush).save(Mark(Position(1, 2), AT_MS, 0), shards.dump(full_state()))
        await log.append(Topic.STATE, sorted(table.items()), AT_MS)
