"""Searches for devices that serve a pod's claims, in the order in which kube-scheduler tries them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.core.api.devices import Attribute, Capacity, Device
from headrace.core.base.quantity import parse_millis
from headrace.core.placement.devices.claims import Claim, Option, qualified
from headrace.core.placement.devices.pools import Pool

MOST_DEVICES = 32
# A search is bounded by the devices that it tries, never by the clock, so that it can be replayed.
_MOST_TRIES = 20_000

# By driver and pool, then `device` and its name; `capacity`, the device and a dimension; or `counter` and its set
# and name. Devices count allocations, and the others thousandths.
Usage = Counter[tuple[str, ...]]


class Pick(NamedTuple):
    pool: Pool
    device: Device
    # Of a device that can be shared: the thousandths of each capacity that this allocation takes.
    share: dict[str, int]
    # It may be in use, and stays free for others.
    admin_access: bool = False

    @property
    def key(self) -> tuple[str, ...]:
        return self.pool.driver, self.pool.name, "device", self.device.name


def charge(usage: Usage, pick: Pick, times: int = 1) -> None:
    """A partition draws on its pool's counters once, however many share it."""
    if pick.admin_access:
        return
    pool, was_used = pick.key[:2], usage[pick.key] > 0
    usage[pick.key] += times
    for name, amount in pick.share.items():
        usage[*pool, "capacity", pick.device.name, name] += times * amount
    if was_used != (usage[pick.key] > 0):
        for use in pick.device.consumes_counters:
            for name, counter in use.counters.items():
                usage[*pool, "counter", use.counter_set, name] += times * parse_millis(counter.value)


def _is_free(usage: Usage, pick: Pick) -> bool:
    pool, device = pick.key[:2], pick.device
    if pick.admin_access:
        return True
    if usage[pick.key] and not device.allow_multiple_allocations:
        return False
    for name, amount in pick.share.items():
        if usage[*pool, "capacity", device.name, name] + amount > parse_millis(device.capacity[name].value):
            return False
    return usage[pick.key] > 0 or all(
        usage[*pool, "counter", use.counter_set, name] + parse_millis(counter.value)
        <= pick.pool.counters[use.counter_set, name]
        for use in device.consumes_counters
        for name, counter in use.counters.items()
    )


def _rounded(capacity: Capacity, asked: int | None) -> int | None:
    """What a request is charged, or None if the device's policy refuses it."""
    policy = capacity.request_policy
    if asked is None:
        return parse_millis(capacity.value if policy.default is None else policy.default)
    if policy.valid_values:
        return min((value for value in map(parse_millis, policy.valid_values) if value >= asked), default=None)
    if (span := policy.valid_range) is None:
        return asked
    least, step = parse_millis(span.min), parse_millis(span.step or 0) or 1
    amount = least + -(-max(0, asked - least) // step) * step
    return amount if span.max is None or amount <= parse_millis(span.max) else None


def _pick(pool: Pool, device: Device, option: Option) -> Pick | None:
    # Imported here, so that a cluster without device claims never loads the CEL interpreter.
    from headrace.core.placement.devices.selectors import selects

    if not all(selects(expression, pool.driver, device) for expression in option.selectors):
        return None
    asked = {qualified(pool.driver, name): amount for name, amount in option.capacity}
    sizes = {qualified(pool.driver, name): parse_millis(each.value) for name, each in device.capacity.items()}
    if any(amount > sizes.get(name, -1) for name, amount in asked.items()):
        return None
    share = {}
    for name, capacity in device.capacity.items() if device.allow_multiple_allocations else ():
        if (amount := _rounded(capacity, asked.get(qualified(pool.driver, name)))) is None:
            return None
        share[name] = amount
    return Pick(pool, device, share, option.admin_access)


def _attribute(pick: Pick, name: str) -> Attribute | None:
    attributes = pick.device.attributes
    return attributes.get(name) or attributes.get(name.removeprefix(f"{pick.pool.driver}/"))


_Chosen = tuple[tuple[Option, Pick], ...]


def _keeps_constraints(claim: Claim, chosen: _Chosen, option: Option, pick: Pick) -> bool:
    for constraint in claim.constraints:
        scope, name = set(constraint.requests), constraint.match_attribute or constraint.distinct_attribute
        if scope and scope.isdisjoint(option.names):
            continue
        value = _attribute(pick, name)
        others = [_attribute(each, name) for way, each in chosen if not scope or not scope.isdisjoint(way.names)]
        if value is None or any((other == value) != bool(constraint.match_attribute) for other in others):
            return False
    return True


class Allocator:
    """For the pools that one node can reach."""

    def __init__(self, pools: Sequence[Pool], usage: Usage) -> None:
        self._pools, self._usage, self._tries = pools, usage, 0
        self._candidates: dict[Option, list[Pick]] = {}

    def take(self, claims: Sequence[Claim]) -> list[list[Pick]] | None:
        """Each claim's devices, which are then charged; or None, and nothing is. Raises ClaimError."""
        self._tries = 0
        for claim in claims:
            # Selectors may fail, and must do so before anything is charged.
            for option in (option for options in claim.requests for option in options):
                self._matching(option)
        return self._claims(claims)

    def _matching(self, option: Option) -> list[Pick]:
        if option not in self._candidates:
            picks = (_pick(pool, device, option) for pool in self._pools if pool.sound for device in pool.devices)
            self._candidates[option] = [pick for pick in picks if pick]
        return self._candidates[option]

    def _claims(self, claims: Sequence[Claim]) -> list[list[Pick]] | None:
        if not claims:
            return []
        for chosen in self._requests(claims[0], 0, ()):
            if (rest := self._claims(claims[1:])) is not None:
                return [[pick for _, pick in chosen], *rest]
        return None

    def _requests(self, claim: Claim, index: int, chosen: _Chosen) -> Iterator[_Chosen]:
        """Yields with the devices charged, and refunds them only if it is resumed."""
        if index == len(claim.requests):
            yield chosen
            return
        for option in claim.requests[index]:
            count = len(self._matching(option)) if option.devices is None else option.devices
            knowable = option.devices is not None or all(pool.sound for pool in self._pools)
            if knowable and 0 < count <= MOST_DEVICES - len(chosen):
                for more in self._devices(claim, option, count, self._matching(option), chosen):
                    yield from self._requests(claim, index + 1, more)

    def _devices(
        self, claim: Claim, option: Option, count: int, candidates: Sequence[Pick], chosen: _Chosen
    ) -> Iterator[_Chosen]:
        if not count:
            yield chosen
            return
        free = [pick for pick in candidates if _is_free(self._usage, pick)]
        for index, pick in enumerate(free[: max(0, len(free) - count + 1)]):
            self._tries += 1
            if self._tries > _MOST_TRIES:
                return
            if _keeps_constraints(claim, chosen, option, pick):
                charge(self._usage, pick)
                yield from self._devices(claim, option, count - 1, free[index + 1 :], (*chosen, (option, pick)))
                charge(self._usage, pick, -1)
