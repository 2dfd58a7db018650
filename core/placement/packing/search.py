"""The kernel's entry point: a bulk method for most pods, a greedy finish, then repacking of the worst nodes."""

import numpy as np

from headrace.core.placement.packing.bins import Packing
from headrace.core.placement.packing.fluid import FluidModel, pour
from headrace.core.placement.packing.greedy import Effort, finish
from headrace.core.placement.packing.patterns import buy_patterns
from headrace.core.placement.packing.problem import TINY, Floats, Problem
from headrace.core.placement.packing.values import estimate_values

FEW_PODS = 24
FEW_ITEMS = 12
# Above this share of the cost on nodes with few pods, the fluid model's rounding errors outweigh its speed.
COARSE_FLEET = 0.1
MOST_FAILURES = 12


def pack(problem: Problem, rounds: int) -> Packing:
    """Pack as many pods as fit, as cheaply as `rounds` of improvement can find."""
    packing = Packing(problem, problem.count, problem.headroom)
    value = estimate_values(problem)
    if problem.count.sum() > FEW_PODS:
        value = _buy_bulk(packing, value)
    return _improve(finish(packing, value, Effort(0)), value, Effort(rounds))


def _buy_bulk(packing: Packing, value: Floats) -> Floats:
    model = FluidModel(packing, value)
    fleet = model.solve()
    if fleet is None:
        return value
    if fleet.coarse_share <= COARSE_FLEET or fleet.nodes.sum() < 8:
        pour(model, fleet, FEW_ITEMS)
        return fleet.value
    return buy_patterns(packing, fleet.value, float(fleet.nodes.sum()))


def _improve(best: Packing, value: Floats, effort: Effort) -> Packing:
    """Release a few wasteful nodes and pack their pods again, valuing higher the pods that were costly to hold."""
    problem, guide = best.problem, value.copy()
    failures = turn = 0
    while effort.rounds > 0 and failures < MOST_FAILURES and best.bins:
        worth = np.array([sum(value[item] * pods for item, pods in held.pods.items()) for held in best.bins])
        price = problem.price[[held.offer for held in best.bins]]
        trial = best.fork()
        for index in sorted(_victims(price - worth, price, turn), reverse=True):
            trial.release(index)
        kept = len(trial.bins)
        trial = finish(trial, guide, effort)
        for held in trial.bins[kept:]:
            items = list(held.pods)
            markup = problem.price[held.offer] / (value[items] @ list(held.pods.values()) + TINY)
            guide[items] = 0.6 * guide[items] + 0.4 * value[items] * np.clip(markup, 0.5, 3)
        best, failures = (trial, 0) if trial.beats(best) else (best, failures + 1)
        turn += 1
    return best


def _victims(waste: Floats, price: Floats, turn: int) -> list[int]:
    """A different handful on each turn, leaning to the most wasteful."""
    # Multiples of the golden ratio scatter evenly, with no random generator to seed.
    scatter = ((np.arange(len(waste)) + 1) * (turn + 1) ** 2 * 0.6180339887) % 1
    ranked = np.argsort(-(np.maximum(waste, 0) + 0.01 * np.minimum(price, price.mean())) * scatter, kind="stable")
    victims: list[int] = ranked[: 2 + turn % 4].tolist()
    return victims
