"""How long pending pods wait for their launch while the fallback log's history is copied to real Kafka."""

import argparse
import asyncio
import itertools
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks._fleet import Fleet, sample_objects
from benchmarks._pods import Pods
from benchmarks.scale import SETTINGS, peak_megabytes, until
from headrace.agents.runtime.controller import Controller
from headrace.agents.runtime.fallback import MAX_SPARE_BYTES, Fallback
from headrace.agents.runtime.pipeline import Pipeline
from headrace.agents.runtime.virtual_time import now_ms
from headrace.cli.worker import tune_interpreter
from headrace.core.records.changes import ShuttingDown
from headrace.core.records.commands import Launch
from headrace.providers.catalog import Catalog
from headrace.providers.membership import read_cluster_uid
from headrace.providers.simulated.cloud import SimulatedCloud
from headrace.providers.simulated.ledger import Ledger
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.protocol import open_log
from headrace.streams.log.records import DECISIONS, read
from testbed.services.kafka import Kafka

REPLACED_PODS_PER_SECOND = 20
SECONDS_BETWEEN_PODS = 1


class Run:
    def __init__(self, fleet, broker, folder):
        self._fleet, self._broker = fleet, broker
        self._spare = EmbeddedLog(folder, max_bytes=MAX_SPARE_BYTES)
        self._cloud = SimulatedCloud(fleet, Ledger(None), Catalog(), now_ms)
        self._pods_by_claim, self._launched_at = {}, {}
        self._state = self._closed_at = self._listed_at = None

    def _pipeline(self, fallback):
        def on_fold(record, outputs):
            self._state = pipeline.state
            self._on_fold(record, outputs)

        options = {"api": self._fleet, "provider": self._cloud, "settings": SETTINGS}
        pipeline = Pipeline(log=fallback.log, fallback=fallback, on_fold=on_fold, **options)
        return pipeline

    def _on_fold(self, record, outputs):
        assert not outputs.faults, outputs.faults
        now = time.perf_counter()
        if ShuttingDown() in record.changes:
            self._closed_at = self._closed_at or now
        if self._state.synced and not self._state.cluster.on_fallback:
            self._listed_at = self._listed_at or now
        self._pods_by_claim |= {each.nodes[0]: each.pods for each in outputs.decisions if each.type == "launch"}
        launches = (order.command for order in outputs.orders if isinstance(order.command, Launch))
        for claim in (claim for launch in launches for claim in launch.claims):
            self._launched_at |= dict.fromkeys(self._pods_by_claim.pop(claim.name, ()), now)

    async def measure(self, megabytes):
        fleet, stop = self._fleet, asyncio.Event()
        fallback = Fallback(open_log(broker=self._broker.url), self._spare, fleet, await read_cluster_uid(fleet), None)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Controller(lambda: self._pipeline(fallback), None, stop, fallback).run())
            await until(lambda: self._state and self._state.synced)
            await self._fill(megabytes)
            churn = tasks.create_task(self._churn())
            before = [await self._wait_of_one_pod() for _ in range(5)]
            await asyncio.to_thread(self._broker.start)
            started, during = time.perf_counter(), []
            probing = tasks.create_task(self._probe(during))
            await until(lambda: self._listed_at)
            for task in (probing, churn):
                task.cancel()
            stop.set()
        print(f"Pending pod to launch command, with a batch window of {SETTINGS.batch_idle_ms / 1000:g} s:")
        for name, waits in (("before the copy", before), ("during it", during)):
            print(f"  {name}: median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s of {len(waits)} pods")
        print(f"From Kafka's start to the end of the copy: {self._closed_at - started:.0f} s")
        print(
            f"From closing the fallback epoch to the end of the next listing: {self._listed_at - self._closed_at:.2f} s"
        )
        print(f"Peak memory: {peak_megabytes():,.0f} MB")
        await self._check_chain()

    async def _fill(self, megabytes):
        while (stored := self._journal_megabytes()) < megabytes:
            (last,) = await self._fleet.pod_source.replace(self._fleet.pods)
            await until(lambda last=last: (row := self._state.pods.get(last)) and row.ready)
        print(f"{stored:,.0f} MB of journal, in a fallback log of {self._spare.path.stat().st_size / 1e6:,.0f} MB")

    def _journal_megabytes(self):
        with closing(sqlite3.connect(self._spare.path)) as database:
            return database.execute("SELECT sum(length(value)) / 1e6 FROM records WHERE topic = 'journal'").fetchone()[
                0
            ]

    async def _probe(self, waits):
        while True:
            waits.append(await self._wait_of_one_pod())
            await asyncio.sleep(SECONDS_BETWEEN_PODS)

    async def _wait_of_one_pod(self):
        started = time.perf_counter()
        (key,) = await self._fleet.pod_source.add_large(1)
        await until(lambda: key in self._launched_at)
        return self._launched_at[key] - started

    async def _churn(self):
        while True:
            await self._fleet.pod_source.replace(REPLACED_PODS_PER_SECOND // 10)
            await asyncio.sleep(0.1)

    async def _check_chain(self):
        async with open_log(broker=self._broker.url) as log:
            decisions = [stored.value async for stored in read(log, DECISIONS)]
        assert all(later.previous_hash == earlier.hash for earlier, later in itertools.pairwise(decisions))
        assert self._launched_at.keys() <= {pod for decision in decisions for pod in decision.pods}
        print(f"Kafka holds every launch, in one chain of {len(decisions)} decisions.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks fallback", description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="with 30 pods each (500)")
    parser.add_argument("--megabytes", type=int, default=400, help="of journal to copy (400)")
    options = parser.parse_args()
    tune_interpreter()
    samples = sample_objects()

    async def measure():
        fleet = Fleet(samples, options.nodes, Pods(options.nodes))
        await Run(fleet, broker, Path(folder) / "fallback").measure(options.megabytes)

    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder)) as broker:
        broker.kill()
        asyncio.run(measure())


if __name__ == "__main__":
    main()
