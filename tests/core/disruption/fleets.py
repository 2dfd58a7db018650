"""Running clusters for the planners, with made-up instance types."""

from headrace.core.api import labels as names
from headrace.core.base.times import parse_time
from headrace.core.disruption import consolidator
from tests.core.placement import builders
from tests.core.placement.builders import TYPES, kind, manifest, pods

NOW = "2026-01-05T12:00:00Z"
EARLIER = "2026-01-05T10:00:00Z"
RUNNING = {"phase": "Running", "startTime": EARLIER, "conditions": [{"type": "Ready", "status": "True"}]}
# One m.16 costs more than two m.8.
WITH_A_DEAR_TYPE = (*TYPES, kind("m.16", 16, 1.2))


def pool(name="general", *requirements, annotations=None, budgets=({"nodes": "100%"},), limits=None, **disruption):
    body = builders.pool(name, *requirements, disruption={"budgets": budgets, **disruption}, limits=limits or {})
    body["metadata"]["annotations"] = annotations or {}
    return body


def host(
    name,
    cpu=4,
    *,
    zone="a",
    pool="general",
    capacity="on-demand",
    annotations=None,
    conditions=(),
    ready=True,
    last_pod_event=None,
    family="m",
    **spec,
):
    """A node and its claim. Other keywords go into the claim's spec."""
    labels = {names.NODE_POOL: pool, names.INSTANCE_TYPE: f"{family}.{cpu}", names.CAPACITY_TYPE: capacity}
    labels |= {names.REGISTERED: "true", names.INITIALIZED: "true", names.ARCH: "amd64"}
    node = builders.node(name, cpu, zone, labels=labels, providerID=name)
    node["metadata"]["annotations"] = annotations or {}
    node["status"]["conditions"][0]["status"] = str(ready)
    status = {"providerID": name, "conditions": conditions, "lastPodEventTime": last_pod_event}
    meta = {"labels": node["metadata"]["labels"], "creationTimestamp": EARLIER}
    return [
        node,
        manifest("NodeClaim", name, meta, spec=builders.pool()["spec"]["template"]["spec"] | spec, status=status),
    ]


def drifted(name, cpu=4, since=EARLIER, **options):
    condition = {"type": "Drifted", "status": "True", "reason": "AMIDrift", "lastTransitionTime": since}
    return host(name, cpu, conditions=[condition], **options)


def running(app, on, count=1, cpu="1", *, annotations=None, status=RUNNING, **spec):
    owner = {"kind": "ReplicaSet", "name": app, "controller": True}
    meta = {"annotations": annotations or {}, "ownerReferences": [owner]}
    return pods(f"{app}-{on}", count, cpu, labels={"app": app}, metadata=meta, status=status, nodeName=on, **spec)


def protection(app, allowed, name=None, namespace="default", **spec):
    spec = {"selector": {"matchLabels": {"app": app}}} | spec
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return manifest("PodDisruptionBudget", name or app, {"namespace": namespace}, spec=spec, **status)


def fleet(*manifests, at=NOW, **options):
    bodies = builders.flatten(manifests)
    cluster = builders.cluster_of(
        bodies, [] if any(each["kind"] == "NodePool" for each in bodies) else pool(), **options
    )
    cluster.now_ms = parse_time(at)
    return cluster


def review_of(*manifests, **options):
    return consolidator.review(fleet(*manifests, **options))


def moves_of(review):
    return [
        (move.reason, sorted(move.sources), sorted(each.instance_type for each in move.plan.nodes))
        for move in review.moves
    ]


def why(review, host_id):
    return review.refusals[host_id].why
