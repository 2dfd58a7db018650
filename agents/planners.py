"""The placer, consolidator and repairer, each at work on a snapshot in a thread of its own."""

import asyncio
import logging
import traceback

from headrace.agents.consume import Acknowledge
from headrace.agents.inbox import Inbox
from headrace.agents.runtime.build import BUILD
from headrace.agents.runtime.epoch import Epoch
from headrace.core.engine.planners import propose
from headrace.core.records.changes import PlanRequest, Proposal
from headrace.core.state.cluster import Cluster
from headrace.streams.log.records import BATCHES, Stored, publish
from headrace.streams.log.topics import Topic

logger = logging.getLogger(__name__)


class Planners:
    """The fold keeps at most one request open for each planner, so a slow one holds up only itself."""

    def __init__(self, epoch: Epoch, control: Inbox) -> None:
        self._epoch, self._control = epoch, control
        self._snapshots: dict[PlanRequest, Cluster] = {}

    async def request(self, requests: list[PlanRequest], cluster: Cluster) -> None:
        for request in requests:
            self._snapshots[request] = cluster.snapshot()
        await publish(self._epoch.log, BATCHES, *requests, at_ms=cluster.now_ms)

    async def receive(self, _: Topic, stored: Stored[PlanRequest], acknowledge: Acknowledge) -> None:
        # A repeat, or a request of an earlier epoch, has no snapshot.
        if (snapshot := self._snapshots.pop(stored.value, None)) is not None:
            self._epoch.spawn(self._plan(stored.value, snapshot))
        acknowledge()

    async def _plan(self, request: PlanRequest, snapshot: Cluster) -> None:
        try:
            proposal = await asyncio.to_thread(propose, request, snapshot, BUILD)
        except Exception:
            proposal = Proposal(request=request, build=BUILD, error=traceback.format_exc())
        if proposal.error:
            logger.error("The %s failed at %s: %s", request.planner, request.position, proposal.error)
        self._control.put([proposal])
