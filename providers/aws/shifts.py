"""The zones that the cluster has been shifted away from."""

import asyncio
import logging

from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.providers.aws.api import AwsApi, AwsError
from headrace.providers.aws.cluster import ClusterFacts
from headrace.providers.aws.settings import AwsSettings
from headrace.providers.clock import Clock

log = logging.getLogger(__name__)

POLL_MS = 30 * SECOND_MS
_UNAVAILABLE_POLL_MS = 5 * MINUTE_MS
# A private cluster may have no route to the service.
_PATIENCE_SECONDS = 5


class Shifts:
    def __init__(self, api: AwsApi, cluster: ClusterFacts, settings: AwsSettings, now_ms: Clock) -> None:
        self._api, self._cluster, self._wanted, self._now_ms = api, cluster, settings.zonal_shift, now_ms
        self._zone_ids: frozenset[str] = frozenset()
        self._lock, self._due_ms, self._last_error = asyncio.Lock(), 0, ""
        self.are_followed = False

    async def zone_ids(self) -> frozenset[str]:
        """Waits for AWS only the first time. After that, resolving a class keeps them fresh."""
        if not self._due_ms:
            await self.refresh()
        return self._zone_ids

    async def refresh(self) -> None:
        async with self._lock:
            if self._due_ms > self._now_ms():
                return
            if self._wanted or (self._wanted is None and await self._cluster.is_eks()):
                await self._read()
            # A little early, so that the resolution which is due never finds the last one's answer.
            self._due_ms = self._now_ms() + (POLL_MS - SECOND_MS if self.are_followed else _UNAVAILABLE_POLL_MS)

    async def _read(self) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                arn = await self._cluster.arn()
                resource = await self._api.call("arc-zonal-shift", "GetManagedResource", resourceIdentifier=arn)
        except (AwsError, TimeoutError) as error:
            if isinstance(error, AwsError) and not error.transient:
                self._zone_ids, self.are_followed = frozenset(), False
            if (text := str(error) or "no answer in time") != self._last_error:
                log.log(logging.WARNING if self._wanted else logging.INFO, "Cannot read zonal shifts: %s", text)
            self._last_error = text
            return
        shifts = [*resource.get("zonalShifts", ()), *resource.get("autoshifts", ())]
        self._zone_ids = frozenset(shift["awayFrom"] for shift in shifts if shift["appliedStatus"] == "APPLIED")
        self.are_followed, self._last_error = True, ""
