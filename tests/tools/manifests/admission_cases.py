"""Objects on either side of each admission rule. `validate` and every set of CRDs must judge them alike."""

from tests.providers.aws.builders import class_manifest
from tests.tools.manifests.builders import edited, manifest, pool

CLAIM = manifest("karpenter.sh/v1", "NodeClaim", "one", spec=pool()["spec"]["template"]["spec"])
OVERLAY = manifest("karpenter.sh/v1alpha1", "NodeOverlay", "one", spec={"requirements": [], "price": "0.5"})
BUFFER = manifest(
    "autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "one", spec={"podTemplateRef": {"name": "a"}, "replicas": 1}
)
AKS = manifest("karpenter.azure.com/v1beta1", "AKSNodeClass", "one", spec={})

TEMPLATE = "spec.template.spec"
FIRST = f"{TEMPLATE}.requirements[0]"


def _needs(key, operator="Exists", *values, **more):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {}), **more}


def _budget(**fields):
    return edited(pool(), {"spec.disruption": {"consolidateAfter": "0s", "budgets": [fields]}})


def _pool(path, value):
    return edited(pool(), {path: value})


ACCEPTED = [
    pool(),
    CLAIM,
    OVERLAY,
    BUFFER,
    AKS,
    class_manifest(),
    edited(AKS, {"apiVersion": "karpenter.azure.com/v1alpha2"}),
    _pool("spec.weight", 100),
    _pool("spec.limits", {"cpu": 1000, "memory": "1.5Ti", "nodes": "1e3"}),
    edited(pool(), {"spec.replicas": 0, "spec.limits": {"nodes": 3}}),
    _pool(f"{TEMPLATE}.expireAfter", "Never"),
    _pool(f"{TEMPLATE}.terminationGracePeriod", "1h30m"),
    _pool(f"{TEMPLATE}.taints", [{"key": "a/b", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]),
    _pool(f"{TEMPLATE}.requirements", []),
    _pool(FIRST, _needs("karpenter.k8s.aws/instance-cpu", "Gte", "0")),
    _pool(FIRST, _needs("node-role.kubernetes.io/edge", minValues=50)),
    _pool("spec.template.metadata.labels", {"karpenter.sh/capacity-type": "spot", "team": ""}),
    _budget(nodes="100%", reasons=["Empty"], schedule="0 9 * * mon-fri", duration="8h30m0s"),
    _budget(nodes="0", schedule="@daily", duration="10m"),
    edited(CLAIM, {"spec.requirements[0]": _needs("karpenter.sh/nodepool", "In", "general")}),
    edited(OVERLAY, {"spec.price": None, "spec.priceAdjustment": "-100%", "spec.capacity": {"a.io/b": 1}}),
    edited(BUFFER, {"spec": {"scalableRef": {"kind": "Deployment", "name": "web"}, "percentage": 500}}),
]

# Each with the field that `validate` must name.
REFUSED = [
    (_pool("spec.weight", 0), "spec.weight"),
    (_pool("spec.weight", 101), "spec.weight"),
    (_pool("spec.weight", "5"), "spec.weight"),
    (_pool("spec.replicas", -1), "spec.replicas"),
    (_pool("spec.limits", {"memory": "64GB"}), "spec.limits.memory"),
    (_pool("spec.limts", {}), "spec.limts"),
    (_pool("metadata.name", "My_Pool"), "metadata.name"),
    (edited(pool(), {"spec.replicas": 1, "spec.weight": 1}), "spec.weight"),
    (edited(pool(), {"spec.replicas": 1, "spec.limits": {"cpu": 1}}), "spec.limits.cpu"),
    (_pool(f"{TEMPLATE}.requirements", None), f"{TEMPLATE}.requirements"),
    (_pool(f"{TEMPLATE}.requirements", [_needs("a")] * 101), f"{TEMPLATE}.requirements"),
    (_pool(f"{TEMPLATE}.nodeClassRef.name", ""), f"{TEMPLATE}.nodeClassRef.name"),
    (_pool(f"{TEMPLATE}.nodeClassRef.group", "karpenter.k8s.aws/v1"), f"{TEMPLATE}.nodeClassRef.group"),
    (_pool(f"{TEMPLATE}.expireAfter", "30d"), f"{TEMPLATE}.expireAfter"),
    (_pool(f"{TEMPLATE}.terminationGracePeriod", "Never"), f"{TEMPLATE}.terminationGracePeriod"),
    (_pool(f"{TEMPLATE}.taints", [{"key": "a"}]), f"{TEMPLATE}.taints[0].effect"),
    (_pool(f"{TEMPLATE}.taints", [{"key": "a", "effect": "NoShedule"}]), f"{TEMPLATE}.taints[0].effect"),
    (_pool(f"{TEMPLATE}.startupTaints", [{"key": "a b", "effect": "NoExecute"}]), f"{TEMPLATE}.startupTaints[0].key"),
    (_pool(FIRST, _needs("a", "In")), f"{FIRST}.values"),
    (_pool(FIRST, _needs("a", "in", "b")), f"{FIRST}.operator"),
    (_pool(FIRST, _needs("a", "Gt", 2)), f"{FIRST}.values[0]"),
    (_pool(FIRST, _needs("a", "Gt", "-1")), f"{FIRST}.values"),
    (_pool(FIRST, _needs("a", "Lte", "1", "2")), f"{FIRST}.values"),
    (_pool(FIRST, _needs("a", "In", "b", minValues=2)), f"{FIRST}.values"),
    (_pool(FIRST, _needs("a", minValues=51)), f"{FIRST}.minValues"),
    (_pool(FIRST, _needs("kubernetes.io/hostname")), f"{FIRST}.key"),
    (_pool(FIRST, _needs("karpenter.sh/nodepool")), f"{FIRST}.key"),
    (_pool(FIRST, _needs("team.karpenter.sh/name")), f"{FIRST}.key"),
    (_pool(FIRST, _needs("karpenter.k8s.aws/instance-catgory")), f"{FIRST}.key"),
    (_pool("spec.template.metadata.labels", {"a": "b" * 64}), "spec.template.metadata.labels.a"),
    (
        _pool("spec.template.metadata.labels", {"karpenter.sh/a": "b"}),
        'spec.template.metadata.labels["karpenter.sh/a"]',
    ),
    (_pool("spec.disruption", {"consolidateAfter": "5"}), "spec.disruption.consolidateAfter"),
    (
        _pool("spec.disruption", {"consolidateAfter": "0s", "consolidationPolicy": "WhenUnderutilized"}),
        "spec.disruption.consolidationPolicy",
    ),
    (_budget(nodes="101%"), "spec.disruption.budgets[0].nodes"),
    (_budget(nodes=5), "spec.disruption.budgets[0].nodes"),
    (_budget(reasons=["Expired"]), "spec.disruption.budgets[0].reasons[0]"),
    (_budget(reasons=["Empty", "Empty"]), "spec.disruption.budgets[0].reasons"),
    (_budget(schedule="@daily"), "spec.disruption.budgets[0]"),
    (_budget(schedule="nightly", duration="1h"), "spec.disruption.budgets[0].schedule"),
    (_budget(schedule="@daily", duration="30s"), "spec.disruption.budgets[0].duration"),
    (edited(CLAIM, {"spec.requirements[0]": _needs("kubernetes.io/hostname")}), "spec.requirements[0].key"),
    (edited(OVERLAY, {"spec.priceAdjustment": "+1"}), "spec.price"),
    (edited(OVERLAY, {"spec.price": "-1"}), "spec.price"),
    (edited(OVERLAY, {"spec.price": None, "spec.priceAdjustment": "-101%"}), "spec.priceAdjustment"),
    (edited(OVERLAY, {"spec.capacity": {"cpu": 1}}), "spec.capacity.cpu"),
    (edited(OVERLAY, {"spec.weight": 10001}), "spec.weight"),
    (edited(OVERLAY, {"spec.requirements": [_needs("a", "NotIn")]}), "spec.requirements[0].values"),
    (edited(BUFFER, {"spec.replicas": None}), "spec.podTemplateRef"),
    (edited(BUFFER, {"spec.percentage": -1}), "spec.percentage"),
    (edited(BUFFER, {"spec.scalableRef": {"kind": "Deployment", "name": "web"}}), "spec.scalableRef"),
    (class_manifest(role=None), "spec.role"),
    (class_manifest(amiFamily="Ubuntu"), "spec.amiFamily"),
    (class_manifest(subnetSelectorTerms=[]), "spec.subnetSelectorTerms"),
    (
        class_manifest(blockDeviceMappings=[{"ebs": {"volumeSize": "100GB"}}]),
        "spec.blockDeviceMappings[0].ebs.volumeSize",
    ),
    (edited(AKS, {"spec.maxPods": 9}), "spec.maxPods"),
    (edited(AKS, {"spec.imageFamily": "Ubuntu2404", "spec.fipsMode": "FIPS"}), "spec.fipsMode"),
]
