"""Checks launched claims for drift, keeps their labels true, and tags their instances."""

import asyncio
import logging
from collections.abc import Sequence

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.clouds.aws.node_class import GROUP, EC2NodeClass
from headrace.core.model.instances import Inspection
from headrace.providers.aws import drift, tags
from headrace.providers.aws.account import Account
from headrace.providers.aws.api import AwsError, to_tags
from headrace.providers.aws.machines import Machine, instance_id_of, zone_of
from headrace.providers.membership import has_joined

log = logging.getLogger(__name__)

_TAGGED = {f"{GROUP}/tagged": "true", f"compatibility.{GROUP}/cluster-name-tagged": "true"}
_RESERVATION_LABELS = (aws.RESERVATION_ID, aws.RESERVATION_TYPE, aws.RESERVATION_INTERRUPTIBLE)
# CreateTags shares a rate limit with the calls that launch.
_SECONDS_BETWEEN_TAGS = 1.0
_TAG_WAIT_SECONDS = 3.0


class Inspector:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._to_tag: dict[str, dict[str, str]] = {}
        self._tagger: asyncio.Task[None] | None = None
        self._tagged: set[str] = set()
        self._may_tag_uid = True

    async def inspect(self, claims: Sequence[NodeClaim], node_class: EC2NodeClass) -> list[Inspection]:
        account, status = self._account, node_class.status
        group = await account.placement_group(node_class)
        # A selector that matches nothing is a fault of the class, and no reason to replace every node.
        if not (status.amis and status.subnets and status.security_groups) or (
            node_class.spec.placement_group_selector and group is None
        ):
            return []
        machines = await asyncio.gather(*(self._machine(claim) for claim in claims))
        pairs = [(claim, machine) for claim, machine in zip(claims, machines, strict=True) if machine]
        await self._tag_with_uid(pairs)
        tagged = await self._tag(pairs)
        current = await account.hash_annotations(node_class)
        inspections = []
        for claim, machine in pairs:
            rehashed = drift.rehash(claim, current)
            changed = (claim.metadata.annotations | rehashed).get(drift.HASH) != current[drift.HASH]
            reason = (
                "NodeClassDrift"
                if changed
                else drift.drift_reason(claim, machine, node_class, group.id if group else "")
            )
            annotations = rehashed | (_TAGGED if machine.id in tagged else {})
            inspections.append(
                Inspection(claim=claim.name, drift=reason, labels=_corrections(claim, machine), annotations=annotations)
            )
        return inspections

    def close(self) -> None:
        if self._tagger:
            self._tagger.cancel()

    async def _machine(self, claim: NodeClaim) -> Machine | None:
        instance_id = instance_id_of(claim.status.provider_id)
        zone = zone_of(claim.status.provider_id)
        try:
            machine = await self._account.machines.describe(instance_id, zone) if instance_id else None
        except AwsError as error:
            if not error.may_have_acted:
                raise
            # Its zone may be down, which must not keep the others from being judged.
            return None
        # Drift would drain a node that can never be terminated.
        if machine is None or not self._account.machines.is_owned(machine):
            return None
        # An instance on its way out has already lost its subnet and groups.
        return machine if machine.subnet_id and not machine.summary().terminating else None

    async def _tag_with_uid(self, pairs: list[tuple[NodeClaim, Machine]]) -> None:
        """In a call of its own, since Karpenter's policy allows the other tags and refuses this one."""
        account = self._account
        ids = [
            machine.id
            for claim, machine in pairs
            if self._may_tag_uid
            and not machine.cluster_uid
            and not await account.is_shifted(machine.zone)
            and await has_joined(account.kube, claim)
        ]
        if not ids:
            return
        try:
            uid_tag = to_tags({tags.CLUSTER_UID: account.settings.cluster_uid})
            await account.api.call("ec2", "CreateTags", Resources=ids, Tags=uid_tag)
        except AwsError as error:
            self._may_tag_uid = error.code != "UnauthorizedOperation"
            then = "" if self._may_tag_uid else ". Allow that key in ec2:CreateTags, and restart"
            log.warning("Cannot give older instances the tag %s: %s%s", tags.CLUSTER_UID, error, then)

    async def _tag(self, pairs: list[tuple[NodeClaim, Machine]]) -> set[str]:
        """Returns the instances that are newly known to be tagged. The rest are tagged in the background."""
        wanted = set()
        for claim, machine in pairs:
            is_due = claim.status.node_name and not _TAGGED.items() <= claim.metadata.annotations.items()
            if is_due and not await self._account.is_shifted(machine.zone):
                wanted.add(machine.id)
                full = {"Name": claim.status.node_name, tags.CLAIM: claim.name}
                if missing := {key: value for key, value in full.items() if key not in machine.tags}:
                    self._to_tag[machine.id] = missing
                else:
                    self._tagged.add(machine.id)
        if self._to_tag:
            if self._tagger is None or self._tagger.done():
                self._tagger = asyncio.create_task(self._tag_slowly())
            await asyncio.wait([self._tagger], timeout=_TAG_WAIT_SECONDS)
        done, self._tagged = wanted & self._tagged, set()
        return done

    async def _tag_slowly(self) -> None:
        while self._to_tag:
            instance_id, missing = next(iter(self._to_tag.items()))
            try:
                await self._account.api.call("ec2", "CreateTags", Resources=[instance_id], Tags=to_tags(missing))
                self._tagged.add(instance_id)
            except AwsError as error:
                log.warning("Cannot tag %s: %s", instance_id, error)
            del self._to_tag[instance_id]
            if self._to_tag:
                await asyncio.sleep(_SECONDS_BETWEEN_TAGS)


def _corrections(claim: NodeClaim, machine: Machine) -> dict[str, str | None]:
    labels: dict[str, str | None] = {}
    if claim.metadata.labels.get(names.CAPACITY_TYPE) == names.RESERVED and not machine.reservation_id:
        labels |= {names.CAPACITY_TYPE: names.ON_DEMAND} | dict.fromkeys(_RESERVATION_LABELS)
    if machine.partition and aws.PARTITION not in claim.metadata.labels:
        labels[aws.PARTITION] = str(machine.partition)
    return labels
