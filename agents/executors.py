"""What the launcher and the node writer share: orders run side by side across subjects, and in order within one."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from types import UnionType

from headrace.agents.dataflow import Acknowledge, after
from headrace.agents.inbox import Inbox
from headrace.agents.runtime.epoch import Epoch, EpochBrokenError
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.records.changes import Change, CommandFailed, Position
from headrace.core.records.commands import Command, Order
from headrace.streams.log.records import Orders, Stored
from headrace.streams.log.topics import Topic

Execute = Callable[[Order], Awaitable[Sequence[Change]]]
# Hears of each order that was carried out, with its answers and the seconds that it took.
OrderObserver = Callable[[Order, Sequence[Change], float], object]

logger = logging.getLogger(__name__)


class Executor:
    takes: UnionType

    def __init__(
        self, epoch: Epoch, execute: Execute, may_act: Callable[[], bool], observe: OrderObserver, *, answers: Inbox
    ) -> None:
        self._epoch, self._carry_out, self._may_act, self._observe = epoch, execute, may_act, observe
        self._answers = answers
        self._slots = asyncio.Semaphore(64)
        self._queues: dict[str, deque[tuple[Order, Acknowledge]]] = {}
        self._position = Position(0, 0)

    async def receive(self, _: Topic, stored: Stored[Orders], acknowledge: Acknowledge) -> None:
        batch, orders = stored.value, []
        # No order outlives its epoch: the next one's fold asks again for whatever is still needed.
        if batch.position.epoch == self._epoch.number and batch.position > self._position:
            self._position = batch.position
            orders = [order for order in batch.orders if isinstance(order.command, self.takes)]
        if not orders:
            acknowledge()
        answered = after(len(orders), acknowledge)
        for order in orders:
            subject = order.subject
            if subject not in self._queues:
                self._queues[subject] = deque()
                self._epoch.spawn(self._work_off(subject))
            self._queues[subject].append((order, answered))

    async def _work_off(self, subject: str) -> None:
        queue = self._queues[subject]
        while queue:
            order, answered = queue.popleft()
            self._answers.answer(await self._execute(order), answered)
        del self._queues[subject]

    def _slots_for(self, command: Command) -> asyncio.Semaphore:
        return self._slots

    async def _execute(self, order: Order) -> Sequence[Change]:
        async with self._slots_for(order.command):
            if self._epoch.failed or not self._may_act():
                raise EpochBrokenError("This worker no longer holds the Lease.")
            if now_ms() > order.expires_ms:
                logger.debug("Order %s expired before its turn", order.key)
                return ()
            started_ms = now_ms()
            try:
                answers = await self._carry_out(order)
            except Exception as error:
                logger.exception("Order %s failed", order.key)
                answers = [CommandFailed(order.key, 0, f"unexpected {type(error).__name__}")]
            self._observe(order, answers, (now_ms() - started_ms) / 1000)
            return answers

    def finished(self, position: Position) -> bool:
        """Whether every order up to that journal position has been carried out."""
        return self._position >= position and not self._queues
