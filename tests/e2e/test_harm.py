"""Steering and collection on a real control plane that adds labels at binding, as Kubernetes does from 1.35."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from headrace.core.api import labels as names
from headrace.providers.simulated.ledger import Ledger
from testbed.manifests import NODE_CLASS, deployment, disruption_budget, pool, priority_class
from testbed.services.cluster import CRDS
from tests.core.controllers.looking import condition, is_open, name_of
from tests.core.disruption.watching import is_tainted
from tests.e2e.test_disruption import NEW_TEMPLATE, RUN

GATES = {"PodTopologyLabelsAdmission": True}
SMALL = ["m5.xlarge"]


class Site:
    """A control plane and its controller. Each story uses one name for its pool and its workload."""

    def __init__(self, cluster, start_headrace, folder, log="log"):
        self.cluster = cluster
        cluster.apply(CRDS)
        cluster.apply(NODE_CLASS)
        environment = {"KUBECONFIG": cluster.kubeconfig, "HEADRACE_SIMULATED_CLOUD": folder / "cloud.sqlite"}
        self.headrace = start_headrace(*RUN, "--data-dir", folder / log, env=environment)

    def until(self, check, what):
        return self.headrace.wait_until(check, what, interval=0.3, timeout=180)

    def run(self, name, replicas, *, on=None, pod=None, **options):
        selector = {"nodeSelector": {names.NODE_POOL: on or name}}
        self.cluster.apply(deployment(name, replicas, pod=selector | (pod or {}), **options))

    def settle(self, name, replicas):
        self.until(lambda: len(self.ready(name)) == replicas and all(map(is_open, self.nodes(name))), f"{name} to run")

    def nodes(self, name):
        return self.cluster.items(f"/api/v1/nodes?labelSelector={names.NODE_POOL}={name}")

    def node_names(self, name):
        return set(map(name_of, self.nodes(name)))

    def pods(self, name):
        return self.cluster.items(f"/api/v1/namespaces/default/pods?labelSelector=app={name}")

    def ready(self, name):
        pods = (pod for pod in self.pods(name) if "deletionTimestamp" not in pod["metadata"])
        return {name_of(pod) for pod in pods if condition(pod, "Ready").get("status") == "True"}

    def events(self, reason, prefix=""):
        found = self.cluster.items(f"/api/v1/events?fieldSelector=reason={reason}")
        return [each for each in found if each["involvedObject"]["name"].startswith(prefix)]

    def patch(self, kind, name, patch):
        self.cluster.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(patch))

    def tell(self, *stories):
        with ThreadPoolExecutor(len(stories)) as threads:
            list(threads.map(lambda story: story(self), stories))
        assert self.headrace.stop() == 0 and "Traceback" not in self.headrace.output()


@pytest.fixture
def site(start_cluster, start_headrace, tmp_path):
    return Site(start_cluster(feature_gates=GATES), start_headrace, tmp_path)


def half_empty_nodes(site, name, nodes):
    """Each keeps one small pod, with consolidation still off."""
    site.cluster.apply(pool(name, types=SMALL, disruption={"consolidateAfter": "Never"}))
    for count in range(1, nodes + 1):
        site.run(f"{name}-filler", count, on=name, cpu="2900m")
        site.until(lambda count=count: len(site.ready(f"{name}-filler")) == count, "a node")
        site.run(name, count, cpu="900m")
        site.settle(name, count)
    site.cluster.kubectl("delete", "deployment", f"{name}-filler")


def a_merge_knows_its_successors_and_closes_no_node_in_use(site):
    half_empty_nodes(site, "merge", 3)
    assert all(names.ZONE in pod["metadata"]["labels"] for pod in site.pods("merge"))
    before = site.node_names("merge")
    site.patch("nodepool", "merge", {"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]}}})

    def has_merged():
        nodes = site.nodes("merge")
        assert all(map(is_open, nodes)) and set(map(name_of, nodes)) <= before
        return len(nodes) == 1 and len(site.ready("merge")) == 3

    site.until(has_merged, "one node")
    assert len(site.events("Evicted", "merge-")) == 2


def a_persons_cordon_outlasts_a_move(site):
    half_empty_nodes(site, "cordon", 3)
    site.cluster.apply(disruption_budget("cordon", maxUnavailable=1))
    site.patch("nodepool", "cordon", {"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]}}})
    site.until(lambda: any(map(is_tainted, site.nodes("cordon"))), "the move")
    others = [name_of(node) for node in site.nodes("cordon") if not is_tainted(node)]
    site.cluster.kubectl("cordon", *others)
    site.cluster.kubectl("annotate", "nodepool", "cordon", "headrace.dev/paused=maintenance")
    site.until(lambda: len(site.ready("cordon")) == 3 and not any(map(is_tainted, site.nodes("cordon"))), "the undo")
    left = [node for node in site.nodes("cordon") if name_of(node) in others]
    assert left and all(node["spec"].get("unschedulable") for node in left)
    assert not any(names.HELD_UNTIL in node["metadata"]["annotations"] for node in left)


def a_pod_that_a_node_needs_in_order_to_start_is_not_kept_out(site):
    taint = {"key": "readiness.k8s.io/mesh", "effect": "NoSchedule"}
    site.cluster.apply(pool("mesh", types=SMALL, node={"taints": [taint]}))
    site.run("mesh", 1, pod={"tolerations": [{"key": taint["key"], "operator": "Exists"}]})
    site.until(lambda: site.ready("mesh"), "the pod that would lift the taint")
    (node,) = site.nodes("mesh")
    assert names.INITIALIZED not in node["metadata"]["labels"]
    site.until(lambda: "Headrace bound" in str(site.events("Scheduled", "mesh-")), "its event")


def test_steering_spares_nodes_in_use_and_nodes_that_start(site):
    site.tell(
        a_merge_knows_its_successors_and_closes_no_node_in_use,
        a_persons_cordon_outlasts_a_move,
        a_pod_that_a_node_needs_in_order_to_start_is_not_kept_out,
    )


def a_moved_pod_preempts_nothing(site):
    either = {"key": names.NODE_POOL, "operator": "In", "values": ["urgent", "batch"]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [either]}]}
    }
    site.cluster.apply(pool("urgent", types=SMALL, weight=10))
    spec = {"priorityClassName": "high", "affinity": {"nodeAffinity": required}}
    site.cluster.apply(deployment("urgent", 1, cpu="3", strategy={"type": "Recreate"}, pod=spec))
    site.settle("urgent", 1)
    site.cluster.apply(pool("batch", types=SMALL), disruption_budget("batch", maxUnavailable=0))
    site.run("batch", 3, annotations={names.DO_NOT_DISRUPT: "true"})
    site.settle("batch", 3)
    before, protected = site.node_names("urgent"), site.ready("batch")
    site.patch("nodepool", "urgent", NEW_TEMPLATE)
    site.until(lambda: not before & site.node_names("urgent") and site.ready("urgent"), "the drift")
    assert site.ready("batch") == protected and not site.events("Preempted", "batch-")


def a_nominated_pod_keeps_its_node(site):
    site.cluster.apply(pool("nominee", types=SMALL, limits={"cpu": "4"}))
    slow = {"simulated.headrace.dev/stop-after": "45s"}
    site.run("victim", 1, on="nominee", cpu="3", labels=slow, pod={"terminationGracePeriodSeconds": 60})
    site.until(lambda: site.ready("victim") and all(map(is_open, site.nodes("nominee"))), "the victim")
    before = site.node_names("nominee")
    site.run("nominee", 1, cpu="3", pod={"priorityClassName": "high"})
    site.until(lambda: site.ready("nominee"), "the preemptor")
    assert site.node_names("nominee") == before and not any(map(is_tainted, site.nodes("nominee")))


def a_pod_whose_volume_is_being_made_keeps_its_room(site):
    storage = {"provisioner": "example.com/absent", "volumeBindingMode": "WaitForFirstConsumer"}
    claim = {
        "storageClassName": "slow",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    site.cluster.apply(
        pool("assumed", types=SMALL),
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "slow"}} | storage,
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
    )
    site.run("assumed", 1, cpu="3", pod={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})
    path = "/api/v1/namespaces/default/persistentvolumeclaims/data"
    selected = site.until(
        lambda: site.cluster.get(path)["metadata"].get("annotations", {}).get(names.SELECTED_NODE), "a node"
    )
    site.run("later", 1, on="assumed", cpu="3")
    site.until(lambda: site.ready("later"), "the later pod")
    assert site.pods("later")[0]["spec"]["nodeName"] != selected and selected in site.node_names("assumed")


def test_steering_causes_no_preemption_and_leaves_promised_room_alone(site):
    site.cluster.apply(priority_class("high", 1000))
    site.tell(
        a_moved_pod_preempts_nothing, a_nominated_pod_keeps_its_node, a_pod_whose_volume_is_being_made_keeps_its_room
    )


def refuse(site, name, operation, resource, allowed):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    validation = {"expression": allowed, "message": f"the {name} policy says no"}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    site.cluster.apply(
        common
        | {
            "kind": "ValidatingAdmissionPolicy",
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]},
        },
        common
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": name, "validationActions": ["Deny"]}},
    )


@pytest.mark.parametrize(
    ("what", "operation", "resource", "allowed"),
    [
        ("cordon", "UPDATE", "nodes", "!has(object.spec.unschedulable) || !object.spec.unschedulable"),
        ("binding", "CREATE", "pods/binding", "false"),
    ],
    ids=["cordon", "binding"],
)
def test_steering_that_is_refused_says_who_refused_and_the_pods_still_run(site, what, operation, resource, allowed):
    refuse(site, what, operation, resource, allowed)
    site.cluster.apply(pool("web", types=SMALL))
    site.run("web", 2)
    site.until(lambda: f"the {what} policy says no" in str(site.events(f"{what.title()}Refused")), "the event")
    site.until(lambda: all(map(is_open, site.nodes("web"))), "an open node")
    if what == "binding":
        # Here kube-scheduler has the same identity, and so is refused too.
        site.cluster.kubectl("delete", "validatingadmissionpolicybinding", what)
    site.settle("web", 2)
    assert len(site.cluster.items("/apis/karpenter.sh/v1/nodeclaims")) == 1


def test_a_fleet_outlasts_a_wrong_kubeconfig_and_an_uninstall(
    site, start_cluster, start_headrace, run_headrace, tmp_path
):
    site.cluster.apply(pool("web", types=SMALL))
    site.run("web", 2, cpu="3")
    site.settle("web", 2)
    nodes, pods = site.node_names("web"), site.ready("web")
    assert site.headrace.stop() == 0
    run_headrace("detach", "--kubeconfig", site.cluster.kubeconfig)
    site.cluster.kubectl("delete", "nodeclaims", "--all")

    with closing(Ledger(tmp_path / "cloud.sqlite")) as ledger:
        # It lists the same instances, at the same pace as the one that adopts them.
        stranger = Site(start_cluster(controllers=False), start_headrace, tmp_path, log="stranger")
        stranger.cluster.apply(pool("web", types=SMALL))
        site.headrace.start()

        def adopted():
            claims = site.cluster.items("/apis/karpenter.sh/v1/nodeclaims")
            return {each["status"]["nodeName"] for each in claims if condition(each, "Ready").get("status") == "True"}

        site.until(lambda: adopted() == nodes, "new claims")
        assert stranger.headrace.stop() == 0
        assert [record.ends_ms for record in ledger.records] == [None, None]
    assert site.ready("web") == pods
