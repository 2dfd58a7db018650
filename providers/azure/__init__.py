"""Virtual machines on Azure, for AKSNodeClass."""

from headrace.providers.azure.provider import open_provider

__all__ = ["open_provider"]
