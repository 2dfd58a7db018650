"""The devices that each node can reach, and what is left of them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.api.devices import ResourceClaim, ResourceSlice, SliceSpec
from headrace.core.api.meta import NodeSelector
from headrace.core.base.quantity import Resources, parse_millis
from headrace.core.model.hosts import Host
from headrace.core.model.pod_index import PodIndex
from headrace.core.model.selectors import node_selector_matches
from headrace.core.placement.capacity.overlays import in_force
from headrace.core.placement.devices.allocator import Allocator, Pick, Usage, charge
from headrace.core.placement.devices.claims import Claim, ClaimError, claims_of
from headrace.core.placement.devices.pools import Pool, declared_slices, pool_of, published_pools, whole_gpus
from headrace.core.state.cluster import Cluster
from headrace.core.state.peers import Peers, is_running

# Stands for a node that is not planned yet, in place of a host id.
NEW = ""


class Site(NamedTuple):
    host_id: str
    node_name: str
    labels: Mapping[str, str]
    pools: list[Pool]
    # Its own devices are only expected, and may lack attributes that the driver will publish.
    is_forecast: bool


class Inventory:
    """`moving` are the keys of bound pods that will leave their nodes, and give their devices back."""

    def __init__(self, cluster: Cluster, moving: Collection[str] = ()) -> None:
        self._cluster, self._overlays, self._usage = cluster, in_force(cluster), Usage()
        self._local: dict[str, list[Pool]] = {}
        self._remote: list[Pool] = []
        # Where each allocated ResourceClaim can be used: on one host, or on the nodes that every selector matches.
        self._reach: dict[str, str | tuple[NodeSelector | None, ...]] = {}
        self._templates: dict[object, list[Pool]] = {}
        self._counts: dict[object, int] = {}
        published = published_pools(cluster.of(ResourceSlice).values())
        for pool in published:
            for node_name in sorted({each.node_name for each in pool.slices}):
                own = tuple(each for each in pool.slices if each.node_name == node_name)
                (self._local.setdefault(node_name, []) if node_name else self._remote).append(pool._replace(slices=own))
        peers = Peers(cluster)
        hosts = [
            host for _, host in sorted(cluster.hosts.items()) if host.initialized and host.node_name in self._local
        ]
        # A drifted node is the example only while there is no other, or it could never be replaced.
        self._examples = {
            (host.pool, host.labels.get(names.INSTANCE_TYPE)): self._local[host.node_name]
            for host in sorted(hosts, key=peers.includes)
        }
        moving = {*moving, *(row.key for row in cluster.reserved.rows() if row.node)}
        served = self._charge_allocated(published, moving)
        self._assign_all(cluster.bound, cluster.host_id_by_node, served | moving)
        self._assign_all(cluster.reserved, {host_id: host_id for host_id in cluster.reserved.loads}, served - moving)

    def _charge_allocated(self, pools: list[Pool], moving: set[str]) -> set[str]:
        """Returns the keys of the pods that kube-scheduler has allocated for."""
        devices = {(pool.driver, pool.name, each.name): (pool, each) for pool in pools for each in pool.devices}
        served: set[str] = set()
        for key, claim in self._cluster.of(ResourceClaim).items():
            consumers = {f"{claim.metadata.namespace}/{each.name}" for each in claim.status.reserved_for}
            if (allocation := claim.status.allocation) is None or (consumers and consumers <= moving):
                continue
            served |= consumers
            self._reach[key] = (allocation.node_selector,)
            for result in allocation.devices.results:
                if (found := devices.get((result.driver, result.pool, result.device))) and not result.admin_access:
                    share = {name: parse_millis(amount) for name, amount in result.consumed_capacity.items()}
                    charge(self._usage, Pick(*found, share))
        return served

    def _assign_all(self, index: PodIndex, host_ids: Mapping[str, str], skipped: set[str]) -> None:
        """Pods whose allocation is still to come, or to be seen, take the devices that they will most likely get."""
        cluster = self._cluster
        claiming = {class_id for class_id in index.places if cluster.classes[class_id].spec.resource_claims}
        for place in sorted({place for class_id in claiming for place in index.places[class_id]}):
            rows = [row for row in index.load(place).pods.values() if row.class_id in claiming]
            rows = sorted((row for row in rows if row.key not in skipped), key=lambda row: (row.created_ms, row.key))
            if rows and (host := cluster.hosts.get(host_ids.get(place, ""))):
                site = self.site_of(host)
                for row in rows:
                    with suppress(ClaimError):
                        self.assign(site, claims_of(cluster, cluster.classes[row.class_id]))

    def site_of(self, host: Host) -> Site:
        if runs := is_running(host):
            local = self._local.get(host.node_name, [])
        else:
            promised = self._promised(host.labels, host.capacity)
            local = [pool._replace(name=f"{host.id}/{pool.name}") for pool in promised]
        return Site(host.id, host.node_name, host.labels, [*local, *self._reachable(host.labels)], is_forecast=not runs)

    def new_site(self, labels: Mapping[str, str], capacity: Resources) -> Site:
        return Site(NEW, "", labels, [*self._promised(labels, capacity), *self._reachable(labels)], is_forecast=True)

    def _promised(self, labels: Mapping[str, str], capacity: Resources) -> list[Pool]:
        kind = labels.get(names.NODE_POOL, ""), labels.get(names.INSTANCE_TYPE)
        declared = declared_slices(self._overlays, labels)
        key = kind if declared is None else id(declared)
        if key not in self._templates:
            slices: Sequence[SliceSpec] = whole_gpus(labels, capacity) if declared is None else declared
            drivers = sorted({each.driver for each in slices})
            pools = [pool_of("", [each for each in slices if each.driver == driver]) for driver in drivers]
            # A running node of the same kind knows better than the catalog.
            seen = [pool for pool in self._examples.get(kind, ()) if pool.sound and declared is None]
            pools = [*seen, *(pool for pool in pools if all(pool.driver != each.driver for each in seen))]
            self._templates[key] = [pool._replace(name=f"template/{index}") for index, pool in enumerate(pools)]
        return self._templates[key]

    def _reachable(self, labels: Mapping[str, str]) -> list[Pool]:
        def reaches(each: SliceSpec) -> bool:
            return each.all_nodes or (bool(each.node_selector) and node_selector_matches(each.node_selector, labels))

        narrowed = (pool._replace(slices=tuple(filter(reaches, pool.slices))) for pool in self._remote)
        return [pool for pool in narrowed if pool.slices]

    def needs_one_node(self, claims: Sequence[Claim]) -> bool:
        """Whether pods share a claim that is not allocated yet, and that only one node's own devices could serve."""
        shared = [claim for claim in claims if claim.key and claim.key not in self._reach]
        return bool(shared) and not self._count(self._remote, shared, 1)

    def _open_claims(self, site: Site, claims: Sequence[Claim]) -> list[Claim] | None:
        """Those that need devices, or None if an allocated one is out of the site's reach."""
        for reach in (self._reach[claim.key] for claim in claims if claim.key in self._reach):
            if isinstance(reach, str):
                if reach != site.host_id:
                    return None
            elif not all(node_selector_matches(each, site.labels, site.node_name) for each in reach):
                return None
        return [claim for claim in claims if claim.key not in self._reach]

    def room(self, site: Site, claims: Sequence[Claim], most: int) -> int:
        """How many pods with these claims the site's devices can serve. Raises ClaimError."""
        if (wanted := self._open_claims(site, claims)) is None or (wanted and not site.pools):
            return 0
        return self._count(site.pools, wanted, most)

    def _count(self, pools: Sequence[Pool], claims: Sequence[Claim], most: int) -> int:
        """The first pod allocates the shared claims, and each pod its own."""
        key = (tuple(claims), most, *((pool.name, *map(id, pool.slices)) for pool in pools))
        if key not in self._counts:
            allocator, taken = Allocator(pools, self._usage), list[list[list[Pick]]]()
            own = [claim for claim in claims if not claim.key]
            while len(taken) < most and (picks := allocator.take(own if taken else claims)) is not None:
                taken.append(picks)
            for pick in (pick for picks in taken for of_claim in picks for pick in of_claim):
                charge(self._usage, pick, -1)
            self._counts[key] = len(taken)
        return self._counts[key]

    def assign(self, site: Site, claims: Sequence[Claim]) -> set[str] | None:
        """Allocate for one pod. Returns the drivers that must run on the node, or None if it cannot be served."""
        wanted = self._open_claims(site, claims)
        if wanted is None or (picks := Allocator(site.pools, self._usage).take(wanted)) is None:
            return None
        self._counts.clear()
        remote, drivers = {(pool.driver, pool.name) for pool in self._remote}, set[str]()
        for claim, own in zip(wanted, picks, strict=True):
            local = {pick.pool.driver for pick in own if pick.key[:2] not in remote}
            drivers |= local
            if claim.key:
                selectors = (each.node_selector for pick in own for each in pick.pool.slices)
                self._reach[claim.key] = site.host_id if local else tuple(selectors)
        return drivers
