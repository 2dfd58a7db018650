"""Learns from new nodes how much room their type really has."""

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.node import Node
from headrace.core.base.quantity import format_resources, parse_resources
from headrace.core.base.times import parse_time
from headrace.core.controllers.shared.context import Context
from headrace.core.state.peers import Peers, least, size_shown


def learn_size(ctx: Context, claim: NodeClaim, node: Node) -> None:
    """A node with less room than predicted would strand its pod, and so would each one launched after it has gone."""
    cluster, class_key = ctx.cluster, claim.spec.node_class_ref.key
    catalog, progress = cluster.catalogs.get(class_key), ctx.nodepool.classes.get(class_key)
    kind = catalog.instance_types.get(node.metadata.labels.get(names.INSTANCE_TYPE, "")) if catalog else None
    if kind is None or progress is None or parse_time(claim.metadata.creation_timestamp) < progress.edited_ms:
        return
    key, real = f"{class_key}/{kind.name}", parse_resources(node.status.allocatable)
    known = cluster.learned_allocatable.get(key) or Peers(cluster).size_of(class_key, kind.name)
    shown = size_shown(kind, parse_resources(node.status.capacity), real)
    cluster.learned_allocatable[key] = least((known, shown))
    predicted = kind.allocatable() | known
    if smaller := {resource: amount for resource, amount in shown.items() if amount < predicted[resource]}:
        sizes = ", ".join(f"{resource} {amount}" for resource, amount in format_resources(smaller).items())
        summary = f"{kind.name} has less room than predicted, and counts as {sizes} from now on"
        decision = ctx.decide("learn", "smaller_than_predicted", summary, nodes=[claim.name, node.name])
        ctx.event(claim.ref, "SmallerThanPredicted", summary, warning=True, decision=decision.id)
