"""A Deployment's pod as the API server sends it, with the fields that Headrace skips, since skipping takes time."""

import json
import time

from headrace.core.base.times import format_time

# The API server gives each pod's token volume its own name, so no two replicas have the same spec.
_TOKEN = "kube-api-access-%(pod)d"
_MOUNTS = [{"name": _TOKEN, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]
_IMAGE = "example.com/app:1.0"
_STEPS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def pod_template(cpu, *, bound=True, ready=False, unschedulable=False, deleting=False):
    """JSON with the fields `pod`, `app` and `node`, for the % operator."""
    at, resources = format_time(time.time_ns() // 1_000_000), {"requests": {"cpu": cpu, "memory": "512Mi"}}
    metadata = _metadata(at) | ({"deletionTimestamp": at, "deletionGracePeriodSeconds": 30} if deleting else {})
    spec = _spec(resources) | ({"nodeName": "node-%(node)d"} if bound else {})
    conditions = [{"type": step, "status": "True"} for step in (*_STEPS * ready, *("PodScheduled",) * bound)]
    conditions += [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}] * unschedulable
    status = {
        "phase": "Running" if ready else "Pending",
        "conditions": [condition | {"lastProbeTime": None, "lastTransitionTime": at} for condition in conditions],
        "qosClass": "Burstable",
    } | ({"startTime": at, "containerStatuses": [_container_status(resources, at)]} if ready else {})
    pod = {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": spec, "status": status}
    return json.dumps(pod, separators=(",", ":")).encode()


def _metadata(at):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app-%(app)d", "uid": "%(app)d", "controller": True}
    return {
        "name": "app-%(app)d-%(pod)d",
        "generateName": "app-%(app)d-",
        "namespace": "default",
        "uid": "00000000-0000-4000-8000-%(pod)012d",
        "resourceVersion": "1",
        "creationTimestamp": at,
        "labels": {"app": "app-%(app)d", "pod-template-hash": "5d59d67564"},
        "annotations": {"prometheus.io/scrape": "true"},
        "ownerReferences": [owner],
        "managedFields": [{"manager": "kubelet", "fieldsV1": {f"f:field-{index}": {} for index in range(130)}}],
    }


def _spec(resources):
    container = {
        "name": "app",
        "image": _IMAGE,
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{index}", "value": "on"} for index in range(5)],
        "resources": resources,
        "volumeMounts": _MOUNTS,
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10},
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    return {
        "volumes": [{"name": _TOKEN, "projected": {"sources": _TOKEN_SOURCES, "defaultMode": 420}}],
        "containers": [container],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
    }


def _container_status(resources, at):
    return {
        "name": "app",
        "state": {"running": {"startedAt": at}},
        "ready": True,
        "restartCount": 0,
        "image": _IMAGE,
        "containerID": "containerd://%(pod)064d",
        "allocatedResources": resources["requests"],
        "resources": resources,
        "volumeMounts": _MOUNTS,
    }
