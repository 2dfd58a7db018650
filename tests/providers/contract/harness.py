"""What a provider supplies to be tested by the contract suite, and what the suite does in the controller's place."""

import itertools
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim

_claim_numbers = itertools.count()


@dataclass
class Harness:
    # A valid class manifest, without status.
    node_class: dict
    # Two small amd64 types on offer, the cheaper first, and a zone that has both.
    instance_types: tuple[str, str]
    zone: str
    # Opens another provider on the same cloud and cluster, as after a restart. The harness closes them.
    open_provider: Callable[[], Awaitable]
    # How many machines of this cluster run, by the cloud's own count.
    count_machines: Callable[[], int]
    # Makes on-demand launches of (instance type, zone) fail for lack of capacity.
    exhaust: Callable[[str, str], None]
    # Starts a machine of another cluster and returns its provider ID. None where the cloud holds one cluster.
    add_foreign_machine: Callable[[], str] | None = None
    # A change to the class's spec that drifts its machines.
    drifting_change: dict | None = None


async def resolve(provider, manifest):
    """Returns the resolution, and the class as the API server would hold it afterwards."""
    metadata = {"uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, manifest["metadata"]["name"])), "generation": 1}
    node_class = manifest | {"metadata": metadata | manifest["metadata"]}
    resolved = await provider.resolve_class(node_class)
    metadata = node_class["metadata"]
    conditions = [
        msgspec.to_builtins(each) | {"observedGeneration": metadata["generation"]} for each in resolved.conditions
    ]
    status = node_class.get("status", {}) | resolved.status | {"conditions": conditions}
    return resolved, node_class | {
        "metadata": metadata | {"annotations": metadata.get("annotations", {}) | resolved.annotations},
        "status": msgspec.json.decode(msgspec.json.encode({k: v for k, v in status.items() if v is not None})),
    }


def new_token():
    return uuid.uuid4().hex


def new_claims(node_class, count=1, *, planned=None, allowed=None, labels=None, **spec):
    """`planned` is `type/zone/capacity-type`, and `allowed` maps label keys to the values that a claim accepts."""
    group, kind, name = node_class["apiVersion"].split("/")[0], node_class["kind"], node_class["metadata"]["name"]
    spec = {
        "nodeClassRef": {"group": group, "kind": kind, "name": name},
        "requirements": [{"key": key, "operator": "In", "values": values} for key, values in (allowed or {}).items()],
        "resources": {"requests": {"cpu": "500m", "pods": 1}},
    } | spec
    metadata = {
        "labels": {names.NODE_POOL: "general", names.class_label(group, kind): name} | (labels or {}),
        "annotations": {names.PLANNED_OFFERING: planned} if planned else {},
    }
    identities = [{"name": f"general-{next(_claim_numbers)}", "uid": str(uuid.uuid4())} for _ in range(count)]
    return [msgspec.convert({"metadata": metadata | each, "spec": spec}, NodeClaim) for each in identities]


def launched(claim, instance, node_name="node"):
    """The claim once the launch is recorded and its node has registered."""
    body = msgspec.to_builtins(claim)
    body["metadata"]["labels"] = instance.labels | claim.metadata.labels
    body["metadata"]["annotations"] = claim.metadata.annotations | instance.annotations
    body["status"] = {"providerID": instance.provider_id, "imageID": instance.image_id, "nodeName": node_name}
    return msgspec.convert(body, NodeClaim)


def ready_node(claim):
    return {
        "metadata": {"name": claim.status.node_name},
        "spec": {"providerID": claim.status.provider_id},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }
