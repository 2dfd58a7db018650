"""Moves kubelet settings from pools, where old versions had them, to node classes."""

import copy

from headrace.tools.convert.fields import Fields
from headrace.tools.convert.v1beta1 import Pool
from headrace.tools.manifests.documents import Body

_EC2_DROPPED = ("containerRuntime",)
_AKS_KEPT = ("cpuCFSQuota", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent", "maxPods")


def move_kubelet_settings(pools: list[Pool], classes: list[tuple[Fields, Body]]) -> list[tuple[Fields, Body]]:
    """The classes with their pools' settings. Pools that share a class but not their settings get a class each."""
    by_name = {(each["kind"], each["metadata"]["name"]): each for _, each in classes}
    origins = {key: origin for key, (origin, _) in zip(by_name, classes, strict=True)}
    users: dict[tuple[str, str], list[Pool]] = {}
    for pool in pools:
        kind, name = str(pool.class_reference.get("kind")), str(pool.class_reference.get("name"))
        pool.kubelet = _carried(pool, kind)
        if (kind, name) in by_name:
            users.setdefault((kind, name), []).append(pool)
        elif pool.kubelet:
            problem = f"these settings now belong in {kind} {name}, which is not in the input"
            pool.origin.refuse(pool.kubelet_path, problem, "Add that class's file with another -f")
    for key, sharing in users.items():
        _split(by_name[key], sharing, by_name)
        origins |= dict.fromkeys(by_name.keys() - origins.keys(), origins[key])
    return [(origins[key], body) for key, body in by_name.items()]


def _split(original: Body, pools: list[Pool], by_name: dict[tuple[str, str], Body]) -> None:
    kind, name = original["kind"], original["metadata"]["name"]
    # A pool without settings keeps the class as it is, so that its nodes do not drift.
    first, *others = sorted(pools, key=lambda pool: bool(pool.kubelet))
    variants = [(first.kubelet, name)]
    for pool in others:
        new_name = next((named for settings, named in variants if settings == pool.kubelet), None)
        if new_name is None:
            new_name = f"{name}-{pool.origin.name}"
            while (kind, new_name) in by_name:
                new_name += "-kubelet"
            variant = by_name[kind, new_name] = copy.deepcopy(original)
            variant["metadata"]["name"] = new_name
            _apply(variant, pool.kubelet)
            variants.append((pool.kubelet, new_name))
        if new_name != name:
            pool.class_reference["name"] = new_name
            problem = f"differs from that of pool {first.origin.name}, so this pool now uses {kind} {new_name}"
            pool.origin.warn(pool.kubelet_path, problem, "Expect its nodes to drift")
    _apply(original, first.kubelet)


def _apply(node_class: Body, settings: Body) -> None:
    settings = dict(settings)
    if node_class["kind"] == "AKSNodeClass" and "maxPods" in settings:
        node_class["spec"]["maxPods"] = settings.pop("maxPods")
    if settings:
        node_class["spec"]["kubelet"] = settings


def _carried(pool: Pool, class_kind: str) -> Body:
    carried = {}
    for key, value in pool.kubelet.items():
        if key not in _AKS_KEPT if class_kind == "AKSNodeClass" else key in _EC2_DROPPED:
            pool.origin.warn(f"{pool.kubelet_path}.{key}", "not carried over", f"An {class_kind} has no such setting")
        elif isinstance(value, dict):
            # Old versions took `cpu: 1` for a reservation; v1 takes only text.
            carried[key] = {name: str(amount) for name, amount in value.items()}
        else:
            carried[key] = value
    return carried
