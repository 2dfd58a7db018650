"""Boot data: what an instance needs to join the cluster, in its image family's format, with the user's merged in."""

from collections.abc import Callable

from headrace.core.clouds.aws.node_class import AmiFamily
from headrace.providers.aws.boot import bottlerocket, custom, linux, windows
from headrace.providers.aws.boot.request import BootError, BootRequest, ClusterInfo

__all__ = ["MAX_BYTES", "BootError", "BootRequest", "ClusterInfo", "render"]

MAX_BYTES = 16384

_RENDERERS: dict[AmiFamily, Callable[[BootRequest], str]] = {
    "AL2": linux.al2,
    "AL2023": linux.al2023,
    "Bottlerocket": bottlerocket.render,
    "Windows2019": windows.render,
    "Windows2022": windows.render,
    "Windows2025": windows.render,
    "Custom": lambda request: custom.with_taint(request.spec.user_data or ""),
}


def render(request: BootRequest) -> str:
    text = _RENDERERS[request.spec.family](request)
    size = len(text.encode())
    if size > MAX_BYTES:
        message = f"the boot data has {size} bytes and EC2 takes {MAX_BYTES}. Shorten spec.userData"
        raise BootError(message, reason="UserDataSizeLimitExceeded")
    return text
