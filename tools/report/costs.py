"""A month's spend, from the hourly roll-ups. The JSON form is public."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

import msgspec

from headrace.core.base.errors import HeadraceError, InputError
from headrace.core.base.times import HOUR_MS, format_time
from headrace.core.controllers.costs.meter import unfinished_hour
from headrace.core.records.rollup import EMPTY_NODES, NO_LABEL, Rollup, Spend
from headrace.streams.log.protocol import Log
from headrace.streams.log.records import COSTS, DeadLetter, read
from headrace.streams.replay.rerun import replay_to
from headrace.tools.output import warn

_NOTHING = Spend(0, 0)
# Less than this is left over from rounding.
_DUST_DOLLARS = 1e-4


class Row(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    dollars: float
    idle_dollars: float
    idle_share: float


class CostReport(msgspec.Struct, rename="camel"):
    month: str
    by: str
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    hours: float = 0
    unpriced_node_hours: float = 0
    total: Row = Row("total", 0, 0, 0)
    rows: list[Row] = []


def check_request(by: str, month: str | None) -> None:
    if not re.fullmatch(r"pool|namespace|label:\S+", by):
        raise InputError(field="--by", problem=f"{by!r} is not a grouping", fix="Give pool, namespace or label:KEY")
    if month is not None and not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", month):
        raise InputError(field="--month", problem=f"{month!r} is not a month", fix="Write it as in 2026-01")


async def cost_report(log: Log, by: str, month: str | None) -> CostReport:
    """Of the log's last month, unless another is named."""
    kept = await log.offsets(COSTS.topic)
    last = await log.entry_at(COSTS.topic, max(0, kept.stop - 1))
    open_hour = await _open_hour(log)
    newest_ms = open_hour.end_ms - 1 if open_hour else last.at_ms - 1 if last else None
    if newest_ms is None:
        raise InputError(problem=f"The log at {log.url} has no costs yet", fix="Let the controller run for a minute")
    month = month or _month_of(newest_ms)
    # By their start, since a roll-up may be published twice. Only one grouping of each is kept, to spare memory.
    hours: dict[int, tuple[Rollup, Mapping[str, Spend]]] = {}

    def take(rollup: Rollup) -> None:
        if _month_of(rollup.start_ms) == month:
            hours[rollup.start_ms] = msgspec.structs.replace(rollup, namespaces={}, labels={}), _grouped(rollup, by)

    if open_hour:
        take(open_hour)
    month_ms = round(datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC).timestamp() * 1000)
    async for stored in read(log, COSTS, await log.offset_at(COSTS.topic, month_ms), on_undecodable=_warn_unreadable):
        take(stored.value)
    if not hours:
        fix = f"The newest that it has are of {_month_of(newest_ms)}"
        raise InputError(field="--month", problem=f"the log has no costs of {month}", fix=fix)
    return _summed(month, by, [hours[start_ms] for start_ms in sorted(hours)])


async def _open_hour(log: Log) -> Rollup | None:
    try:
        return unfinished_hour((await replay_to(log, None, "")).state)
    except HeadraceError:
        warn(["the journal cannot be folded, so the hour under way is left out"])
        return None


def _warn_unreadable(letter: DeadLetter) -> None:
    warn([f"the roll-up at offset {letter.offset} cannot be read, and is left out: {letter.cause}"])


def _month_of(at_ms: int) -> str:
    return format_time(at_ms)[:7]


def _grouped(rollup: Rollup, by: str) -> Mapping[str, Spend]:
    if not by.startswith("label:"):
        return rollup.pools if by == "pool" else rollup.namespaces
    groups = {value: spend for value, spend in rollup.labels.get(by.removeprefix("label:"), {}).items() if value}
    groups[EMPTY_NODES] = rollup.namespaces.get(EMPTY_NODES, _NOTHING)
    whole, named = _sum(rollup.namespaces.values()), _sum(groups.values())
    return groups | {NO_LABEL: Spend(whole.dollars - named.dollars, whole.idle - named.idle)}


def _sum(spends: Iterable[Spend]) -> Spend:
    dollars = idle = 0.0
    for spend in spends:
        dollars, idle = dollars + spend.dollars, idle + spend.idle
    return Spend(dollars, idle)


def _row(name: str, spend: Spend) -> Row:
    share = spend.idle / spend.dollars if spend.dollars else 0
    return Row(name, round(spend.dollars, 4), round(spend.idle, 4), round(share, 4))


def _summed(month: str, by: str, hours: list[tuple[Rollup, Mapping[str, Spend]]]) -> CostReport:
    groups: dict[str, Spend] = {}
    for name, spend in (each for _, grouped in hours for each in grouped.items()):
        groups[name] = _sum((groups.get(name, _NOTHING), spend))
    rows = (_row(name, spend) for name, spend in groups.items() if spend.dollars > _DUST_DOLLARS)
    rollups = [rollup for rollup, _ in hours]
    return CostReport(
        month=month,
        by=by,
        start=format_time(rollups[0].start_ms),
        end=format_time(rollups[-1].end_ms),
        hours=round(sum(each.end_ms - each.start_ms for each in rollups) / HOUR_MS, 2),
        unpriced_node_hours=round(sum(each.unpriced_node_hours for each in rollups), 2),
        total=_row("total", _sum(spend for each in rollups for spend in each.pools.values())),
        rows=sorted(rows, key=lambda row: (-row.dollars, row.name)),
    )
