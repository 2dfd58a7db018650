"""Carries out orders: side by side across subjects, and in order within one."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from headrace.agents.consume import Acknowledge
from headrace.agents.inbox import Inbox
from headrace.agents.runtime.epoch import Epoch, EpochBrokenError
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.records.changes import Change, CommandFailed, Position
from headrace.core.records.commands import CloudCommand, EmitEvent, Order
from headrace.streams.log.records import Orders, Stored
from headrace.streams.log.topics import Topic

Execute = Callable[[Order], Awaitable[Sequence[Change]]]
# Hears of each order that was carried out, with its answers and the seconds that it took.
OrderObserver = Callable[[Order, Sequence[Change], float], object]

logger = logging.getLogger(__name__)


class Executors:
    def __init__(
        self,
        epoch: Epoch,
        results: Inbox,
        *,
        cluster: Execute,
        cloud: Execute,
        may_act: Callable[[], bool],
        observe: OrderObserver = lambda order, answers, seconds: None,
    ) -> None:
        self._epoch, self._results, self._may_act, self._observe = epoch, results, may_act, observe
        # Separate limits, so that neither a slow cloud nor a flood of events holds up writes to the cluster.
        self._cluster = cluster, asyncio.Semaphore(64)
        self._events = cluster, asyncio.Semaphore(4)
        self._cloud = cloud, asyncio.Semaphore(64)
        self._queues: dict[str, deque[Order]] = {}
        self._position = Position(0, 0)

    async def receive(self, _: Topic, stored: Stored[Orders], acknowledge: Acknowledge) -> None:
        batch = stored.value
        if batch.position.epoch == self._epoch.number and batch.position > self._position:
            self._position = batch.position
            for order in batch.orders:
                subject = order.subject
                if subject not in self._queues:
                    self._queues[subject] = deque()
                    self._epoch.spawn(self._work_off(subject))
                self._queues[subject].append(order)
        # No order outlives its epoch: the next one's fold asks again for whatever is still needed.
        acknowledge()

    async def _work_off(self, subject: str) -> None:
        queue = self._queues[subject]
        while queue:
            self._results.put(await self._execute(queue.popleft()))
        del self._queues[subject]

    async def _execute(self, order: Order) -> Sequence[Change]:
        if isinstance(order.command, EmitEvent):
            execute, slots = self._events
        else:
            execute, slots = self._cloud if isinstance(order.command, CloudCommand) else self._cluster
        async with slots:
            if self._epoch.failed or not self._may_act():
                raise EpochBrokenError("This worker no longer holds the Lease.")
            if now_ms() > order.expires_ms:
                logger.debug("Order %s expired before its turn", order.key)
                return ()
            started_ms = now_ms()
            try:
                answers = await execute(order)
            except Exception as error:
                logger.exception("Order %s failed", order.key)
                answers = [CommandFailed(order.key, 0, f"unexpected {type(error).__name__}")]
            self._observe(order, answers, (now_ms() - started_ms) / 1000)
            return answers

    def finished(self, position: Position) -> bool:
        """Whether every order up to that journal position has been carried out."""
        return self._position >= position and not self._queues
