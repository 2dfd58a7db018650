"""The order in which a claim tries the offerings that may serve it."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby

from headrace.core.api import labels as names
from headrace.core.clouds.azure.instance_types import REGIONAL_ZONE, ULTRA_SSD
from headrace.core.clouds.azure.sizes import Size
from headrace.core.model.offerings import ClassCatalog
from headrace.providers.offers import Demand, Offer


def ranked_offers(demand: Demand, catalog: ClassCatalog, sizes: Mapping[str, Size]) -> list[Offer]:
    """The planned offering, and then the rest by price."""

    def is_usable(offer: Offer) -> bool:
        size = sizes.get(offer.type.name)
        return size is not None and (offer.labels[ULTRA_SSD] == "false" or offer.offering.zone in size.ultra_ssd_zones)

    return sorted(filter(is_usable, demand.offers(catalog)), key=_rank)


def in_order_for(claim_name: str, ranked: list[Offer]) -> Iterator[Offer]:
    """The checksum spreads claims over zones, and a worker that repeats a launch gets the same order."""
    for _, tied in groupby(ranked, key=_rank):
        yield from sorted(tied, key=lambda each: zlib.crc32(f"{each.offering.zone}/{claim_name}".encode()))


def _rank(offer: Offer) -> tuple[bool, float, bool, bool, str]:
    offering = offer.offering
    on_demand, regional = offering.capacity_type != names.SPOT, offering.zone == REGIONAL_ZONE
    return not offer.is_planned, offering.price, on_demand, regional, offer.type.name
