"""Drops offers that another offer beats in every respect."""

import numpy as np

from headrace.core.placement.packing.problem import Floats, Ints, Mask, label_rows

MOST_COMPARED = 1500


def undominated(allowed: Mask, capacity: Floats, usage: Floats) -> Ints:
    """Indices of the offers worth keeping, given cheapest first.

    An offer goes when an earlier one has as much room, takes no more of any limit, and is open to all its groups.
    """
    offers = np.flatnonzero(allowed.any(axis=0))
    if not len(offers):
        return offers
    # Nearly all of them lose to a peer with the same groups and limits, which is quick to find.
    peers = label_rows(np.packbits(np.vstack([allowed[:, offers], usage[offers].T > 0]), axis=0).T)[0]
    order = np.argsort(peers, kind="stable")
    sets = np.split(offers[order], np.flatnonzero(np.diff(peers[order])) + 1)
    kept = np.sort(np.concatenate([_sweep(each, allowed[:0], capacity, usage) for each in sets]))
    return _sweep(kept, allowed, capacity, usage) if len(sets) > 1 and len(kept) <= MOST_COMPARED else kept


def _sweep(offers: Ints, allowed: Mask, capacity: Floats, usage: Floats) -> Ints:
    merits = np.vstack([capacity[offers].T, -usage[offers].T, allowed[:, offers]])
    merits = merits[(merits != merits[:, :1]).any(axis=1)]
    kept = []
    while len(offers):
        kept.append(offers[0])
        survives = (merits > merits[:, :1]).any(axis=0)
        offers, merits = offers[survives], merits.compress(survives, axis=1)
    return np.array(kept, dtype=np.int64)
