"""Pairs kOps instance groups with their clusters, and converts those that an autoscaler can run."""

from headrace.core.api.problems import choose_from, quote
from headrace.core.clouds.cloud import CloudName
from headrace.tools.convert.fields import Fields
from headrace.tools.convert.kops_aws import convert_aws_group
from headrace.tools.convert.kops_azure import convert_azure_group
from headrace.tools.convert.kops_group import Group
from headrace.tools.manifests.documents import Body

_CLUSTER_LABEL = "kops.k8s.io/cluster"
_KEPT_ROLES = ("Master", "ControlPlane", "Bastion")
_IN_BOOT_DATA = "kubelet containerd hooks fileAssets packages sysctlParameters volumeMounts updatePolicy"
_OF_SCALING_GROUPS = "warmPool suspendProcesses instanceProtection capacityRebalance"
_ADVICE = {
    **{
        f"spec.{name}": "It still applies, through the boot configuration that kOps writes"
        for name in (*_IN_BOOT_DATA.split(), "additionalUserData", "compressUserData")
    },
    **{f"spec.{name}": "It applies only to an Auto Scaling group" for name in _OF_SCALING_GROUPS.split()},
    "spec.mixedInstancesPolicy": "Headrace picks types and capacity by price",
    "spec.spotDurationInMinutes": "The pool uses spot without a fixed duration",
}


def convert_groups(groups: list[Fields], clusters: list[Fields]) -> list[tuple[Fields, Body]]:
    """Each manifest, with the group that it came from."""
    converted = []
    for fields in groups:
        if group := _resolve(fields, clusters):
            group.check_machine_types()
            bodies = convert_aws_group(group) if group.cloud == "aws" else convert_azure_group(group)
            converted += [(fields, body) for body in bodies]
            fields.report_untaken(_ADVICE)
            if not group.managed_by_karpenter:
                noun = "Auto Scaling group" if group.cloud == "aws" else "scale set"
                fix = "Set minSize and maxSize to 0 in kOps once the pool serves, and keep the group for its boot data"
                fields.warn("spec", f"its {noun} keeps running", fix)
    for cluster in clusters:
        if left := [path.removeprefix("spec.") for path in cluster.untaken()]:
            cluster.warn("spec", f"not carried over: {', '.join(left)}", "These stay with kOps")
    return converted


def _resolve(fields: Fields, clusters: list[Fields]) -> Group | None:
    role = fields.take("spec.role", str, "")
    if role in _KEPT_ROLES:
        fields.warn("spec.role", f"a {role} group is not converted", "It stays with kOps")
        return None
    if role not in ("Node", "APIServer"):
        fields.refuse(
            "spec.role", f"{quote(role)} is not a role", choose_from(role, ("Node", "APIServer", *_KEPT_ROLES))
        )
        return None
    cluster = _cluster_of(fields, clusters)
    cloud = _cloud_of(cluster) if cluster else None
    if cluster is None or cloud is None:
        return None
    group = Group(fields, cluster, cloud, "Node" if role == "Node" else "APIServer")
    if cloud == "azure" and role == "APIServer":
        fields.refuse("spec.role", "kOps has no APIServer groups on Azure", "Write Node")
    if group.managed_by_karpenter and (cloud, role) != ("aws", "Node"):
        fields.refuse("spec.manager", "kOps allows Karpenter only for role Node on AWS", "Remove it")
    if not group.managed_by_karpenter and group.sizes == (0, 0):
        # A group is left so once its pool serves.
        problem = "is 0, so applying the pool would remove every node that it has"
        fields.refuse("spec.maxSize", problem, "Write the pool's sizes in this input, or leave the group out")
    return group


def _cluster_of(fields: Fields, clusters: list[Fields]) -> Fields | None:
    name = fields.take("metadata.labels", dict[str, str], {}).get(_CLUSTER_LABEL)
    found = [cluster for cluster in clusters if name in (None, cluster.name)]
    if len(found) == 1:
        return found[0]
    problem = f"the Cluster {quote(name)} is not in the input" if name else "does not name one Cluster in the input"
    fields.refuse(f'metadata.labels["{_CLUSTER_LABEL}"]', problem, "Export both with `kops get all -o yaml`")
    return None


def _cloud_of(cluster: Fields) -> CloudName | None:
    provider = cluster.take("spec.cloudProvider", str | Body, "")
    name = provider if isinstance(provider, str) else next(iter(provider), "")
    if name not in ("aws", "azure"):
        cluster.refuse("spec.cloudProvider", f"Headrace has no provider for {quote(name)}", "Use AWS or Azure")
        return None
    return "aws" if name == "aws" else "azure"
