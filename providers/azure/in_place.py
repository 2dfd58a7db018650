"""Changes that running VMs take without being replaced: tags and identities."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import Json
from headrace.core.base.errors import HeadraceError
from headrace.core.clouds.azure.node_class import GROUP, AKSNodeClassSpec
from headrace.providers.azure import vm as vms
from headrace.providers.azure.arm import CALL_ERRORS, Arm, describe
from headrace.providers.azure.background import Background
from headrace.providers.azure.fleet import Fleet
from headrace.providers.azure.settings import AzureSettings
from headrace.providers.kubernetes.api import ClusterApi
from headrace.providers.membership import has_joined

log = logging.getLogger(__name__)

IN_PLACE_HASH = f"{GROUP}/in-place-update-hash"
# A JSON list. Only these tags are ever removed, so those that others put on a VM survive.
TAG_KEYS = "headrace.dev/tag-keys"
_CONCURRENT_UPDATES = 10
_PATIENCE_SECONDS = 5


def in_place_annotations(settings: AzureSettings, spec: AKSNodeClassSpec) -> dict[str, str]:
    tags = vms.chosen_tags(settings, spec)
    wanted = [sorted(settings.node_identities), tags, settings.cluster_uid]
    digest = hashlib.sha256(msgspec.json.encode(wanted, order="sorted"))
    return {IN_PLACE_HASH: digest.hexdigest()[:16], TAG_KEYS: msgspec.json.encode(sorted(tags)).decode()}


class InPlaceUpdates:
    def __init__(self, arm: Arm, kube: ClusterApi, fleet: Fleet) -> None:
        self._arm, self._kube, self._fleet = arm, kube, fleet
        self._slots = asyncio.Semaphore(_CONCURRENT_UPDATES)
        self._running: Background[dict[str, str]] = Background()

    async def apply(self, claims: Sequence[NodeClaim], spec: AKSNodeClassSpec) -> dict[str, dict[str, str]]:
        """Annotations for the claims whose VMs are now up to date. Slow updates carry on, for a later call to find."""
        digest = in_place_annotations(self._arm.settings, spec)[IN_PLACE_HASH]
        tasks = {
            claim.name: self._running.start(claim.name, partial(self._update, claim, spec))
            for claim in claims
            if claim.metadata.annotations.get(IN_PLACE_HASH) != digest
        }
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_PATIENCE_SECONDS)
        return {name: task.result() for name, task in tasks.items() if task.done() and not task.cancelled()}

    async def stop(self) -> None:
        await self._running.stop()

    async def _update(self, claim: NodeClaim, spec: AKSNodeClassSpec) -> dict[str, str]:
        try:
            async with self._slots:
                vm = await self._fleet.get(claim.status.provider_id.rpartition("/")[2])
                if vm and vms.state_of(vm) == "Succeeded" and await self._is_proved_ours(vm, claim):
                    await _patch(self._arm, vm, claim, spec)
                    return in_place_annotations(self._arm.settings, spec)
        except (*CALL_ERRORS, HeadraceError) as error:
            log.warning("Cannot update the tags and identities of %s: %s", claim.name, describe(error))
        return {}

    async def _is_proved_ours(self, vm: Json, claim: NodeClaim) -> bool:
        if not vms.is_owned(vm, self._arm.settings):
            return False
        return bool(vms.cluster_uid_of(vm)) or await has_joined(self._kube, claim)


async def _patch(arm: Arm, vm: Json, claim: NodeClaim, spec: AKSNodeClassSpec) -> None:
    settings, name = arm.settings, vms.name_of(vm)
    chosen = vms.chosen_tags(settings, spec) | {vms.CLUSTER_UID_TAG: settings.cluster_uid}
    ours = {key.lower() for key in (*chosen, *_recorded_tag_keys(claim))}

    def retagged(resource: Json) -> Any:
        """ARM replaces the whole set, and each resource may have tags of its own from others."""
        return {"tags": {key: tag for key, tag in vms.tags_of(resource).items() if key.lower() not in ours} | chosen}

    attached = {key.lower() for key in vm.get("identity", {}).get("userAssignedIdentities") or ()}
    missing = tuple(each for each in settings.node_identities if each.lower() not in attached)
    patch: Any = retagged(vm) if retagged(vm)["tags"] != vms.tags_of(vm) else {}
    if patch:
        # The VM goes last, because its tags are how a retry tells that the work is done.
        group, interfaces = settings.node_resource_group, arm.network.network_interfaces
        await interfaces.update_tags(group, name, retagged((await interfaces.get(group, name)).as_dict()))
        extensions = arm.compute.virtual_machine_extensions
        for extension_name in (each["id"].rpartition("/")[2] for each in vm.get("resources") or ()):
            extension = (await extensions.get(group, name, extension_name)).as_dict()
            # Policies and agents install extensions too.
            if vms.is_owned(extension, settings):
                await (await extensions.begin_update(group, name, extension_name, retagged(extension))).result()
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
