"""What the API server fills in when an object is created."""

from collections.abc import Mapping

from headrace.core.api.meta import Json

DEFAULT_STORAGE_CLASS = "storageclass.kubernetes.io/is-default-class"
OUTAGE_TAINT_KEYS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def admitted(kind: str, item: Json, objects: Mapping[str, Mapping[str, Json]]) -> Json:
    """Only a node may bring its own status."""
    if kind == "Node":
        return {"spec": {}, "status": {}} | item
    item = {key: value for key, value in item.items() if key != "status"}
    if kind == "Pod":
        return item | {
            "spec": _pod_spec(item.get("spec", {}), objects["PriorityClass"]),
            "status": {"phase": "Pending"},
        }
    if kind == "Namespace":
        meta = item["metadata"]
        item["metadata"] = meta | {"labels": meta.get("labels", {}) | {"kubernetes.io/metadata.name": meta["name"]}}
    if kind == "PersistentVolumeClaim":
        for name, storage_class in objects["StorageClass"].items():
            if is_default_storage_class(storage_class):
                item["spec"] = {"storageClassName": name} | item.get("spec", {})
    return item


def is_default_storage_class(storage_class: Json) -> bool:
    return bool(storage_class["metadata"].get("annotations", {}).get(DEFAULT_STORAGE_CLASS) == "true")


def _pod_spec(spec: Json, priority_classes: Mapping[str, Json]) -> Json:
    tolerations = spec.get("tolerations", [])
    covered = {each.get("key", "") for each in tolerations if each.get("effect", "") in ("", "NoExecute")}
    added = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in OUTAGE_TAINT_KEYS.values()
        if not covered & {"", key}
    ]
    return (
        _priority(spec.get("priorityClassName", ""), priority_classes) | spec | {"tolerations": [*tolerations, *added]}
    )


def _priority(name: str, priority_classes: Mapping[str, Json]) -> Json:
    defaults = (each for each in priority_classes.values() if each.get("globalDefault"))
    found = priority_classes.get(name, {}) if name else next(defaults, {})
    policy = {"preemptionPolicy": found["preemptionPolicy"]} if "preemptionPolicy" in found else {}
    return {"priority": _SYSTEM_PRIORITIES.get(name) or found.get("value", 0)} | policy
