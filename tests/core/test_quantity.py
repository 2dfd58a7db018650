import pytest

from headrace.core.base.quantity import QuantityError, format_amount, parse_amount
from headrace.core.base.times import format_duration, parse_duration


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "100m", 100),
        ("cpu", 0.1, 100),
        ("cpu", 2, 2000),
        ("cpu", "1500u", 2),
        ("cpu", ".5", 500),
        ("memory", "1.5Gi", 1536 * 1024**2),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1500m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "100Ei", 2**63 - 1),
    ],
)
def test_quantities_are_exact_and_round_up(resource, quantity, amount):
    assert parse_amount(resource, quantity) == amount
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@pytest.mark.parametrize("text", ["", "64GB", "1K", "1 Gi", "${CPU}", "1e999", "nan"])
def test_anything_else_is_refused(text):
    with pytest.raises(QuantityError):
        parse_amount("memory", text)


def test_the_fix_offers_both_readings_of_a_unit():
    assert QuantityError("64GB").fix == 'Write "64G" or "64Gi"'


def test_durations():
    assert [parse_duration(text) for text in ("1h30m", "1.5h", "250ms", "Never", "1d")] == [
        5_400_000,
        5_400_000,
        250,
        None,
        None,
    ]
    assert format_duration(3_605_000) == "1h5s"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+5m", 300_000),
        ("-1m30s", -90_000),
        ("-0", 0),
        ("2000\N{GREEK SMALL LETTER MU}s", 2),
        ("0" * 30 + "5s", 5000),
        ("0." + "3" * 30 + "h", 1_200_000),
        ("+-5m", None),
        ("1h-5m", None),
        ("+", None),
    ],
)
def test_a_duration_may_have_any_form_that_go_reads(text, expected):
    assert parse_duration(text) == expected


def test_a_long_text_that_is_nearly_a_duration_is_refused_without_backtracking():
    assert parse_duration("1111111111s" * 30 + "!") is None
