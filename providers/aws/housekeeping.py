"""Deletes launch templates and instance profiles that nothing uses any more."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from headrace.core.base.errors import HeadraceError
from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.providers.aws.account import Account
from headrace.providers.aws.receipts import PROFILE_ANNOTATION
from headrace.providers.kubernetes.api import list_all

log = logging.getLogger(__name__)


class Housekeeping:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._chores: list[tuple[int, Callable[[], Awaitable[None]]]] = [
            (30 * MINUTE_MS, account.templates.adopt),
            (15 * SECOND_MS, account.templates.delete_idle),
        ]
        if not account.settings.isolated_vpc:
            self._chores.append((30 * MINUTE_MS, self._collect_profiles))
        self._due_ms = [0] * len(self._chores)

    async def run(self) -> None:
        while True:
            await self.do_due_chores()
            await asyncio.sleep(1)

    async def do_due_chores(self) -> None:
        for index, (every_ms, chore) in enumerate(self._chores):
            if self._due_ms[index] <= self._account.now_ms():
                self._due_ms[index] = self._account.now_ms() + every_ms
                try:
                    await chore()
                except HeadraceError as error:
                    log.warning("Clean-up failed, and will be tried again: %s", error)

    async def _collect_profiles(self) -> None:
        classes, claims = [await list_all(self._account.kube, kind) for kind in ("EC2NodeClass", "NodeClaim")]
        in_use = {each.get(part, {}).get("instanceProfile", "") for each in classes for part in ("spec", "status")}
        in_use |= {each["metadata"].get("annotations", {}).get(PROFILE_ANNOTATION, "") for each in claims}
        in_use |= await self._account.machines.profiles()
        await self._account.profiles.collect(in_use, {each["metadata"].get("uid") for each in classes})
