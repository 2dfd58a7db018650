"""A few dozen seeds. `python -m benchmarks faults` runs a thousand."""

from uuid import uuid4

import pytest
from msgspec.structs import replace

from headrace.core.disruption import budgets
from headrace.providers.simulated.cloud import SimulatedCloud
from tests.faults.scenario import run_seed

# Seed 285 crashes a worker while it is already stopping.
SEEDS = [*range(24), 285]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_invariant_holds(seed):
    assert run_seed(seed).violations == [], f"python -m benchmarks faults {seed} --keep DIR"


def test_a_seed_repeats_exactly():
    assert run_seed(1) == run_seed(1)


def is_caught(words):
    return any(words in violation for seed in range(100) for violation in run_seed(seed).violations)


def test_launching_without_the_token_is_caught(monkeypatch):
    launch = SimulatedCloud.launch

    async def forgetful(cloud, token, claims, node_class, *, resumed):
        return replace(await launch(cloud, uuid4().hex, claims, node_class, resumed=False), token=token)

    monkeypatch.setattr(SimulatedCloud, "launch", forgetful)
    assert is_caught("has 2 instances")


def test_disrupting_without_the_budget_is_caught(monkeypatch):
    monkeypatch.setattr(budgets, "allowed_disruptions", lambda *_: budgets.UNLIMITED)
    assert is_caught("the budget is")
