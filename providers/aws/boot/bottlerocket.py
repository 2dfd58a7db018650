"""Bottlerocket boot data: the user's TOML with the generated settings laid over it."""

import re
import tomllib
from typing import Any

import tomli_w

from headrace.core.clouds.aws.bottlerocket import drop_unknown
from headrace.providers.aws.boot.request import BootError, BootRequest

_FIRST_WITH_DEFAULT_DIRS = (1, 46)
_STORAGE_DIRS = ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]


def render(request: BootRequest) -> str:
    try:
        document = tomllib.loads(request.spec.user_data or "")
    except tomllib.TOMLDecodeError as error:
        raise BootError(f"spec.userData is not TOML, which Bottlerocket needs: {error}") from error
    kubernetes = _table(document, "settings", "kubernetes")
    drop_unknown(kubernetes)
    kubernetes |= _settings(request)
    _table(document, "settings", "kubernetes", "node-labels").update(request.node_labels)
    if request.spec.instance_store_policy == "RAID0":
        commands = _table(document, "settings", "bootstrap-commands")
        commands["000-mount-instance-storage"] = _mount_command(request)
    return tomli_w.dumps(document)


def _table(document: dict[str, Any], *path: str) -> dict[str, Any]:
    for key in path:
        document = document.setdefault(key, {})
        if not isinstance(document, dict):
            raise BootError(f"spec.userData sets {key} to a value. Write it as the table [{'.'.join(path)}]")
    return document


def _settings(request: BootRequest) -> dict[str, Any]:
    kubelet = request.kubelet
    taints: dict[str, list[str]] = {}
    for taint in request.taints:
        taints.setdefault(taint.key, []).append(f"{taint.value or ''}:{taint.effect}")
    settings = {
        "cluster-name": request.cluster.name,
        "api-server": request.cluster.endpoint,
        "cluster-certificate": request.cluster.ca_bundle,
        "cluster-dns-ip": kubelet.cluster_dns[0] if kubelet.cluster_dns else None,
        "max-pods": kubelet.max_pods,
        "node-taints": taints,
        "kube-reserved": kubelet.kube_reserved,
        "system-reserved": kubelet.system_reserved,
        "eviction-hard": kubelet.eviction_hard,
        "eviction-soft": kubelet.eviction_soft,
        "eviction-soft-grace-period": kubelet.eviction_soft_grace_period,
        "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace_period,
        "image-gc-high-threshold-percent": kubelet.image_gc_high_threshold_percent,
        "image-gc-low-threshold-percent": kubelet.image_gc_low_threshold_percent,
        "cpu-cfs-quota-enforced": kubelet.cpu_cfs_quota,
    }
    return {key: value for key, value in settings.items() if value not in (None, {})}


def _mount_command(request: BootRequest) -> dict[str, Any]:
    alias = request.spec.alias
    version = alias[1] if alias else ""
    pinned = re.match(r"v?(\d+)\.(\d+)", version)
    # An image of unknown age gets the list, which every version accepts.
    is_recent = (int(pinned[1]), int(pinned[2])) >= _FIRST_WITH_DEFAULT_DIRS if pinned else version == "latest"
    bind = ["apiclient", "ephemeral-storage", "bind", *([] if is_recent else ["--dirs", *_STORAGE_DIRS])]
    return {"commands": [["apiclient", "ephemeral-storage", "init"], bind], "mode": "always", "essential": True}
