"""The controller's process: connects its parts, and stops them on a signal."""

import asyncio
import importlib
import logging
import signal
import socket
import sys
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from headrace.agents.controller import Controller
from headrace.agents.pipeline import Pipeline, cluster_uid
from headrace.agents.shadow import Shadow
from headrace.agents.virtual_time import now_ms
from headrace.cli.live import load_pools
from headrace.cli.options import state_home
from headrace.cli.output import printable
from headrace.core.api.node_class import CLASS_KINDS
from headrace.core.changes import JournalRecord
from headrace.core.fold import Outputs
from headrace.core.settings import Settings
from headrace.providers.catalog import load_catalog
from headrace.providers.cloud import CloudProvider
from headrace.providers.kubernetes.client import KubeClient, connect
from headrace.providers.kubernetes.lease import Lease
from headrace.providers.kubernetes.read_only import ReadOnlyApi
from headrace.streams.log import Log, open_log

_CLASS_KINDS = {"aws": ("EC2NodeClass",), "azure": ("AKSNodeClass",)}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Worker:
    settings: Settings
    provider: str
    # Pools and classes for shadow mode.
    files: list[str]
    catalog: Path | None
    boot_seconds: float
    kubeconfig: Path | None
    qps: int
    burst: int
    broker: str | None
    data_dir: Path | None
    retention_ms: int
    # None turns leader election off.
    lease_name: str | None
    lease_namespace: str

    def run(self) -> None:
        # While a planner's thread computes, the event loop waits this long for the interpreter after every system call.
        sys.setswitchinterval(0.0005)
        asyncio.run(self._run())

    async def _run(self) -> None:
        log = self._open_log(self.data_dir) if self.broker or self.data_dir else None
        pools = [document.body for document in load_pools(self.files).documents]
        async with AsyncExitStack() as stack:
            api = await stack.enter_async_context(connect(self.kubeconfig, qps=self.qps, burst=self.burst))
            uid = await cluster_uid(api)
            if self.settings.shadow:
                kinds = _CLASS_KINDS.get(self.provider, CLASS_KINDS)
                shadow = Shadow(ReadOnlyApi(api, pools), load_catalog(self.catalog), kinds)
                await self._control(api, shadow, log or self._open_log(_default_data_dir(f"{uid}-shadow")))
                return
            provider = await self._open_provider(api)
            stack.push_async_callback(provider.close)
            await self._control(api, provider, log or self._open_log(_default_data_dir(uid)))

    def _open_log(self, data_dir: Path | None) -> Log:
        name = self.settings.cluster_name + ("-shadow" if self.settings.shadow else "")
        return open_log(broker=self.broker, data_dir=data_dir, cluster_name=name, retention_ms=self.retention_ms)

    async def _open_provider(self, api: KubeClient) -> CloudProvider:
        # Imported by name, so that a process loads one cloud's SDK at most.
        module = importlib.import_module(f"headrace.providers.{self.provider}.provider")
        simulated = {"kubeconfig": self.kubeconfig, "boot_seconds": self.boot_seconds}
        options = simulated if self.provider == "simulated" else {}
        settings = self.settings
        provider: CloudProvider = await module.open_provider(
            api, settings.cluster_name, self.catalog, settings.gates, **options
        )
        return provider

    async def _control(self, api: KubeClient, provider: CloudProvider | Shadow, log: Log) -> None:
        identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        lease = None
        if self.lease_name:
            namespace = self.lease_namespace or api.pod_namespace or "kube-system"
            lease = Lease(api, name=self.lease_name, namespace=namespace, identity=identity, now_ms=now_ms)

        def new_pipeline() -> Pipeline:
            return Pipeline(
                log=log,
                api=provider.api if isinstance(provider, Shadow) else api,
                provider=provider,
                settings=replace(self.settings, class_kinds=provider.class_kinds),
                holder=identity,
                may_act=lambda: lease is None or lease.held,
                on_fold=_log_decisions,
            )

        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await Controller(new_pipeline, lease, stop).run()


def _default_data_dir(uid: str) -> Path:
    return state_home() / "logs" / uid


def _log_decisions(_: JournalRecord, outputs: Outputs) -> None:
    for decision in outputs.decisions:
        logger.info("Decision %s: %s", decision.id, printable(decision.summary))
