"""The Deployment controller: a ReplicaSet for each template, and the rollout from the old ones to the newest."""

from headrace.core.api.meta import Json
from headrace.providers.simulated.cluster.controller import Controller
from headrace.providers.simulated.cluster.objects import (
    controller_of,
    is_active,
    is_finished,
    is_ready,
    key_of,
    merged,
    owned_by,
    replicas_of,
    scaled,
    sibling_key,
)
from headrace.providers.simulated.cluster.replicas import template_hash
from headrace.providers.simulated.cluster.store import Store


class Deployments(Controller):
    kind = "Deployment"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        store.listeners["ReplicaSet"].append(lambda old, new: self.wake_owner(old))
        store.listeners["Pod"].append(self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        """Pods matter only to a rollout, which needs more than one ReplicaSet."""
        if not old or (owner := controller_of(old)).get("kind") != "ReplicaSet":
            return
        replica_set = self.store.objects["ReplicaSet"].get(sibling_key(old, owner["name"]))
        deployment = controller_of(replica_set) if replica_set else {}
        if deployment and len(self.store.owned({"metadata": deployment}, "ReplicaSet")) > 1:
            self.wake_owner(replica_set)

    def sync(self, item: Json) -> None:
        current, wanted = self._current_set(item), replicas_of(item)
        older = [each for each in self.store.owned(item, "ReplicaSet") if key_of(each) != key_of(current)]
        if item["spec"].get("strategy", {}).get("type") == "Recreate":
            for each in older:
                self._scale(each, 0)
            if all(is_finished(pod) for each in older for pod in self.store.owned(each, "Pod")):
                self._scale(current, wanted)
        elif any(map(replicas_of, older)):
            self._roll(item, current, older)
        else:
            self._scale(current, wanted)

    def _current_set(self, item: Json) -> Json:
        digest = template_hash(item)
        name = f"{item['metadata']['name']}-{digest}"
        if found := self.store.objects["ReplicaSet"].get(sibling_key(item, name)):
            return found
        label = {"pod-template-hash": digest}
        spec = merged(
            {key: item["spec"].get(key) for key in ("selector", "template")},
            {"replicas": 0, "selector": {"matchLabels": label}, "template": {"metadata": {"labels": label}}},
        )
        meta = {"name": name, "labels": spec["template"]["metadata"]["labels"]} | owned_by(item)
        return self.store.create("ReplicaSet", {"apiVersion": "apps/v1", "metadata": meta, "spec": spec})

    def _roll(self, item: Json, current: Json, older: list[Json]) -> None:
        wanted, limits = replicas_of(item), item["spec"].get("strategy", {}).get("rollingUpdate", {})
        surge = scaled(limits.get("maxSurge", "25%"), wanted, round_up=True)
        unavailable = scaled(limits.get("maxUnavailable", "25%"), wanted, round_up=False) or int(not surge)
        old_total = sum(map(replicas_of, older))
        # A ReplicaSet sheds its unready pods first, so this never takes the ready ones below the minimum.
        spare = old_total + self._ready(current) - (wanted - unavailable)
        for each in sorted(older, key=lambda each: self._ready(each) >= replicas_of(each)):
            cut = max(0, min(spare, replicas_of(each)))
            self._scale(each, replicas_of(each) - cut)
            spare -= cut
        self._scale(current, min(wanted, max(replicas_of(current), wanted + surge - old_total)))

    def _ready(self, replica_set: Json) -> int:
        return sum(is_active(pod) and is_ready(pod) for pod in self.store.owned(replica_set, "Pod"))

    def _scale(self, replica_set: Json, replicas: int) -> None:
        self.store.patch("ReplicaSet", key_of(replica_set), {"spec": {"replicas": replicas}})
