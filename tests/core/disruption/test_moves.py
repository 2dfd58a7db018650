"""Consolidation through the whole pipeline, in virtual time."""

import asyncio
from contextlib import contextmanager

import msgspec
import pytest

from headrace.core.api import labels as names
from headrace.core.base.times import HOUR_MS, parse_time
from headrace.core.controllers.disruption import pod_events
from headrace.core.disruption.candidates import is_settling
from headrace.core.guard.policy import NODES_PER_HOUR
from headrace.streams.log.checkpoints import checkpoint_before
from headrace.streams.log.protocol import open_log
from headrace.streams.log.topics import Topic
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment
from tests.core.controllers.looking import condition, events, intercepting, name_of, never_initialize, reasons, settle
from tests.core.disruption.watching import (
    annotate,
    annotated,
    budgeted,
    is_clean,
    is_tainted,
    most_draining,
    node_names,
    of_type,
)

SMALL_AND_LARGE = ("m5.large", "m5.2xlarge")


@contextmanager
def oversized(folder, pool=None, web=None, **options):
    """One large node is left with one small pod, so a replacement is about to be proposed."""
    given = pool or budgeted(types=SMALL_AND_LARGE), web or deployment("web", 1), deployment("big", 1, cpu="6")
    with simulation(folder, NODE_CLASS, *given, **options) as sim:
        settle(sim)
        sim.run_for("2m")
        assert len(sim.world.nodes) == 1
        sim.step("scale: {deployment: big, replicas: 0}")
        yield sim


def until_tainted(sim):
    sim.run_until(lambda: any(map(is_tainted, sim.world.nodes)), within="5m")


@pytest.mark.slow
def test_a_shrunken_workload_is_packed_within_the_budget_and_then_left_alone(tmp_path):
    with simulation(tmp_path, NODE_CLASS, budgeted("1"), deployment("web", 18)) as sim:
        settle(sim)
        most = most_draining(sim)
        sim.step("scale: {deployment: web, replicas: 6}")
        sim.run_for("10m")
        assert (len(sim.world.nodes), most, sim.world.pending_pods) == (2, [1], [])
        assert len(sim.api.evictions) <= 4 and is_clean(sim)
        assert set(sim.state.cluster.blocked) == set(sim.state.cluster.hosts)
        decided = len(sim.decisions)
        sim.run_for("6h")
        assert sim.decisions[decided:] == []


def test_the_replacement_is_ready_before_the_source_drains(tmp_path):
    with oversized(tmp_path) as sim:
        changed_ms = sim.state.cluster.now_ms
        until_tainted(sim)
        assert of_type(sim, "disrupt")[0].at_ms >= changed_ms + 15_000
        sim.run_until(lambda: sim.api.evictions, within="5m")
        assert [condition(claim, "Initialized")["status"] for claim in sim.objects("NodeClaim")] == ["True", "True"]
        sim.run_for("2s")
        assert not sim.world.pending_pods
        sim.run_for("1m")
        assert sim.world.hourly_cost() == pytest.approx(0.096) and is_clean(sim)
        assert reasons(sim, "launch") == ["provisioned", "underutilized"]
        assert events(sim, "Evicted")[0]["message"].endswith("Underutilized")
        assert all(events(sim, f"Disruption{each}") for each in ("Launching", "WaitingReadiness", "Terminating"))


def test_a_dip_that_passes_within_15_seconds_evicts_nothing(tmp_path):
    with oversized(tmp_path) as sim:
        sim.run_until(lambda: sim.state.cluster.intents, within="1m")
        sim.step("scale: {deployment: big, replicas: 1}")
        sim.run_for("5m")
        assert of_type(sim, "cancel") and events(sim, "ConsolidationRejected")
        assert not of_type(sim, "disrupt")


@pytest.mark.parametrize(
    ("kind", "patch", "reason"),
    [
        ("Pod", {"metadata": {"annotations": {names.DO_NOT_DISRUPT: "true"}}}, "churn"),
        ("NodePool", {"metadata": {"annotations": {NODES_PER_HOUR: "0"}}}, "budget"),
        ("NodePool", {"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}}, "budget"),
        ("NodePool", {"spec": {"limits": {"cpu": "1"}}}, "scheduling"),
    ],
)
def test_a_cancel_names_what_stopped_the_move(tmp_path, kind, patch, reason):
    with oversized(tmp_path) as sim:
        sim.run_until(lambda: sim.state.cluster.intents, within="1m")
        (key,) = sim.state.pods if kind == "Pod" else sim.state.cluster.pools
        sim.world.store.patch(kind, key, patch)
        sim.run_for("20s")
        assert reasons(sim, "cancel") == [reason]


def test_consolidatable_follows_the_last_pod_event(tmp_path):
    with oversized(tmp_path, budgeted(types=SMALL_AND_LARGE, consolidateAfter="1m")) as sim:
        assert condition(sim.objects("NodeClaim")[0], "Consolidatable")["status"] == "True"
        sim.run_for("55s")
        (claim,) = sim.objects("NodeClaim")
        assert not condition(claim, "Consolidatable") and not sim.state.cluster.intents
        until_tainted(sim)
        assert of_type(sim, "disrupt")[0].at_ms >= parse_time(claim["status"]["lastPodEventTime"]) + 75_000


@pytest.mark.slow
def test_pod_events_are_written_at_a_pace_and_count_before_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(pod_events, "WRITES_PER_SECOND", 2)
    manifests = NODE_CLASS, budgeted(types=("m5.large",), consolidateAfter="1m"), deployment("web", 12, cpu="1500m")
    with simulation(tmp_path, *manifests) as sim:
        sim.run_for("10m")
        sim.step("scale: {deployment: web, replicas: 0}")
        since_ms = sim.state.cluster.now_ms

        def shown():
            return sum(
                parse_time(each["status"]["lastPodEventTime"]) > since_ms - 1000 for each in sim.objects("NodeClaim")
            )

        sim.run_until(shown, every="100ms")
        cluster = sim.state.cluster
        assert shown() == 2 and sum(is_settling(cluster, host) for host in cluster.hosts.values()) == 12
        sim.run_for("7s")
        assert shown() == 12
        sim.run_for("5m")
        assert sim.objects("NodeClaim") == [] and sim.state.cluster.pod_events_ms == {}


@pytest.mark.slow
def test_a_replacement_that_never_comes_up_is_rolled_back_with_growing_pauses(tmp_path):
    with oversized(tmp_path) as sim:
        before = node_names(sim)
        never_initialize(sim)
        sim.run_until(lambda: of_type(sim, "rollback"), within="20m", every="10s")
        sim.run_for("40s")
        assert node_names(sim) == before and is_clean(sim)
        sim.run_until(lambda: len(of_type(sim, "disrupt")) == 3, within="3h", every="1m")
        pauses = [
            new.at_ms - old.at_ms
            for old, new in zip(of_type(sim, "rollback"), of_type(sim, "disrupt")[1:], strict=False)
        ]
        assert pauses[-1] > pauses[0] >= 60_000
        assert not sim.api.evictions


@pytest.mark.parametrize(
    "interfere",
    [
        lambda sim: annotate(sim, "Pod", f"default/{name_of(sim.world.pods[0])}", names.DO_NOT_DISRUPT, "true"),
        lambda sim: annotate(sim, "Node", name_of(sim.world.nodes[0]), names.DO_NOT_DISRUPT, "true"),
        lambda sim: annotate(sim, "NodePool", "general", "headrace.dev/paused", "audit"),
    ],
)
def test_a_word_from_the_owner_undoes_a_move_that_has_not_drained(tmp_path, interfere):
    with oversized(tmp_path) as sim:
        before = node_names(sim)
        until_tainted(sim)
        interfere(sim)
        sim.run_for("10m")
        assert node_names(sim) == before and is_clean(sim) and not sim.api.evictions
        assert len(of_type(sim, "rollback")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("log", ["log", "a new log"])
def test_a_restart_in_the_middle_of_a_move_leaves_nothing_behind(tmp_path, log):
    with oversized(tmp_path) as sim:
        until_tainted(sim)
        sim.run_for("35s")
        sim.restart(data_dir=tmp_path / log)
        sim.run_for("5s")
        assert not any(is_tainted(node) and not node["metadata"].get("deletionTimestamp") for node in sim.world.nodes)
        sim.run_for("15m")
        assert sim.world.hourly_cost() == pytest.approx(0.096) and is_clean(sim) and len(sim.api.evictions) == 1


def test_no_drain_starts_while_the_api_server_shows_a_pod_that_the_watch_has_not(tmp_path):
    unseen = [{"metadata": {"uid": "not-watched-yet"}}]

    async def list_page(real, kind, **options):
        page = msgspec.json.decode(await real(kind, **options))
        return msgspec.json.encode(page | {"items": page["items"] + unseen * ("nodeName" in str(options))})

    with oversized(tmp_path, wrap_api=intercepting(list_page=list_page)) as sim:
        sim.run_for("5m")
        assert len(sim.world.nodes) == 2 and not sim.api.evictions
        unseen.clear()
        sim.run_until(lambda: sim.api.evictions, within="10s")


def test_nothing_is_disrupted_while_a_watch_is_stale(tmp_path):
    with oversized(tmp_path) as sim:
        sim.state.controllers.engine.stale_since_ms["PodDisruptionBudget"] = sim.state.cluster.now_ms
        sim.run_for("5m")
        assert not of_type(sim, "disrupt")
        sim.state.controllers.engine.stale_since_ms.clear()
        until_tainted(sim)


def test_a_pause_outlasts_the_log_and_lets_launches_go_on(tmp_path):
    with oversized(tmp_path) as sim:
        sim.apply(
            annotated({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}}, paused="audit")
        )
        sim.run_for("1m")
        sim.restart(data_dir=tmp_path / "a new log")
        sim.apply(deployment("more", 1, cpu="7"))
        sim.run_for("10m")
        assert len(sim.world.nodes) == 2 and not of_type(sim, "disrupt")
        assert {each.why for each in sim.state.cluster.blocked.values()} == {"the cluster is paused: audit"}
        annotate(sim, "Namespace", "kube-system", "headrace.dev/paused", None)
        until_tainted(sim)
        assert of_type(sim, "pause") and of_type(sim, "resume")


async def trim_journal_to_the_last_checkpoint(folder):
    async with open_log(data_dir=folder) as log:
        mark = (await checkpoint_before(log)).mark
        await log.claim(await log.cluster_uid(), mark.at_ms)
        log.retention_ms = 0
        await log.trim(mark.at_ms + HOUR_MS, keep_journal_from=mark.next_offset)
        assert (await log.offsets(Topic.JOURNAL)).start == mark.next_offset
    return mark.at_ms


@pytest.mark.slow
def test_a_restart_on_a_trimmed_journal_keeps_cool_downs_and_back_offs(tmp_path):
    def remembered(sim):
        evictions = {key: buckets for key, buckets in sim.state.cluster.windows.items() if key.startswith("evictions/")}
        return evictions, sim.state.cluster.shortages, sim.state.controllers.provisioning.shortage_history

    with oversized(tmp_path) as sim:
        sim.run_until(lambda: sim.api.evictions, within="5m")
        sim.step("exhaust: {instanceType: m5.2xlarge}")
        sim.step("scale: {deployment: big, replicas: 1}")
        sim.run_for("7m")
        before = remembered(sim)
        assert all(before)
        sim.stop(crash=True)
        checkpoint_ms = asyncio.run(trim_journal_to_the_last_checkpoint(tmp_path / "log"))
        assert checkpoint_ms > of_type(sim, "remove")[-1].at_ms
        sim.start()
        sim.run_for("1s")
        assert remembered(sim) == before


def test_an_annotation_that_protects_nothing_is_pointed_out(tmp_path):
    with oversized(tmp_path, web=deployment("web", 1, annotations={names.DO_NOT_DISRUPT: "yes"})) as sim:
        assert '"yes"' in events(sim, "InvalidDoNotDisruptAnnotation")[0]["message"]
