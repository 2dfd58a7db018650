import pytest

from headrace.core.base.times import MINUTE_MS, parse_time
from headrace.core.guard.node_budgets import UNLIMITED, Budgets, allowed_disruptions
from headrace.core.records.moves import REASONS
from headrace.core.state.windows import DISRUPTIONS
from tests.core.disruption.fleets import NOW, fleet, host, moves_of, pool, review_of, why
from tests.core.placement.builders import typed


def allowed(budgets, at=NOW, size=10):
    return [allowed_disruptions(typed(pool(budgets=budgets)), reason, size, parse_time(at)) for reason in REASONS]


@pytest.mark.parametrize(("nodes", "size", "expected"), [("10%", 1, 1), ("20%", 19, 4), ("0%", 9, 0), ("3", 1, 3)])
def test_percentages_round_up(nodes, size, expected):
    assert allowed([{"nodes": nodes}], size=size) == [expected] * 3


def test_the_lowest_active_budget_for_each_reason_wins():
    daytime = {"schedule": "0 7 * * *", "duration": "20h"}
    budgets = [
        {"nodes": "2"},
        {"nodes": "1", "reasons": ["Empty", "Drifted"], **daytime},
        {"nodes": "0", "reasons": ["Underutilized"], **daytime},
    ]
    assert dict(zip(REASONS, allowed(budgets), strict=True)) == {"Empty": 1, "Drifted": 1, "Underutilized": 0}
    assert allowed(budgets, "2026-01-05T04:00:00Z") == [2, 2, 2]


@pytest.mark.parametrize(
    ("schedule", "at", "active"),
    [
        ("0 0 * * sat,sun", "2026-01-03T00:00:00Z", True),
        ("0 0 * * sat,sun", "2026-01-04T00:59:59Z", True),
        ("0 0 * * sat,sun", "2026-01-04T01:00:00Z", False),
        ("0 0 * * sat,sun", "2026-01-05T00:30:00Z", False),
        ("0 0 * * sun-sun", "2026-01-03T00:30:00Z", False),
        ("@yearly", "2026-01-01T00:30:00Z", True),
        ("30 23 ? dec *", "2026-01-01T00:10:00Z", True),
    ],
)
def test_a_schedule_is_active_from_its_tick_for_its_duration(schedule, at, active):
    assert allowed([{"nodes": "0", "schedule": schedule, "duration": "1h"}], at)[0] == (0 if active else UNLIMITED)


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"budgets": [{"nodes": "5", "schedule": "0 0 * * someday", "duration": "1h"}]}, "0 0 * * someday"),
        ({"annotations": {"headrace.dev/max-nodes-per-hour": "many"}}, "many"),
        ({"annotations": {"headrace.dev/eviction-cost": "nan"}}, "nan"),
        ({"annotations": {"headrace.dev/drift-canary": "-5m"}}, "-5m"),
    ],
)
def test_what_cannot_be_read_is_quoted_and_stops_only_its_pool(options, quoted):
    review = review_of(pool("bad", **options), pool(), host("a", pool="bad"), host("b"))
    assert moves_of(review) == [("Empty", ["b"], [])]
    assert f'"{quoted}"' in why(review, "a")


def test_nodes_that_are_not_ready_or_leaving_use_the_budget():
    cluster = fleet(pool(budgets=[{"nodes": "3"}]), host("a", ready=False), host("b"), host("c"))
    cluster.mark("b", leaving=True)
    assert Budgets(cluster).left("general", "Empty") == 1
    assert Budgets(cluster, waiting={"b"}).left("general", "Empty") == 2


def test_the_hourly_budget_frees_up_as_its_window_passes():
    cluster = fleet(pool(annotations={"headrace.dev/max-nodes-per-hour": "3"}), *(host(name) for name in "abcd"))
    for minutes_ago in (62, 59, 1):
        DISRUPTIONS.add(cluster.windows, "general", cluster.now_ms - minutes_ago * MINUTE_MS)
    assert Budgets(cluster).left("general", "Drifted") == 1
    cluster.now_ms += 2 * MINUTE_MS
    assert Budgets(cluster).left("general", "Drifted") == 2
