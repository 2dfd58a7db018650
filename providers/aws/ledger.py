"""What launches have used up or found lacking since AWS was last asked."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from headrace.core.base.times import MINUTE_MS
from headrace.core.clouds.aws.node_class import Subnet
from headrace.core.model.offerings import Shortage
from headrace.providers.clock import Clock

SHORTAGE_MS = 3 * MINUTE_MS


class Ledger:
    def __init__(self, now_ms: Clock) -> None:
        self._now_ms = now_ms
        self.free_addresses: dict[str, int] = {}
        # As EC2 last described them, where `free_addresses` is an estimate.
        self._exhausted: set[str] = set()
        self.free_slots: dict[str, int] = {}
        self._full_until_ms: dict[str, int] = {}
        self._shortages: dict[str, tuple[int, Shortage]] = {}

    def count_addresses(self, free: dict[str, int]) -> None:
        self.free_addresses |= free
        self._exhausted = self._exhausted - free.keys() | {key for key, count in free.items() if not count}

    def exhausted_zones(self, subnets: Sequence[Subnet]) -> set[str]:
        return {each.zone for each in subnets} - {each.zone for each in subnets if each.id not in self._exhausted}

    def roomiest_subnets(self, subnets: Sequence[Subnet]) -> dict[str, str]:
        """A subnet id for each zone. A low count rules nothing out; a pod network may not draw on the subnet."""
        usable = [subnet for subnet in subnets if self._full_until_ms.get(subnet.id, 0) <= self._now_ms()]
        usable.sort(key=lambda subnet: -self.free_addresses.get(subnet.id, 0))
        return {subnet.zone: subnet.id for subnet in reversed(usable)}

    def take_addresses(self, subnet_ids: Iterable[str], count: int) -> None:
        for subnet_id in subnet_ids:
            self.free_addresses[subnet_id] = self.free_addresses.get(subnet_id, 0) - count

    def take_slots(self, reservation_id: str, count: int) -> None:
        if reservation_id in self.free_slots:
            self.free_slots[reservation_id] = max(0, self.free_slots[reservation_id] - count)

    def mark_full(self, subnet_id: str) -> None:
        self.free_addresses[subnet_id] = 0
        self._full_until_ms[subnet_id] = self._now_ms() + SHORTAGE_MS

    def record(self, shortages: Iterable[Shortage]) -> None:
        for shortage in shortages:
            self._shortages[shortage.key] = (self._now_ms() + shortage.duration_ms, shortage)
            if shortage.reservation_id:
                self.free_slots[shortage.reservation_id] = 0

    def shortages_left(self) -> list[Shortage]:
        """Each with the time that it has left. Claims planned before one was known still list its offerings."""
        now_ms = self._now_ms()
        self._shortages = {key: entry for key, entry in self._shortages.items() if entry[0] > now_ms}
        return [replace(shortage, duration_ms=until_ms - now_ms) for until_ms, shortage in self._shortages.values()]
