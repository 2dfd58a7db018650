"""The labels that a node will carry once it runs, for one that is only offered, or is planned, or is booting."""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.model.offerings import ClassCatalog

# No selector can hold this value, so a new node meets `NotIn` and `Exists` on its hostname, and never `In`.
UNNAMED = "(new)"


def pool_labels(pool: NodePool) -> dict[str, str]:
    reference = pool.spec.template.spec.node_class_ref
    own = {names.NODE_POOL: pool.name, names.class_label(reference.group, reference.kind): reference.name}
    return pool.spec.template.metadata.labels | own


def future_labels(given: dict[str, str], catalog: ClassCatalog | None) -> dict[str, str]:
    """`given` come from its offering and its claim."""
    registered = {names.REGISTERED: "true", names.INITIALIZED: "true"}
    return {names.HOSTNAME: UNNAMED} | with_repeats(given, catalog) | registered


def with_repeats(given: dict[str, str], catalog: ClassCatalog | None) -> dict[str, str]:
    """The kubelet and the CSI drivers repeat some labels under other keys."""
    repeated = {old: given[key] for old, key in names.OLD_KEYS.items() if key in given}
    for alias, key in catalog.key_aliases.items() if catalog else ():
        if catalog and key in given:
            # Azure Disk gives a machine in no zone an empty value, where the cloud gives it "0".
            spellings = (spelt for spelt, value in catalog.value_aliases.get(key, {}).items() if value == given[key])
            repeated[alias] = next(spellings, given[key])
    return repeated | given
