"""How many volumes a node can attach, before it has a CSINode to say so.

Without a guess, consolidation merges nodes that are full of volumes into one that cannot attach them, over and over.
To the packing, each driver with a limit is one more resource.
"""

from collections.abc import Iterable

import numpy as np

from headrace.core.api import labels as names
from headrace.core.api.storage import CSINode
from headrace.core.base.quantity import CPU
from headrace.core.model.hosts import Host
from headrace.core.placement.packing.problem import Floats
from headrace.core.placement.supply.catalog_table import CatalogTable
from headrace.core.state.cluster import Cluster


def resource_of(driver: str) -> str:
    return f"{driver} volumes"


def example_of(host: Host, limit: int) -> tuple[str, int, int]:
    return host.labels.get(names.INSTANCE_TYPE, ""), host.capacity.get(CPU, 0), limit


class AttachLimit:
    """One driver's. A type that has no node is given the limit of the next smaller node, or else of the smallest."""

    def __init__(self, seen: Iterable[tuple[str, int, int]], least_guess: int) -> None:
        """`seen` has the instance type, CPU and limit of running nodes."""
        self._by_type: dict[str, int] = {}
        by_cpu: dict[int, int] = {}
        for type_name, cpu, limit in sorted(seen, key=lambda each: -each[2]):
            self._by_type[type_name] = by_cpu[cpu] = limit
        self._by_type.pop("", None)
        self._cpus = np.array(sorted(by_cpu))
        self._guesses = np.array([max(limit, least_guess) for _, limit in sorted(by_cpu.items())], dtype=np.float64)

    def of_host(self, host: Host) -> int:
        known = self._by_type.get(host.labels.get(names.INSTANCE_TYPE, ""))
        return known or int(self._guess(np.array([host.capacity.get(CPU, 0)]))[0])

    def of_offerings(self, table: CatalogTable) -> Floats:
        known = np.array([self._by_type.get(each.name, 0) for each in table.types])[table.type_of]
        return np.where(known > 0, known, self._guess(table.capacity(CPU)))

    def _guess(self, cpus: Floats) -> Floats:
        return np.asarray(self._guesses[np.maximum(np.searchsorted(self._cpus, cpus, side="right") - 1, 0)])


def attach_limits(cluster: Cluster) -> dict[str, AttachLimit]:
    """By resource, for the drivers that some node reports a limit for."""
    volumes = {class_id: len(each.spec.volumes) for class_id, each in cluster.classes.items() if each.spec.volumes}
    seen: dict[str, set[tuple[str, int, int]]] = {}
    for name, csi_node in cluster.of(CSINode).items() if volumes else ():
        for driver in csi_node.spec.drivers:
            if (limit := driver.allocatable.count) and (host := cluster.host_of(name)):
                seen.setdefault(driver.name, set()).add(example_of(host, limit))
    if not seen:
        return {}
    # A mere guess must not leave a pod with many volumes without any node.
    most = max((volumes.get(row.class_id, 0) for row in cluster.pending.values()), default=0)
    return {resource_of(driver): AttachLimit(examples, most) for driver, examples in seen.items()}
