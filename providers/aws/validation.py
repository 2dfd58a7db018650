"""Tries a class's launch without launching, to find missing permissions before pods wait on them."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

import msgspec

from headrace.core import labels as names
from headrace.core.api.ec2 import EC2NodeClass, problems, reserved_tag_keys
from headrace.core.api.meta import Condition
from headrace.core.catalog import aws
from headrace.core.requirements import one_of
from headrace.core.times import MINUTE_MS
from headrace.providers.aws.account import Account
from headrace.providers.aws.api import AwsError
from headrace.providers.aws.blueprint import Blueprint
from headrace.providers.aws.boot import BootError
from headrace.providers.aws.candidates import Ec2Demand, NoCandidatesError, choose
from headrace.providers.aws.fleet import Override, fleet_request
from headrace.providers.aws.template_data import tag_specifications
from headrace.providers.cache import Cache

CONDITION = "ValidationSucceeded"
_VERDICT_MS = 30 * MINUTE_MS
_ANY_DEMAND = Ec2Demand(requirements={}, requests={})


class _RefusedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.condition = Condition(type=CONDITION, status="False", reason=reason, message=message)


class Validator:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._passes: Cache[None] = Cache(account.now_ms)

    async def check(self, node_class: EC2NodeClass) -> Condition:
        """Only a pass is remembered, so a mended policy counts at the next refresh."""
        status = node_class.status
        subnet_ids = sorted(subnet.id for subnet in status.subnets)
        key = msgspec.json.encode(
            [
                node_class.metadata.uid,
                node_class.spec,
                subnet_ids,
                status.amis,
                status.security_groups,
                status.instance_profile,
            ]
        )
        try:
            await self._passes.get(key, _VERDICT_MS, partial(self._try, node_class))
        except _RefusedError as refusal:
            return refusal.condition
        return Condition(type=CONDITION, status="True", reason=CONDITION)

    async def _try(self, node_class: EC2NodeClass) -> None:
        if found := problems(node_class):
            reason = "TagValidationFailed" if reserved_tag_keys(node_class.spec.tags) else "InvalidSpec"
            raise _RefusedError(reason, " ".join(map(str, found)))
        labels = {names.NODE_POOL: "validation", aws.NODE_CLASS: node_class.metadata.name}
        blueprint = Blueprint(self._account, node_class, _ANY_DEMAND, labels, ())
        try:
            if self._account.settings.dry_run:
                await self._dry_run(node_class, blueprint)
            else:
                await blueprint.check_user_data()
        except BootError as error:
            raise _RefusedError(error.reason, str(error)) from error

    async def _dry_run(self, node_class: EC2NodeClass, blueprint: Blueprint) -> None:
        refusal = None
        for subnet in node_class.status.subnets:
            try:
                override = await self._override(node_class, blueprint, subnet.zone, subnet.id)
                request = fleet_request([override], 1, blueprint.tags)
                await _permitted("CreateFleet", self._account.api.call("ec2", "CreateFleet", DryRun=True, **request))
                await _permitted("RunInstances", self._run_instances(node_class, override, blueprint.tags))
            except NoCandidatesError:
                continue
            except _RefusedError as error:
                refusal = error
            else:
                return
        if refusal:
            raise refusal

    async def _override(self, node_class: EC2NodeClass, blueprint: Blueprint, zone: str, subnet_id: str) -> Override:
        here = {names.ZONE: one_of(zone), names.CAPACITY_TYPE: one_of(names.ON_DEMAND)}
        candidates = choose(replace(_ANY_DEMAND, requirements=here), await self._account.catalog(node_class), ())
        try:
            return (await blueprint.overrides(candidates[:1], {zone: subnet_id}))[0]
        except AwsError as error:
            if error.transient:
                raise
            reason = "CreateLaunchTemplateAuthCheckFailed" if error.denied else "CreateLaunchTemplateFailed"
            raise _RefusedError(reason, str(error)) from error

    async def _run_instances(self, node_class: EC2NodeClass, override: Override, tags: dict[str, str]) -> None:
        groups = [group.id for group in node_class.status.security_groups]
        await self._account.api.call(
            "ec2",
            "RunInstances",
            DryRun=True,
            MinCount=1,
            MaxCount=1,
            InstanceType=override.candidate.type.name,
            LaunchTemplate={"LaunchTemplateName": override.template, "Version": "$Latest"},
            NetworkInterfaces=[{"DeviceIndex": 0, "SubnetId": override.subnet_id, "Groups": groups}],
            TagSpecifications=tag_specifications(tags, "instance", "volume", "network-interface"),
        )


async def _permitted(operation: str, call: Awaitable[object]) -> None:
    """Only a denial fails. Any other error may be about this one type, and a real launch reports its own."""
    try:
        await call
    except AwsError as error:
        if error.transient:
            raise
        if error.denied:
            raise _RefusedError(f"{operation}AuthCheckFailed", str(error)) from error
