"""Finds nodes that no longer match their class, and applies the changes that need no new node."""

import hashlib
from typing import Any

import msgspec

from headrace.core.api.aks import GROUP, AKSNodeClass, AKSNodeClassSpec
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import Json, ObjectRef, find_condition
from headrace.core.catalog.azure import KUBELET_IDENTITY
from headrace.core.instances import Inspection
from headrace.providers.azure import vm as vms
from headrace.providers.azure.arm import Arm
from headrace.providers.azure.classes import (
    HASH,
    HASH_VERSION,
    IMAGES_READY,
    OWN_HASH_VERSION,
    VERSION_READY,
    class_hash,
    is_current,
    plain_version,
)
from headrace.providers.azure.settings import AzureSettings
from headrace.providers.kubernetes.api import ClusterApi

IN_PLACE_HASH = f"{GROUP}/in-place-update-hash"
# A JSON list. Only these tags are ever removed, so those that others put on a VM survive.
TAG_KEYS = "headrace.dev/tag-keys"
_CLASS_DRIFT = "NodeClassDrift"


def in_place_annotations(settings: AzureSettings, spec: AKSNodeClassSpec) -> dict[str, str]:
    tags = vms.chosen_tags(settings, spec)
    digest = hashlib.sha256(msgspec.json.encode([sorted(settings.node_identities), tags], order="sorted"))
    return {IN_PLACE_HASH: digest.hexdigest()[:16], TAG_KEYS: msgspec.json.encode(sorted(tags)).decode()}


async def inspect_claim(
    claim: NodeClaim, node_class: AKSNodeClass, settings: AzureSettings, kube: ClusterApi
) -> Inspection:
    stamps, stamp = claim.metadata.annotations, class_hash(node_class.spec)
    if stamps.get(HASH_VERSION) == OWN_HASH_VERSION:
        changed, annotations = stamps.get(HASH, stamp) != stamp, {}
    else:
        # Another version's hash cannot be compared, but its verdict stands.
        drifted = find_condition(claim.status.conditions, "Drifted")
        changed = drifted is not None and (drifted.status, drifted.reason) == ("True", _CLASS_DRIFT)
        annotations = {} if changed else {HASH: stamp, HASH_VERSION: OWN_HASH_VERSION}
    if changed:
        return Inspection(claim=claim.name, drift=_CLASS_DRIFT)
    node = await kube.get(ObjectRef("Node", claim.status.node_name)) if claim.status.node_name else None
    drift = _node_drift(node, node_class, settings) or _image_drift(claim, node_class)
    return Inspection(claim=claim.name, drift=drift, annotations=annotations)


def _node_drift(node: Json | None, node_class: AKSNodeClass, settings: AzureSettings) -> str:
    if node is None or node["metadata"].get("deletionTimestamp"):
        return ""
    running = plain_version(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""))
    if running and is_current(node_class, VERSION_READY) and running != node_class.status.kubernetes_version:
        return "K8sVersionDrift"
    identity = node["metadata"].get("labels", {}).get(KUBELET_IDENTITY)
    # With the setting left out, replacing the nodes would only take their identity away.
    if identity and settings.kubelet_client_id and identity != settings.kubelet_client_id:
        return "KubeletIdentityDrift"
    return ""


def _image_drift(claim: NodeClaim, node_class: AKSNodeClass) -> str:
    if not (claim.status.image_id and is_current(node_class, IMAGES_READY)):
        return ""
    return "" if claim.status.image_id.lower() in {i.id.lower() for i in node_class.status.images} else "ImageDrift"


async def update_in_place(arm: Arm, vm: Json, claim: NodeClaim, spec: AKSNodeClassSpec) -> None:
    settings, name = arm.settings, vms.name_of(vm)
    chosen = vms.chosen_tags(settings, spec)
    ours = {key.lower() for key in (*chosen, *_recorded_tag_keys(claim))}
    tags = {key: value for key, value in vms.tags_of(vm).items() if key.lower() not in ours} | chosen
    attached = {key.lower() for key in vm.get("identity", {}).get("userAssignedIdentities") or ()}
    missing = tuple(each for each in settings.node_identities if each.lower() not in attached)
    patch: Any = {"tags": tags} if tags != vms.tags_of(vm) else {}
    if patch:
        # The VM goes last, because its tags are how a retry tells that the work is done.
        await arm.network.network_interfaces.update_tags(settings.node_resource_group, name, patch)
        for extension in vm.get("resources") or ():
            extension_name = extension["id"].rpartition("/")[2]
            extensions = arm.compute.virtual_machine_extensions
            await (await extensions.begin_update(settings.node_resource_group, name, extension_name, patch)).result()
    if missing:
        patch["identity"] = vms.identity(missing)
        if "SystemAssigned" in vm.get("identity", {}).get("type", ""):
            patch["identity"]["type"] = "SystemAssigned, UserAssigned"
    if patch:
        await (await arm.machines.virtual_machines.begin_update(settings.node_resource_group, name, patch)).result()


def _recorded_tag_keys(claim: NodeClaim) -> list[str]:
    try:
        keys = msgspec.json.decode(claim.metadata.annotations.get(TAG_KEYS, "[]"), type=list[str])
    except msgspec.DecodeError:
        return []
    return [key for key in keys if key.lower() not in vms.OWN_TAGS]
