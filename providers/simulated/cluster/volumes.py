"""Provisions a zonal volume for each claim, and attaches it wherever its pod runs."""

from headrace.core.api import labels as names
from headrace.core.api.meta import Json
from headrace.core.base.times import parse_duration
from headrace.providers.simulated.cluster.controller import Controller
from headrace.providers.simulated.cluster.objects import is_finished, key_of, labels_of, node_of, owned_by, sibling_key
from headrace.providers.simulated.cluster.store import Store
from headrace.providers.simulated.pod_labels import PROVISION_AFTER

_PROVISION_TIME = "3s"


class Volumes(Controller):
    kind = "PersistentVolumeClaim"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # By claim, the node of each pod that uses it.
        self._users: dict[str, dict[str, str]] = {}
        # By claim, the names of its VolumeAttachments.
        self._attachments: dict[str, set[str]] = {}
        # By claim, when the volume that is being made will be ready. None is never.
        self._ready_ms: dict[str, int | None] = {}
        store.listeners["Node"].append(self._on_node)
        store.listeners["Pod"].append(self._on_pod)
        store.listeners["StorageClass"].append(self._on_storage_class)

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        for key in () if new else self._ready_ms:
            self.workers.wake(key)

    def _on_storage_class(self, old: Json | None, new: Json | None) -> None:
        for key in self.store.objects[self.kind]:
            self.workers.wake(key)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old or {}
        for volume in pod["spec"].get("volumes", ()):
            source = volume.get("persistentVolumeClaim")
            if not source and "ephemeral" not in volume:
                continue
            name = source["claimName"] if source else f"{pod['metadata']['name']}-{volume['name']}"
            key = sibling_key(pod, name)
            if not (old or source or key in self.store.objects[self.kind]):
                spec = volume["ephemeral"].get("volumeClaimTemplate", {}).get("spec", {})
                self.store.create(
                    self.kind, {"apiVersion": "v1", "metadata": {"name": name} | owned_by(pod), "spec": spec}
                )
            users = self._users.setdefault(key, {})
            users.pop(key_of(pod), None)
            if new and node_of(new) and not is_finished(new):
                users[key_of(pod)] = node_of(new)
            self.workers.wake(key)

    def unbound(self, claim_keys: list[str]) -> dict[str, str]:
        """The claims that have no volume yet, each with the node that the scheduler has selected for it, if any."""
        claims = {key: self.store.objects[self.kind].get(key) for key in claim_keys}
        return {
            key: _selected_node(claim) if claim else ""
            for key, claim in claims.items()
            if not (claim and claim["spec"].get("volumeName"))
        }

    def select_node(self, claim_key: str, node_name: str, pod: Json) -> None:
        """Ask for a volume that this node can reach."""
        takes_ms = parse_duration(labels_of(pod).get(PROVISION_AFTER, _PROVISION_TIME))
        self._ready_ms.setdefault(claim_key, None if takes_ms is None else self.store.now_ms() + takes_ms)
        self.store.patch(self.kind, claim_key, {"metadata": {"annotations": {names.SELECTED_NODE: node_name}}})

    def sync(self, item: Json) -> int | None:
        key, volume = key_of(item), item["spec"].get("volumeName")
        storage_class = self.store.objects["StorageClass"].get(item["spec"].get("storageClassName", ""))
        if volume:
            self.store.patch(self.kind, key, {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}})
            self.store.patch_status(self.kind, key, {"status": {"phase": "Bound"}})
            self._attach(key, volume, set(self._users.get(key, {}).values()))
        elif storage_class and _selected_node(item):
            return self._provision_for_node(item)
        elif storage_class and storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            zones = _allowed_zones(storage_class) or [
                zone for node in self.store.objects["Node"].values() if (zone := labels_of(node).get(names.ZONE))
            ]
            self._provision(item, self.store.rng.choice(zones) if zones else None)
        else:
            self.store.patch_status(self.kind, key, {"status": {"phase": "Pending"}})
        return None

    def _provision_for_node(self, claim: Json) -> int | None:
        key, node = key_of(claim), self.store.objects["Node"].get(_selected_node(claim))
        ready_ms, now_ms = self._ready_ms.get(key, 0), self.store.now_ms()
        if node is None:
            # This asks the scheduler to choose again.
            self.store.patch(self.kind, key, {"metadata": {"annotations": {names.SELECTED_NODE: None}}})
        elif ready_ms is None or now_ms < ready_ms:
            return ready_ms and ready_ms - now_ms
        else:
            self._provision(claim, labels_of(node).get(names.ZONE))
        self._ready_ms.pop(key, None)
        return None

    def sync_absent(self, key: str) -> None:
        self._ready_ms.pop(key, None)
        self._attach(key, "", set())

    def _provision(self, claim: Json, zone: str | None) -> None:
        name = f"pvc-{claim['metadata']['uid']}"
        storage_class = self.store.objects["StorageClass"][claim["spec"]["storageClassName"]]
        spec: Json = {"csi": {"driver": storage_class.get("provisioner", "")}}
        if zone:
            term = {"matchExpressions": [{"key": names.ZONE, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self.store.create("PersistentVolume", {"apiVersion": "v1", "metadata": {"name": name}, "spec": spec})
        self.store.patch(self.kind, key_of(claim), {"spec": {"volumeName": name}})

    def _attach(self, claim_key: str, volume: str, nodes: set[str]) -> None:
        wanted = {f"{volume}-{node}": node for node in sorted(nodes)}
        for name in sorted(self._attachments.get(claim_key, set()) - wanted.keys()):
            if name in self.store.objects["VolumeAttachment"]:
                self.store.delete("VolumeAttachment", name)
        for name, node in wanted.items():
            spec = {"nodeName": node, "source": {"persistentVolumeName": volume}}
            self.store.apply(
                "VolumeAttachment", {"apiVersion": "storage.k8s.io/v1", "metadata": {"name": name}, "spec": spec}
            )
        self._attachments[claim_key] = set(wanted)


def _selected_node(claim: Json) -> str:
    return str(claim["metadata"].get("annotations", {}).get(names.SELECTED_NODE, ""))


def _allowed_zones(storage_class: Json) -> list[str]:
    terms = storage_class.get("allowedTopologies", ())
    expressions = (each for term in terms for each in term.get("matchLabelExpressions", ()))
    return [zone for each in expressions if each["key"].endswith("/zone") for zone in each.get("values", ())]
