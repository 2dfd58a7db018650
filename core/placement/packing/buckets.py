"""Groups similar items, so that a linear programme has few rows however many sizes of pod there are."""

import numpy as np

from headrace.core.placement.packing.problem import TINY, Floats, Ints, label_rows


def bucket(exact: Floats, similar: Floats, most: int) -> Ints:
    """Label items that agree on `exact` and are close on `similar`, on the finest grid that gives `most` labels."""
    labels, first = label_rows(np.column_stack([exact, similar]))
    logs = np.log(np.maximum(similar, TINY))
    step = 0.04
    while len(first) > most and step < 8:
        labels, first = label_rows(np.column_stack([exact, np.floor(logs / step) + 0.0]))
        step *= max(1.3, (len(first) / most) ** 0.4)
    return labels


def totals(labels: Ints, amounts: Floats, buckets: int) -> Floats:
    """Sum the rows of `amounts` by label."""
    return np.column_stack([np.bincount(labels, column, buckets) for column in amounts.T]).astype(np.float64)
