"""What a pod asks for, with its claims' templates and device classes looked up."""

from typing import NamedTuple

from headrace.core.api.devices import (
    Constraint,
    DeviceClaim,
    DeviceClass,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
)
from headrace.core.base.quantity import QuantityError, parse_millis
from headrace.core.model.pods import PodClass
from headrace.core.state.cluster import Cluster


class ClaimError(Exception):
    """A pod's claims cannot be served anywhere. The message is for its owner."""


class Option(NamedTuple):
    """One way to serve a request."""

    # The names by which a constraint may mean it.
    names: tuple[str, ...]
    selectors: tuple[str, ...]
    # None asks for every device that the selectors match.
    devices: int | None
    # In thousandths.
    capacity: tuple[tuple[str, int], ...]
    admin_access: bool


class Claim(NamedTuple):
    # The key of a ResourceClaim, which pods may share. Empty for a template, from which each pod gets its own.
    key: str
    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Constraint, ...]


def qualified(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def claims_of(cluster: Cluster, pod_class: PodClass) -> tuple[Claim, ...]:
    claims = []
    for entry in pod_class.spec.resource_claims:
        key = f"{pod_class.namespace}/{entry.resource_claim_name or entry.resource_claim_template_name}"
        if entry.resource_claim_name:
            if (claim := cluster.of(ResourceClaim).get(key)) is None or claim.deleting:
                raise ClaimError(f"ResourceClaim {key} does not exist")
            claims.append(_claim(cluster, key, claim.spec.devices))
        elif template := cluster.of(ResourceClaimTemplate).get(key):
            claims.append(_claim(cluster, "", template.spec.spec.devices))
        else:
            raise ClaimError(f"ResourceClaimTemplate {key} does not exist")
    return tuple(claims)


def _claim(cluster: Cluster, key: str, spec: DeviceClaim) -> Claim:
    requests = tuple(
        tuple(_option(cluster, each.name, way) for way in ((each.exactly,) if each.exactly else each.first_available))
        for each in spec.requests
    )
    if not all(requests):
        raise ClaimError("a device request has neither exactly nor firstAvailable")
    return Claim(key, requests, spec.constraints)


def _option(cluster: Cluster, name: str, request: ExactRequest) -> Option:
    if (device_class := cluster.of(DeviceClass).get(request.device_class_name)) is None:
        raise ClaimError(f"DeviceClass {request.device_class_name} does not exist")
    if request.allocation_mode not in ("ExactCount", "All"):
        raise ClaimError(f"device request {name} has the unknown allocationMode {request.allocation_mode}")
    try:
        capacity = tuple(sorted((key, parse_millis(amount)) for key, amount in request.capacity.requests.items()))
    except QuantityError as error:
        raise ClaimError(f"in device request {name}, {error}") from None
    selectors = tuple(each.cel.expression for each in (*device_class.spec.selectors, *request.selectors))
    count = None if request.allocation_mode == "All" else max(1, request.count)
    return Option((name, f"{name}/{request.name}"), selectors, count, capacity, request.admin_access)
