"""What one more pod of a template would be like, once admitted and given its volumes."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from headrace.core.api.pod import PersistentVolumeClaimSpec, PodSpec, PodTemplateSpec
from headrace.core.api.storage import PersistentVolumeClaim, StorageClass
from headrace.core.api.workloads import Deployment, ReplicaSet, StatefulSet
from headrace.core.base.quantity import Resources, max_into
from headrace.core.model.pods import PodClass, pod_requests
from headrace.core.model.selectors import selects
from headrace.core.state.cluster import Cluster
from headrace.core.state.daemons import newest_ms

Workload = Deployment | ReplicaSet | StatefulSet


class Likeness(NamedTuple):
    labels: dict[str, str]
    # Its volumes are the claims that it would share with other pods.
    spec: PodSpec
    requests: Resources
    # What it would get a claim of its own for. Each names a StorageClass that exists.
    claims: tuple[PersistentVolumeClaimSpec, ...]


def likeness(cluster: Cluster, namespace: str, template: PodTemplateSpec, workload: Workload | None) -> Likeness:
    """Only a pod shows what admission adds, such as a sidecar or a LimitRange's defaults, so the newest is asked."""
    spec, requests, existing = template.spec, pod_requests(template.spec), cluster.of(PersistentVolumeClaim)
    own = [each.ephemeral.volume_claim_template.spec for each in spec.volumes if each.ephemeral]
    if workload and (pod := _newest_pod(cluster, workload)):
        max_into(requests, pod.requests)
        spec = replace(
            spec,
            node_selector=pod.spec.node_selector | spec.node_selector,
            tolerations=tuple(dict.fromkeys((*spec.tolerations, *pod.spec.tolerations))),
            priority=pod.spec.priority,
        )
        named = {each.name for each in spec.volumes}
        # The rest come from a StatefulSet's volumeClaimTemplates.
        keys = (key for each, key in zip(pod.spec.volumes, pod.volume_claims, strict=True) if each.name not in named)
        own += [existing[key].spec for key in keys if key in existing and isinstance(workload, StatefulSet)]
    sources = ((each, each.persistent_volume_claim) for each in spec.volumes)
    found = ((each, existing.get(f"{namespace}/{source.claim_name}")) for each, source in sources if source)
    shared = tuple(each for each, claim in found if claim and "ReadWriteOncePod" not in claim.spec.access_modes)
    spec = replace(spec, volumes=shared, scheduling_gates=())
    return Likeness(template.metadata.labels, spec, requests, tuple(_with_classes(cluster, own)))


def _newest_pod(cluster: Cluster, workload: Workload) -> PodClass | None:
    def is_own(pod: PodClass) -> bool:
        name = pod.owner.name if pod.owner and pod.namespace == workload.metadata.namespace else ""
        # A Deployment names its ReplicaSets after itself, with a hash at the end.
        is_named = workload.name in (name, name.rpartition("-")[0])
        return is_named and pod.owner_kind != "CapacityBuffer" and selects(workload.spec.selector, pod.labels)

    own = {pod.id: pod for pod in cluster.classes.values() if is_own(pod)}
    ages = [(newest_ms(cluster, pod), pod.id) for pod in own.values() if pod.id in cluster.bound.places]
    ages += [(row.created_ms, row.class_id) for row in cluster.pending.values() if row.class_id in own]
    return own[max(ages)[1]] if ages else None


def _with_classes(cluster: Cluster, claims: list[PersistentVolumeClaimSpec]) -> Iterator[PersistentVolumeClaimSpec]:
    classes = cluster.of(StorageClass)
    defaults = ((each.metadata.creation_timestamp or "", name) for name, each in classes.items() if each.is_default)
    default = max(defaults, default=("", ""))[1]
    for claim in claims:
        if (name := default if claim.storage_class_name is None else claim.storage_class_name) in classes:
            yield replace(claim, storage_class_name=name, volume_name="")
