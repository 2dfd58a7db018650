"""Settings that a ConfigMap may change while the controller runs."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from headrace.agents.metrics.instruments import INVALID_SETTINGS
from headrace.cli.settings import read_cap, read_duration_ms, read_gates
from headrace.core.api.meta import ObjectRef
from headrace.core.errors import HeadraceError, InputError
from headrace.core.settings import Settings
from headrace.providers.kubernetes.api import ClusterApi

POLL_SECONDS = 5
_FIELDS = {
    "BATCH_IDLE_DURATION": "batch_idle_ms",
    "BATCH_MAX_DURATION": "batch_max_ms",
    "FEATURE_GATES": "gates",
    "MAX_NODES": "max_nodes",
    "MAX_HOURLY_COST": "max_hourly_cost",
}

logger = logging.getLogger(__name__)


class Reloader:
    """A key that is absent has the value that the process started with. One that is invalid keeps its last."""

    def __init__(self, api: ClusterApi, config_map: ObjectRef | None, initial: Settings) -> None:
        self.settings = self._initial = initial
        self._api, self._config_map = api, config_map
        self._data: Mapping[str, str] | None = None
        # Keys that have been invalid for as long as this process has run.
        self._never_valid = set(_FIELDS) if config_map else set()

    async def read(self) -> None:
        """Raises ApiError."""
        if self._config_map is None:
            return
        data = (await self._api.get(self._config_map) or {}).get("data") or {}
        if data == self._data:
            return
        values = {field: getattr(self._initial, field) for key, field in _FIELDS.items() if key not in data}
        invalid = set()
        for key, text in data.items():
            try:
                value = self._parse(key, text)
                values[_FIELDS[key]] = value
            except InputError as error:
                invalid.add(key)
                logger.error(
                    "Ignoring %s in ConfigMap %s: %s %s.", key, self._config_map.key, error.problem + ".", error.fix
                )
        INVALID_SETTINGS.set(len(invalid))
        self._never_valid &= invalid
        before, self.settings, self._data = self.settings, replace(self.settings, **values), data
        if changed := [
            key for key, field in _FIELDS.items() if getattr(before, field) != getattr(self.settings, field)
        ]:
            logger.info("ConfigMap %s changed %s", self._config_map.key, ", ".join(changed))

    def restore(self, logged: Settings) -> Settings:
        """Take what the log last recorded for keys that were never valid, or a restart would lift a misspelt cap."""
        fields = [_FIELDS[key] for key in self._never_valid]
        self.settings = replace(self.settings, **{field: getattr(logged, field) for field in fields})
        return self.settings

    async def follow(self, apply: Callable[[Settings], None]) -> None:
        """`apply` hears the settings at every poll, so an epoch that was opening at one catches up at the next."""
        last_problem = ""
        while self._config_map:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.read()
                last_problem = ""
            except HeadraceError as error:
                if str(error) != last_problem:
                    logger.warning("Cannot read ConfigMap %s, so the settings stay: %s", self._config_map.key, error)
                last_problem = str(error)
            apply(self.settings)

    def _parse(self, key: str, text: str) -> Any:
        match key:
            case "BATCH_IDLE_DURATION" | "BATCH_MAX_DURATION":
                return read_duration_ms(key, text)
            case "FEATURE_GATES":
                return read_gates(text, self._initial.gates)
            case "MAX_NODES":
                return read_cap(key, text, int)
            case "MAX_HOURLY_COST":
                return read_cap(key, text, float)
        raise InputError(field=key, problem="it does not reload", fix=f"Use only {', '.join(_FIELDS)} here")
