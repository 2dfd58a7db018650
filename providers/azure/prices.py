"""Hourly prices from Azure's public retail price API."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import aiohttp
import msgspec

_API_VERSION = "2023-01-01-preview"


class _Item(msgspec.Struct, rename="camel"):
    arm_sku_name: str = ""
    sku_name: str = ""
    meter_name: str = ""
    product_name: str = ""
    retail_price: float = 0.0
    effective_start_date: str = ""


class _Page(msgspec.Struct, rename="pascal"):
    items: list[_Item]
    next_page_link: str | None = None


@dataclass(frozen=True)
class Prices:
    """Dollars an hour by size name, the same in every zone."""

    on_demand: dict[str, float]
    spot: dict[str, float] = field(default_factory=dict)

    def updated_by(self, newer: "Prices") -> "Prices":
        """An empty table is a fault of the API, never a region without prices."""
        return Prices(newer.on_demand or self.on_demand, newer.spot or self.spot)


async def fetch_prices(http: aiohttp.ClientSession, url: str, region: str) -> Prices:
    items = [item async for item in _items(http, url, region) if _is_linux_price(item)]
    # Later entries win. A size can be listed again under Cloud Services, or with an older price.
    items.sort(key=lambda item: ("Virtual Machines" in item.product_name, item.effective_start_date, item.retail_price))
    prices = Prices({}, {})
    for item in items:
        table = prices.spot if item.sku_name.endswith(" Spot") else prices.on_demand
        table[item.arm_sku_name] = item.retail_price
    return prices


def _is_linux_price(item: _Item) -> bool:
    other = item.product_name.endswith(" Windows") or item.meter_name.endswith(" Low Priority")
    return item.retail_price > 0 and not other


async def _items(http: aiohttp.ClientSession, url: str, region: str) -> AsyncIterator[_Item]:
    terms = {
        "priceType": "Consumption",
        "currencyCode": "USD",
        "serviceFamily": "Compute",
        "serviceName": "Virtual Machines",
        "armRegionName": region,
    }
    query = {"api-version": _API_VERSION, "$filter": " and ".join(f"{k} eq '{v}'" for k, v in terms.items())}
    link: str | None = url
    while link:
        async with http.get(link, params=query, raise_for_status=True) as response:
            page = msgspec.json.decode(await response.read(), type=_Page)
        for item in page.items:
            yield item
        link, query = page.next_page_link, {}
