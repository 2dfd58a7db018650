"""The arena's three phases on the in-memory cluster, to compare `headrace simulate` with a real control plane.

    python -m benchmarks.simulated_arena SCENARIO [--policy Balanced] [--seed N] [--steady 24h]

`burst` starts every replica, `shrink` cuts each Deployment to 20-80%, and `regrow` returns to full size in four waves.
A phase ends when every pod runs and no node has come or gone for 90 s, or after 900 s. With `--steady`, demand instead
stays as it is after the burst, and the last line counts what happened after the first hour.
"""

import argparse
import json
import math
import random
import tempfile
import time
from pathlib import Path

from headrace.core.base.times import HOUR_MS, parse_duration
from headrace.core.model.settings import Settings
from headrace.tools.manifests import load_manifests
from headrace.tools.simulation import PODS_PER_SECOND
from headrace.tools.simulation.script import Scale
from headrace.tools.simulation.simulation import Options, Simulation

WAVES, WAVE_MS, QUIET_MS, CAP_MS, BOOT_SECONDS = 4, 30_000, 90_000, 900_000, 15


def phases(full):
    rng = random.Random(1)
    small = {name: math.ceil(count * rng.choice([0.2, 0.4, 0.6, 0.8])) for name, count in full.items()}
    waves = [
        {name: small[name] + (count - small[name]) * wave // WAVES for name, count in full.items()}
        for wave in range(1, WAVES + 1)
    ]
    return {"burst": [full], "shrink": [small], "regrow": waves}


class Arena:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self.node_change_ms = 0
        self.world.store.listeners["Node"].append(self._on_node)

    def _on_node(self, old, new):
        if not (old and new):
            self.node_change_ms = self.simulation.elapsed_ms

    def prepare(self, manifests, policy):
        """Returns the replicas that the scenario asks for, having set them all to zero."""
        self.world.apply(manifests)
        store = self.world.store
        full = {each["metadata"]["name"]: each["spec"]["replicas"] for each in store.objects["Deployment"].values()}
        self._scale(dict.fromkeys(full, 0))
        for name in list(store.objects["NodePool"]):
            disruption = {"consolidationPolicy": policy, "consolidateAfter": "0s"}
            store.patch("NodePool", name, {"spec": {"disruption": disruption}})
        self.simulation.advance(20_000)
        return full

    def run_phase(self, waves):
        simulation, start_ms, first = self.simulation, self.simulation.elapsed_ms, {}
        before = self.totals()
        for number, replicas in enumerate(waves):
            simulation.advance(WAVE_MS if number else 0)
            self._scale(replicas)
        settled, ran_ms = False, 0
        while not settled and simulation.elapsed_ms < start_ms + CAP_MS:
            simulation.advance(1000)
            if len(self.world.pods) == sum(waves[-1].values()) and not self.world.pending_pods:
                if not first:
                    ran_ms = simulation.elapsed_ms
                    first = {
                        "firstCost": round(self.world.hourly_cost(), 4),
                        "runningAfter": (ran_ms - start_ms) // 1000,
                    }
                settled = simulation.elapsed_ms - max(self.node_change_ms, ran_ms) > QUIET_MS
        settling = {"settledAfter": max(0, self.node_change_ms - start_ms) // 1000, "settled": settled}
        return first | self.since(before) | settling

    def totals(self):
        return len(self.world.cloud.ledger.records), len(self.simulation.api.evictions), time.process_time()

    def since(self, before):
        launches, evictions, seconds = (now - then for now, then in zip(self.totals(), before, strict=True))
        state = {"cost": round(self.world.hourly_cost(), 4), "nodes": len(self.world.nodes)}
        return state | {"launches": launches, "evictions": evictions, "cpuSeconds": round(seconds, 1)}

    def _scale(self, replicas):
        for name, count in replicas.items():
            self.world.perform(Scale(deployment=name, replicas=count))


def run(
    scenario,
    *,
    policy="WhenEmptyOrUnderutilized",
    seed=0,
    pods_per_second=PODS_PER_SECOND,
    steady_ms=None,
    data_dir=None,
):
    """Yields one result for each phase."""
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(
            data_dir=data_dir or Path(scratch),
            settings=Settings(seed=seed),
            boot_seconds=BOOT_SECONDS,
            pods_per_second=pods_per_second,
        )
        with Simulation(options) as simulation:
            arena = Arena(simulation)
            full = arena.prepare(load_manifests([scenario]), policy)
            for name, waves in list(phases(full).items())[: 1 if steady_ms else None]:
                yield {"phase": name} | arena.run_phase(waves)
            if steady_ms:
                simulation.advance(HOUR_MS - simulation.elapsed_ms)
                before = arena.totals()
                simulation.advance(max(0, steady_ms - HOUR_MS))
                yield {"phase": "steady"} | arena.since(before)
    if simulation.faults:
        raise RuntimeError(simulation.faults[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("--policy", default="WhenEmptyOrUnderutilized")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pods-per-second", type=int, default=PODS_PER_SECOND)
    parser.add_argument("--steady", dest="steady_ms", type=parse_duration, metavar="DURATION")
    parser.add_argument("--data-dir", type=Path, help="keep the log here")
    for result in run(**vars(parser.parse_args())):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
