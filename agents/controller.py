"""Runs the pipeline whenever this worker holds the Lease, and stands by otherwise."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from headrace.agents.fallback import Fallback
from headrace.agents.pipeline import Pipeline
from headrace.core.errors import HeadraceError, InputError
from headrace.providers.kubernetes.lease import Lease
from headrace.streams.log import LogRefusedError

FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 10.0

logger = logging.getLogger(__name__)


class Controller:
    def __init__(
        self,
        new_pipeline: Callable[[], Pipeline],
        lease: Lease | None,
        stop: asyncio.Event,
        fallback: Fallback | None = None,
    ) -> None:
        """With no Lease it always works. `run` returns once `stop` is set and the work has wound down."""
        self._new_pipeline, self._lease, self._stop = new_pipeline, lease, stop
        self._fallback = fallback
        self._working = False

    async def run(self) -> None:
        try:
            async with _running(self._serve()) as serving, _running(self._stop.wait()) as stopped:
                await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
                # A standby, or a worker that is still starting, has nothing to wind down.
                if self._working or serving.done():
                    await serving
        finally:
            if self._lease:
                await self._lease.release()

    async def _serve(self) -> None:
        if self._lease is None:
            await self._run_epochs()
            return
        while not self._stop.is_set():
            await self._lease.acquire()
            async with _running(self._lease.keep()) as keeping, _running(self._run_epochs()) as epochs:
                done, _ = await asyncio.wait([keeping, epochs], return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()

    async def _run_epochs(self) -> None:
        retry_seconds = FIRST_RETRY_SECONDS
        while not self._stop.is_set():
            started_at = time.monotonic()
            try:
                await self._run_epoch()
                continue
            except (InputError, LogRefusedError):
                raise
            except Exception as error:
                if self._fallback:
                    self._fallback.note_failure(error)
                logger.error("The epoch ended: %s", error, exc_info=not isinstance(error, HeadraceError))
            finally:
                self._working = False
            if time.monotonic() - started_at > 6 * LAST_RETRY_SECONDS:
                retry_seconds = FIRST_RETRY_SECONDS
            if not self._stop.is_set():
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, LAST_RETRY_SECONDS)

    async def _run_epoch(self) -> None:
        if self._fallback:
            await self._fallback.choose_log()
        async with self._new_pipeline() as pipeline:
            self._working = True
            await pipeline.supervise(self._until_epoch_is_over())
            logger.info("Shutting down" if self._stop.is_set() else "Closing the epoch on the fallback log")

    async def _until_epoch_is_over(self) -> None:
        returning = self._fallback.until_broker_is_back() if self._fallback else asyncio.Event().wait()
        async with _running(self._stop.wait()) as stopped, _running(returning) as returned:
            done, _ = await asyncio.wait([stopped, returned], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()


@asynccontextmanager
async def _running(work: Coroutine[Any, Any, object]) -> AsyncIterator[asyncio.Task[object]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
