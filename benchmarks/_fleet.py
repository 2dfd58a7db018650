"""A large cluster whose pods exist only as generated watch events, so that they cost the benchmark little.

Its nodes and claims are copies of ones that a short simulation launched, kept in the in-memory API server.
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from benchmarks._pods import pod_template
from headrace.agents.virtual_time import now_ms
from headrace.core.times import HOUR_MS
from headrace.providers.simulated.cluster import MemoryCluster
from tests.simulation.driver import simulation
from tests.simulation.manifests import NODE_CLASS, deployment, pool

PODS_PER_NODE = 30
PODS_PER_DEPLOYMENT = 50
PAGE = 500
_TYPE = "m5.2xlarge"


def sample_objects():
    """By kind. This runs its own event loop."""
    manifests = NODE_CLASS, pool(types=[_TYPE]), deployment("web", 1, cpu="7")
    start_ms = time.time_ns() // 1_000_000 - HOUR_MS
    with tempfile.TemporaryDirectory() as folder, simulation(Path(folder), *manifests, start_ms=start_ms) as sim:
        sim.run_for("5m")
        return {kind: sim.objects(kind)[0] for kind in ("EC2NodeClass", "NodePool", "NodeClaim", "Node")}


def _event(kind, pod):
    return b'{"type":"%b","object":%b}' % (kind, pod)


class Fleet:
    """Stands for the API server. Its nodes are full, so the consolidator searches and finds nothing."""

    def __init__(self, samples, nodes):
        self.nodes, self.pods = nodes, nodes * PODS_PER_NODE
        cluster = MemoryCluster(now_ms)
        self._store, self._api = cluster.store, cluster.connect()
        for listeners in self._store.listeners.values():
            listeners.clear()  # No controller runs.
        self._install(samples)
        self._events = asyncio.Queue(maxsize=2)
        self._running = pod_template("260m", ready=True)
        self._large = _event(b"ADDED", pod_template("7", bound=False, unschedulable=True))
        deleting = pod_template("260m", ready=True, deleting=True)
        self._ending = _event(b"MODIFIED", deleting), _event(b"DELETED", deleting)
        self._starting = (
            _event(b"ADDED", pod_template("260m", bound=False)),
            _event(b"MODIFIED", pod_template("260m")),
            _event(b"MODIFIED", self._running),
        )
        self._oldest = self._large_pods = 0

    def __getattr__(self, name):
        return getattr(self._api, name)

    def _install(self, samples):
        def add(kind, body):
            created = self._store.create(kind, body)
            self._store.patch_status(kind, body["metadata"]["name"], {"status": body["status"]})
            return created

        add("EC2NodeClass", samples["EC2NodeClass"])
        pool_uid = add("NodePool", samples["NodePool"])["metadata"]["uid"]
        claim, node = samples["NodeClaim"], samples["Node"]

        def copy(sample, index, owner_uid):
            text = json.dumps(sample).replace(node["spec"]["providerID"], f"simulated:///us-east-1a/i-{index}")
            text = text.replace(node["metadata"]["name"], f"node-{index}")
            body = json.loads(text.replace(claim["metadata"]["name"], f"claim-{index}"))
            body["metadata"]["ownerReferences"][0]["uid"] = owner_uid
            return body

        for index in range(self.nodes):
            claim_uid = add("NodeClaim", copy(claim, index, pool_uid))["metadata"]["uid"]
            add("Node", copy(node, index, claim_uid))

    def _fields(self, pod):
        """A pod takes the place of the one that is a whole fleet older. Neighbours share neither app nor node."""
        return {b"pod": pod, b"app": pod % (self.pods // PODS_PER_DEPLOYMENT), b"node": pod % self.nodes}

    def _key(self, pod):
        return "default/app-{}-{}".format(self._fields(pod)[b"app"], pod)

    async def list_page(self, kind, *, token="", field_selector=""):
        if kind != "Pod":
            return await self._api.list_page(kind, token=token, field_selector=field_selector)
        await asyncio.sleep(0)
        start = int(token or 0)
        end = min(start + PAGE, self.pods)
        items = b",".join(self._running % self._fields(self._oldest + index) for index in range(start, end))
        more = b"%d" % end if end < self.pods else b""
        return b'{"metadata":{"resourceVersion":"1","continue":"%b"},"items":[%b]}' % (more, items)

    async def watch(self, kind, resource_version):
        if kind != "Pod":
            async for events in self._api.watch(kind, resource_version):
                yield events
            return
        while True:
            yield await self._events.get()

    async def replace_pods(self, count):
        """Five changes for each: one pod ends, and its successor is made, bound and started. Returns the last key."""
        pods = range(self._oldest, self._oldest + count)
        self._oldest += count
        events = [template % self._fields(pod) for template in self._ending for pod in pods]
        events += [template % self._fields(pod + self.pods) for template in self._starting for pod in pods]
        await self._events.put(events)
        return self._key(pods[-1] + self.pods)

    async def add_large_pods(self, count):
        """Each needs a node of its own. Returns their keys."""
        pods = [10**9 + self._large_pods + index for index in range(count)]
        self._large_pods += count
        await self._events.put([self._large % self._fields(pod) for pod in pods])
        return [self._key(pod) for pod in pods]
