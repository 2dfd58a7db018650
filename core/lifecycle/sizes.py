"""Learns from new nodes how much room their type really has."""

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.node import Node
from headrace.core.quantity import CPU, MEMORY, PODS, STORAGE, format_resources, parse_resources
from headrace.core.step import Step
from headrace.core.times import parse_time


def learn_size(step: Step, claim: NodeClaim, node: Node) -> None:
    """A node with less room than predicted would strand its pod, and so would each one launched after it."""
    cluster, class_key = step.cluster, claim.spec.node_class_ref.key
    catalog, progress = cluster.catalogs.get(class_key), step.memory.classes.get(class_key)
    instance_type = catalog.instance_types.get(node.metadata.labels.get(names.INSTANCE_TYPE, "")) if catalog else None
    if instance_type is None or progress is None or parse_time(claim.metadata.creation_timestamp) < progress.edited_ms:
        return
    key, real = f"{class_key}/{instance_type.name}", parse_resources(node.status.allocatable)
    predicted = parse_resources(claim.status.allocatable) | cluster.learned_allocatable.get(key, {})
    smaller = {r: real[r] for r in (CPU, MEMORY, PODS, STORAGE) if 0 < real.get(r, 0) < predicted.get(r, 0)}
    if smaller:
        cluster.learned_allocatable[key] = cluster.learned_allocatable.get(key, {}) | smaller
        sizes = ", ".join(f"{resource} {amount}" for resource, amount in format_resources(smaller).items())
        summary = f"{instance_type.name} has less room than predicted, and counts as {sizes} from now on"
        decision = step.decide("learn", "smaller_than_predicted", summary, nodes=[claim.name, node.name])
        step.event(claim.ref, "SmallerThanPredicted", summary, warning=True, decision=decision.id)
