"""Generated pods, as pages of a listing and as watch events."""

import asyncio

from benchmarks._pod_template import pod_template
from headrace.providers.kubernetes.client import PAGE_SIZE

PODS_PER_NODE = 30
PODS_PER_DEPLOYMENT = 50
_REPLACED_AT_ONCE = 100
# About 256 kB, which is the most that one read of a socket gives.
_EVENTS_PER_READ = 50


def _event(kind, pod):
    return b'{"type":"%b","object":%b}\n' % (kind, pod)


class Pods:
    def __init__(self, nodes):
        self._nodes, self._count = nodes, nodes * PODS_PER_NODE
        self._running = pod_template("260m", ready=True)
        self._large = _event(b"ADDED", pod_template("7", bound=False, unschedulable=True))
        deleting = pod_template("260m", ready=True, deleting=True)
        # Each with whether it is of the successor.
        self._replacement = (
            (_event(b"MODIFIED", deleting), False),
            (_event(b"DELETED", deleting), False),
            (_event(b"ADDED", pod_template("260m", bound=False)), True),
            (_event(b"MODIFIED", pod_template("260m")), True),
            (_event(b"MODIFIED", self._running), True),
        )
        self._oldest = self._large_pods = 0
        self._events = asyncio.Queue(maxsize=1)

    async def list_page(self, _, *, token="", field_selector=""):
        await asyncio.sleep(0)
        start = int(token or 0)
        end = min(start + PAGE_SIZE, self._count)
        items = b",".join(self._running % self._fields(self._oldest + index) for index in range(start, end))
        more = b"%d" % end if end < self._count else b""
        return b'{"metadata":{"resourceVersion":"1","continue":"%b"},"items":[%b]}' % (more, items)

    async def watch(self, *_):
        while True:
            yield await self._events.get()

    async def replace(self, count):
        """Five changes for each: one pod ends, and its successor is made, bound and started. Returns the last key."""
        end = self._oldest + count
        while pods := range(self._oldest, min(self._oldest + _REPLACED_AT_ONCE, end)):
            self._oldest += len(pods)
            fields = [[self._fields(pod + shift) for pod in pods] for shift in (0, self._count)]
            for template, of_successor in self._replacement:
                for start in range(0, len(pods), _EVENTS_PER_READ):
                    read = fields[of_successor][start : start + _EVENTS_PER_READ]
                    await self._events.put([template % each for each in read])
        return [self._key(end - 1 + self._count)]

    async def add_large(self, count):
        """Each needs a node of its own. Returns their keys."""
        pods = [10**9 + self._large_pods + index for index in range(count)]
        self._large_pods += count
        await self._events.put([self._large % self._fields(pod) for pod in pods])
        return [self._key(pod) for pod in pods]

    def _fields(self, pod):
        """A pod takes the place of the one that is a whole fleet older. Neighbours share neither app nor node."""
        return {b"pod": pod, b"app": pod % (self._count // PODS_PER_DEPLOYMENT), b"node": pod % self._nodes}

    def _key(self, pod):
        return "default/app-{}-{}".format(self._fields(pod)[b"app"], pod)
