"""Keeps the process's clock on the API server's time, since the fold compares it with that server's timestamps."""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn

from headrace.agents.runtime.epoch import EpochBrokenError
from headrace.agents.runtime.virtual_time import running_clock
from headrace.core.base.times import SECOND_MS
from headrace.providers.clock import describe_step
from headrace.providers.kubernetes.api import ApiError, ClusterApi

CHECK_EVERY_SECONDS = 15
LASTING_SECONDS = 30
_LOOK_AGAIN_SECONDS = 5
_TOLERANCE_MS = SECOND_MS
# Up to this much is drift, and is corrected in passing.
_DRIFT_MS = 5 * SECOND_MS

logger = logging.getLogger(__name__)


class Timekeeper:
    def __init__(self, api: ClusterApi) -> None:
        self._api = api
        self._is_holding_back = False

    async def set_clock(self) -> int:
        """Returns by how much. After the first time, a large difference counts only once it has lasted."""
        clock, step_ms = running_clock(), await self._step_ms()
        if abs(step_ms) > _DRIFT_MS and clock.is_set:
            logger.warning("The API server's clock stepped %s. Waiting to see if that lasts.", describe_step(step_ms))
            for _ in range(LASTING_SECONDS // _LOOK_AGAIN_SECONDS):
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                if abs(await self._step_ms() - step_ms) > _DRIFT_MS:
                    logger.info("The step of the API server's clock did not last")
                    return 0
        elif abs(step_ms) > _DRIFT_MS:
            logger.warning("This machine's clock is set %s. Going by the API server's.", describe_step(-step_ms))
        clock.adjust(step_ms)
        return step_ms

    async def keep(self) -> NoReturn:
        """Ends the epoch when the clock has been set by more than drift."""
        while True:
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            # The watches report an API server that is away.
            with suppress(ApiError):
                if abs(step_ms := await self.set_clock()) > _DRIFT_MS:
                    raise EpochBrokenError(f"The clock was set {describe_step(step_ms)}, as the API server's was.")

    async def _step_ms(self) -> int:
        clock = running_clock()
        asked_ms = clock.now_ms()
        server_ms = await self._api.server_time_ms()
        if server_ms is None:
            return 0
        own_ms, wall_ms = clock.now_ms(), clock.wall_ms()
        possible = range(server_ms - _TOLERANCE_MS, server_ms + SECOND_MS + own_ms - asked_ms + _TOLERANCE_MS)
        # The server gives whole seconds, so a clock that agrees with it is the more exact.
        right_ms = next((each for each in (own_ms, wall_ms) if each in possible), server_ms + SECOND_MS // 2)
        # Time that leaps ahead expires nodes and ends grace periods for good, so that takes the word of both clocks.
        vouched_ms = max(own_ms, wall_ms)
        was_holding_back = self._is_holding_back
        self._is_holding_back = clock.is_set and right_ms - vouched_ms > _DRIFT_MS
        if self._is_holding_back and not was_holding_back:
            logger.warning(
                "The API server's clock stepped %s, and this machine's did not. Timeouts may come that much late. "
                "Correct the clock that is wrong.",
                describe_step(right_ms - vouched_ms),
            )
        return (vouched_ms if self._is_holding_back else right_ms) - own_ms


async def log_wall_steps() -> NoReturn:
    while True:
        await asyncio.sleep(1)
        running_clock().log_wall_step()
