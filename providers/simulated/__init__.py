"""A cloud, its kubelets and a Kubernetes cluster, none of which cost anything."""

from headrace.providers.simulated.provider import open_provider

__all__ = ["open_provider"]
