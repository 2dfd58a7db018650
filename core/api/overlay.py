"""NodeOverlay, `karpenter.sh/v1alpha1`: changes the price or adds to the capacity of matching instance types."""

from functools import lru_cache
from typing import Annotated

import msgspec

from headrace.core.api.devices import SliceSpec
from headrace.core.api.karpenter import MAX_REQUIREMENTS, OPERATORS, REQUIREMENT_RULES
from headrace.core.api.meta import ApiObject, ApiStruct, Condition, Expression, ResourceList
from headrace.core.api.schema import LABEL_KEY, rules

PRICE = r"^[0-9]+(\.[0-9]+)?$"
PRICE_ADJUSTMENT = r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-[0-9]{1,2}(\.[0-9]+)?%|-100%)$"
FIXED_RESOURCES = ["cpu", "memory", "ephemeral-storage", "pods"]
MAX_WEIGHT = 10_000

_Requirement = Annotated[
    Expression, rules(properties={"key": {"pattern": LABEL_KEY, "maxLength": 316}, "operator": {"enum": OPERATORS}})
]
_REQUIREMENTS = rules(
    *REQUIREMENT_RULES,
    ("self.all(r, r.operator != 'NotIn' || (has(r.values) && r.values.size() > 0))", "operator NotIn needs a value"),
    maxItems=MAX_REQUIREMENTS,
)
_CAPACITY = rules((f"{FIXED_RESOURCES}.all(name, !(name in self))", "an overlay can add only extended resources"))
_SPEC = rules(("!(has(self.price) && has(self.priceAdjustment))", "price and priceAdjustment exclude each other"))


class NodeOverlaySpec(ApiStruct, frozen=True, kw_only=True):
    requirements: Annotated[tuple[_Requirement, ...], _REQUIREMENTS]
    price: Annotated[str, rules(pattern=PRICE)] | None = None
    price_adjustment: Annotated[str, rules(pattern=PRICE_ADJUSTMENT)] | None = None
    capacity: Annotated[ResourceList, _CAPACITY] = {}
    weight: Annotated[int, rules(minimum=1, maximum=MAX_WEIGHT)] | None = None


class NodeOverlayStatus(ApiStruct, frozen=True, kw_only=True):
    conditions: tuple[Condition, ...] = ()


class NodeOverlay(ApiObject, frozen=True, kw_only=True, tag="NodeOverlay"):
    spec: Annotated[NodeOverlaySpec, _SPEC]
    status: NodeOverlayStatus = NodeOverlayStatus()


@lru_cache(maxsize=1024)
def declared_devices(annotation: str) -> tuple[SliceSpec, ...]:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(annotation, type=tuple[SliceSpec, ...])
