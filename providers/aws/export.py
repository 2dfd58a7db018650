"""A region's instance facts and prices, as rows for a catalog file."""

import time

from msgspec.structs import replace

from headrace.core.base.errors import HeadraceError
from headrace.providers.aws.api import open_api
from headrace.providers.aws.hardware import describe_hardware
from headrace.providers.aws.prices import Prices
from headrace.providers.catalog import Export


async def export_catalog(region: str | None) -> Export:
    async with open_api(region) as api:
        found = [hardware.facts for hardware in (await describe_hardware(api)).values()]
        prices = Prices(api, start=())
        await prices.refresh_on_demand()
        await prices.refresh_spot(int(time.time() * 1000))
    rows, unpriced = [], []
    for facts in found:
        # A file holds one spot price for a type. The dearest zone's never understates a plan.
        spot = max((prices.live_spot.get((facts.name, zone), 0) for zone in facts.zones), default=0)
        if on_demand := prices.on_demand(facts.name):
            rows.append(replace(facts, on_demand_usd=on_demand, spot_usd=spot or None))
        else:
            unpriced.append(facts.name)
    if not rows:
        raise HeadraceError(f"AWS has no on-demand price for any instance type in {api.region}")
    return Export(api.region, rows, unpriced)
