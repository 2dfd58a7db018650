"""Fills many candidate nodes at once, greedily. The results are suggestions."""

import numpy as np

from headrace.core.placement.packing.problem import TINY, Floats, Ints, Problem, copies_that_fit

MOST_COUNTERS = 6


def fill_each(capacity: Floats, demand: Floats, stock: Floats, value: Floats, weight: Floats) -> Floats:
    """Pods to take (node x item) from `stock` (node x item). Returns two fillings of each node, one block after the
    other: by value density, which suits small pods, and by the value of a whole run, which suits large ones."""
    nodes = len(capacity)
    room, stock = np.vstack([capacity, capacity]), np.vstack([stock, stock])
    full = np.maximum(room, TINY)
    taken = np.zeros_like(stock)
    active = np.arange(2 * nodes)
    while len(active):
        fit = np.floor(copies_that_fit(room, demand))
        most = np.minimum(fit, stock)
        score = most * value
        dense = int(np.searchsorted(active, nodes))
        scarcity = weight * (full[:dense] / np.maximum(room[:dense], full[:dense] * 1e-4))
        score[:dense] = (most[:dense] > 0) * value / (scarcity @ demand.T + TINY)
        item, rows = score.argmax(axis=1), np.arange(len(active))
        going = score[rows, item] > 0
        pods = np.minimum(most[rows, item], np.ceil(fit[rows, item] / 2)) * going
        taken[active, item] += pods
        stock[rows, item] -= pods
        room -= pods[:, None] * demand[item]
        if not going.all():
            active, room, full, stock = active[going], room[going], full[going], stock[going]
    return taken


def counter_columns(problem: Problem, left: Ints, least_nodes: float) -> Floats:
    """The tightest shared limits as extra resources (item x counter), of which every node has 1."""
    needs = [(left[items].sum() / limit, index) for index, (items, limit) in enumerate(problem.counters)]
    tightest = sorted((need for need in needs if need[0] > least_nodes), reverse=True)[:MOST_COUNTERS]
    columns = np.zeros((len(left), len(tightest)))
    for column, (_, index) in enumerate(tightest):
        items, limit = problem.counters[index]
        columns[items, column] = (1 - 1e-9) / limit
    return columns


def with_counters(capacity: Floats, counters: int) -> Floats:
    return np.hstack([capacity, np.ones((len(capacity), counters))])
