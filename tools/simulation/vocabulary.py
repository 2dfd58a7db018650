"""The pools, zones, instance types and node conditions that a script's step can mean."""

from headrace.core.api import labels as names
from headrace.core.api.node_class import CLASS_KINDS, node_class_from
from headrace.core.clouds.cloud import Cloud
from headrace.core.clouds.registry import BY_CLASS_KIND
from headrace.core.model.offerings import ClassCatalog
from headrace.providers.catalog import Catalog, offline_catalog
from headrace.providers.simulated.cluster.nodes import CONDITION_TAINT_KEYS
from headrace.providers.simulated.cluster.objects import labels_of
from headrace.tools.manifests import Document, Manifests


class Vocabulary:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._documents: list[Document] = []
        # Made only when a step needs them, since that takes a while.
        self._unread_classes: list[Document] = []
        self._catalogs: list[ClassCatalog] = []
        self._clouds: set[Cloud] = set()

    def learn(self, manifests: Manifests) -> None:
        self._documents += [each for each in manifests.documents if each.kind in ("Node", "NodePool")]
        self._unread_classes += [each for each in manifests.documents if each.kind in CLASS_KINDS]
        self._clouds |= {BY_CLASS_KIND[each.kind] for each in self._unread_classes}

    def pools(self) -> set[str]:
        return {each.name for each in self._documents if each.kind == "NodePool"}

    def zones(self) -> set[str]:
        types = (each for catalog in self._class_catalogs() for each in catalog.instance_types.values())
        of_nodes = {labels_of(each.body).get(names.ZONE, "") for each in self._documents if each.kind == "Node"}
        return {offering.zone for each in types for offering in each.offerings} | of_nodes - {""}

    def instance_types(self) -> set[str]:
        return {name for catalog in self._class_catalogs() for name in catalog.instance_types}

    def faults(self) -> set[tuple[str, str]]:
        """Each condition and status that Kubernetes or a repair rule acts on."""
        repaired = {(rule.condition, rule.status) for each in self._class_catalogs() for rule in each.repair_rules}
        repaired |= {(cloud.spot_notice_condition, "True") for cloud in self._clouds if cloud.spot_notice_condition}
        return repaired | {("Ready", "False"), ("Ready", "Unknown")} | {(name, "True") for name in CONDITION_TAINT_KEYS}

    def _class_catalogs(self) -> list[ClassCatalog]:
        unread, self._unread_classes = self._unread_classes, []
        self._catalogs += [offline_catalog(node_class_from(each.kind, each.body), self._catalog) for each in unread]
        return self._catalogs
