"""Records the sample logs of this version: `python -m tests.samples.record`. Those of a release never change."""

import asyncio
import lzma
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from headrace.agents.runtime.build import VERSION
from headrace.core.model.settings import Gates
from headrace.streams.log.embedded import FILE_NAME
from testbed.driver import simulation
from testbed.faults.workloads import CATALOG, TYPES
from testbed.manifests import NODE_CLASS, deployment, disruption_budget, pool, workload
from tests.samples import every_field

FOLDER = Path(__file__).parent
IS_RELEASE = "dev" not in VERSION
MANIFESTS = (
    NODE_CLASS,
    pool(types=TYPES, capacity=["spot", "on-demand"]),
    deployment("web", 8),
    disruption_budget("web", maxUnavailable=1),
    workload("StatefulSet", "db", replicas=1, volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
    workload("DaemonSet", "logs", cpu="100m"),
)


def record(folder):
    """An hour and a crash, so that it holds a roll-up and two epochs. It ends with a move under way."""
    with simulation(folder, *MANIFESTS, catalog=CATALOG, gates=Gates(node_repair=True)) as sim:
        for step in ("interrupt: {}", "scale: {deployment: web, replicas: 3}", "break: {count: 1}"):
            sim.run_for("5m")
            sim.step(step)
        sim.restart()
        sim.run_for("49m")
        sim.step("releaseImage: {}")
        sim.run_until(lambda: sim.state.cluster.moves)
        # The new epoch's checkpoint holds the move.
        sim.restart()
        sim.run_for("2s")
        sim.stop(crash=True)
    return folder / "log" / FILE_NAME


def record_every_field(folder):
    asyncio.run(every_field.record(folder))
    return folder / FILE_NAME


def save_handover(name):
    """What a worker leaves to its successor: its log and a settled fleet. And what its tap exported."""
    # Nothing expires, since on Kafka the successor runs at today's date.
    manifests = (NODE_CLASS, pool(types=TYPES, node={"expireAfter": "Never"}), *MANIFESTS[2:])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with simulation(folder, *manifests, catalog=CATALOG) as sim:
            sim.run_for("45m")
        fleet = {"objects": sim.world.store.objects, "instances": sim.world.cloud.ledger.records}
        (folder / "fleet.json").write_bytes(msgspec.json.encode(fleet))
        tap = [Path(sys.executable).with_name("headrace"), "tap", "--data-dir", "log", "--to", "export"]
        subprocess.run(tap, cwd=folder, check=True)
        with tarfile.open(FOLDER / name, "w:xz") as archive:
            for path in (f"log/{FILE_NAME}", "fleet.json", "export"):
                archive.add(folder / path, path)
    print(f"Wrote {FOLDER / name}")


def save(recorder, name):
    with tempfile.TemporaryDirectory() as scratch:
        path = recorder(Path(scratch))
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")
        (FOLDER / name).write_bytes(lzma.compress(path.read_bytes()))
    print(f"Wrote {FOLDER / name}")


if __name__ == "__main__":
    save(record_every_field, f"{VERSION}.every-field.xz")
    if IS_RELEASE:
        save(record, f"{VERSION}.sqlite.xz")
        save_handover(f"{VERSION}.handover.tar.xz")
