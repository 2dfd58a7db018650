"""What the placer, consolidator and repairer share: each works on a snapshot in a thread of its own."""

import asyncio
import logging
import traceback

from headrace.agents.dataflow import Acknowledge
from headrace.agents.inbox import Inbox
from headrace.agents.runtime.build import BUILD
from headrace.agents.runtime.epoch import Epoch
from headrace.core.engine.planners import propose
from headrace.core.records.changes import PlannerName, PlanRequest, Proposal
from headrace.core.state.cluster import Cluster
from headrace.streams.log.records import Stored
from headrace.streams.log.topics import Topic

logger = logging.getLogger(__name__)


class Planner:
    """The fold keeps at most one request open for each planner, so a slow one holds up only itself."""

    answers: tuple[PlannerName, ...]

    def __init__(self, epoch: Epoch, snapshots: dict[PlanRequest, Cluster], *, proposals: Inbox) -> None:
        self._epoch, self._snapshots, self._proposals = epoch, snapshots, proposals

    async def receive(self, _: Topic, stored: Stored[PlanRequest], acknowledge: Acknowledge) -> None:
        request = stored.value
        # A repeat, or a request of an earlier epoch, has no snapshot.
        if request.planner in self.answers and request in self._snapshots:
            self._epoch.spawn(self._plan(request, self._snapshots.pop(request), acknowledge))
        else:
            acknowledge()

    async def _plan(self, request: PlanRequest, snapshot: Cluster, acknowledge: Acknowledge) -> None:
        try:
            proposal = await asyncio.to_thread(propose, request, snapshot, BUILD)
        except Exception:
            proposal = Proposal(request=request, build=BUILD, error=traceback.format_exc())
        if proposal.error:
            logger.error("The %s failed at %s: %s", request.planner, request.position, proposal.error)
        self._proposals.answer([proposal], acknowledge)
