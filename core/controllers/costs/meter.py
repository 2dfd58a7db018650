"""Counts each machine from its launch to its end, and divides its price among its pods once a minute."""

from collections import defaultdict
from collections.abc import Iterable

from headrace.core.api import labels as names
from headrace.core.base.quantity import CPU, MEMORY, Resources
from headrace.core.base.times import DAY_MS, HOUR_MS, MINUTE_MS
from headrace.core.controllers.shared.context import Context
from headrace.core.model.hosts import Host
from headrace.core.model.pods import PodClass
from headrace.core.records.rollup import EMPTY_NODES, NANOS, NO_POOL, Hour, Meter, Rollup, Run, add
from headrace.core.state.cluster import Cluster
from headrace.core.state.state import State

# A machine that went while the controller was away for longer than this ended at a time that nobody knows.
_LONGEST_BLIND_MS = 5 * MINUTE_MS
# In CPUs: roughly how the clouds price memory and accelerators.
_WEIGHTS = {
    CPU: 1 / 1000,
    MEMORY: 1 / (8 * 2**30),
    "nvidia.com/gpu": 32,
    "amd.com/gpu": 32,
    "aws.amazon.com/neuron": 32,
}
# These name one pod, job or revision, so they would swell a roll-up and tell nothing.
_FLEETING_LABELS = {
    "pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "controller-uid",
    "job-name",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-completion-index",
}


def is_billed(cluster: Cluster, host: Host) -> bool:
    """A claim costs nothing until the cloud has launched it."""
    return bool(host.node_name or cluster.claims[host.claim_name].status.provider_id)


def hourly_price(cluster: Cluster, host: Host) -> float:
    """The catalog's billing price. For a type that has left the catalog, the price at launch; or else 0."""
    if host.billing_price or not host.claim_name:
        return host.billing_price
    try:
        price = float(cluster.claims[host.claim_name].metadata.annotations.get(names.HOURLY_PRICE, 0))
    except ValueError:
        return 0.0
    return price if 0 < price < 1e6 else 0.0


def watch_host(ctx: Context, host_id: str) -> None:
    _close_hours(ctx)
    cluster, runs = ctx.cluster, ctx.costs.runs
    host, run = cluster.hosts.get(host_id), runs.get(host_id)
    terms = (host.pool, hourly_price(cluster, host)) if host and is_billed(cluster, host) else None
    if run and terms != (run.pool, run.price):
        _count(ctx.state, [host_id], ctx.now_ms)
        del runs[host_id]
    if terms and host_id not in runs:
        runs[host_id] = Run(*terms, ctx.now_ms)


def reconcile(ctx: Context, _: str) -> None:
    meter = ctx.costs
    if not ctx.due_or_requeue(meter.due_ms):
        return
    meter.due_ms = ctx.now_ms - ctx.now_ms % MINUTE_MS + MINUTE_MS
    ctx.requeue_at(meter.due_ms)
    _close_hours(ctx)
    for host_id in {*ctx.cluster.hosts, *meter.runs}:
        watch_host(ctx, host_id)
    _count(ctx.state, meter.runs, ctx.now_ms)


def set_back(state: State, to_ms: int) -> None:
    """Time that has been counted is not counted again, unless waiting for it would leave days without any costs."""
    if state.cluster.now_ms - to_ms > DAY_MS:
        state.controllers.costs = Meter()
    state.controllers.costs.due_ms = 0


def unfinished_hour(state: State) -> Rollup | None:
    """What has been spent since the last roll-up. It changes the state, so it is for a reader's own copy."""
    meter = state.controllers.costs
    if not 0 < meter.hour.start_ms <= state.cluster.now_ms:
        return None
    end_ms = min(state.cluster.now_ms, _end_of(meter.hour))
    _count(state, meter.runs, end_ms)
    return meter.hour.rollup(end_ms)


def _end_of(hour: Hour) -> int:
    return hour.start_ms - hour.start_ms % HOUR_MS + HOUR_MS


def _close_hours(ctx: Context) -> None:
    meter = ctx.costs
    meter.hour.start_ms = meter.hour.start_ms or ctx.now_ms
    while (end_ms := _end_of(meter.hour)) <= ctx.now_ms:
        _count(ctx.state, meter.runs, end_ms)
        ctx.outputs.rollups.append(meter.hour.rollup(end_ms))
        meter.hour = Hour(end_ms)


def _count(state: State, host_ids: Iterable[str], until_ms: int) -> None:
    cluster, meter = state.cluster, state.controllers.costs
    # By class id: the sums over its pods of what one CPU's worth of requests paid on their nodes.
    hour, spent_rates, idle_rates = meter.hour, defaultdict[str, int](int), defaultdict[str, int](int)
    for host_id in host_ids:
        run, host = meter.runs[host_id], cluster.hosts.get(host_id)
        if until_ms < run.counted_ms or (host is None and cluster.now_ms - run.counted_ms > _LONGEST_BLIND_MS):
            continue
        elapsed_ms, run.counted_ms = until_ms - run.counted_ms, until_ms
        hour.unpriced_ms += 0 if run.price else elapsed_ms
        if not (spent := round(run.price * NANOS * elapsed_ms / HOUR_MS)):
            continue
        load = cluster.bound.load(host.node_name if host else "")
        requested, room = _size(load.requested), _size(host.allocatable) if host else 0
        idle = round(spent * (1 - requested / max(room, requested))) if requested else spent
        add(hour.pools, run.pool or NO_POOL, spent, idle)
        if not requested:
            add(hour.namespaces, EMPTY_NODES, spent, idle)
            continue
        spent_rate, idle_rate = round(spent / requested), round(idle / requested)
        for class_id, pods in load.counts.items():
            spent_rates[class_id] += spent_rate * pods
            idle_rates[class_id] += idle_rate * pods
    for class_id, spent_rate in spent_rates.items():
        _charge(hour, cluster.classes[class_id], spent_rate, idle_rates[class_id])


def _charge(hour: Hour, pod_class: PodClass, spent_rate: int, idle_rate: int) -> None:
    size = _size(pod_class.requests)
    spent, idle = round(spent_rate * size), round(idle_rate * size)
    add(hour.namespaces, pod_class.namespace, spent, idle)
    for key in pod_class.labels.keys() - _FLEETING_LABELS:
        add(hour.labels.setdefault(key, {}), pod_class.labels[key], spent, idle)


def _size(resources: Resources) -> float:
    return sum(resources.get(name, 0) * weight for name, weight in _WEIGHTS.items())
