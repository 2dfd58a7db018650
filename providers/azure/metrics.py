"""Counts of VM creations, under the names that Karpenter's Azure provider uses."""

from typing import Literal

from prometheus_client import Counter

from headrace.core.api.meta import Json
from headrace.providers.azure import vm as vms
from headrace.providers.azure.arm import POOL_TAG

_LABELS = ("image", "size", "zone", "capacity_type", "nodepool")
_STARTED = Counter("karpenter_instance_vm_create_start", "Requests for a VM.", _LABELS)
_FAILED = Counter("karpenter_instance_vm_create_failure", "VMs that were not made.", (*_LABELS, "phase", "error_code"))


def count_start(vm: Json) -> None:
    _STARTED.labels(*_labels(vm)).inc()


def count_failure(vm: Json, phase: Literal["sync", "async"], code: str) -> None:
    _FAILED.labels(*_labels(vm), phase, code or "UnknownError").inc()


def _labels(vm: Json) -> tuple[str, ...]:
    pool = vms.tags_of(vm).get(POOL_TAG, "")
    return vms.image_of(vm), vms.size_name_of(vm), vms.zone_of(vm), vms.capacity_type_of(vm), pool
