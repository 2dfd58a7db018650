"""Features that act only on objects that the user made. They are on unless a setting turns them off."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from headrace.core.api.buffer import CapacityBuffer
from headrace.core.api.devices import ResourceClaim, ResourceClaimTemplate
from headrace.core.api.karpenter import NodePool
from headrace.core.api.meta import ApiObject
from headrace.core.api.overlay import NodeOverlay
from headrace.core.model.settings import Settings
from headrace.core.whatif.wording import listed

_MOST_NAMED = 20


class Feature(NamedTuple):
    effect: str
    acts_on: Callable[[ApiObject], bool]
    is_on: Callable[[Settings], bool]
    flag_on: str
    flag_off: str


def _gated(gate: str, effect: str, acts_on: Callable[[ApiObject], bool], is_on: Callable[[Settings], bool]) -> Feature:
    return Feature(effect, acts_on, is_on, f"--feature-gates {gate}=true", f"--feature-gates {gate}=false")


_FEATURES = (
    _gated(
        "StaticCapacity",
        "nodes are launched or removed to match `replicas`",
        lambda item: isinstance(item, NodePool) and item.spec.replicas is not None,
        lambda settings: settings.gates.static_capacity,
    ),
    _gated(
        "NodeOverlay",
        "prices and capacities are overlaid",
        lambda item: isinstance(item, NodeOverlay),
        lambda settings: settings.gates.node_overlay,
    ),
    _gated(
        "CapacityBuffer",
        "spare room is bought and kept",
        lambda item: isinstance(item, CapacityBuffer),
        lambda settings: settings.gates.capacity_buffer,
    ),
    Feature(
        "pods that claim devices get nodes, and can be moved",
        lambda item: isinstance(item, ResourceClaim | ResourceClaimTemplate),
        lambda settings: not settings.ignore_dra_requests,
        "--ignore-dra-requests false",
        "--ignore-dra-requests true",
    ),
)


def features_used(objects: Iterable[ApiObject]) -> Iterator[tuple[Feature, str]]:
    """Each with the names of the objects that it acts on."""
    candidates = [item for item in objects if item.kind_name != "Pod"]
    for feature in _FEATURES:
        if names := sorted({f"{item.kind_name} {item.key}" for item in candidates if feature.acts_on(item)}):
            yield feature, listed(names, _MOST_NAMED)


def switched_off(objects: Iterable[ApiObject], settings: Settings) -> list[str]:
    return [
        f"{names}: ignored, since the feature is off. Turn it on with {feature.flag_on}."
        for feature, names in features_used(objects)
        if not feature.is_on(settings)
    ]
