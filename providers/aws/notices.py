"""Turns the interruption queue, status checks and ending capacity blocks into interruptions."""

import asyncio
import logging
from collections.abc import AsyncIterator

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

_POLL_SECONDS, _RETRY_SECONDS, _IDLE_SECONDS = 20, 5, 1
_CHECK_EVERY_MS = MINUTE_MS


class Notices:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._queue_url = ""
        self._checks_due_ms = 0
        self._may_check_status = True
        self._unhealthy: set[str] = set()

    async def stream(self) -> AsyncIterator[list[Interruption]]:
        while True:
            if found := await self._periodic_checks():
                yield found
            if not self._account.settings.interruption_queue:
                await asyncio.sleep(_IDLE_SECONDS)
                continue
            try:
                messages = await self._receive()
                if found := await self._interruptions([self._read(message) for message in messages]):
                    yield found
                await self._delete(messages)
            except AwsError as error:
                log.error(
                    "Cannot handle the interruption queue %s: %s", self._account.settings.interruption_queue, error
                )
                await asyncio.sleep(_RETRY_SECONDS)

    async def _receive(self) -> list[Json]:
        api, queue = self._account.api, self._account.settings.interruption_queue
        self._queue_url = self._queue_url or (await api.call("sqs", "GetQueueUrl", QueueName=queue))["QueueUrl"]
        reply = await api.call(
            "sqs",
            "ReceiveMessage",
            QueueUrl=self._queue_url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=_POLL_SECONDS,
            VisibilityTimeout=_POLL_SECONDS,
        )
        return list(reply.get("Messages", ()))

    def _read(self, message: Json) -> Event | None:
        event = events.parse_message(message.get("Body", ""))
        metrics.RECEIVED.labels(event.cause.name if event else "no_op").inc()
        if event and event.at_ms:
            metrics.QUEUE_SECONDS.observe(max(0, self._account.now_ms() - event.at_ms) / 1000)
        return event

    async def _delete(self, messages: list[Json]) -> None:
        if messages:
            entries = [
                {"Id": str(index), "ReceiptHandle": each["ReceiptHandle"]} for index, each in enumerate(messages)
            ]
            reply = await self._account.api.call("sqs", "DeleteMessageBatch", QueueUrl=self._queue_url, Entries=entries)
            metrics.DELETED.inc(len(reply.get("Successful", ())))

    async def _interruptions(self, found: list[Event | None]) -> list[Interruption]:
        """The queue and the status checks cover the whole account, so most of it may be about others' instances."""
        machines = self._account.machines
        pairs = [(event.cause, instance_id) for event in found if event for instance_id in event.instance_ids]
        described = await asyncio.gather(*(machines.find(instance_id) for _, instance_id in pairs))
        return [
            self._interruption(cause, machine)
            for (cause, _), machine in zip(pairs, described, strict=True)
            if machine and machines.is_owned(machine)
        ]

    def _interruption(self, cause: Cause, machine: Machine) -> Interruption:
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
        expiring = self._account.expiring_reservations
        machines = await self._account.machines.live() if expiring else []
        ending = (
            each for each in machines if each.reservation_id in expiring and self._account.machines.is_owned(each)
        )
        return [self._interruption(events.BLOCK_ENDING, each) for each in ending]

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
        causes = {each["InstanceId"]: events.status_cause(each, self._account.now_ms()) for each in statuses}
        found = await self._interruptions([Event(cause, (key,)) for key, cause in causes.items() if cause])
        for each in found:
            if each.provider_id not in self._unhealthy:
                metrics.UNHEALTHY.labels(each.cause).inc()
        self._unhealthy = {each.provider_id for each in found}
        return found
