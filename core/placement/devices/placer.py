"""Places pods with device claims.

Pods with equal claims are planned together. For them, devices come down to one more resource: the number of such pods
that a node can serve. Each group is booked before the next is counted, so no device is promised twice.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.base.quantity import Resources, add_into
from headrace.core.model.offerings import ClassCatalog, InstanceType
from headrace.core.model.pods import PodClass, PodRow
from headrace.core.model.requirements import intersect, one_of, requirements_of, to_entries
from headrace.core.placement.capacity.booking import book, joined
from headrace.core.placement.capacity.preempting import PreemptingPlacer
from headrace.core.placement.devices.claims import Claim, ClaimError, claims_of
from headrace.core.placement.devices.inventory import Inventory, Site
from headrace.core.placement.placer import DEVICE_SETS, Placer, Request
from headrace.core.placement.supply.pools import PoolTable
from headrace.core.records.plans import Plan, PlannedNode, Unplaced
from headrace.core.state.cluster import Cluster

MOST_GROUPS = 32
# No node runs more pods than this.
_MOST_PER_NODE = 256


def placer_for(cluster: Cluster) -> Placer:
    return PreemptingPlacer(cluster) if cluster.settings.ignore_dra_requests else DevicePlacer(cluster)


class DevicePlacer(PreemptingPlacer):
    def answer(self, pods: Sequence[PodRow], request: Request) -> Plan:
        classes = self._cluster.classes
        claiming = [row for row in pods if classes[row.class_id].spec.resource_claims]
        if not claiming:
            return super().answer(pods, request)
        rounds = _Rounds(self._cluster.snapshot(), claiming, request)
        rounds.run()
        plain = [row for row in pods if not classes[row.class_id].spec.resource_claims]
        # Other pods would narrow the choice of types for nodes that are scarce already.
        rest = rounds.plan_on(rounds.view, plain, rounds.stand_ins) if plain else Plan()
        return joined(rounds.plan, rounds.stand_ins, rest)


class _Rounds:
    def __init__(self, view: Cluster, pods: Sequence[PodRow], request: Request) -> None:
        self.view, self._pods, self._request = view, pods, request
        self._inventory = Inventory(view, [row.key for row in pods if row.node])
        # The plan so far. Its new nodes are in `stand_ins`, by host id.
        self.plan, self.stand_ins = Plan(), dict[str, PlannedNode]()

    def run(self) -> None:
        by_class: dict[str, list[PodRow]] = {}
        for row in self._pods:
            by_class.setdefault(row.class_id, []).append(row)
        groups: dict[tuple[tuple[Claim, ...], str], list[PodRow]] = {}
        for class_id, rows in sorted(by_class.items()):
            pod_class = self.view.classes[class_id]
            try:
                claims = claims_of(self.view, pod_class)
                wishes = _wishes(pod_class) if self._inventory.needs_one_node(claims) else ""
                groups.setdefault((claims, wishes), []).extend(rows)
            except ClaimError as error:
                self._refuse(rows, str(error))
        # Large claims go first, and small ones fill what they leave.
        for index, ((claims, _), rows) in enumerate(sorted(groups.items(), key=lambda each: -_size(each[0][0]))):
            if index >= MOST_GROUPS:
                self._refuse(rows, f"one pass plans for {MOST_GROUPS} kinds of device claim", quiet=True)
                continue
            try:
                self._keep(self._plan_group(claims, rows), claims, rows)
            except ClaimError as error:
                self._refuse(rows, str(error))

    def _refuse(self, rows: Sequence[PodRow], reason: str, *, quiet: bool = False) -> None:
        unplaced = Unplaced(tuple(sorted(row.key for row in rows)), reason, quiet)
        self.plan = replace(self.plan, unplaced=(*self.plan.unplaced, unplaced))

    def plan_on(self, cluster: Cluster, rows: Sequence[PodRow], closed: Collection[str]) -> Plan:
        request = self._request._replace(closed={*self._request.closed, *closed}, replan=False)
        return PreemptingPlacer(cluster).answer(rows, request)

    def _plan_group(self, claims: tuple[Claim, ...], rows: list[PodRow]) -> Plan:
        together = len(rows) > 1 and self._inventory.needs_one_node(claims)
        counter = _Counter(self._inventory, claims, min(len(rows), _MOST_PER_NODE))
        counted = counter.count(self.view, launch=self._request.launch)
        diverse = [key for key, node in self.stand_ins.items() if any(each.min_values for each in node.requirements)]
        if not together:
            for class_id in {row.class_id for row in rows}:
                _set_requests(counted, class_id, counted.classes[class_id].requests | {DEVICE_SETS: 1})
            return self.plan_on(counted, rows, diverse)
        # They are planned as one large pod.
        requests: Resources = {DEVICE_SETS: len(rows)}
        for row in rows:
            add_into(requests, counted.classes[row.class_id].requests)
        _set_requests(counted, rows[0].class_id, requests)
        plan, keys = self.plan_on(counted, rows[:1], diverse), tuple(sorted(row.key for row in rows))
        why = f"taken with all {len(rows)} pods that share its ResourceClaim, and so its node"
        return Plan(
            nodes=tuple(replace(node, pods=keys) for node in plan.nodes),
            existing=dict.fromkeys(plan.existing, keys),
            unplaced=tuple(replace(each, pods=keys, reason=f"{why}: {each.reason}") for each in plan.unplaced),
        )

    def _keep(self, plan: Plan, claims: tuple[Claim, ...], rows: list[PodRow]) -> None:
        """Allocate for each pod. Only devices that several nodes reach can have been counted more than once."""
        by_key, existing = {row.key: row for row in rows}, dict(self.plan.existing)
        self.plan = replace(self.plan, unplaced=(*self.plan.unplaced, *plan.unplaced))
        for host_id, keys in sorted(plan.existing.items()):
            assigned, drivers = self._assign(host_id, [by_key[key] for key in keys], claims)
            if assigned and host_id in self.stand_ins:
                self.stand_ins[host_id] = _pinned(_with_pods(self.stand_ins[host_id], assigned, drivers))
            elif assigned:
                existing[host_id] = (*existing.get(host_id, ()), *assigned)
        for node in plan.nodes:
            requests = {name: amount for name, amount in node.requests.items() if name != DEVICE_SETS}
            ((host_id, empty),) = book(self.view, Plan(nodes=(replace(node, pods=(), requests=requests),)), ()).items()
            assigned, drivers = self._assign(host_id, [by_key[key] for key in node.pods], claims)
            if assigned:
                self.stand_ins[host_id] = _with_pods(empty, assigned, drivers)
            else:
                self.view.drop("Node", self.view.hosts[host_id].node_name)
        self.plan = replace(self.plan, existing=existing)

    def _assign(self, host_id: str, rows: list[PodRow], claims: tuple[Claim, ...]) -> tuple[tuple[str, ...], set[str]]:
        site, assigned, drivers = self._inventory.site_of(self.view.hosts[host_id]), list[str](), set[str]()
        for row in rows:
            if (needed := self._inventory.assign(site, claims)) is None:
                self._refuse(rows[len(assigned) :], "the devices that it claims are all taken")
                break
            self.view.reserved.add(host_id, row, self.view.classes[row.class_id])
            assigned.append(row.key)
            drivers |= needed
        return tuple(assigned), drivers


class _Counter:
    """Turns one group's claims into a resource."""

    def __init__(self, inventory: Inventory, claims: tuple[Claim, ...], most: int) -> None:
        self._inventory, self._claims, self._most = inventory, claims, most
        self._serves_any = False
        self._failure: ClaimError | None = None

    def count(self, view: Cluster, *, launch: bool) -> Cluster:
        """A snapshot in which each host and offering has as many device sets as it can serve pods."""
        cluster = view.snapshot()
        for host_id, host in sorted(view.hosts.items()):
            if not host.leaving and (room := self._room(self._inventory.site_of(host))):
                cluster.hosts[host_id] = replace(host, allocatable=host.allocatable | {DEVICE_SETS: room})
        for name, pool in sorted(view.pools.items()) if launch else ():
            if pool.spec.replicas is None and (catalog := view.catalog_of(pool)):
                cluster.pool_catalogs[name] = self._catalog(PoolTable(pool, catalog))
        if self._failure and not self._serves_any:
            raise self._failure
        return cluster

    def _catalog(self, pool: PoolTable) -> ClassCatalog:
        def counted(kind: InstanceType) -> InstanceType:
            offerings = []
            for offering in kind.offerings:
                room = self._room(self._inventory.new_site(kind.labels_of(offering) | pool.fixed, kind.capacity))
                offerings.append(
                    replace(offering, capacity=offering.capacity | {DEVICE_SETS: room}) if room else offering
                )
            return replace(kind, offerings=tuple(offerings))

        table = pool.table
        allowed = (table.types[index] for index in sorted(set(table.type_of[pool.rows].tolist())))
        return replace(pool.catalog, instance_types=pool.catalog.instance_types | {k.name: counted(k) for k in allowed})

    def _room(self, site: Site) -> int:
        """A selector that fails on a published device stops kube-scheduler. A forecast one just does not match."""
        try:
            room = self._inventory.room(site, self._claims, self._most)
        except ClaimError as error:
            if not site.is_forecast:
                raise
            self._failure = self._failure or error
            return 0
        self._serves_any |= room > 0
        return room


def _wishes(pod_class: PodClass) -> str:
    """Pods can be planned as one only if they ask the same of a node."""
    spec = pod_class.spec
    return repr((sorted(spec.node_selector.items()), spec.tolerations, spec.affinity, pod_class.volume_claims))


def _set_requests(cluster: Cluster, class_id: str, requests: Resources) -> None:
    cluster.classes[class_id] = replace(cluster.classes[class_id], requests=requests)


def _size(claims: Sequence[Claim]) -> float:
    options = [options[0] for claim in claims for options in claim.requests]
    capacity = sum(amount for option in options for _, amount in option.capacity)
    return sum(option.devices or _MOST_PER_NODE for option in options) - 1 / (2 + capacity)


def _with_pods(node: PlannedNode, keys: tuple[str, ...], drivers: set[str]) -> PlannedNode:
    drivers = drivers.union(filter(None, node.annotations.get(names.REQUESTED_DRA_DRIVERS, "").split(",")))
    named = {names.REQUESTED_DRA_DRIVERS: ",".join(sorted(drivers))} if drivers else {}
    return replace(node, pods=(*node.pods, *keys), annotations=node.annotations | named)


def _pinned(node: PlannedNode) -> PlannedNode:
    """The node's other types and zones were checked only for the pods that it was planned for."""
    own = {names.INSTANCE_TYPE: node.instance_type, names.ZONE: node.zone, names.CAPACITY_TYPE: node.capacity_type}
    pins = {key: one_of(value) for key, value in own.items() if value}
    return replace(node, alternatives=(), requirements=to_entries(intersect(requirements_of(node.requirements), pins)))
