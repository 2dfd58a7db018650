import random

from headrace.core.api.meta import Expression
from headrace.core.model.requirements import requirement_of, requirements_of, to_entries

VALUES = ["a", "b", *map(str, range(8))]


def random_entry(rng):
    operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"])
    values = rng.sample(VALUES, 3) if "In" in operator else [] if "Exist" in operator else [str(rng.randint(1, 6))]
    return Expression(key="k", operator=operator, values=tuple(values))


def test_an_intersection_allows_what_every_entry_allows_and_survives_being_spelled_out():
    rng, satisfiable = random.Random(1), 0
    for _ in range(2000):
        entries = [random_entry(rng) for _ in range(rng.randint(1, 3))]
        merged = requirements_of(entries)["k"]
        allowed = {
            value
            for value in (None, "z", "99", *VALUES)
            if all(requirement_of(entry.operator, entry.values).allows(value) for entry in entries)
        }
        assert {value for value in (None, "z", "99", *VALUES) if merged.allows(value)} == allowed, entries
        if allowed:
            satisfiable += 1
            assert merged.satisfiable and merged.allows(merged.any_value()), entries
            spelled = requirements_of(to_entries({"k": merged}))["k"]
            assert {value for value in (None, "z", "99", *VALUES) if spelled.allows(value)} == allowed, entries
    assert satisfiable > 1000


def test_old_keys_are_read_as_stable_ones_before_values_are_translated():
    zone = "topology.kubernetes.io/zone"
    merged = requirements_of(
        labels={"failure-domain.beta.kubernetes.io/zone": "1"}, value_aliases={zone: {"1": "east-1"}}
    )
    assert merged[zone].values == {"east-1"}
