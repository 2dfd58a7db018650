"""The rules of NodePool, NodeClaim, NodeOverlay and CapacityBuffer, beyond the types of their fields."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from headrace.core.api import karpenter, labels, overlay
from headrace.core.api.buffer import CapacityBuffer
from headrace.core.api.karpenter import Budget, ClaimTemplateSpec, NodeClaim, NodePool, NodeRequirement
from headrace.core.api.meta import Expression, ResourceList
from headrace.core.api.problems import Problem, choose_from, closest, quote, subfield
from headrace.core.api.schema import LABEL_KEY, LABEL_VALUE
from headrace.core.base.quantity import QuantityError, parse_millis
from headrace.core.base.schedules import is_schedule
from headrace.core.base.times import parse_duration
from headrace.core.clouds.registry import CLOUDS

RESTRICTED_DOMAINS = ("karpenter.sh", *(cloud.group for cloud in CLOUDS))
KNOWN_KEYS = labels.WELL_KNOWN.union(
    *((*cloud.well_known_keys, labels.class_label(cloud.group, cloud.class_kind)) for cloud in CLOUDS)
)
_CAPACITY_TYPES = (labels.ON_DEMAND, labels.SPOT, labels.RESERVED)
_NAME_FIX = "Use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def pool_problems(pool: NodePool) -> list[Problem]:
    """What keeps a pool from launching nodes. A bad schedule only stops its disruption; see `schedule_problems`."""
    spec, template = pool.spec, pool.spec.template
    found = [
        *_label_problems("spec.template.metadata.labels", template.metadata.labels),
        *_template_problems("spec.template.spec", template.spec, in_pool=True),
        *_disruption_problems(spec.disruption),
        *_quantity_problems("spec.limits", spec.limits),
        *_range_problems("spec.weight", spec.weight, 1, karpenter.MAX_WEIGHT),
        *_range_problems("spec.replicas", spec.replicas, 0),
    ]
    if spec.replicas is not None:
        if spec.weight is not None:
            found.append(Problem("spec.weight", "a pool with replicas takes no weight", "Remove one of the two"))
        found += [
            Problem(subfield("spec.limits", name), "a pool with replicas can limit only nodes", "Remove this limit")
            for name in spec.limits
            if name != "nodes"
        ]
    return found


def schedule_problems(pool: NodePool) -> list[Problem]:
    fix = (
        'Write five cron fields in UTC, such as "0 9 * * mon-fri" or "0 0 * * sat,sun", with Sunday as 0 and no L or #,'
        f" or one of {' '.join(karpenter.SCHEDULE_WORDS)}"
    )
    return [
        Problem(f"spec.disruption.budgets[{index}].schedule", f"{quote(budget.schedule)} is not a schedule", fix)
        for index, budget in enumerate(pool.spec.disruption.budgets)
        if budget.schedule is not None and not is_schedule(budget.schedule)
    ]


def claim_problems(claim: NodeClaim) -> list[Problem]:
    return [
        *_template_problems("spec", claim.spec, in_pool=False),
        *_quantity_problems("spec.resources.requests", claim.spec.resources.requests),
    ]


def overlay_problems(node_overlay: overlay.NodeOverlay) -> list[Problem]:
    spec = node_overlay.spec
    found = [
        *_requirements_problems("spec.requirements", spec.requirements, in_pool=False),
        *_pattern_problems("spec.price", spec.price, overlay.PRICE, "a price", 'Write dollars an hour, such as "0.25"'),
        *_pattern_problems(
            "spec.priceAdjustment",
            spec.price_adjustment,
            overlay.PRICE_ADJUSTMENT,
            "an adjustment",
            'Write a signed amount or percentage, such as "+0.1" or "-20%", down to "-100%"',
        ),
        *_quantity_problems("spec.capacity", spec.capacity),
        *_range_problems("spec.weight", spec.weight, 1, overlay.MAX_WEIGHT),
        *_device_problems(node_overlay.metadata.annotations.get(labels.DEVICES, "[]")),
    ]
    if spec.price is not None and spec.price_adjustment is not None:
        found.append(Problem("spec.price", "excludes priceAdjustment", "Remove one of the two"))
    found += [
        Problem(f"spec.requirements[{index}].values", "operator NotIn needs a value", "List one, or use Exists")
        for index, each in enumerate(spec.requirements)
        if each.operator == "NotIn" and not each.values
    ]
    found += [
        Problem(subfield("spec.capacity", name), "an overlay can add only extended resources", "Remove it")
        for name in overlay.FIXED_RESOURCES
        if name in spec.capacity
    ]
    return found


def _device_problems(annotation: str) -> Iterator[Problem]:
    path = subfield("metadata.annotations", labels.DEVICES)
    try:
        slices = overlay.declared_devices(annotation)
        for quantity in (quantity for each in slices for quantity in each.quantities()):
            parse_millis(quantity)
    except QuantityError as error:
        yield Problem(path, str(error), error.fix)
    except (msgspec.DecodeError, RecursionError) as error:
        yield Problem(path, str(error), "Write a JSON list of ResourceSlice specs, each with driver and devices")


def buffer_problems(buffer: CapacityBuffer) -> list[Problem]:
    spec = buffer.spec
    found = [
        *_range_problems("spec.replicas", spec.replicas, 0),
        *_range_problems("spec.percentage", spec.percentage, 0),
        *_quantity_problems("spec.limits", spec.limits),
    ]
    if spec.pod_template_ref and spec.scalable_ref:
        found.append(Problem("spec.scalableRef", "excludes podTemplateRef", "Remove one of the two"))
    if spec.pod_template_ref and spec.replicas is None and not spec.limits:
        found.append(Problem("spec.podTemplateRef", "gives a shape but no count", "Set replicas or limits"))
    for path, reference in (("spec.podTemplateRef", spec.pod_template_ref), ("spec.scalableRef", spec.scalable_ref)):
        if reference and not reference.name:
            found.append(Problem(f"{path}.name", "is empty", "Name an object in the buffer's namespace"))
    return found


def is_restricted(key: str) -> bool:
    """Whether only the kubelet or the autoscaler may set this label, so that no pool or pod can ask for it."""
    reserved = any(is_in_domain(key, domain) for domain in RESTRICTED_DOMAINS)
    return key == labels.HOSTNAME or (reserved and key not in KNOWN_KEYS)


def is_in_domain(key: str, domain: str) -> bool:
    return f".{key.partition('/')[0]}".endswith(f".{domain}")


def _template_problems(path: str, spec: ClaimTemplateSpec, *, in_pool: bool) -> Iterator[Problem]:
    yield from _requirements_problems(f"{path}.requirements", spec.requirements, in_pool=in_pool)
    yield from _taint_problems(path, spec)
    yield from _duration_problems(f"{path}.expireAfter", spec.expire_after, never=True)
    yield from _duration_problems(f"{path}.terminationGracePeriod", spec.termination_grace_period, never=False)
    reference = spec.node_class_ref
    for name, value in (("group", reference.group), ("kind", reference.kind), ("name", reference.name)):
        if not value:
            yield Problem(f"{path}.nodeClassRef.{name}", "is empty", f"Write the node class's {name}")
    if "/" in reference.group:
        fix = f"Write {quote(reference.group.partition('/')[0])}"
        yield Problem(f"{path}.nodeClassRef.group", "a group has no version", fix)


def _requirements_problems(
    path: str, requirements: Sequence[NodeRequirement | Expression], *, in_pool: bool
) -> Iterator[Problem]:
    yield from _length_problems(path, len(requirements), karpenter.MAX_REQUIREMENTS)
    for index, requirement in enumerate(requirements):
        at = f"{path}[{index}]"
        yield from _key_problems(f"{at}.key", requirement.key, in_pool=in_pool)
        yield from _choice_problems(f"{at}.operator", requirement.operator, karpenter.OPERATORS)
        min_values = requirement.min_values if isinstance(requirement, NodeRequirement) else None
        yield from _range_problems(f"{at}.minValues", min_values, 1, karpenter.MAX_MIN_VALUES)
        yield from _values_problems(f"{at}.values", requirement, min_values or 1)


def _values_problems(path: str, requirement: NodeRequirement | Expression, min_values: int) -> Iterator[Problem]:
    operator, values = requirement.operator, requirement.values
    if operator in karpenter.BOUND_OPERATORS:
        if len(values) != 1 or not re.fullmatch("[0-9]{1,18}", values[0]):
            problem = f"operator {operator} needs one integer that is not negative, not {quote(values)}"
            yield Problem(path, problem, 'Write it as in ["4"]')
        return
    for index, value in enumerate(values):
        yield from _value_problems(f"{path}[{index}]", value)
    if operator != "In":
        return
    if not values:
        yield Problem(path, "operator In needs a value", "List one, or use Exists")
    elif len(values) < min_values:
        yield Problem(path, f"has fewer values than minValues, {min_values}", "List more, or lower minValues")
    elif requirement.key == labels.CAPACITY_TYPE and sum(each in _CAPACITY_TYPES for each in values) < min_values:
        unknown = next(each for each in values if each not in _CAPACITY_TYPES)
        yield Problem(path, f"{quote(unknown)} is not a capacity type", choose_from(unknown, _CAPACITY_TYPES))


def _label_problems(path: str, pool_labels: Mapping[str, str]) -> Iterator[Problem]:
    yield from _length_problems(path, len(pool_labels), karpenter.MAX_LABELS)
    for key, value in pool_labels.items():
        yield from _key_problems(subfield(path, key), key, in_pool=True)
        yield from _value_problems(subfield(path, key), value)


def _key_problems(path: str, key: str, *, in_pool: bool) -> Iterator[Problem]:
    yield from _key_syntax_problems(path, key)
    if in_pool and key == labels.NODE_POOL:
        yield Problem(path, f"{key} is set from the pool's name", "Remove it")
    elif is_restricted(key):
        meant = closest(key, KNOWN_KEYS)
        fix = f"Write {meant}" if meant else "Remove it, or use a key in a domain of your own"
        yield Problem(path, f"{quote(key)} is restricted", fix)


def _key_syntax_problems(path: str, key: str) -> Iterator[Problem]:
    prefix, _, name = key.rpartition("/")
    if len(prefix) > 253 or len(name) > 63 or not re.fullmatch(LABEL_KEY, key):
        yield Problem(path, f"{quote(key)} is not a valid key", f"{_NAME_FIX}, after an optional domain and '/'")


def _value_problems(path: str, value: str) -> Iterator[Problem]:
    if len(value) > 63 or not re.fullmatch(LABEL_VALUE, value):
        yield Problem(path, f"{quote(value)} is not a valid label value", _NAME_FIX)


def _taint_problems(path: str, spec: ClaimTemplateSpec) -> Iterator[Problem]:
    seen = set()
    for name, taints in (("taints", spec.taints), ("startupTaints", spec.startup_taints)):
        for index, taint in enumerate(taints):
            at = f"{path}.{name}[{index}]"
            yield from _key_syntax_problems(f"{at}.key", taint.key)
            yield from _value_problems(f"{at}.value", taint.value)
            yield from _choice_problems(f"{at}.effect", taint.effect, karpenter.EFFECTS)
            if (taint.key, taint.effect) in seen:
                problem = f"{quote(taint.key)} appears twice with effect {taint.effect}"
                yield Problem(at, problem, "Keep one, in either taints or startupTaints")
            seen.add((taint.key, taint.effect))


def _disruption_problems(disruption: karpenter.Disruption) -> Iterator[Problem]:
    path, policy = "spec.disruption", disruption.consolidation_policy
    if policy == "WhenUnderutilized":
        yield Problem(f"{path}.consolidationPolicy", f"{policy} is the v1beta1 name", "Write WhenEmptyOrUnderutilized")
    else:
        yield from _choice_problems(f"{path}.consolidationPolicy", policy, karpenter.POLICIES)
    yield from _duration_problems(f"{path}.consolidateAfter", disruption.consolidate_after, never=True)
    yield from _length_problems(f"{path}.budgets", len(disruption.budgets), karpenter.MAX_BUDGETS)
    for index, budget in enumerate(disruption.budgets):
        yield from _budget_problems(f"{path}.budgets[{index}]", budget)


def _budget_problems(path: str, budget: Budget) -> Iterator[Problem]:
    fix = 'Write a count such as "5", or a percentage from "0%" to "100%"'
    yield from _pattern_problems(f"{path}.nodes", budget.nodes, karpenter.BUDGET_NODES, "a number of nodes", fix)
    fix = 'Write hours and minutes, such as "8h" or "1h30m"'
    yield from _pattern_problems(f"{path}.duration", budget.duration, karpenter.BUDGET_DURATION, "a duration", fix)
    for index, reason in enumerate(budget.reasons):
        yield from _choice_problems(f"{path}.reasons[{index}]", reason, karpenter.REASONS)
    if len(set(budget.reasons)) < len(budget.reasons):
        yield Problem(f"{path}.reasons", "names a reason twice", "Name each once")
    if (budget.schedule is None) != (budget.duration is None):
        yield Problem(path, "schedule and duration go together", "Set both, or neither")


def _duration_problems(path: str, text: str | None, *, never: bool) -> Iterator[Problem]:
    if text is None or (never and text == "Never"):
        return
    if not re.fullmatch(karpenter.DURATION, text) or parse_duration(text) is None:
        days = re.fullmatch("([0-9]{1,5})d", text)
        example = f'"{int(days[1]) * 24}h"' if days else '"30s", "1h30m" or "720h"'
        fix = f"Write hours, minutes and seconds, such as {example}{', or Never' if never else ''}"
        yield Problem(path, f"{quote(text)} is not a duration", fix)


def _quantity_problems(path: str, quantities: ResourceList) -> Iterator[Problem]:
    for name, quantity in quantities.items():
        try:
            parse_millis(quantity)
        except QuantityError as error:
            yield Problem(subfield(path, name), str(error), error.fix)


def _pattern_problems(path: str, text: str | None, pattern: str, noun: str, fix: str) -> Iterator[Problem]:
    if text is not None and not re.fullmatch(pattern, text):
        yield Problem(path, f"{quote(text)} is not {noun}", fix)


def _choice_problems(path: str, value: str, choices: Sequence[str]) -> Iterator[Problem]:
    if value not in choices:
        yield Problem(path, f"{quote(value)} is not a known value", choose_from(value, choices))


def _range_problems(path: str, value: int | None, lowest: int, highest: int | None = None) -> Iterator[Problem]:
    if value is not None and (value < lowest or (highest is not None and value > highest)):
        fix = f"Write {lowest} or more" if highest is None else f"Write a number from {lowest} to {highest}"
        yield Problem(path, f"{value} is out of range", fix)


def _length_problems(path: str, length: int, limit: int) -> Iterator[Problem]:
    if length > limit:
        yield Problem(path, f"has {length} entries", f"Keep at most {limit}")
