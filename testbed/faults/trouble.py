"""A log, an API server, a cloud and a clock that misbehave, and can kill their caller before or after any call."""

import asyncio
import random
from collections import Counter, defaultdict, deque
from contextlib import aclosing, suppress

from headrace.agents.runtime.virtual_time import world_ms
from headrace.core.api import labels as names
from headrace.core.base.errors import HeadraceError
from headrace.core.base.times import MINUTE_MS
from headrace.core.model.hosts import planned_offering
from headrace.core.model.instances import Instance, LaunchFailure
from headrace.core.model.offerings import Shortage
from headrace.core.records.changes import LaunchFinished
from headrace.providers.cloud import ResolvedClass
from headrace.providers.kubernetes.api import ApiError
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import LogUnavailableError
from headrace.streams.log.topics import Topic
from headrace.tools.simulation import script
from headrace.tools.simulation.world import NoEffectError
from testbed.faults.workloads import TYPES

# Each fault's chance for one call, before a seed scales it.
CHANCES = {
    "log": {"crash": 0.0005, "fail": 0.0004, "lose reply": 0.0004, "delay": 0.02, "repeat": 0.03, "redeliver": 0.03},
    "api": {"crash": 0.002, "fail": 0.03, "lose reply": 0.03, "delay": 0.03},
    "watch": {"drop": 0.02, "expire": 0.02, "delay": 0.05},
    "cloud": {"crash": 0.04, "fail": 0.1, "lose reply": 0.15, "delay": 0.2, "refuse": 0.1, "lag": 0.4},
    "clock": {"step": 0.001},
}
# Each spell's chance for one seed, the latest second at which it starts, and the minutes that it may last.
SPELLS = {
    "zone outage": (0.2, 120, (2, 8)),
    "eventual consistency": (0.25, 0, (10,)),
    "credentials expired": (0.15, 120, (1, 6)),
    # Unknown to the provider, so machines boot and never join.
    "join token expired": (0.08, 120, (1, 3)),
    # Known to the provider, so the class is not ready.
    "join token refused": (0.1, 60, (1, 6)),
    "size refused": (0.25, 0, (600,)),
}
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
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


class Spells:
    """The cloud's faults that last for minutes. Each comes in some seeds, and ends by itself."""

    def __init__(self, world, rng, struck, invariants):
        self._world, self._rng, self._struck, self._invariants = world, rng, struck, invariants
        self._ends_ms = {}
        self.zone, self.refused_size = rng.choice(ZONES), rng.choice(TYPES)
        self.lag_ms = rng.randint(1, 4) * MINUTE_MS

    def begin(self):
        for spell, (chance, latest_start_seconds, minutes) in SPELLS.items():
            if self._rng.random() < chance:
                start_seconds = self._rng.uniform(0, latest_start_seconds)
                asyncio.get_running_loop().call_later(start_seconds, self._start, spell, self._rng.choice(minutes))

    def strikes(self, spell):
        struck = world_ms() < self._ends_ms.get(spell, 0)
        self._struck[f"cloud: {spell}"] += struck
        return struck

    def _start(self, spell, minutes):
        self._ends_ms[spell], world, duration = world_ms() + minutes * MINUTE_MS, self._world, f"{minutes}m"
        match spell:
            case "zone outage":
                world.perform(script.Exhaust(zone=self.zone, duration=duration))
                self._invariants.services.note_disturbance()
                with suppress(NoEffectError):
                    world.perform(script.Break(zone=self.zone, status="Unknown", count=100))
            case "size refused":
                world.perform(script.Exhaust(instance_type=self.refused_size, duration=duration))
            case "join token expired":
                world.perform(script.SlowBoot(register_after="Never", duration=duration))


class TroubledCloud:
    def __init__(self, cloud, trouble, invariants, spells):
        self._cloud, self._trouble, self._invariants, self._spells = cloud, trouble, invariants, spells
        self._refusals = {}
        self._under_way = set()

    def __getattr__(self, name):
        return getattr(self._cloud, name)

    async def _call(self, work):
        """A call that is on its way still arrives when its caller dies."""
        if self._spells.strikes("credentials expired"):
            raise HeadraceError("The security token has expired")
        call = asyncio.create_task(self._trouble.call("cloud", work, HeadraceError("Rate exceeded")))
        self._under_way.add(call)
        call.add_done_callback(lambda _: (self._under_way.remove(call), call.cancelled() or call.exception()))
        return await asyncio.shield(call)

    def _is_unseen(self, instance):
        return world_ms() < instance.launched_ms + self._spells.lag_ms and self._spells.strikes("eventual consistency")

    def _is_cut_off(self, instance):
        return instance.labels[names.ZONE] == self._spells.zone and self._spells.strikes("zone outage")

    async def resolve_class(self, node_class):
        if self._spells.strikes("join token refused"):
            return ResolvedClass.invalid("BootstrapTokenRefused", "injected")
        return await self._call(lambda: self._cloud.resolve_class(node_class))

    async def inspect(self, claims, node_class):
        return await self._call(lambda: self._cloud.inspect(claims, node_class))

    async def launch(self, token, claims, node_class, *, resumed):
        async def launch():
            earlier = [record.instance for record in self._cloud.ledger.records if record.instance.token == token]
            if any(map(self._is_unseen, earlier)):
                return LaunchFinished(token, failure=LaunchFailure("unknown", message="It does not show yet"))
            if refusal := self._refusals.get(token) or (not earlier and self._refusal(token, claims[0])):
                return self._refusals.setdefault(token, refusal)
            result = await self._cloud.launch(token, claims, node_class, resumed=resumed)
            self._invariants.after_launch()
            return result

        return await self._call(launch)

    def _refusal(self, token, claim):
        size = self._spells.refused_size
        if size in (planned_offering(claim) or ()) and self._spells.strikes("size refused"):
            shortage = Shortage(60 * MINUTE_MS, size, reason="RequestDisallowedByPolicy")
            return LaunchFinished(token, failure=LaunchFailure("capacity", shortage.reason), shortages=(shortage,))
        if self._spells.strikes("join token refused"):
            return LaunchFinished(token, failure=LaunchFailure("class-not-ready", "NodeClassNotReady"))
        if self._trouble.strikes("cloud", "refuse"):
            return LaunchFinished(token, failure=LaunchFailure("refused", message="injected"))
        return None

    async def terminate(self, provider_id):
        async def terminate():
            self._invariants.before_termination(provider_id)
            record = self._cloud.ledger.find(provider_id)
            if record and self._is_cut_off(record.instance):
                raise HeadraceError("The zone does not answer")
            # An instance that does not show yet is taken to be gone, and runs on.
            return (record and self._is_unseen(record.instance)) or await self._cloud.terminate(provider_id)

        return await self._call(terminate)

    async def list_instances(self):
        async def list_instances():
            lag_ms = LISTING_LAG_MS * self._trouble.strikes("cloud", "lag")
            at_ms = world_ms() - max(lag_ms, self._spells.lag_ms * self._spells.strikes("eventual consistency"))
            instances = [record.instance for record in self._cloud.ledger.records if record.exists_at(at_ms)]
            if any(map(self._is_cut_off, instances)):
                raise HeadraceError("The zone does not answer")
            return [*NAMESAKES, *instances]

        return await self._call(list_instances)
