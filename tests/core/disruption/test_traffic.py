"""What a pass does where demand moves: which moves pay, and how nodes are left to empty by themselves."""

import random

import pytest
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.base.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from headrace.core.disruption import consolidation, consolidator
from headrace.core.records.moves import ActiveMove
from headrace.core.state.windows import EVICTIONS, FUTILE_SEARCHES, GROWTH, REFUSED_COSTS, RESIZES
from tests.core.disruption.fleets import fleet, host, moves_of, pool, running, why
from tests.core.placement.builders import kind, plan_for, pods, types_of

WEB = "default/ReplicaSet/web"
SHRINK_A = [("Underutilized", ["a"], ["m.2"])]
ONLY_M4 = [kind("m.4", 4, 0.21)]


def resized(cluster, *changes, key=WEB):
    """Each change is minutes ago, and replicas."""
    for minutes, replicas in sorted(changes, reverse=True):
        for table in (RESIZES, GROWTH):
            table.add(cluster.windows, key, cluster.now_ms - int(minutes * MINUTE_MS), replicas)
    return cluster


def restless(cluster):
    cluster.swept_ms = cluster.now_ms
    return resized(cluster, *((minutes, 2 if minutes % 4 else -2) for minutes in range(2, 60, 2)))


def marginal():
    """Saves $0.10 an hour for 20 evictions, which pays only over a few hours."""
    return fleet(host("a"), running("web", "a", 20, "100m"))


def test_a_small_saving_is_left_until_demand_has_rested():
    cluster = restless(marginal())
    assert why(consolidator.review(cluster), "a") == consolidation.TOO_RESTLESS
    cluster.now_ms += 2 * HOUR_MS
    assert moves_of(consolidator.review(cluster)) == SHRINK_A


def test_a_few_large_changes_do_not_make_a_pool_restless():
    cluster = resized(marginal(), (50, 40), (30, -30), (5, 10))
    assert moves_of(consolidator.review(cluster)) == SHRINK_A


def large_pool(*others):
    """Just swept, and at rest. Its 130 full nodes can save nothing."""
    full = [f"full-{index:03}" for index in range(130)]
    nodes = (each for name in full for each in (host(name), running("web", name, 1, "3900m")))
    cluster = fleet(*nodes, *others, types=ONLY_M4)
    cluster.swept_ms = cluster.now_ms
    return cluster


def test_a_large_pool_at_rest_is_only_skimmed_until_its_next_sweep():
    cluster = large_pool()
    review = consolidator.review(cluster)
    assert not review.cursor and not review.refusals and review.rest_ms == 390 * SECOND_MS
    cluster.now_ms += review.rest_ms
    review = consolidator.review(cluster)
    assert review.cursor and why(review, "full-000") == consolidation.NO_CHEAPER_FIT


def test_a_move_that_a_skim_finds_starts_a_sweep():
    halves = (each for name in "ab" for each in (host(name), running(name, name, 1, "1")))
    cluster = large_pool(*halves)
    review = consolidator.review(cluster)
    [move] = review.moves
    assert move.hourly_saving == pytest.approx(0.21) and not review.cursor
    cluster.moves["first"] = ActiveMove(id="first", move=move, deadline_ms=cluster.now_ms + HOUR_MS)
    assert consolidator.review(cluster).cursor


def test_a_skim_that_was_in_vain_is_not_repeated_at_once():
    # Three pods would fill two nodes, were they a fluid.
    nodes = (each for name in "abc" for each in (host(name), running("web", name, 1, "2500m")))
    cluster = restless(fleet(*nodes, types=ONLY_M4))
    ((key, promised),) = consolidator.review(cluster).futile.items()
    FUTILE_SEARCHES.add(cluster.windows, key, cluster.now_ms, promised)
    assert not consolidator.review(cluster).futile
    cluster.now_ms += 11 * MINUTE_MS
    assert consolidator.review(cluster).futile


def test_a_sweep_that_goes_on_does_not_repeat_a_vain_search_for_sets():
    nodes = (each for name in "abc" for each in (host(name), running("web", name, 1, "2500m")))
    cluster = fleet(*nodes, types=ONLY_M4)
    ((key, promised),) = consolidator.review(cluster).futile.items()
    FUTILE_SEARCHES.add(cluster.windows, key, cluster.now_ms, promised)
    assert consolidator.review(cluster).futile
    cluster.search_cursor = "0"
    assert not consolidator.review(cluster).futile


def test_a_large_saving_is_taken_in_a_restless_pool():
    cluster = restless(fleet(host("a"), host("b"), running("web", "a", 20, "100m"), running("api", "b"), types=ONLY_M4))
    assert moves_of(consolidator.review(cluster)) == [("Underutilized", ["b"], [])]


def test_a_workload_that_has_had_its_ration_of_evictions_rests_for_a_day():
    cluster = marginal()
    EVICTIONS.add(cluster.windows, WEB, cluster.now_ms, 40)
    cluster.now_ms += 12 * HOUR_MS
    assert "ration" in why(consolidator.review(cluster), "a")
    cluster.now_ms += DAY_MS
    assert moves_of(consolidator.review(cluster)) == SHRINK_A


def test_a_move_does_not_put_a_service_on_one_node_for_a_small_part_of_the_bill():
    pair = [host("a"), host("b"), running("web", "a"), running("web", "b")]
    full = [each for index in range(10) for each in (host(f"f{index}"), running(f"big{index}", f"f{index}", cpu="4"))]
    review = consolidator.review(fleet(*pair, *full, types=ONLY_M4))
    assert not review.moves
    assert why(review, "a") == "the move would leave all pods of ReplicaSet default/web on one node"
    assert len(consolidator.review(fleet(*pair, types=ONLY_M4)).moves) == 1


def peak(*more, late=None, **options):
    """Five full nodes, and one that was bought for the two replicas that `web` gained an hour ago."""
    base = [
        each
        for name, zone in zip("abcde", "abcab", strict=True)
        for each in (host(name, zone=zone), running("web", name), running("db", name, 3))
    ]
    cluster = fleet(*base, host("late"), late or running("web", "late", 2), *more, types=ONLY_M4, **options)
    return resized(cluster, (60, 2))


def test_the_next_scale_down_is_steered_to_the_node_that_is_cheapest_to_empty():
    review = consolidator.review(peak())
    costs = dict(review.deletion_costs)
    assert sorted(costs, key=costs.get)[:2] == ["default/web-late-0", "default/web-late-1"]
    assert all(-1000 < cost < 0 and "/web-" in key for key, cost in costs.items())
    assert review.shunned == ("late",)


@pytest.mark.parametrize("given", [{"steering": False}, {"more": pool(consolidateAfter="Never")}])
def test_nothing_is_steered_without_steering_or_consolidation(given):
    review = consolidator.review(peak(given.get("more", []), steering=given.get("steering", True)))
    assert (review.deletion_costs, review.shunned) == ((), ())


@pytest.mark.parametrize("where", ["node", "pod"])
def test_a_node_that_must_stay_is_not_emptied(where):
    pinned = {names.DO_NOT_DISRUPT: "true"}
    cluster = peak(running("ledger", "late", annotations=pinned) if where == "pod" else [])
    if where == "node":
        node = cluster.nodes["late"]
        cluster.put(replace(node, metadata=replace(node.metadata, annotations=pinned)))
    review = consolidator.review(cluster)
    assert review.deletion_costs and not any("late" in key for key in (*review.shunned, *dict(review.deletion_costs)))


def test_a_namespace_that_refuses_the_costs_is_left_alone_for_a_while():
    cluster = peak()
    REFUSED_COSTS.add(cluster.windows, "default", cluster.now_ms)
    assert not consolidator.review(cluster).deletion_costs
    cluster.now_ms += 12 * MINUTE_MS
    assert consolidator.review(cluster).deletion_costs


@pytest.mark.parametrize("seed", range(20))
def test_costs_settle_on_a_cluster_that_does_not_change(seed):
    rng = random.Random(seed)
    given = [[*host(name, zone=rng.choice("abc")), *running("web", name, rng.randint(1, 2))] for name in "abcdef"]
    cluster = resized(fleet(pool(consolidationPolicy="WhenEmpty"), *given), (60, rng.randint(1, 5)))
    for _ in range(3):
        rows = {row.key: row for row in cluster.bound.rows()}
        for key, cost in (writes := consolidator.review(cluster).deletion_costs):
            cluster.bound.update(rows[key].node, replace(rows[key], deletion_cost=cost))
    assert not writes and any(row.deletion_cost for row in rows.values())


def test_an_owner_that_ranks_its_own_pods_is_left_alone():
    ranked = running("web", "late", 2, annotations={names.DELETION_COST: "5"})
    assert not consolidator.review(peak(late=ranked)).deletion_costs


def test_our_costs_make_no_class_and_are_taken_off_a_day_after_the_last_resize():
    ours = {names.DELETION_COST: "-480", names.OUR_DELETION_COST: "-480"}
    cluster = peak(late=running("web", "late", 2, annotations=ours))
    assert len(cluster.classes) == 2
    assert "default/web-late-0" not in dict(consolidator.review(cluster).deletion_costs)
    cluster.now_ms += DAY_MS + HOUR_MS
    review = consolidator.review(cluster)
    assert (dict(review.deletion_costs), review.shunned) == ({"default/web-late-0": 0, "default/web-late-1": 0}, ())


def test_a_steered_scale_down_does_not_leave_a_service_on_one_node():
    given = [host("a"), host("b", zone="b"), running("web", "a", 2), running("db", "a", 2), running("web", "b")]
    cluster = resized(fleet(pool(consolidationPolicy="WhenEmpty"), *given, types=ONLY_M4), (60, 1))
    assert list(dict(consolidator.review(cluster).deletion_costs)) == ["default/web-a-1"]


def test_a_restless_pool_buys_room_for_the_next_change():
    asked = {"requests": {"memory": "16Gi"}}
    full = [each for index in range(60) for each in (host(f"f{index}"), running("web", f"f{index}", 4, **asked))]
    types = [kind("m.1", 1, 0.06, memory="16Gi"), *ONLY_M4]
    cluster = fleet(*full, pods("new", **asked), types=types)
    assert types_of(plan_for(cluster)) == ["m.1"]
    assert types_of(plan_for(restless(cluster))) == ["m.4"]
