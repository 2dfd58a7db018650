"""Compares a node that has registered with what was predicted of it."""

import math
from collections.abc import Iterator

from headrace.core.api import labels as names
from headrace.core.api.meta import find_condition
from headrace.core.api.node import Node
from headrace.core.base.quantity import CPU, MEMORY, PODS, STORAGE, format_amount, parse_resources
from headrace.core.model.instances import Instance
from headrace.core.model.selectors import has_taint
from headrace.tools.checks import Check

_IN_THE_CLASS = "Make kubelet settings in the class's spec.kubelet, since those in user data or the image are not seen"


def differences(node: Node, instance: Instance, predicted_labels: dict[str, str]) -> Iterator[Check]:
    if not has_taint(node.spec.taints, names.UNREGISTERED_TAINT):
        finding = f"it registered without the taint {names.UNREGISTERED_TAINT.key}, so pods may land on it early"
        yield Check("launch", "warning", finding, "Make the class's user data register that taint")
    if node.spec.provider_id != instance.provider_id:
        finding = f"its provider ID is {node.spec.provider_id or 'missing'}, and not {instance.provider_id}"
        yield Check("launch", "failed", finding, "Check that the cloud's controller manager and node manager run")
    # A label that the node lacks is no fault, since the controller adds it. Custom user data may name a real pool.
    for key, value in sorted(node.metadata.labels.items()):
        if key != names.NODE_POOL and predicted_labels.get(key, value) != value:
            finding = f"its label {key} is {value}, and {predicted_labels[key]} was predicted"
            yield Check("launch", "failed", finding, "Unless the user data sets that label, report this")
    # Devices are left out: their plugins do not start on a tainted node.
    capacity, allocatable = parse_resources(node.status.capacity), parse_resources(node.status.allocatable)
    for resource in (CPU, MEMORY, PODS, STORAGE):
        real, predicted = allocatable.get(resource), instance.allocatable.get(resource, 0)
        if real is not None and real < predicted:
            cause, fix = _why_smaller(resource, capacity.get(resource, real), real, instance)
            amounts = f"{_amount(resource, real)} of allocatable {resource}, not {_amount(resource, predicted)}"
            yield Check("launch", "failed", f"it is smaller than predicted, with {amounts}: {cause}", fix)
    if not node.ready:
        ready = find_condition(node.status.conditions, "Ready")
        finding = f"it is not Ready: {(ready.message or ready.reason) if ready else 'it has no such condition'}"
        yield Check("launch", "warning", finding, "Check that the network plugin starts, and tolerates every taint")


def _why_smaller(resource: str, capacity: int, allocatable: int, instance: Instance) -> tuple[str, str]:
    expected = instance.capacity[resource]
    if resource == PODS:
        return "the kubelet has a lower maxPods", _IN_THE_CLASS
    kept, expected_kept = capacity - allocatable, expected - instance.allocatable[resource]
    if kept - expected_kept >= expected - capacity:
        return f"the kubelet reserves {_amount(resource, kept)}, not {_amount(resource, expected_kept)}", _IN_THE_CLASS
    cause = f"the machine has {_amount(resource, capacity)}, not {_amount(resource, expected)}"
    if resource == MEMORY:
        return cause, f"Raise VM_MEMORY_OVERHEAD_PERCENT by {math.ceil(1000 * (1 - capacity / expected)) / 1000}"
    return cause, "Check the class's disks" if resource == STORAGE else "Check the class's CPU options"


def _amount(resource: str, amount: int) -> str:
    return f"{amount // 2**20}Mi" if resource in (MEMORY, STORAGE) else str(format_amount(resource, amount))
