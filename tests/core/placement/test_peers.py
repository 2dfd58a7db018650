"""What running nodes show about the next node of their pool: its room, its late labels, and its daemons."""

import pytest

from headrace.core.api import labels as names
from headrace.core.base.times import HOUR_MS, MINUTE_MS
from headrace.core.model.pool_hashes import pool_hash_annotations
from headrace.core.placement.capacity.planning import provision
from tests.core.placement.builders import (
    any_of,
    cluster_of,
    daemon_set,
    kind,
    manifest,
    member,
    need,
    plan_for,
    plan_of,
    pods,
    pool,
    reason_of,
    typed,
    types_of,
)

LATE = {"example.com/agent": "yes"}
AGENT = daemon_set("agent", "1", nodeSelector=LATE)
LARGE = pods("db", requests={"memory": "65Gi"})
GPU = {"example.com/gpu": 1}


def full(name, type_name="m.2", **options):
    return [member(name, type_name, **options), *pods(f"on-{name}", cpu=type_name[2:], nodeName=name)]


def bought(*manifests, now_ms=HOUR_MS):
    cluster = cluster_of(*manifests)
    cluster.now_ms = now_ms
    return types_of(plan_for(cluster))


def test_the_least_memory_that_nodes_of_a_type_report_replaces_its_estimate():
    roomy = full("a", "m.4", allocatable={"memory": "66Gi"})
    assert bought(roomy, LARGE) == ["m.4"]
    assert plan_of(roomy, full("b", "m.4"), LARGE).unplaced


def test_a_smaller_node_counts_though_no_log_remembers_its_launch():
    assert bought(full("a", "m.4", allocatable={"cpu": "3900m"}), pods("web", cpu="4")) == ["m.8"]


def test_a_node_from_before_an_edit_of_its_pool_shows_nothing():
    old = full("a", "m.4", allocatable={"memory": "66Gi"})
    old[0]["metadata"]["annotations"] = pool_hash_annotations(typed(pool(labels={"revision": "old"})))
    assert plan_of(old, LARGE).unplaced


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([], "m.2"),
        ([full("a", labels=LATE)], "m.4"),
        # One that was labelled by hand is no sign for the rest.
        ([full("a", labels=LATE), full("b"), full("c")], "m.2"),
        ([full("a", "m.8", labels=LATE), full("b", "m.8", labels=LATE), full("c")], "m.2"),
    ],
)
def test_a_daemon_has_room_where_most_nodes_of_the_type_got_its_label(nodes, expected):
    assert bought(AGENT, *nodes, pods("web", cpu="2")) == [expected]


def test_nodes_that_have_only_just_started_do_not_count_against_a_late_label():
    nodes = full("a", labels=LATE), full("b"), full("c")
    assert bought(AGENT, *nodes, pods("web", cpu="2"), now_ms=MINUTE_MS) == ["m.4"]


def test_no_node_is_bought_for_a_pod_on_the_strength_of_a_late_label():
    assert "does not offer" in reason_of(plan_of(full("a", labels=LATE), pods("web", nodeSelector=LATE)))


@pytest.mark.parametrize(("operator", "served"), [("NotIn", True), ("In", False)])
def test_a_new_node_has_no_name_that_a_pod_could_know(operator, served):
    by_name = any_of(need("metadata.name", operator, "old"))
    (required,) = by_name["nodeAffinity"].values()
    required["nodeSelectorTerms"] = [{"matchFields": required["nodeSelectorTerms"][0]["matchExpressions"]}]
    for affinity in (by_name, any_of(need(names.HOSTNAME, operator, "old"))):
        assert bool(plan_of(pods("web", affinity=affinity)).nodes) == served


def with_placeholder(*manifests):
    types = [kind("g.1", 4, 1, more=GPU), kind("g.4", 16, 4, more={"example.com/gpu": 4})]
    filler = daemon_set("filler", requests=GPU, priorityClassName="filler")
    return types_of(provision(cluster_of(filler, *manifests, types=types)))


def test_a_placeholder_daemon_gives_way_only_when_its_priority_is_known_to_be_lower():
    lower = manifest("PriorityClass", "filler", value=-1)
    assert with_placeholder(lower, pods("train", requests=GPU)) == ["g.1"]
    assert with_placeholder(lower, pods("train", requests=GPU, preemptionPolicy="Never")) == ["g.4"]
    assert with_placeholder(pods("train", requests=GPU)) == ["g.4"]


@pytest.mark.parametrize("cpu", ["4", "8"])
def test_an_ordinary_daemon_is_displaced_only_where_no_type_holds_both(cpu):
    cluster = cluster_of(daemon_set("logs", "500m"), pods("urgent", cpu=cpu, priority=10))
    assert types_of(provision(cluster)) == ["m.8"]
