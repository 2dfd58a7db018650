"""Cron schedules, in UTC."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

_WORDS = {
    "@annually": "0 0 1 1 *",
    "@yearly": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def _five_fields(schedule: str) -> str:
    fields = _WORDS.get(schedule, schedule).replace("?", "*").split()
    if len(fields) != 5:
        raise CronSimError("a schedule has five fields")
    # Sunday is day 0 by name, which would make `sat-sun` run backwards.
    return " ".join((*fields[:4], re.sub(r"(?i)(?<!sun)-sun", "-7", fields[4])))


@lru_cache(maxsize=1024)
def is_schedule(schedule: str) -> bool:
    try:
        CronSim(_five_fields(schedule), datetime.fromtimestamp(0, UTC))
    except (CronSimError, ValueError):
        return False
    return True


def ticked_within(schedule: str, now_ms: int, duration_ms: int) -> bool:
    """Whether now is in [tick, tick + duration) for some tick of a valid schedule."""
    tick = next(CronSim(_five_fields(schedule), datetime.fromtimestamp(now_ms // 1000 + 1, UTC), reverse=True), None)
    return tick is not None and now_ms < tick.timestamp() * 1000 + duration_ms
