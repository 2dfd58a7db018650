"""Each filter of the model against kube-scheduler itself, which must let a pod onto the same nodes.

One control plane holds a copy of each case for each of its nodes. In a copy, `own-` becomes a prefix that no other has,
and the pod asks for a resource that only the one node offers. Unlike a selector, that leaves spread as it is.

The model is stricter on purpose about a node that lacks a volume's driver, and more lenient about a node that has
published no local volume yet. Those two rules have no case here.
"""

import copy
import json

import pytest

from headrace.core.api import labels as names
from headrace.core.api.kinds import KINDS
from headrace.core.scheduler import Scheduler
from testbed.services.cluster import Cluster
from tests.core.placement import builders
from tests.core.placement.builders import any_of, apart, cluster_of, flatten, manifest, near, need, spread, term, uses

RACK, DRIVER, PIN = "own-rack", "own-disk", "example.com/own-pin"
GPU_TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
ELSEWHERE = {"namespace": "own-other"}
ONE_GIB = {"storage": "1Gi"}


def node(name, rack=None, *, labels=None, **options):
    """It is in a rack and a zone of its own name, unless it is given another rack or, with "", none."""
    racks = {} if rack == "" else {RACK: rack or name}
    return builders.node(f"own-{name}", zone=name, labels=racks | (labels or {}), **options)


def old(app, on, cpu="100m", *, labels=None, **options):
    return builders.pods(
        f"{app}-on-{on}", 1, cpu, labels={"app": app} | (labels or {}), nodeName=f"own-{on}", **options
    )


def new(**options):
    return builders.pods("new", **options)


def persistent_volume(name, reach=None, *, labels=None, mode="ReadWriteOnce", phase="Bound", **spec):
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [reach]}]}}} if reach else {}
    usual = {"csi": {"driver": DRIVER, "volumeHandle": name}, "capacity": ONE_GIB, "accessModes": [mode]}
    meta = {"labels": labels or {}}
    return manifest("PersistentVolume", f"own-{name}", meta, spec=usual | affinity | spec, status={"phase": phase})


def claim(name, meta=None, *, mode="ReadWriteOnce", phase="Pending", **spec):
    spec = {"accessModes": [mode], "resources": {"requests": ONE_GIB}} | spec
    return manifest("PersistentVolumeClaim", name, meta, spec=spec, status={"phase": phase})


def bound(name, reach=None, *, mode="ReadWriteOnce", meta=None, **options):
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}} | (meta or {})
    return [
        persistent_volume(name, reach, mode=mode, **options),
        claim(name, meta, mode=mode, phase="Bound", volumeName=f"own-{name}"),
    ]


def unbound(name, provisioner=DRIVER, binding="WaitForFirstConsumer", **fields):
    storage_class = manifest("StorageClass", "own-class", provisioner=provisioner, volumeBindingMode=binding, **fields)
    return [storage_class, claim(name, storageClassName="own-class")]


def local(on, **spec):
    reach = need(names.HOSTNAME, "In", f"own-{on}")
    return persistent_volume(f"local-{on}", reach, phase="Available", storageClassName="own-class", **spec)


def slots(on, count):
    driver = {"name": DRIVER, "nodeID": on, "allocatable": {"count": count}}
    return manifest("CSINode", f"own-{on}", spec={"drivers": [driver]})


def attachment(volume, on):
    spec = {"attacher": DRIVER, "nodeName": f"own-{on}", "source": {"persistentVolumeName": f"own-{volume}"}}
    return manifest("VolumeAttachment", f"own-{volume}", spec=spec)


def spreading(**fields):
    return {"topologySpreadConstraints": spread("new", RACK, **fields)}


A, B, C = node("a"), node("b"), node("c")
TAINTED = node("b", taints=[GPU_TAINT])
MOUNTING = new(volumes=uses("data"))
# The nodes that the pod named `new` may use, and then the cluster.
CASES = {
    "cpu": ("a", A, B, old("x", "a", "3"), old("x", "b", "3001m"), new()),
    "memory": ("a", A, node("b", allocatable={"memory": "1Gi"}), new(requests={"memory": "1025Mi"})),
    "pod count": ("a", A, node("b", allocatable={"pods": "1"}), old("x", "b"), new()),
    "an init container": ("a", A, node("b", cpu=2), new(initContainers=[builders.container("3", "init")])),
    "a terminating pod keeps its room": ("a", A, B, old("x", "b", "4", metadata=TERMINATING), new()),
    "cordon": ("a", A, node("b", unschedulable=True), new()),
    "a tolerated cordon": (
        "a",
        node("a", unschedulable=True),
        new(tolerations=[{"key": names.CORDON_TAINT.key, "operator": "Exists"}]),
    ),
    "taint effects": (
        "a",
        node("a", taints=[GPU_TAINT | {"effect": "PreferNoSchedule"}]),
        TAINTED,
        node("c", taints=[GPU_TAINT | {"effect": "NoExecute"}]),
        new(),
    ),
    "toleration": ("b", node("a", taints=[GPU_TAINT | {"value": "no"}]), TAINTED, new(tolerations=[GPU_TAINT])),
    "node selector": ("a", A, B, new(nodeSelector={RACK: "a"})),
    "node affinity": (
        "ac",
        node("a", "9"),
        node("b", "8"),
        node("c", ""),
        new(affinity=any_of(need(RACK, "Gt", 8), need(RACK, "DoesNotExist"))),
    ),
    "host port": (
        "a",
        A,
        B,
        C,
        old("x", "a", ports=[{"hostPort": 80, "protocol": "UDP"}]),
        old("x", "b", ports=[80]),
        old("x", "c", ports=[{"hostPort": 80, "hostIP": "10.0.0.1"}]),
        new(ports=[80]),
    ),
    "spread": ("b", A, B, node("c", ""), old("new", "a"), new(**spreading())),
    "spread counts neither terminating pods nor other namespaces": (
        "bc",
        A,
        B,
        C,
        old("new", "a"),
        old("new", "b", metadata=TERMINATING),
        old("new", "c", metadata=ELSEWHERE),
        new(**spreading()),
    ),
    "spread counts a tainted node": ("", A, TAINTED, old("new", "a"), new(**spreading())),
    "spread honours taints": ("a", A, TAINTED, old("new", "a"), new(**spreading(nodeTaintsPolicy="Honor"))),
    "spread honours selectors": ("a", A, B, old("new", "a"), new(nodeSelector={RACK: "a"}, **spreading())),
    "spread ignores selectors": (
        "",
        A,
        B,
        old("new", "a"),
        new(nodeSelector={RACK: "a"}, **spreading(nodeAffinityPolicy="Ignore")),
    ),
    "spread with too few domains": ("", A, old("new", "a"), new(**spreading(minDomains=2))),
    "spread by label keys": (
        "a",
        A,
        B,
        old("new", "a", labels={"revision": "1"}),
        old("new", "b", labels={"revision": "2"}),
        new(labels={"revision": "2"}, **spreading(matchLabelKeys=["revision"])),
    ),
    "affinity": ("ab", A, node("b", "a"), C, old("db", "a"), new(affinity=near(term("db", RACK)))),
    "affinity of the first of its kind": ("a", A, node("b", ""), new(affinity=near(term("new", RACK)))),
    "affinity needs one pod for all terms": (
        "",
        A,
        old("db", "a"),
        old("cache", "a"),
        new(affinity=near(term("db"), term("cache"))),
    ),
    "affinity across namespaces": (
        "a",
        A,
        B,
        old("db", "a", metadata=ELSEWHERE),
        old("db", "b"),
        new(affinity=near(term("db", namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "own-other"}}))),
    ),
    "anti-affinity": ("a", A, B, old("x", "b", metadata=TERMINATING), new(affinity=apart(term("x")))),
    "another pod's anti-affinity": ("a", A, B, node("c", "b"), old("x", "b", affinity=apart(term("new", RACK))), new()),
    "a volume's node affinity": ("a", A, B, bound("data", need(RACK, "In", "a")), MOUNTING),
    "a volume's zone label": ("ac", A, B, C, bound("data", labels={names.ZONE: "a__c"}), MOUNTING),
    "a missing claim": ("", A, MOUNTING),
    "a claim that is being deleted": ("", A, bound("data", meta=TERMINATING), MOUNTING),
    "a claim that should be bound by now": ("", A, unbound("data", binding="Immediate"), MOUNTING),
    "a class's topologies": (
        "a",
        A,
        B,
        unbound("data", allowedTopologies=[{"matchLabelExpressions": [{"key": RACK, "values": ["a"]}]}]),
        MOUNTING,
    ),
    "local volumes": (
        "a",
        A,
        B,
        C,
        unbound("data", "kubernetes.io/no-provisioner"),
        local("a"),
        local("b", capacity={"storage": "1Mi"}),
        local("c", volumeMode="Block"),
        MOUNTING,
    ),
    "a free claim for one pod": ("a", A, bound("data", mode="ReadWriteOncePod"), MOUNTING),
    "a taken claim for one pod": (
        "",
        A,
        B,
        bound("data", mode="ReadWriteOncePod"),
        old("x", "a", volumes=uses("data")),
        MOUNTING,
    ),
    "attach limits": (
        "a",
        A,
        B,
        slots("a", 1),
        slots("b", 1),
        bound("data"),
        bound("logs"),
        old("x", "a", volumes=uses("data")),
        old("x", "b", volumes=uses("logs")),
        MOUNTING,
    ),
    "a volume that is yet to be detached": (
        "a",
        A,
        B,
        slots("a", 1),
        slots("b", 1),
        bound("data"),
        bound("logs"),
        attachment("logs", "b"),
        MOUNTING,
    ),
}


def path_of(body):
    kind, namespace = KINDS[body["kind"]], body["metadata"].get("namespace")
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{kind.plural}/{body['metadata']['name']}"


class Copy:
    """A case in the control plane, with its pod held to one node."""

    def __init__(self, api, prefix, manifests, node_name):
        self._api, self._node_name = api, f"{prefix}-{node_name}"
        bodies = [manifest("Namespace", name) for name in ("own-main", "own-other")]
        for body in map(copy.deepcopy, flatten(manifests)):
            meta = body["metadata"]
            if meta.get("namespace") == "default":
                meta["namespace"] = "own-main"
            if (body["kind"], meta["name"]) == ("Node", f"own-{node_name}"):
                body["status"]["allocatable"][PIN] = "1"
            if meta["name"] == "new-0":
                body["spec"]["containers"][0]["resources"]["limits"] = {PIN: "1"}
            bodies.append(body)
        # The model reads what the server stored, with its defaults.
        self._stored = [self._create(body) for body in json.loads(json.dumps(bodies).replace("own-", f"{prefix}-"))]

    def _create(self, body):
        path = path_of(body)
        is_terminating = body["metadata"].pop("deletionTimestamp", None)
        stored = self._api.call("POST", path.rpartition("/")[0], body)
        if body["kind"].startswith("PersistentVolume"):
            stored = self._api.call("PATCH", f"{path}/status", {"status": body["status"]})
        return self._api.call("DELETE", path) if is_terminating else stored

    def model_allows(self):
        cluster = cluster_of(*self._stored)
        (row,) = cluster.pending.values()
        scheduler, pod_class = Scheduler(cluster), cluster.classes[row.class_id]
        allows = scheduler.why_not(pod_class, self._node_name) is None
        assert allows == bool(scheduler.feasible(pod_class))
        return allows

    def kube_scheduler_allows(self):
        return self._api.processes["kube-scheduler"].wait_until(self._verdict, "a verdict") == "allowed"

    def _verdict(self):
        for body in (self._api.get(path_of(each)) for each in self._stored):
            meta, spec = body["metadata"], body.get("spec", {})
            if meta["name"] == "new-0":
                if any(each.get("reason") == "Unschedulable" for each in body["status"].get("conditions", ())):
                    return "refused"
                if "nodeName" in spec:
                    return "allowed"
            # With an unbound claim it asks for the volume first, and no controller here will answer.
            if "claimRef" in spec or names.SELECTED_NODE in meta.get("annotations", {}):
                return "allowed"
        return None


@pytest.fixture(scope="module")
def copies(services_bin, tmp_path_factory):
    """By case and by node. kube-scheduler starts last, so that it judges no pod on half of its cluster."""
    untainted = ["--disable-admission-plugins=TaintNodesByCondition"]
    with Cluster(tmp_path_factory.mktemp("filters"), controllers=False, apiserver_flags=untainted) as api:
        made = {}
        for number, (case, (_, *manifests)) in enumerate(CASES.items()):
            nodes = [each["metadata"]["name"][-1] for each in flatten(manifests) if each["kind"] == "Node"]
            made[case] = {name: Copy(api, f"case{number}{name}", manifests, name) for name in nodes}
        api.start_scheduler()
        yield made


@pytest.mark.parametrize("case", CASES)
def test_the_model_and_kube_scheduler_allow_the_same_nodes(copies, case):
    expected = set(CASES[case][0])
    assert {name for name, each in copies[case].items() if each.kube_scheduler_allows()} == expected
    assert {name for name, each in copies[case].items() if each.model_allows()} == expected
