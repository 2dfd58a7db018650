"""ResourceQuotas, as far as they limit pods."""

import msgspec

from headrace.core.api.meta import Json
from headrace.core.api.pod import PodSpec
from headrace.core.base.quantity import format_amount, parse_amount
from headrace.core.model.pods import pod_requests
from headrace.providers.kubernetes.api import ApiError
from headrace.providers.simulated.cluster.objects import is_finished, key_of, merged
from headrace.providers.simulated.cluster.store import Store

_KIND = "ResourceQuota"
# Where a quota limits one of these, each container must state it.
_MANDATORY = ("cpu", "memory")


class Quotas:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By quota, why it last refused a pod.
        self.refusals: dict[str, str] = {}
        # By namespace, then by quota.
        self._ledgers: dict[str, dict[str, _Ledger]] = {}
        store.listeners[_KIND].append(self._on_quota)
        store.listeners["Pod"].append(self._on_pod)
        store.validators["Pod"].append(self._admit)

    def _on_quota(self, old: Json | None, new: Json | None) -> None:
        namespace = (new or old or {})["metadata"]["namespace"]
        ledgers = self._ledgers.setdefault(namespace, {})
        if old:
            del ledgers[key_of(old)]
        if new:
            ledgers[key_of(new)] = ledger = _Ledger(new["spec"])
            for pod in self._store.objects["Pod"].values():
                if pod["metadata"]["namespace"] == namespace and not is_finished(pod):
                    ledger.charge(key_of(pod), self._spec_of(pod))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        """A pod that is terminating still counts."""
        pod = new or old or {}
        for ledger in self._ledgers.get(pod["metadata"]["namespace"], {}).values():
            if not new or is_finished(new):
                ledger.release(key_of(pod))
            elif not old:
                ledger.charge(key_of(pod), self._spec_of(pod))

    def _admit(self, pod: Json) -> None:
        for key, ledger in self._ledgers.get(pod["metadata"]["namespace"], {}).items():
            if problem := ledger.refusal(self._spec_of(pod)):
                self.refusals[key] = problem
                raise ApiError(403, f'pod "{key_of(pod)}" is forbidden by quota {key}: {problem}')

    def _spec_of(self, pod: Json) -> Json:
        """With the limits that the namespace's LimitRanges give."""
        defaults: Json = {}
        for limit_range in self._store.objects["LimitRange"].values():
            if limit_range["metadata"]["namespace"] == pod["metadata"]["namespace"]:
                for each in limit_range["spec"].get("limits", ()):
                    if each["type"] == "Container":
                        defaults = each.get("max", {}) | each.get("default", {}) | defaults
        filled = {
            group: [merged({"resources": {"limits": defaults}}, each) for each in pod["spec"].get(group, ())]
            for group in ("containers", "initContainers")
        }
        return dict(pod["spec"]) | filled


class _Ledger:
    """What one quota allows, and what its pods use. Both are by the quota's own names, such as `limits.cpu`."""

    def __init__(self, spec: Json) -> None:
        self._hard = {name: parse_amount(_parts(name)[1], amount) for name, amount in spec.get("hard", {}).items()}
        self._scopes = [
            *({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())),
            *spec.get("scopeSelector", {}).get("matchExpressions", ()),
        ]
        self._used = dict.fromkeys(self._hard, 0)
        self._charges: dict[str, dict[str, int]] = {}

    def charge(self, key: str, spec: Json) -> None:
        if self._covers(spec):
            self._charges[key] = self._needs(spec)
            for name, amount in self._charges[key].items():
                self._used[name] += amount

    def release(self, key: str) -> None:
        for name, amount in self._charges.pop(key, {}).items():
            self._used[name] -= amount

    def refusal(self, spec: Json) -> str:
        if not self._covers(spec):
            return ""
        for name, amount in self._needs(spec).items():
            side, resource = _parts(name)
            is_stated = all(resource in each["resources"].get(side, ()) for each in _containers(spec))
            if resource in _MANDATORY and not (is_stated or spec.get("resources")):
                return f"each container must state {name}"
            if amount and self._used[name] + amount > self._hard[name]:
                return f"{name} would exceed {format_amount(resource, self._hard[name])}"
        return ""

    def _needs(self, spec: Json) -> dict[str, int]:
        totals = {side: _total(spec, side) for side in ("requests", "limits")}
        return {name: totals[side].get(resource, 0) for name in self._hard for side, resource in [_parts(name)]}

    def _covers(self, spec: Json) -> bool:
        return all(_in_scope(spec, scope) for scope in self._scopes)


def _parts(name: str) -> tuple[str, str]:
    """Whether a quota's name means requests or limits, and of which resource."""
    side, _, resource = name.partition(".")
    return (side, resource) if side in ("requests", "limits") else ("requests", name.removeprefix("count/"))


def _containers(spec: Json) -> list[Json]:
    return [*spec["containers"], *spec["initContainers"]]


def _total(spec: Json, side: str) -> dict[str, int]:
    """Limits add up over a pod by the same rules as requests."""

    def one_side(holder: Json) -> Json:
        return holder | {"resources": {"requests": holder.get("resources", {}).get(side, {})}}

    groups = {group: list(map(one_side, spec[group])) for group in ("containers", "initContainers")}
    return pod_requests(msgspec.convert(one_side(spec) | groups, PodSpec))


def _in_scope(spec: Json, scope: Json) -> bool:
    if scope["scopeName"] == "PriorityClass":
        name = spec.get("priorityClassName", "")
        is_named = name in scope.get("values", ()) if scope["operator"] in ("In", "NotIn") else bool(name)
        return is_named == (scope["operator"] in ("In", "Exists"))
    has_deadline = "activeDeadlineSeconds" in spec
    is_sized = any(_total(spec, side).get(resource) for side in ("requests", "limits") for resource in _MANDATORY)
    holds = {"Terminating": has_deadline, "NotTerminating": not has_deadline}
    return (holds | {"BestEffort": not is_sized, "NotBestEffort": is_sized}).get(scope["scopeName"], False)
