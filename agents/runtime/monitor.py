"""What a worker tells the outside about itself: whether it is ready, and its metrics."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import chain

from prometheus_client import generate_latest

from headrace.agents.metrics.gauges import cluster_gauges, pipeline_gauges
from headrace.agents.metrics.object_gauges import object_gauges
from headrace.agents.metrics.readings import GOARCH, Reading, as_text, gauge
from headrace.agents.metrics.recorder import Recorder
from headrace.agents.runtime.build import VERSION
from headrace.agents.runtime.pipeline import Pipeline
from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.engine.fold import Outputs
from headrace.core.records.changes import Change, JournalRecord
from headrace.core.records.commands import Order
from headrace.core.state.state import State
from headrace.providers.kubernetes.api import ApiError, ClusterApi
from headrace.providers.kubernetes.lease import Lease
from headrace.providers.kubernetes.rbac import has_crd

_CRD_CHECK_SECONDS = 4


class Monitor:
    """The worker fills in its parts as they come to exist."""

    def __init__(self, provider: str, *, lease_name: str, per_object: bool) -> None:
        self.api: ClusterApi | None = None
        self.lease: Lease | None = None
        self.pipeline: Pipeline | None = None
        self._lease_name, self._per_object = lease_name, per_object
        self._recorder = Recorder(provider)
        # When a scrape last found nothing to wait for.
        self._synced_ms = 0
        self._scraping = asyncio.Lock()

    def on_fold(self, record: JournalRecord, outputs: Outputs) -> None:
        if state := self._state:
            self._recorder.on_fold(record, outputs, state)

    def on_order(self, order: Order, answers: Sequence[Change], seconds: float) -> None:
        if state := self._state:
            self._recorder.on_order(order, answers, seconds, state)

    @property
    def _state(self) -> State | None:
        return self.pipeline.state if self.pipeline and self.pipeline.running else None

    @property
    def _leading(self) -> bool:
        return self.api is not None and (self.lease is None or self.lease.held)

    async def why_unready(self) -> str | None:
        """A standby is ready, or else a rolling update would wait for it for ever."""
        if self.api is None:
            return "starting"
        if self.lease and self.lease.refusal:
            return self.lease.refusal
        if not self._leading:
            return await _why_no_crds(self.api)
        if (state := self._state) is None:
            return "opening the log"
        if state.synced:
            return None
        return await _why_no_crds(self.api) or f"listing {', '.join(sorted(state.controllers.engine.awaited_kinds))}"

    async def scrape(self) -> bytes:
        """A large cluster's gauges take seconds, so they are read from a snapshot, off the event loop."""
        async with self._scraping:
            readings: Iterable[Reading] = self._worker_gauges()
            if (state := self._state) and state.synced:
                cluster = state.cluster.snapshot()
                cluster.now_ms = max(cluster.now_ms, now_ms())
                readings = chain(readings, pipeline_gauges(state, cluster.now_ms), cluster_gauges(cluster))
                if self._per_object:
                    readings = chain(readings, object_gauges(cluster, self._recorder.pods.waits.copy()))
            return await asyncio.to_thread(lambda: generate_latest() + as_text(readings))

    def _worker_gauges(self) -> list[Reading]:
        synced = self._state is not None and self._state.synced
        if synced or not self._leading or not self._synced_ms:
            self._synced_ms = now_ms()
        readings = [
            gauge("karpenter_build_info", 1, version=VERSION, goarch=GOARCH),
            gauge("leader_election_master_status", self._leading, name=self._lease_name),
        ]
        if self._leading:
            readings += [
                gauge("karpenter_cluster_state_synced", synced),
                gauge("karpenter_cluster_state_unsynced_time_seconds", (now_ms() - self._synced_ms) / 1000),
            ]
        return readings


async def _why_no_crds(api: ClusterApi) -> str | None:
    try:
        async with asyncio.timeout(_CRD_CHECK_SECONDS):
            missing = [kind for kind in ("NodePool", "NodeClaim") if not await has_crd(api, kind)]
    except (ApiError, TimeoutError) as error:
        return str(error) or "the API server does not answer"
    return f"waiting for the CRDs of {' and '.join(missing)}" if missing else None
