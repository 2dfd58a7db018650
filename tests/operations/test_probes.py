"""What a standby serves. The chart's test covers the Lease holder."""

import asyncio
import socket
from types import SimpleNamespace

from headrace.agents.runtime.monitor import Monitor
from headrace.agents.runtime.probes import Ports, serving
from headrace.agents.runtime.virtual_time import now_ms
from headrace.providers.simulated.cluster import MemoryCluster
from testbed.services.process import free_port
from tests.operations.scraping import Metrics, fetch


async def test_a_standby_is_ready_unless_it_is_refused_and_a_taken_port_stops_nothing(caplog):
    monitor, port = Monitor("simulated", lease_name="lease", per_object=True), free_port()

    async def get(path):
        return await asyncio.to_thread(fetch, port, path)

    async with serving(monitor, Ports("127.0.0.1", port, port)):
        assert await get("/readyz") == (503, "starting\n")
        monitor.api, monitor.lease = MemoryCluster(now_ms).connect(), SimpleNamespace(held=False, refusal=None)
        assert await get("/readyz") == (200, "ok\n")
        values = {sample.name: sample.value for sample in Metrics((await get("/metrics"))[1]).samples}
        assert values["leader_election_master_status"] == 0 and "karpenter_cluster_state_synced" not in values
        monitor.lease.refusal = "another autoscaler is at work"
        assert await get("/readyz") == (503, "another autoscaler is at work\n")

    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with serving(monitor, Ports("127.0.0.1", taken.getsockname()[1], port)):
            assert await get("/healthz") == (200, "ok\n")
    assert "Not serving" in caplog.text
