"""A small cluster with one of everything that makes placing or draining harder."""

from headrace.core.api import labels as names
from headrace.providers.catalog import Catalog, bundled
from headrace.tools.manifests import parse_manifests
from testbed.faults.invariants import FOREIGN, GUARDED
from testbed.faults.services import URGENT
from testbed.manifests import (
    NODE_CLASS,
    as_text,
    deployment,
    disruption_budget,
    fixed_node,
    pool,
    priority_class,
    workload,
)

TYPES = ("c5.large", "c5.xlarge", "m5.large", "m5.xlarge")
CATALOG = Catalog(tuple(facts for facts in bundled("aws") if facts.name in TYPES))
# Of another provider, in a cluster that is being migrated.
_FOREIGN_CLAIM = {
    "apiVersion": "karpenter.sh/v1",
    "metadata": {"name": FOREIGN},
    "spec": {"nodeClassRef": {"group": "example.com", "kind": "OtherNodeClass", "name": "other"}, "requirements": []},
}


def _selector(app):
    return {"labelSelector": {"matchLabels": {"app": app}}}


def install(world, rng, *, cpu_limit, budget):
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"} | _selector("spread")
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": names.HOSTNAME} | _selector("apart")]}
    slow = {"simulated.headrace.dev/start-after": "10s", "simulated.headrace.dev/stop-after": "10s"}
    disruption = {"consolidateAfter": rng.choice(["0s", "30s"]), "budgets": [{"nodes": str(budget)}]}
    capacity = rng.choice([["on-demand"], ["spot", "on-demand"]])
    extras = [
        deployment("spread", 3, cpu="500m", pod={"topologySpreadConstraints": [spread]}),
        deployment("apart", 3, cpu="100m", pod={"affinity": {"podAntiAffinity": apart}}),
        workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
        workload("DaemonSet", "logs", cpu="100m", pod={"tolerations": [{"operator": "Exists"}]}),
    ]
    manifests = [
        NODE_CLASS,
        pool(types=TYPES, capacity=capacity, limits={"cpu": str(cpu_limit)}, disruption=disruption),
        fixed_node(FOREIGN, cpu="1"),
        deployment("plain", rng.randint(1, 4), cpu=rng.choice(["500m", "1", "3"])),
        deployment(GUARDED, rng.randint(2, 4), memory="3Gi", labels=slow),
        disruption_budget(GUARDED, maxUnavailable=1),
        rng.choice(extras),
    ]
    if rng.random() < 0.4:
        manifests += [
            priority_class("high", 1000),
            deployment(URGENT, rng.randint(1, 2), pod={"priorityClassName": "high"}),
        ]
    world.apply(parse_manifests(as_text(manifests)))
    world.store.create("NodeClaim", _FOREIGN_CLAIM)


def rescale(world, rng):
    key = rng.choice(sorted(world.store.objects["Deployment"]))
    world.store.patch("Deployment", key, {"spec": {"replicas": rng.choice([0, 1, 2, 4, 6])}})


def drift(world, rng):
    labels = {"revision": str(rng.randrange(1000))}
    world.store.patch("NodePool", "general", {"spec": {"template": {"metadata": {"labels": labels}}}})
