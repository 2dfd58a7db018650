"""One pass of the consolidator over 5,000 nodes and 150,000 pods, and a placer's batch while it runs."""

import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from benchmarks._clusters import bind, deal, load
from headrace.cli.worker import tune_interpreter
from headrace.core.api import labels as names
from headrace.core.base.quantity import CPU, fits
from headrace.core.base.times import DAY_MS
from headrace.core.controllers.disruption.reviews import PASS_SPACING_MS
from headrace.core.disruption import consolidator
from headrace.core.placement import Placer
from headrace.core.state.windows import FUTILE_SEARCHES

FAMILIES = ("c6a", "m5a", "r5a")
# Ten minutes, which is as long as a vain search is remembered.
SETTLED_PASSES = 60


def node_of(name, kind, zone):
    labels = kind.labels_of(kind.offering(zone, names.ON_DEMAND))
    return labels | {names.NODE_POOL: "general", names.HOSTNAME: name}, kind.capacity, kind.allocatable()


def fleet(headroom):
    """services-150k dealt over the nodes, each of the cheapest type that would hold `headroom` times its pods."""
    cluster = load("services-150k")
    cluster.offline, cluster.now_ms = True, DAY_MS
    (catalog,) = cluster.catalogs.values()
    kinds = [kind for name, kind in catalog.instance_types.items() if name.startswith(FAMILIES) and "metal" not in name]
    kinds.sort(key=lambda kind: kind.offerings[0].price)

    def describe(name, zone, used):
        wanted = {resource: amount * headroom for resource, amount in used.items()}
        return node_of(name, next(kind for kind in kinds if fits(wanted, kind.allocatable())), zone)

    return cluster, deal(cluster, describe)


def settled_fleet():
    """services-150k as the placer packs it onto types of at most 32 cores, less one pod in a thousand."""
    cluster = load("services-150k")
    cluster.offline, cluster.now_ms = True, DAY_MS
    ((key, catalog),) = cluster.catalogs.items()
    kinds = {name: kind for name, kind in catalog.instance_types.items() if kind.capacity[CPU] <= 32_000}
    cluster.set_catalog(key, replace(catalog, instance_types=kinds))
    plan = Placer(cluster).place(cluster.provisionable())
    nodes = [([cluster.pending[key] for key in node.pods], node) for node in plan.nodes]
    bind(cluster, nodes, lambda name, node, _: node_of(name, kinds[node.instance_type], node.zone))
    for row in list(cluster.bound.rows())[::1000]:
        cluster.remove_pod(row)
    return cluster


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


def measure_settled():
    """Passes follow each other as in the controller, but no move is made."""
    cluster = settled_fleet()

    def passes(number):
        started = time.thread_time()
        for _ in range(number):
            review = consolidator.review(cluster)
            cluster.search_cursor, cluster.now_ms = review.cursor, cluster.now_ms + PASS_SPACING_MS
            for kind, promised in review.futile.items():
                FUTILE_SEARCHES.add(cluster.windows, kind, cluster.now_ms, promised)
        return f"{(time.thread_time() - started) / number:.2f} s of CPU"

    took = passes(SETTLED_PASSES)
    swept = sum(host_id <= cluster.search_cursor for host_id in cluster.hosts) / SETTLED_PASSES
    print(f"Settled, {len(cluster.hosts):,} nodes: a pass of a sweep takes {took}, and looks at {swept:.1f} nodes")
    cluster.search_cursor, cluster.swept_ms = "", cluster.now_ms
    print(f"  a pass between sweeps takes {passes(SETTLED_PASSES)}")


if __name__ == "__main__":
    tune_interpreter()
    measure("Smallest nodes that fit", 1)
    measure("Nodes twice as large", 2)
    measure_settled()
