"""Small clusters with made-up instance types, written as manifests."""

from collections import Counter

import msgspec

from headrace.core.api import labels as names
from headrace.core.api.kinds import KINDS
from headrace.core.base.quantity import parse_resources
from headrace.core.model.offerings import ClassCatalog, InstanceType, Offering
from headrace.core.model.settings import Settings
from headrace.core.placement import Placer
from headrace.core.state.cluster import Cluster

ZONES = ("a", "b", "c")
CLASS_KEY = "EC2NodeClass/default"
CPUS, FAMILY = "karpenter.k8s.aws/instance-cpu", "karpenter.k8s.aws/instance-family"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def kind(name, cpu, price, *, memory="64Gi", zones=ZONES, arch="amd64", offerings=None, more=None, **fields):
    labels = {names.INSTANCE_TYPE: name, names.ARCH: arch, CPUS: str(cpu), FAMILY: name.split(".")[0]}
    capacity = parse_resources({"cpu": cpu, "memory": memory, "pods": 110} | (more or {}))
    offerings = offerings or [Offering(zone, "on-demand", price) for zone in zones]
    return InstanceType(name, labels, capacity, fields.pop("overhead", {}), tuple(offerings), **fields)


TYPES = (kind("m.2", 2, 0.11), kind("m.4", 4, 0.21), kind("m.8", 8, 0.4))


def manifest(kind, name, metadata=None, **fields):
    namespace = {"namespace": "default"} if KINDS[kind].namespaced else {}
    meta = {"name": name} | namespace | (metadata or {})
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": meta, **fields}


def need(key, operator, *values, **more):
    return {"key": key, "operator": operator, "values": [str(value) for value in values], **more}


def pool(name="general", *requirements, labels=None, taints=(), startup_taints=(), **spec):
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    inner = {"nodeClassRef": reference, "requirements": requirements, "taints": taints, "startupTaints": startup_taints}
    return manifest("NodePool", name, spec={"template": {"metadata": {"labels": labels or {}}, "spec": inner}, **spec})


def container(cpu, name="app", *, requests=None, **fields):
    return {"name": name, "image": "pause", "resources": {"requests": {"cpu": cpu} | (requests or {})}, **fields}


def pod_spec(cpu="1", *, requests=None, ports=(), **spec):
    ports = [{"containerPort": 80, **(port if isinstance(port, dict) else {"hostPort": port})} for port in ports]
    return {"containers": [container(cpu, requests=requests, ports=ports)], **spec}


def pods(name, count=1, cpu="1", *, labels=None, metadata=None, status=None, **spec):
    meta = {"labels": {"app": name} | (labels or {})} | (metadata or {})
    return [manifest("Pod", f"{name}-{i}", meta, spec=pod_spec(cpu, **spec), status=status or {}) for i in range(count)]


def daemon_set(name, cpu="100m", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(cpu, **spec)}
    return manifest("DaemonSet", name, spec={"template": template})


def node(name, cpu=4, zone="a", *, labels=None, taints=(), allocatable=None, **spec):
    labels = {names.HOSTNAME: name} | ({names.ZONE: zone} if zone else {}) | (labels or {})
    size = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"} | (allocatable or {})
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    return manifest("Node", name, {"labels": labels}, spec={"taints": list(taints), **spec}, status=status)


def member(name, type_name="m.4", *, labels=None, **options):
    """A running node of pool `general`."""
    own = {names.NODE_POOL: "general", names.INSTANCE_TYPE: type_name, names.CAPACITY_TYPE: "on-demand"}
    own |= {names.REGISTERED: "true", names.INITIALIZED: "true"}
    return node(name, int(type_name[2:]), labels=own | (labels or {}), providerID=name, **options)


def claim(name, offering="m.4/a/on-demand", *, status=None, **spec):
    meta = {"labels": {names.NODE_POOL: "general"}, "annotations": {names.PLANNED_OFFERING: offering}}
    return manifest("NodeClaim", name, meta, spec=pool()["spec"]["template"]["spec"] | spec, status=status or {})


def term(app, key=names.HOSTNAME, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def any_of(*expressions):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in expressions]}}}


def spread(app, key=names.ZONE, skew=1, **fields):
    return [{"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", **term(app, key), **fields}]


def flatten(manifests):
    return [each for item in manifests for each in (item if isinstance(item, list) else [item])]


def typed(body):
    return msgspec.convert(body, KINDS[body["kind"]].struct)


def cluster_of(*manifests, types=TYPES, catalog=None, **settings):
    """A cluster with pool `general`, unless the manifests have pools."""
    bodies = flatten(manifests)
    if not any(body["kind"] == "NodePool" for body in bodies):
        bodies.append(pool())
    cluster = Cluster(settings=Settings(**settings))
    catalog = ClassCatalog({each.name: each for each in types}, well_known_keys=(CPUS, FAMILY), **(catalog or {}))
    cluster.set_catalog(CLASS_KEY, catalog)
    cluster.add_all(map(typed, bodies))
    return cluster


def plan_for(cluster):
    reserved = {row.key for row in cluster.reserved.rows()}
    placer, rows = Placer(cluster), [row for row in cluster.provisionable() if row.key not in reserved]
    plan = placer.place(rows)
    return msgspec.structs.replace(plan, lower_bound=placer.lower_bound(plan, rows))


def plan_of(*manifests, **options):
    return plan_for(cluster_of(*manifests, **options))


def reserve(cluster, host_id, *pod_names):
    for name in pod_names:
        row = cluster.pending[f"default/{name}"]
        cluster.reserved.add(host_id, row, cluster.classes[row.class_id])


def types_of(plan):
    assert not plan.unplaced, plan.unplaced
    return sorted(node.instance_type for node in plan.nodes)


def zones_of(plan, app=""):
    """Pods on new nodes, by zone."""
    return Counter(node.zone for node in plan.nodes for key in node.pods if key.startswith(f"default/{app}"))


def reason_of(plan):
    (unplaced,) = plan.unplaced
    return unplaced.reason


def listed(node, key):
    """The values that a planned node's claim allows for a key."""
    (entry,) = (each for each in node.requirements if each.key == key)
    return set(entry.values)


def bound_volume(name, *alternatives, modes=(), **source):
    required = {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in alternatives]}
    spec = (source or {"csi": {"driver": "ebs.csi.aws.com"}}) | (
        {"nodeAffinity": {"required": required}} if alternatives else {}
    )
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    asked = {"volumeName": name, "accessModes": modes}
    return [
        manifest("PersistentVolume", name, spec=spec),
        manifest("PersistentVolumeClaim", name, meta, spec=asked, status={"phase": "Bound"}),
    ]


def uses(*claim_names):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claim_names]
