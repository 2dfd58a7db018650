"""Runs recorded demand through the simulator twice: under the recorded settings, and under other manifests."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from headrace.core.base.errors import HeadraceError
from headrace.core.base.times import MINUTE_MS
from headrace.core.model.settings import Settings
from headrace.providers.catalog import Catalog
from headrace.providers.simulated.cluster.objects import key_of
from headrace.tools.manifests import Document, Manifests
from headrace.tools.replay.demand import Edit, Resize, replica_set_of
from headrace.tools.replay.progress import progress_bar
from headrace.tools.replay.recording import Recording
from headrace.tools.simulation.report import Percentiles
from headrace.tools.simulation.simulation import Options, Simulation
from headrace.tools.simulation.world import World

# The demand that stood when the range began gets its nodes in this time, which is not counted.
WARM_UP_MS = 15 * MINUTE_MS


class Outcome(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    dollars: float
    final_hourly_cost: float
    pending_pods: int
    launches: int
    evictions: int
    pending_seconds: Percentiles


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    simulation: bool = True
    seconds: float
    old: Outcome
    new: Outcome


@dataclass(frozen=True, kw_only=True)
class _Trial:
    recording: Recording
    catalog: Catalog
    boot_seconds: float

    def run(self, changes: Manifests | None, settings: Settings, on_progress: Callable[[int], object]) -> Outcome:
        """`changes` stand for the whole time, in place of the recorded objects of the same kind and name."""
        replaced = {_identity(each) for each in changes.documents} if changes else set()
        edits = [edit for edit in self.recording.demand.edits if (edit.kind, edit.key) not in replaced]
        timeline: list[Edit | Resize] = [*edits, *self.recording.demand.resizes()]
        timeline.sort(key=lambda event: event.at_ms)
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            options = Options(
                data_dir=Path(scratch),
                settings=settings,
                catalog=self.catalog,
                start_ms=self.recording.start_ms - WARM_UP_MS,
                boot_seconds=self.boot_seconds,
            )
            with Simulation(options) as simulation:
                if changes:
                    simulation.world.apply(changes)
                outcome = self._play(simulation, timeline, on_progress)
        if simulation.faults:
            raise HeadraceError(f"Headrace itself failed during the simulation: {simulation.faults[0]}")
        return outcome

    def _play(
        self, simulation: Simulation, timeline: list[Edit | Resize], on_progress: Callable[[int], object]
    ) -> Outcome:
        world, replicas = simulation.world, Counter[str]()
        self._perform(world, [event for event in timeline if event.at_ms <= self.recording.start_ms], replicas)
        simulation.advance(WARM_UP_MS)
        dollars, waits = world.dollars(), Counter(world.waits_seconds())
        launches, evictions = len(world.cloud.ledger.records), len(simulation.api.evictions)
        later = (event for event in timeline if event.at_ms > self.recording.start_ms)
        for at_ms, events in itertools.groupby(later, lambda event: event.at_ms):
            simulation.advance(max(0, at_ms - world.now_ms()))
            self._perform(world, list(events), replicas)
            on_progress(at_ms)
        simulation.advance(max(0, self.recording.end_ms - world.now_ms()))
        return Outcome(
            dollars=round(world.dollars() - dollars, 4),
            final_hourly_cost=round(world.hourly_cost(), 4),
            pending_pods=len(world.pending_pods),
            launches=len(world.cloud.ledger.records) - launches,
            evictions=len(simulation.api.evictions) - evictions,
            pending_seconds=Percentiles.of((Counter(world.waits_seconds()) - waits).elements()),
        )

    def _perform(self, world: World, events: Sequence[Edit | Resize], replicas: Counter[str]) -> None:
        resized = {}
        for event in events:
            if isinstance(event, Resize):
                replicas[event.class_id] += event.change
                resized[event.class_id] = self.recording.demand.classes[event.class_id]
            elif event.body:
                world.put(event.body)
            elif event.key in world.store.objects[event.kind]:
                world.store.delete(event.kind, event.key)
        for class_id, pod_class in resized.items():
            body = replica_set_of(pod_class, replicas[class_id])
            if replicas[class_id]:
                world.put(body)
            elif key_of(body) in world.store.objects["ReplicaSet"]:
                world.store.delete("ReplicaSet", key_of(body))


def compare(
    recording: Recording, changes: Manifests, settings: Settings, catalog: Catalog, boot_seconds: float
) -> Comparison:
    trial, outcomes = _Trial(recording=recording, catalog=catalog, boot_seconds=boot_seconds), []
    for age, manifests, its_settings in (("old", None, recording.settings), ("new", changes, settings)):
        with progress_bar(f"Simulating the {age} settings", recording.start_ms, recording.end_ms) as advance:
            outcomes.append(trial.run(manifests, its_settings, advance))
    return Comparison(seconds=(recording.end_ms - recording.start_ms) / 1000, old=outcomes[0], new=outcomes[1])


def _identity(document: Document) -> tuple[str, str]:
    return document.kind, key_of(document.body)
