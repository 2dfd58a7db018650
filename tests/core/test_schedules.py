import pytest

from headrace.core.base.schedules import is_schedule, ticked_within
from headrace.core.base.times import DAY_MS, HOUR_MS, parse_time

# A Thursday.
NEW_YEAR_MS = parse_time("2026-01-01T00:30:00Z")


@pytest.mark.parametrize(
    ("schedule", "days"),
    [
        ("0 0 */2 * 1-5", [1, 2, 3, 5, 6, 7, 8, 9, 11, 12, 13, 14]),
        ("0 0 1,15 * */2", [1, 3, 4, 6, 8, 10, 11, 13]),
        ("0 0 */1 * MON", [5, 12]),
        ("0 0 2,* * mon", [5, 12]),
        ("0 0 1-31 * mon", list(range(1, 15))),
        ("0 0 10/2 jan ?", [10, 12, 14]),
        ("0 0 * * 5/1", [2, 3, 9, 10]),
        ("31 0 * * *", []),
        ("31 23 3 * *", [4]),
        ("0 0 29 2 *", []),
        ("0 0 30 2 *", list(range(1, 15))),
    ],
)
def test_the_days_of_a_fortnight_on_which_an_hour_long_budget_is_active_at_half_past_midnight(schedule, days):
    assert [day + 1 for day in range(14) if ticked_within(schedule, NEW_YEAR_MS + day * DAY_MS, HOUR_MS)] == days


@pytest.mark.parametrize(
    "days",
    ["* * sat-sun", "* * 7", "* * 1-7", "L * *", "* * 5L", "* * 1#2", "*/0 * *", "0 * *", "* mon *", ", * *", "* *"],
)
def test_what_karpenter_cannot_read_is_no_schedule(days):
    assert not is_schedule(f"0 0 {days}")
