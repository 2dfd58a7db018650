"""Small manifests for simulations. A keyword that is not named goes into the spec that it most likely means."""

import json

NODE_CLASS = {
    "apiVersion": "karpenter.k8s.aws/v1",
    "kind": "EC2NodeClass",
    "metadata": {"name": "default"},
    "spec": {
        "role": "node",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": [{"tags": {"cluster": "test"}}],
        "securityGroupSelectorTerms": [{"tags": {"cluster": "test"}}],
    },
}


def as_text(manifests):
    return "\n---\n".join(each if isinstance(each, str) else json.dumps(each) for each in manifests)


def pool(name="general", types=("m5.large", "m5.xlarge", "m5.2xlarge"), capacity=("on-demand",), node=None, **spec):
    """`node` is merged into the template's spec, and other keywords into the pool's."""
    requirements = [
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": list(types)},
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": list(capacity)},
    ]
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    template = {"spec": {"nodeClassRef": reference, "requirements": requirements} | (node or {})}
    return _object("karpenter.sh/v1", "NodePool", name, {"template": template} | spec)


def workload(kind, name, *, cpu="1", memory="256Mi", labels=None, annotations=None, pod=None, **spec):
    """`pod` is merged into the pods' spec, and other keywords into the workload's."""
    container = {"name": "app", "image": "pause", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    template = {
        "metadata": {"labels": {"app": name} | (labels or {}), "annotations": annotations or {}},
        "spec": {"containers": [container]} | (pod or {}),
    }
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    return _object("batch/v1" if kind == "Job" else "apps/v1", kind, name, selector | {"template": template} | spec)


def deployment(name, replicas, **options):
    return workload("Deployment", name, replicas=replicas, **options)


def priority_class(name, value, **fields):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    } | fields


def disruption_budget(app, **spec):
    return _object("policy/v1", "PodDisruptionBudget", app, {"selector": {"matchLabels": {"app": app}}} | spec)


def quota(hard, name="team", **spec):
    return _object("v1", "ResourceQuota", name, {"hard": hard} | spec)


def fixed_node(name, cpu="4", zone="us-east-1a"):
    """A node that no pool manages."""
    size = {"cpu": cpu, "memory": "16Gi", "pods": "110"}
    node = _object("v1", "Node", name, {})
    node["metadata"]["labels"] = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
    return node | {"status": {"capacity": size, "allocatable": size}}


def _object(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
