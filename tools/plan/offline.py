"""Builds the planners' view of a cluster from manifests and a catalog file."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from headrace.core.api.karpenter import NodePool
from headrace.core.api.labels import WELL_KNOWN
from headrace.core.api.meta import ApiObject, Condition
from headrace.core.api.node_class import NodeClass
from headrace.core.api.pod import Pod
from headrace.core.api.problems import Problem, closest, quote
from headrace.core.model.offerings import ClassCatalog
from headrace.core.model.requirements import requirements_of
from headrace.core.model.settings import Settings
from headrace.core.placement.capacity.overlays import apply_overlays
from headrace.core.state.cluster import Cluster
from headrace.providers.catalog import load_catalog, offline_catalog
from headrace.tools.manifests import Manifests
from headrace.tools.manifests.findings import describe


def build_cluster(manifests: Manifests, catalog: Path | None, now_ms: int) -> Cluster:
    cluster = empty_cluster(manifests, catalog, now_ms)
    add_objects(cluster, manifests)
    return cluster


def empty_cluster(manifests: Manifests, catalog: Path | None, now_ms: int, settings: Settings | None = None) -> Cluster:
    """It has the settings and each class's catalog, but no objects yet."""
    rows = load_catalog(catalog)
    cluster = Cluster(now_ms=now_ms, settings=settings or Settings())
    for item in manifests.objects:
        if isinstance(item, NodeClass):
            cluster.set_catalog(item.key, offline_catalog(item, rows))
    return cluster


def add_objects(cluster: Cluster, manifests: Manifests) -> None:
    deleting = {item.key for item in manifests.objects if type(item) is NodeClass and item.deleting}
    cluster.add_all(item if type(item) is Pod else _resolved(item, deleting) for item in manifests.objects)
    apply_overlays(cluster)


def _resolved(item: ApiObject, deleting_classes: set[str]) -> ApiObject:
    """Selectors count as resolved offline, so a pool is ready whatever a controller last said of it."""
    if not isinstance(item, NodePool):
        return item
    ready = Condition(type="Ready", status=str(item.spec.template.spec.node_class_ref.key not in deleting_classes))
    return replace(item, status=replace(item.status, conditions=(ready,)))


def catalog_notes(cluster: Cluster) -> list[str]:
    return list(dict.fromkeys(note for _, catalog in sorted(cluster.catalogs.items()) for note in catalog.notes))


def pool_warnings(manifests: Manifests, cluster: Cluster) -> list[str]:
    """Requirements that are valid, but leave a pool nothing in the catalog to launch."""
    documents = {document.name: document for document in manifests.documents if document.kind == "NodePool"}
    return describe(
        [
            (documents[item.name], problem)
            for item in manifests.objects
            if isinstance(item, NodePool) and (catalog := cluster.catalog_of(item))
            for problem in _unmatched(item, catalog)
        ]
    )


def _unmatched(pool: NodePool, catalog: ClassCatalog) -> Iterator[Problem]:
    options = [
        kind.labels_of(offering) | choice
        for kind in catalog.instance_types.values()
        for offering in kind.offerings
        for choice in ({}, *({key: value} for key, values in kind.choices.items() for value in values[1:]))
    ]
    # Zone ids, reservations and the like come only from an account, so a catalog file says nothing of them.
    keys = {key for option in options for key in option} & {*WELL_KNOWN, *catalog.well_known_keys}
    for index, entry in enumerate(pool.spec.template.spec.requirements):
        for key, requirement in requirements_of([entry], {}, catalog.key_aliases, catalog.value_aliases).items():
            left = [option for option in options if key not in keys or requirement.allows(option.get(key))]
            if not left:
                offered = {option[key] for option in options if key in option}
                meant = next(filter(None, (closest(value, offered) for value in entry.values)), None)
                fix = f"Did you mean {quote(meant)}? " if meant and entry.operator == "In" else ""
                problem = "with this, the pool matches no instance type in the catalog"
                yield Problem(f"spec.template.spec.requirements[{index}]", problem, f"{fix}Widen it, or pass --catalog")
                return
            options = left
