"""The `details` of the decisions that Headrace's own tools read. A decision holds them as a dict, without defaults."""

from msgspec import UNSET, Struct, UnsetType


class Details(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """What a decision of any type may have."""

    # The id of the `disrupt` decision that it follows from.
    move: str = ""
    # Set when there are more pods than the decision lists.
    pod_count: int | None = None


class PricedType(Struct, frozen=True, rename="camel"):
    instance_type: str
    hourly_price: float


class LaunchDetails(Details, frozen=True, kw_only=True):
    instance_type: str
    zone: str
    capacity_type: str
    hourly_price: float
    requests: dict[str, str | int | float]
    runners_up: list[PricedType]
    # Of the placer's whole plan, if the launch is part of one.
    plan_hourly_cost: float | None = None
    plan_lower_bound: float | UnsetType | None = UNSET
    plan_nodes: int = 0
    # Of a static pool.
    replicas: int | None = None


class MoveDetails(Details, frozen=True, kw_only=True):
    cause: str
    sources: list[str]
    replacements: list[PricedType]
    destinations: list[str]
    hourly_savings: float
    evictions: int
    balanced_scores: dict[str, float]
    # 0.1.0 recorded the nodes that it cordoned in place of `steered`.
    steered: bool | None = None
    held: tuple[str, ...] = ()


class RemovalDetails(Details, frozen=True, kw_only=True):
    hourly_price: float | None = None
    instance_type: str | None = None
    consolidation_policy: str = ""
    # Of a repair.
    condition: str = ""
    status: str | None = None
    image_id: str | None = None
