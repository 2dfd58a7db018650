"""Device pools, as drivers have published them or as templates promise them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.api.devices import Attribute, Capacity, Device, ResourceSlice, SliceSpec
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.overlay import NodeOverlay, declared_devices
from headrace.core.base.quantity import Resources, parse_millis
from headrace.core.clouds.registry import CLOUDS
from headrace.core.placement.capacity.overlays import matches
from headrace.core.state.cluster import Cluster

_GPU_DRIVERS = {"nvidia.com/gpu": "gpu.nvidia.com", "amd.com/gpu": "gpu.amd.com"}


class Pool(NamedTuple):
    driver: str
    name: str
    slices: tuple[SliceSpec, ...]
    # In thousandths, by counter set and counter.
    counters: dict[tuple[str, str], int]
    # An incomplete or inconsistent pool offers nothing.
    sound: bool

    @property
    def devices(self) -> list[Device]:
        return [device for each in self.slices for device in each.devices]


def pool_of(name: str, slices: Sequence[SliceSpec], *, complete: bool = True) -> Pool:
    sets = [counter_set for each in slices for counter_set in each.shared_counters]
    counters = {
        (each.name, key): parse_millis(counter.value) for each in sets for key, counter in each.counters.items()
    }
    devices = [device for each in slices for device in each.devices]
    cited = {(use.counter_set, key) for device in devices for use in device.consumes_counters for key in use.counters}
    unique = len({each.name for each in devices}) == len(devices) and len({each.name for each in sets}) == len(sets)
    return Pool(slices[0].driver, name, tuple(slices), counters, complete and unique and cited <= counters.keys())


def published_pools(slices: Iterable[ResourceSlice]) -> list[Pool]:
    grouped: dict[tuple[str, str], list[SliceSpec]] = {}
    for each in sorted(slices, key=lambda each: each.name):
        grouped.setdefault((each.spec.driver, each.spec.pool.name), []).append(each.spec)
    pools = []
    for (_, name), specs in sorted(grouped.items()):
        generation = max(each.pool.generation for each in specs)
        newest = [each for each in specs if each.pool.generation == generation]
        pools.append(pool_of(name, newest, complete=len(newest) == newest[0].pool.resource_slice_count))
    return pools


def declared_slices(overlays: Iterable[NodeOverlay], labels: Mapping[str, str]) -> tuple[SliceSpec, ...] | None:
    """What the first matching overlay that declares devices says. `overlays` are in order."""
    declaring = (each for each in overlays if names.DEVICES in each.metadata.annotations and matches(each, labels))
    return next((declared_devices(each.metadata.annotations[names.DEVICES]) for each in declaring), None)


def whole_gpus(labels: Mapping[str, str], capacity: Resources) -> tuple[SliceSpec, ...]:
    """The devices that the catalog vouches for, under the names that the vendors' drivers use."""
    slices = []
    for resource, driver in _GPU_DRIVERS.items():
        if count := capacity.get(resource):
            size_mib = next((labels[cloud.gpu_memory_key] for cloud in CLOUDS if cloud.gpu_memory_key in labels), "")
            memory = {"memory": Capacity(value=f"{size_mib}Mi")} if size_mib.isdecimal() else {}
            kind = {"type": Attribute(string="gpu")}
            devices = tuple(Device(name=f"gpu-{index}", attributes=kind, capacity=memory) for index in range(count))
            slices.append(SliceSpec(driver=driver, devices=devices))
    return tuple(slices)


def awaited_driver(cluster: Cluster, claim: NodeClaim, node_name: str) -> str | None:
    """A driver that the node was launched for, and that has yet to publish a whole pool."""
    wanted = claim.metadata.annotations.get(names.REQUESTED_DRA_DRIVERS)
    if not wanted or cluster.settings.ignore_dra_requests:
        return None
    own = (each for each in cluster.of(ResourceSlice).values() if each.spec.node_name == node_name)
    return min(set(wanted.split(",")) - {pool.driver for pool in published_pools(own) if pool.sound}, default=None)
