import pytest

from headrace.core.api.pod import Pod
from headrace.core.model.pods import pod_requests
from headrace.tools.manifests import parse_manifests
from tests.tools.manifests.builders import edited, manifest, pod_spec, text_of, workload


def pods_of(*manifests):
    return {each.key: each for each in parse_manifests(text_of(*manifests)).objects if isinstance(each, Pod)}


def owned(body, kind, name):
    return edited(body, {"metadata.ownerReferences": [{"kind": kind, "name": name, "controller": True}]})


def running(name):
    return edited(manifest("v1", "Pod", name, spec=pod_spec(nodeName="a")), {"metadata.labels.app": "web"})


def test_replicas_share_one_spec():
    first, second = pods_of(edited(workload(replicas=2), {"metadata.namespace": "shop"})).values()
    assert (first.key, second.key, first.metadata.labels) == ("shop/web-0", "shop/web-1", {"app": "web"})
    assert first.spec is second.spec


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (workload(), 1),
        (workload(replicas=0), 0),
        (workload(kind="DaemonSet"), 0),
        (workload(kind="ReplicaSet", replicas=3), 3),
        (workload(kind="Job", parallelism=5), 5),
        (workload(kind="Job", parallelism=5, completions=3), 3),
        (workload(kind="Job", suspend=True), 0),
        (edited(workload(kind="Job", parallelism=5, completions=6), {"status.succeeded": 4}), 2),
        (edited(workload(kind="Job"), {"status.conditions": [{"type": "Failed", "status": "True"}]}), 0),
        (edited(workload(), {"metadata.deletionTimestamp": "2026-01-01T00:00:00Z"}), 0),
    ],
)
def test_how_many_pods_a_workload_stands_for(body, count):
    assert len(pods_of(body)) == count


@pytest.mark.parametrize(
    "others",
    [
        [owned(running("web-5d8-x"), "ReplicaSet", "web-5d8")],
        [owned(running("web-5d8-x"), "ReplicaSet", "old"), owned(workload("old", "ReplicaSet"), "Deployment", "web")],
        [running("web-5d8-x")],
    ],
)
def test_a_workload_whose_pods_are_present_adds_none(others):
    assert list(pods_of(workload(replicas=3), *others)) == ["default/web-5d8-x"]


def test_other_pods_do_not_stand_in_for_a_workload():
    others = [running("canary"), owned(running("web-api-5d8-x"), "ReplicaSet", "web-api-5d8")]
    assert "default/web-0" in pods_of(workload(), *others)


def test_a_deployment_and_its_replica_set_count_once():
    replica_set = owned(workload("web-5d8", "ReplicaSet", replicas=2), "Deployment", "web")
    assert list(pods_of(workload(replicas=2), replica_set)) == ["default/web-0", "default/web-1"]


def test_workloads_of_one_name_keep_all_their_pods():
    assert list(pods_of(workload(), workload(kind="Job"))) == ["default/web-0", "default/web-job-0"]


def test_admission_fills_in_requests_overhead_and_priority():
    spec = {
        "containers": [{"name": "a", "resources": {"limits": {"cpu": 0.5}}}, {"name": "b"}],
        "runtimeClassName": "kata",
        "priorityClassName": "high",
    }
    limits = [{"type": "Container", "default": {"cpu": 4, "memory": 1000}, "defaultRequest": {"cpu": 2}}]
    (pod,) = pods_of(
        workload(pod=spec),
        manifest("v1", "LimitRange", "defaults", spec={"limits": limits}),
        manifest("node.k8s.io/v1", "RuntimeClass", "kata", overhead={"podFixed": {"cpu": "250m"}}),
        manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=7),
    ).values()
    assert (pod_requests(pod.spec), pod.spec.priority) == ({"cpu": 2750, "memory": 2000, "pods": 1}, 7)


def test_a_stateful_set_uses_its_claims_or_gets_new_ones():
    database = workload("db", "StatefulSet", replicas=2, volumeClaimTemplates=[{"metadata": {"name": "data"}}])
    database = edited(database, {"spec.ordinals.start": 1})
    first_claim = manifest("v1", "PersistentVolumeClaim", "data-db-1")
    storage = manifest("storage.k8s.io/v1", "StorageClass", "ebs", volumeBindingMode="WaitForFirstConsumer")
    storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}

    def claims(*manifests):
        return [
            [v.persistent_volume_claim.claim_name for v in pod.spec.volumes] for pod in pods_of(*manifests).values()
        ]

    assert claims(database, first_claim) == [["data-db-1"], []]
    assert claims(database, first_claim, storage) == [["data-db-1"], ["data-db-2"]]
    objects = parse_manifests(text_of(database, first_claim, storage)).objects
    assert [each.spec.storage_class_name for each in objects if each.kind_name == "PersistentVolumeClaim"] == [
        "ebs"
    ] * 2
