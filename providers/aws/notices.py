"""Turns the interruption queue, status checks and ending capacity blocks into interruptions."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence

from headrace.core.api.meta import Json
from headrace.core.catalog.types import Shortage
from headrace.core.changes import Interruption
from headrace.core.times import MINUTE_MS
from headrace.providers.aws import events, metrics
from headrace.providers.aws.account import Account
from headrace.providers.aws.api import AwsError
from headrace.providers.aws.events import Cause, Event
from headrace.providers.aws.ledger import SHORTAGE_MS
from headrace.providers.aws.machines import Machine

log = logging.getLogger(__name__)

_RETRY_SECONDS, _IDLE_SECONDS = 5, 1
_CHECK_EVERY_MS = MINUTE_MS


class Notices:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._checks_due_ms = 0
        self._may_check_status = True
        self._unhealthy: set[str] = set()

    async def stream(self) -> AsyncIterator[list[Interruption]]:
        queue = self._account.queue
        while True:
            if found := await self._periodic_checks():
                yield found
            if not queue.name:
                await asyncio.sleep(_IDLE_SECONDS)
                continue
            try:
                messages = await queue.receive()
                read = [self._read(message) for message in messages]
                machines = await self._machines_in(read)
                if found := self._interruptions(read, machines):
                    yield found
                # Another cluster of this name may read the same queue, and has no other way to hear of its instances.
                theirs = {key for key, machine in machines.items() if self._account.machines.is_foreign(machine)}
                pairs = zip(messages, read, strict=True)
                await queue.delete(
                    [each for each, event in pairs if not event or theirs.isdisjoint(event.instance_ids)]
                )
            except AwsError as error:
                log.error("Cannot handle the interruption queue %s: %s", queue.name, error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _read(self, message: Json) -> Event | None:
        event = events.parse_message(message.get("Body", ""), self._account.now_ms())
        metrics.RECEIVED.labels(event.cause.name if event else "no_op").inc()
        if event and event.at_ms:
            metrics.QUEUE_SECONDS.observe(max(0, self._account.now_ms() - event.at_ms) / 1000)
        return event

    async def _machines_in(self, found: Sequence[Event | None]) -> dict[str, Machine]:
        ids = {instance_id for event in found if event for instance_id in event.instance_ids}
        return {each.id: each for each in await asyncio.gather(*map(self._account.machines.find, ids)) if each}

    def _interruptions(self, found: Sequence[Event | None], machines: dict[str, Machine]) -> list[Interruption]:
        """The queue and the status checks cover the whole account, so most of it may be about others' instances."""
        return [
            self._interruption(event.cause, machine, event.ends_ms)
            for event in filter(None, found)
            for machine in map(machines.get, event.instance_ids)
            if machine and self._account.machines.is_owned(machine)
        ]

    def _interruption(self, cause: Cause, machine: Machine, ends_ms: int | None) -> Interruption:
        shortages: tuple[Shortage, ...] = ()
        if cause == events.SPOT or (cause == events.RESERVATION and machine.reservation_id):
            offering = (machine.instance_type, machine.zone, machine.capacity_type, machine.reservation_id)
            shortages = (Shortage(SHORTAGE_MS, *offering, reason=cause.event_reason),)
            self._account.ledger.record(shortages)
        return Interruption(
            provider_id=machine.provider_id,
            action=cause.action,
            cause=cause.name,
            event_reason=cause.event_reason,
            message=f"EC2 reports {cause.name} for {machine.id}",
            shortages=shortages,
            ends_ms=ends_ms,
        )

    async def _periodic_checks(self) -> list[Interruption]:
        if self._account.now_ms() < self._checks_due_ms:
            return []
        self._checks_due_ms = self._account.now_ms() + _CHECK_EVERY_MS
        found = []
        for check in (self._ending_blocks, self._failed_status_checks):
            try:
                found += await check()
            except AwsError as error:
                log.warning("Cannot check on instances: %s", error)
        return found

    async def _ending_blocks(self) -> list[Interruption]:
        expiring = dict(self._account.reclaim_ms_by_block)
        machines = await self._account.machines.live() if expiring else []
        ending = (
            each for each in machines if each.reservation_id in expiring and self._account.machines.is_owned(each)
        )
        return [self._interruption(events.BLOCK_ENDING, each, expiring[each.reservation_id]) for each in ending]

    async def _failed_status_checks(self) -> list[Interruption]:
        if not self._may_check_status:
            return []
        try:
            statuses = await self._account.api.pages(
                "ec2", "DescribeInstanceStatus", "InstanceStatuses", MaxResults=1000
            )
        except AwsError as error:
            if error.code != "UnauthorizedOperation":
                raise
            log.warning("Status checks are off until a restart, for lack of ec2:DescribeInstanceStatus")
            self._may_check_status = False
            return []
        read = [events.status_event(each, self._account.now_ms()) for each in statuses]
        found = self._interruptions(read, await self._machines_in(read))
        for each in found:
            if each.provider_id not in self._unhealthy:
                metrics.UNHEALTHY.labels(each.cause).inc()
        self._unhealthy = {each.provider_id for each in found}
        return found
