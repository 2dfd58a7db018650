"""How explanations and remedies write lists, amounts and prices."""

from collections.abc import Mapping, Sequence

from headrace.core.base.quantity import CPU, MEMORY, PODS, format_amount

_GIB, _MIB = 2**30, 2**20


def listed(items: Sequence[str], most: int = 3, total: int | None = None) -> str:
    more = (total or len(items)) - len(items[:most])
    return ", ".join(items[:most]) + (f" and {more:,} more" if more else "")


def hourly(dollars: float) -> str:
    return f"${dollars:.4f}/h"


def amount(resource: str, value: int) -> str:
    """As a manifest would give it, rounded for the eye."""
    if resource == CPU:
        return f"{value / 1000:g}"
    if resource == MEMORY or value >= _GIB:
        return f"{round(value / _GIB, 1):g}Gi" if value >= _GIB else f"{round(value / _MIB)}Mi"
    return format_amount(resource, value)


def title_of(resource: str) -> str:
    return "CPU" if resource == CPU else resource


def sizes(resources: Mapping[str, int]) -> str:
    shown = sorted((item for item in resources.items() if item[0] != PODS), key=lambda item: (item[0] != CPU, item[0]))
    return ", ".join(f"{amount(resource, value)} {title_of(resource)}" for resource, value in shown) or "nothing"


def offering(capacity_type: str, instance_type: str, zone: str, price: float) -> str:
    kind = " ".join(filter(None, (capacity_type, instance_type))) or "of an unknown type"
    return kind + (f" in {zone}" if zone else "") + (f" at {hourly(price)}" if price else "")
