"""The batcher turns each closed batch into a snapshot and a request to a planner.

It does not decide when a batch closes. The fold does, in event time, so that a replay closes the same batches: see
`core/controllers/provisioning/batching.py`.
"""

from headrace.agents.dataflow import Sink
from headrace.core.records.changes import PlanRequest
from headrace.core.state.cluster import Cluster


class Batcher:
    def __init__(self, *, batches: Sink[PlanRequest]) -> None:
        self._batches = batches
        # Too large for a record, so each waits here for its planner.
        self.snapshots: dict[PlanRequest, Cluster] = {}

    async def receive(self, requests: list[PlanRequest], cluster: Cluster) -> None:
        for request in requests:
            self.snapshots[request] = cluster.snapshot()
        await self._batches(*requests, at_ms=cluster.now_ms)
