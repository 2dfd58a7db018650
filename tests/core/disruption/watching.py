"""Ways to look at disruption in a simulation."""

from headrace.core.api import labels as names
from testbed.manifests import pool
from tests.core.controllers.looking import condition, is_open, name_of

ONE_TYPE = ("m5.xlarge",)


def annotated(manifest, **annotations):
    """Keywords are `headrace.dev` annotations, with `_` for `-`."""
    own = {f"headrace.dev/{key.replace('_', '-')}": value for key, value in annotations.items()}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": own}}


def budgeted(nodes="100%", types=ONE_TYPE, node=None, **disruption):
    return pool(types=types, node=node, disruption={"budgets": [{"nodes": nodes}], **disruption})


def annotate(sim, kind, key, annotation, value):
    sim.world.store.patch(kind, key, {"metadata": {"annotations": {annotation: value}}})


def relabel_template(sim, value):
    """Drifts every node of the pool."""
    sim.world.store.patch("NodePool", "general", {"spec": {"template": {"metadata": {"labels": {"rev": value}}}}})


def node_names(sim):
    return {name_of(node) for node in sim.world.nodes}


def is_tainted(node):
    return any(taint["key"] == names.DISRUPTED_TAINT.key for taint in node["spec"].get("taints") or ())


def is_clean(sim):
    claims = sim.objects("NodeClaim")
    return (
        all(is_open(node) and not is_tainted(node) for node in sim.world.nodes)
        and len(claims) == len(sim.world.nodes)
        and not any(condition(claim, "DisruptionReason") for claim in claims)
    )


def of_type(sim, decision_type):
    return [decision for decision in sim.decisions if decision.type == decision_type]


def most_draining(sim):
    """A list whose one item is the most nodes that have been tainted at once with their instance still running."""
    most = [0]

    def count(*_):
        ending = {c["status"].get("nodeName") for c in sim.objects("NodeClaim") if condition(c, "InstanceTerminating")}
        most[0] = max(most[0], sum(is_tainted(node) and name_of(node) not in ending for node in sim.world.nodes))

    sim.world.store.listeners["Node"].append(count)
    return most
