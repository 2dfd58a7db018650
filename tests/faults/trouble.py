"""A log, an API server, a cloud and a clock that misbehave, and can kill their caller before or after any call."""

import asyncio
import random
from collections import Counter, defaultdict, deque
from contextlib import aclosing

from headrace.agents.virtual_time import world_ms
from headrace.core.changes import LaunchFinished
from headrace.core.errors import HeadraceError
from headrace.core.instances import Instance, LaunchFailure
from headrace.providers.kubernetes.api import ApiError
from headrace.streams.embedded import EmbeddedLog
from headrace.streams.log import LogUnavailableError
from headrace.streams.topics import Topic

# Each fault's chance for one call, before a seed scales it.
CHANCES = {
    "log": {"crash": 0.0005, "fail": 0.0004, "lose reply": 0.0004, "delay": 0.02, "repeat": 0.03, "redeliver": 0.03},
    "api": {"crash": 0.002, "fail": 0.03, "lose reply": 0.03, "delay": 0.03},
    "watch": {"drop": 0.02, "expire": 0.02, "delay": 0.05},
    "cloud": {"crash": 0.04, "fail": 0.1, "lose reply": 0.15, "delay": 0.2, "refuse": 0.1, "lag": 0.4},
    "clock": {"step": 0.001},
}
LONGEST_DELAY_SECONDS = {"log": 3, "api": 3, "watch": 20, "cloud": 40}
LISTING_LAG_MS = 60_000
CLOCK_STEPS_MS = [sign * seconds * 1000 for sign in (1, -1) for seconds in (2, 20, 600, 3600)]
# Of other clusters with the same name: one that tags its instances, and one that does not.
NAMESAKES = Instance(provider_id="simulated:///a/i-1", cluster_uid="other"), Instance(provider_id="simulated:///a/i-2")


class Trouble:
    def __init__(self, rng: random.Random):
        self.rng = rng
        self.struck = Counter()
        self.crashed = asyncio.Event()
        self.broker_is_down = False
        # Each seed leaves some faults out and makes others frequent, which reaches more states than an even mix.
        self._chances = {
            (part, fault): chance * rng.choice([0, 1, 1, 3])
            for part, faults in CHANCES.items()
            for fault, chance in faults.items()
        }

    def stop(self):
        self._chances, self.broker_is_down = {}, False

    def strikes(self, part, fault):
        struck = self.rng.random() < self._chances.get((part, fault), 0)
        self.struck[f"{part}: {fault}"] += struck
        return struck

    async def delay(self, part):
        if self.strikes(part, "delay"):
            await asyncio.sleep(self.rng.uniform(0, LONGEST_DELAY_SECONDS[part]))

    async def call(self, part, work, error):
        await self._hazards(part, "fail", error)
        result = await work()
        await self._hazards(part, "lose reply", error)
        return result

    async def _hazards(self, part, failure, error):
        await self.delay(part)
        if self.strikes("clock", "step"):
            asyncio.get_running_loop().step_wall_clock(self.rng.choice(CLOCK_STEPS_MS))
        if self.strikes(part, "crash"):
            self.crashed.set()
        if self.crashed.is_set() or self.strikes(part, failure):
            raise error


class TroubledLog(EmbeddedLog):
    def __init__(self, folder, trouble, *, is_broker):
        super().__init__(folder)
        self._trouble, self._is_broker = trouble, is_broker
        self._recent = defaultdict(lambda: deque(maxlen=20))

    async def append(self, topic, frames, at_ms):
        trouble, append = self._trouble, super().append
        error = LogUnavailableError("the log does not answer")
        if self._is_broker and trouble.broker_is_down:
            raise error
        if topic.compacted or topic is Topic.ARCHIVE:
            # Faust's producer keeps these in order, so they are never late.
            if trouble.crashed.is_set() or trouble.strikes("log", "fail"):
                raise error
            await append(topic, frames, at_ms)
            return
        await trouble.call("log", lambda: append(topic, frames, at_ms), error)
        self._recent[topic].append((frames, at_ms))
        if trouble.strikes("log", "repeat"):
            await append(topic, frames, at_ms)
        if trouble.strikes("log", "redeliver"):
            await append(topic, *trouble.rng.choice(self._recent[topic]))


class TroubledApi:
    def __init__(self, api, trouble, invariants):
        self._api, self._trouble, self._invariants = api, trouble, invariants

    def _call(self, work):
        return self._trouble.call("api", work, ApiError(self._trouble.rng.choice([0, 429, 500, 503]), "injected"))

    def _write(self, verb, ref, work):
        def checked():
            self._invariants.before_write(verb, ref)
            return work()

        return self._call(checked)

    async def list_page(self, kind, **options):
        return await self._call(lambda: self._api.list_page(kind, **options))

    async def server_time_ms(self):
        return await self._call(self._api.server_time_ms)

    async def get(self, ref):
        return await self._call(lambda: self._api.get(ref))

    async def create(self, ref, body, subresource=""):
        return await self._write(subresource or "create", ref, lambda: self._api.create(ref, body, subresource))

    async def patch(self, ref, patch, subresource=""):
        return await self._write("patch", ref, lambda: self._api.patch(ref, patch, subresource))

    async def delete(self, ref, **options):
        return await self._write("delete", ref, lambda: self._api.delete(ref, **options))

    async def watch(self, kind, resource_version):
        async with aclosing(self._api.watch(kind, resource_version)) as batches:
            async for events in batches:
                if not events:
                    yield events
                    continue
                await self._trouble.delay("watch")
                if self._trouble.strikes("watch", "drop"):
                    raise ApiError(0, "the connection was reset")
                if self._trouble.strikes("watch", "expire"):
                    raise ApiError(410, "too old resource version")
                yield events


class TroubledCloud:
    def __init__(self, cloud, trouble, invariants):
        self._cloud, self._trouble, self._invariants = cloud, trouble, invariants
        self._refused_tokens = set()
        self._under_way = set()

    def __getattr__(self, name):
        return getattr(self._cloud, name)

    async def _call(self, work):
        """A call that is on its way still arrives when its caller dies."""
        call = asyncio.create_task(self._trouble.call("cloud", work, HeadraceError("Rate exceeded")))
        self._under_way.add(call)
        call.add_done_callback(lambda _: (self._under_way.remove(call), call.cancelled() or call.exception()))
        return await asyncio.shield(call)

    async def resolve_class(self, node_class):
        return await self._call(lambda: self._cloud.resolve_class(node_class))

    async def inspect(self, claims, node_class):
        return await self._call(lambda: self._cloud.inspect(claims, node_class))

    async def launch(self, token, claims, node_class, *, resumed):
        async def launch():
            is_new = all(record.instance.token != token for record in self._cloud.ledger.records)
            if token in self._refused_tokens or (is_new and self._trouble.strikes("cloud", "refuse")):
                self._refused_tokens.add(token)
                return LaunchFinished(token, failure=LaunchFailure("refused", message="injected"))
            result = await self._cloud.launch(token, claims, node_class, resumed=resumed)
            self._invariants.after_launch()
            return result

        return await self._call(launch)

    async def terminate(self, provider_id):
        def terminate():
            self._invariants.before_termination(provider_id)
            return self._cloud.terminate(provider_id)

        return await self._call(terminate)

    async def list_instances(self):
        async def list_instances():
            at_ms = world_ms() - LISTING_LAG_MS * self._trouble.strikes("cloud", "lag")
            return [*NAMESAKES, *(record.instance for record in self._cloud.ledger.records if record.exists_at(at_ms))]

        return await self._call(list_instances)
