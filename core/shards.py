"""The state as named shards of bytes. A shard's bytes change only when its contents do."""

import dataclasses
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

import msgspec

from headrace.core.api.kinds import KubeObject
from headrace.core.catalog.types import ClassCatalog
from headrace.core.cluster import Cluster
from headrace.core.memory import Memory
from headrace.core.pods import PodClass, PodRow
from headrace.core.state import State

_BUCKETS = 64
_SHARDED = {"objects", "catalogs", "classes", "pending", "bound", "reserved"}
_DERIVED = {"hosts", "host_id_by_node", "claim_by_provider_id", "nodes_by_provider_id"}
_PLAIN_FIELDS = {
    field.name: get_type_hints(Cluster)[field.name]
    for field in dataclasses.fields(Cluster)
    if field.name not in _SHARDED | _DERIVED
}

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.decode


def dump(state: State) -> dict[str, bytes]:
    cluster = state.cluster
    shards: dict[str, Any] = {"memory": state.memory, "pending": cluster.pending}
    shards |= {f"field/{name}": getattr(cluster, name) for name in _PLAIN_FIELDS}
    shards |= {f"catalog/{key}": catalog for key, catalog in cluster.catalogs.items()}
    shards |= _bucketed("classes", cluster.classes.items())
    for kind, table in cluster.objects.items():
        shards |= _bucketed(f"objects/{kind}", table.items())
    for name, index in (("bound", cluster.bound), ("reserved", cluster.reserved)):
        places = ((place, [row for _, row in sorted(load.pods.items())]) for place, load in index.loads.items())
        shards |= _bucketed(name, places)
    return {name: _encode(value) for name, value in sorted(shards.items())}


def load(shards: Mapping[str, bytes]) -> State:
    def named(prefix: str) -> list[tuple[str, bytes]]:
        return [(name.removeprefix(prefix), data) for name, data in sorted(shards.items()) if name.startswith(prefix)]

    fields = {name: _decode(data, type=_PLAIN_FIELDS[name]) for name, data in named("field/") if name in _PLAIN_FIELDS}
    cluster = Cluster(**fields)
    cluster.catalogs = {key: _decode(data, type=ClassCatalog) for key, data in named("catalog/")}
    cluster.pending = _decode(shards["pending"], type=dict[str, PodRow])
    for _, data in named("classes/"):
        cluster.classes |= _decode(data, type=dict[str, PodClass])
    # Linking nodes to claims passes through hosts that then vanish, and takes their marks along.
    marked = set(cluster.marked)
    for _, data in named("objects/"):
        for item in _decode(data, type=dict[str, KubeObject]).values():
            cluster.put(item)
    for host_id in marked:
        cluster.mark(host_id, leaving=True)
    for prefix, index in (("bound/", cluster.bound), ("reserved/", cluster.reserved)):
        for _, data in named(prefix):
            for place, rows in _decode(data, type=dict[str, list[PodRow]]).items():
                for row in rows:
                    pod_class = cluster.classes[row.class_id]
                    # Sharing the strings saves two copies a pod.
                    node = place if row.node == place else row.node
                    index.add(place, msgspec.structs.replace(row, class_id=pod_class.id, node=node), pod_class)
    return State(cluster, _decode(shards["memory"], type=Memory))


def _bucketed(prefix: str, entries: Iterable[tuple[str, Any]]) -> dict[str, dict[str, Any]]:
    buckets: dict[str, dict[str, Any]] = {}
    for key, value in entries:
        buckets.setdefault(f"{prefix}/{zlib.crc32(key.encode()) % _BUCKETS}", {})[key] = value
    return buckets
