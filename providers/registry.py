"""Opens a cloud provider by its name."""

import importlib
from pathlib import Path

from headrace.core.api.node_class import CLASS_KINDS
from headrace.core.clouds.registry import BY_NAME
from headrace.core.model.settings import Settings
from headrace.providers.cloud import CloudProvider
from headrace.providers.kubernetes.api import LiveClusterApi


def class_kinds_of(provider: str) -> tuple[str, ...]:
    return (BY_NAME[provider].class_kind,) if provider in BY_NAME else CLASS_KINDS


async def open_provider(
    name: str,
    api: LiveClusterApi,
    settings: Settings,
    kubeconfig: Path | None,
    catalog: Path | None = None,
    boot_seconds: float = 0,
) -> CloudProvider:
    # Imported by name, so that a process loads one cloud's SDK at most.
    module = importlib.import_module(f"headrace.providers.{name}.provider")
    options = {"kubeconfig": kubeconfig, "boot_seconds": boot_seconds} if name == "simulated" else {}
    provider: CloudProvider = await module.open_provider(api, settings.cluster_name, catalog, settings.gates, **options)
    return provider
