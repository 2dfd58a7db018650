"""The node writer carries out the commands that go to the API server: on nodes, NodeClaims, pods and events."""

import asyncio
from functools import cached_property

from headrace.agents.executors import Executor
from headrace.core.records.commands import Command, EmitEvent, KubeCommand


class NodeWriter(Executor):
    takes = KubeCommand

    @cached_property
    def _event_slots(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(4)

    def _slots_for(self, command: Command) -> asyncio.Semaphore:
        """A flood of events must not hold up the writes that matter."""
        return self._event_slots if isinstance(command, EmitEvent) else self._slots
