"""`minValues`, and a choice of types for spot: a node may be filled only as far as enough other types could be."""

from collections.abc import Mapping

import numpy as np

from headrace.core import labels as names
from headrace.core.placement.market import Market
from headrace.core.placement.packing.problem import Floats, Ints, Mask

SPOT_TYPES = 4
# Spot diversity is a wish, and is not worth leaving more than this share of a node empty.
SPOT_SACRIFICE = 0.1


def distinct_values(market: Market, offers: Ints, key: str) -> int:
    codes, values = market.nodes.column(key)
    return sum(values[code] is not None for code in np.flatnonzero(np.bincount(codes[offers])).tolist())


def unmet_key(market: Market, offers: Ints, min_values: Mapping[str, int]) -> str | None:
    return next((key for key, least in min_values.items() if distinct_values(market, offers, key) < least), None)


def supporters(market: Market, ranked: Ints, min_values: Mapping[str, int]) -> Ints | None:
    """The earliest offers that between them have enough values of each key."""
    chosen = []
    for key, least in min_values.items():
        codes, values = market.nodes.column(key)
        labelled = ranked[codes[ranked] != values.index(None)] if None in values else ranked
        firsts = np.sort(np.unique(codes[labelled], return_index=True)[1])
        if len(firsts) < least:
            return None
        chosen.append(labelled[firsts[:least]])
    return np.concatenate(chosen)


def trim(market: Market, offers: Ints, allowed: Mask, room: Floats) -> tuple[Floats, Mask]:
    """The room (offer x resource) and the audience (group x offer) that each of `offers` can honestly claim.

    `allowed` and `room` (resource x offer) cover the whole market.
    """
    capacity, audience = room[:, offers].T.copy(), allowed[:, offers]
    kinds = market.nodes.column(names.CAPACITY_TYPE)
    is_spot = np.array([kind == names.SPOT for kind in kinds.values], dtype=np.bool_)[kinds.codes]
    is_strict = np.array([bool(block.pool.min_values) for block in market.blocks], dtype=np.bool_)[market.block_of]
    narrowest_first = np.argsort(allowed.sum(axis=1), kind="stable")
    for column in np.flatnonzero((is_spot | is_strict)[offers]).tolist():
        offer = offers[column]
        min_values = market.blocks[market.block_of[offer]].pool.min_values
        same_pool = market.block_of == market.block_of[offer]
        if not min_values:
            peers = same_pool & is_spot & allowed[audience[:, column]].all(axis=0)
            shared = _shared_room(market, offer, peers, room, {names.INSTANCE_TYPE: SPOT_TYPES})
            if shared is not None and (shared >= (1 - SPOT_SACRIFICE) * capacity[column]).all():
                capacity[column] = shared
            continue
        for group in narrowest_first[audience[narrowest_first, column]].tolist():
            shared = _shared_room(market, offer, same_pool & allowed[audience[:, column]].all(axis=0), room, min_values)
            if shared is not None:
                capacity[column] = shared
                break
            audience[group, column] = False
    return capacity, audience


def _shared_room(market: Market, offer: int, peers: Mask, room: Floats, min_values: Mapping[str, int]) -> Floats | None:
    """What both the offer and the peers that come nearest to covering it can hold."""
    own, others = room[:, offer, None], np.flatnonzero(peers)
    coverage = np.where(own > 0, room[:, others] / np.maximum(own, 1), 1).min(axis=0).clip(max=1)
    chosen = supporters(market, others[np.argsort(-coverage, kind="stable")], min_values)
    return None if chosen is None else np.minimum(room[:, chosen].min(axis=1), own[:, 0])
