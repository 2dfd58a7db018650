"""Pools' limits and the cluster's caps."""

from headrace.core.cluster import Cluster
from headrace.core.plans import PlannedNode
from headrace.core.quantity import add_into, parse_resources


class Headroom:
    """What pool limits and the cluster's caps still allow, counting launches in flight but not leaving hosts."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._usage = cluster.usage_by_pool()
        staying = [host for _, host in sorted(cluster.hosts.items()) if host.pool and not host.leaving]
        self._nodes, self._hourly_cost = len(staying), sum(host.billing_price for host in staying)

    def take(self, planned: PlannedNode) -> str | None:
        """Charge a node, or say why it cannot be launched now."""
        cluster, settings = self._cluster, self._cluster.settings
        pool = cluster.pools.get(planned.pool)
        catalog = cluster.catalog_of(pool) if pool else None
        if pool is None or catalog is None or not cluster.can_launch(pool):
            return f"pool {planned.pool} is not ready"
        instance_type = catalog.instance_types.get(planned.instance_type)
        offerings = [
            offering
            for offering in (instance_type.offerings if instance_type else ())
            if (offering.zone, offering.capacity_type) == (planned.zone, planned.capacity_type)
            and cluster.is_available(planned.instance_type, offering)
        ]
        if instance_type is None or not offerings:
            return f"{planned.instance_type} is no longer available"
        offering = offerings[0]
        usage = dict(self._usage.get(pool.name, {}))
        add_into(usage, instance_type.capacity_of(offering) | {"nodes": 1})
        for resource, limit in parse_resources(pool.spec.limits).items():
            if usage.get(resource, 0) > limit:
                return f"pool {pool.name} would pass its {resource} limit"
        price = offering.billed
        if settings.max_nodes is not None and self._nodes >= settings.max_nodes:
            return f"the cluster is at its cap of {settings.max_nodes} nodes"
        if settings.max_hourly_cost is not None and self._hourly_cost + price > settings.max_hourly_cost + 1e-9:
            return f"the cluster would pass its cap of ${settings.max_hourly_cost:g} an hour"
        self._usage[pool.name], self._nodes, self._hourly_cost = usage, self._nodes + 1, self._hourly_cost + price
        return None
