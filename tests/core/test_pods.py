import msgspec
import pytest

from headrace.core.api.pod import Pod
from headrace.core.model.pods import classify, row_of
from headrace.core.state.cluster import Cluster


def container(cpu, name="app", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}} | fields


def pod(status=None, meta=None, **spec):
    body = {"metadata": {"name": "p", "namespace": "default"} | (meta or {}), "spec": spec, "status": status or {}}
    return msgspec.convert(body, Pod)


SIDECAR = container("1", "sidecar", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [SIDECAR, container("2", "init")], "containers": [container("1500m")]}, 3000),
        ({"initContainers": [container("2", "init"), SIDECAR], "containers": [container("1500m")]}, 2500),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}, 3250),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2000),
    ],
    ids=["init after a sidecar", "init before a sidecar", "pod level and overhead", "limits only"],
)
def test_requests(spec, millicores):
    assert classify(pod(**spec), {}).requests == {"cpu": millicores, "pods": 1}


@pytest.mark.parametrize(
    ("wanted", "reason", "millicores"), [("4", "Deferred", 4000), ("4", "Infeasible", 2000), ("1", "", 2000)]
)
def test_a_resize_in_place_counts_the_larger_size(wanted, reason, millicores):
    status = {
        "containerStatuses": [container("2")],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert classify(pod(status, containers=[container(wanted)]), {}).requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("wanted", "reason", "millicores"), [("4", "Deferred", 4000), ("4", "Infeasible", 2000), ("1", "", 2000)]
)
def test_so_does_a_resize_of_the_pod_as_a_whole(wanted, reason, millicores):
    status = {
        "resources": {"requests": {"cpu": "2"}},
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    resized = pod(status, containers=[container("500m")], resources={"requests": {"cpu": wanted}})
    assert classify(resized, {}).requests["cpu"] == millicores


def test_a_running_pod_and_its_pending_successor_share_a_class():
    running = pod(
        {"containerStatuses": [container("1")]},
        containers=[container("1")],
        nodeName="a",
        volumes=[{"name": "token-x"}],
    )
    pending = pod(meta={"name": "q"}, containers=[container("1")], volumes=[{"name": "token-y"}])
    assert classify(running, {}).id == classify(pending, {}).id


def test_a_daemon_set_has_one_class_however_many_nodes():
    def daemon(node):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
        return pod(meta={"ownerReferences": [{"kind": "DaemonSet", "name": "agent"}]}, affinity=affinity)

    pod_class = classify(daemon("a"), {})
    assert classify(daemon("b"), {}).id == pod_class.id
    assert row_of(daemon("b"), pod_class.id).target_node == "b"


def test_a_snapshot_does_not_see_later_changes():
    cluster = Cluster()
    cluster.add_all([pod(containers=[container("1")], nodeName="a")])
    snapshot = cluster.snapshot()
    cluster.add_all([pod(meta={"name": "q"}, containers=[container("1")], nodeName="a")])
    cluster.remove_pod(cluster.bound.load("a").pods["default/p"])
    assert list(snapshot.bound.load("a").pods) == ["default/p"]
    assert list(cluster.bound.load("a").pods) == ["default/q"]
    assert snapshot.bound.load("a").requested == {"cpu": 1000, "pods": 1}
