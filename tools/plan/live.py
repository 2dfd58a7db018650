"""Reads a running cluster once, for `headrace plan --kubeconfig`, and takes the files that shadow mode is given."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.api.kinds import GATED_KINDS, KINDS
from headrace.core.api.meta import ApiObject
from headrace.core.api.node_class import CLASS_KINDS, NodeClass
from headrace.core.api.pod import Pod
from headrace.core.base.errors import HeadraceError, InputError
from headrace.core.base.words import count
from headrace.core.disruption.drift import drift_reason
from headrace.core.model.pods import classify, row_of
from headrace.core.model.pool_hashes import HASH_VERSION, pool_hash_annotations
from headrace.core.model.settings import Settings
from headrace.core.records.outlook import NodeGroup
from headrace.core.state.cluster import Cluster
from headrace.core.whatif.shadow_view import as_if_in_charge, node_groups
from headrace.providers.catalog import Catalog, load_catalog, offline_catalog
from headrace.providers.kubernetes.api import ApiError, ClusterApi
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.read_only import ReadOnlyApi
from headrace.providers.kubernetes.trim import read_object
from headrace.tools.manifests import Manifests, load_manifests
from headrace.tools.output import warn
from headrace.tools.plan.features import switched_off
from headrace.tools.plan.report import Drift

_FROM_FILES = ("NodePool", *CLASS_KINDS)


class _Continuation(msgspec.Struct):
    token: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct):
    metadata: _Continuation
    items: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class Live:
    # With Headrace in charge, and the files applied.
    cluster: Cluster
    node_groups: tuple[NodeGroup, ...]
    drift: list[Drift]


def load_pools(files: Sequence[str]) -> Manifests:
    """The pools and node classes in the files. Everything else comes from the cluster."""
    given = load_manifests(files, complete=False) if files else Manifests([], [], [])
    documents = [each for each in given.documents if each.kind in _FROM_FILES]
    warn(given.warnings)
    if left_out := len(given.documents) - len(documents):
        warn([f"Only NodePools and node classes are taken from -f, which leaves out {count(left_out, 'object')}."])
    return Manifests(documents, [each for each in given.objects if isinstance(each, NodePool | NodeClass)], [])


def read_live(kubeconfig: Path, files: Sequence[str], catalog: Path | None, now_ms: int, settings: Settings) -> Live:
    edits, prices = load_pools(files), load_catalog(catalog)
    listed = asyncio.run(_list_everything(kubeconfig))
    warn(switched_off([*listed, *edits.objects], settings))
    before = Cluster(now_ms=now_ms, settings=replace(settings, shadow=True))
    _add(before, listed, prices)
    _restamp(before)
    after = before.snapshot()
    _add(after, edits.objects, prices)
    _check_pools(after)
    view = as_if_in_charge(after)
    edited = [item.name for item in edits.objects if isinstance(item, NodePool) and item.name in before.pools]
    unedited = as_if_in_charge(before) if edited else view
    if before.claims and any(isinstance(item, NodeClass) for item in edits.objects):
        warn(["Drift from an edit to a node class is not counted, since that depends on the cloud."], "note")
    return Live(view, node_groups(after, view), [_drift(unedited, view, name) for name in edited])


def _add(cluster: Cluster, objects: Sequence[ApiObject], prices: Catalog) -> None:
    for item in objects:
        if isinstance(item, NodeClass):
            cluster.set_catalog(item.key, offline_catalog(item, prices))
    for item in objects:
        if not isinstance(item, Pod):
            cluster.put(item)
        elif not item.finished:
            pod_class = classify(item, cluster.classes)
            cluster.classes[pod_class.id] = pod_class
            cluster.add_pod(row_of(item, pod_class.id))


def _restamp(cluster: Cluster) -> None:
    """Karpenter's hashes cannot be compared with ours, so its claims count as made from the pool as it is now."""
    for claim in list(cluster.claims.values()):
        pool, meta = cluster.pools.get(cluster.hosts[claim.name].pool), claim.metadata
        if pool and meta.annotations.get(names.POOL_HASH_VERSION) != HASH_VERSION:
            annotations = meta.annotations | pool_hash_annotations(pool)
            cluster.put(replace(claim, metadata=replace(meta, annotations=annotations)))


def _check_pools(cluster: Cluster) -> None:
    if not cluster.pools:
        raise InputError(problem="The cluster has no NodePool", fix="Give one, with its node class, in -f FILE")
    for pool in cluster.pools.values():
        if cluster.catalog_of(pool) is None:
            key = pool.spec.template.spec.node_class_ref.key
            warn([f"NodePool {pool.name} launches nothing: {key} is neither in the cluster nor in -f."])


def _drift(before: Cluster, after: Cluster, pool_name: str) -> Drift:
    def reasons(cluster: Cluster) -> dict[str, str]:
        pool = cluster.pools[pool_name]
        hosts = (host for host in cluster.hosts.values() if host.pool == pool_name and not host.deleting)
        claims = ((host, cluster.claims[host.id]) for host in hosts if host.claim_name)
        return {
            host.name: drift_reason(cluster, host, claim, pool) for host, claim in claims if claim.status.provider_id
        }

    was, now = reasons(before), reasons(after)
    drifted = {name: reason for name, reason in sorted(now.items()) if reason and not was.get(name)}
    return Drift(pool_name, len(now), list(drifted), sorted(set(drifted.values())))


async def _list_everything(kubeconfig: Path) -> list[ApiObject]:
    async with connect(kubeconfig) as client:
        api = ReadOnlyApi(client)
        return [item for kind in KINDS.values() if kind.struct for item in await _list(api, kind.name)]


async def _list(api: ClusterApi, kind: str) -> list[ApiObject]:
    items: list[ApiObject] = []
    token = ""
    while True:
        try:
            page = msgspec.json.decode(await api.list_page(kind, token=token), type=_Page)
        except ApiError as error:
            # A role for one cloud need not name the other's classes, nor the kinds of unused features.
            if error.status in (403, 404) and kind in (*CLASS_KINDS, *GATED_KINDS):
                if error.status == 403 and kind in GATED_KINDS:
                    warn([f"Any {KINDS[kind].plural} are left out, since this account may not list them."])
                return items
            advice = f" Grant list on {KINDS[kind].plural}." if error.status == 403 else ""
            raise HeadraceError(f"Cannot list {KINDS[kind].plural}: {error}.{advice}") from error
        for raw in page.items or ():
            try:
                items.append(read_object(kind, raw))
            except (ValueError, TypeError, AttributeError, msgspec.DecodeError) as error:
                warn([f"A {kind} cannot be read, and is left out: {error}"])
        if not (token := page.metadata.token or ""):
            return items
