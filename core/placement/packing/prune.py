"""Drops offers that another offer beats in every respect."""

import numpy as np

from headrace.core.placement.packing.problem import Floats, Ints, Mask, label_rows


def undominated(allowed: Mask, capacity: Floats, usage: Floats) -> Ints:
    """Indices of the offers worth keeping, given cheapest first.

    An offer goes when an earlier one has as much room, takes no more of any budget, and is open to all its groups.
    """
    remaining = np.flatnonzero(allowed.any(axis=0))
    if not len(remaining):
        return remaining
    audience, first = label_rows(np.packbits(allowed[:, remaining], axis=0).T)
    groups = allowed[:, remaining[first]].astype(np.float32)
    covers = (1 - groups).T @ groups == 0
    merits = np.vstack([capacity[remaining].T, -usage[remaining].T])
    kept = []
    while len(remaining):
        kept.append(remaining[0])
        survives = ~covers[audience[0]][audience] | (merits > merits[:, :1]).any(axis=0)
        remaining, audience, merits = remaining[survives], audience[survives], merits.compress(survives, axis=1)
    return np.array(kept, dtype=np.int64)
