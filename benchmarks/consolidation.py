"""One pass of the consolidator over 5,000 nodes and 150,000 pods, and a placer's batch while it runs."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from benchmarks._clusters import deal, load
from headrace.core.api import labels as names
from headrace.core.base.quantity import fits
from headrace.core.disruption import consolidator
from headrace.core.placement import Placer

FAMILIES = ("c6a", "m5a", "r5a")


def fleet(headroom):
    """services-150k dealt over the nodes, each of the cheapest type that would hold `headroom` times its pods."""
    cluster = load("services-150k")
    cluster.offline = True
    (catalog,) = cluster.catalogs.values()
    kinds = [kind for name, kind in catalog.instance_types.items() if name.startswith(FAMILIES) and "metal" not in name]
    kinds.sort(key=lambda kind: kind.offerings[0].price)

    def describe(name, zone, used):
        wanted = {resource: amount * headroom for resource, amount in used.items()}
        kind = next(kind for kind in kinds if fits(wanted, kind.allocatable()))
        labels = kind.labels_of(kind.offering(zone, names.ON_DEMAND))
        return labels | {names.NODE_POOL: "general", names.HOSTNAME: name}, kind.capacity, kind.allocatable()

    return cluster, deal(cluster, describe)


def timed(work):
    wall, cpu = time.perf_counter(), time.thread_time()
    result = work()
    return result, f"{time.perf_counter() - wall:.2f} s ({time.thread_time() - cpu:.2f} s of CPU)"


def measure(title, headroom):
    cluster, rows = fleet(headroom)
    review, took = timed(lambda: consolidator.review(cluster))
    moves = review.moves
    print(
        f"{title}, {len(cluster.hosts):,} nodes, {len(rows):,} pods: a pass takes {took}; {len(moves)} moves remove "
        f"{sum(len(move.sources) for move in moves)} nodes and save ${sum(move.hourly_saving for move in moves):.2f}/h"
    )
    batch = [replace(row, key=f"default/new-{index}") for index, row in enumerate(rows[::30_000] * 20)]
    with ThreadPoolExecutor() as threads:
        passing = threads.submit(consolidator.review, cluster.snapshot())
        _, took = timed(lambda: Placer(cluster).place(batch))
        assert not passing.done()
    print(f"  a batch of {len(batch)} pods is placed meanwhile in {took}")


if __name__ == "__main__":
    # As the controller does.
    sys.setswitchinterval(0.0005)
    measure("Smallest nodes that fit", 1)
    measure("Nodes twice as large", 2)
