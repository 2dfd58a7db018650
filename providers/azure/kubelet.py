"""The kubelet's flags and labels on an AKS node image."""

import re
from collections.abc import Mapping, Sequence

from headrace.core.base.errors import InputError
from headrace.core.clouds.azure.instance_types import DISK_EVICTION_PERCENT, reservations
from headrace.core.clouds.azure.node_options import AKSKubelet
from headrace.core.clouds.azure.sizes import Size

PAUSE_IMAGE = "mcr.microsoft.com/oss/v2/kubernetes/pause:3.10.2"
_AZURE_JSON = "/etc/kubernetes/azure.json"
_CIPHERS = (
    f"TLS_ECDHE_{key}_WITH_{cipher}"
    for key in ("ECDSA", "RSA")
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305")
)
_FIXED_FLAGS = {
    "address": "0.0.0.0",
    "anonymous-auth": "false",
    "authentication-token-webhook": "true",
    "authorization-mode": "Webhook",
    "cgroups-per-qos": "true",
    "client-ca-file": "/etc/kubernetes/certs/ca.crt",
    "cloud-provider": "external",
    "cluster-domain": "cluster.local",
    "enforce-node-allocatable": "pods",
    "event-qps": "0",
    "image-gc-high-threshold": "85",
    "image-gc-low-threshold": "80",
    "kubeconfig": "/var/lib/kubelet/kubeconfig",
    "node-status-update-frequency": "10s",
    "pod-manifest-path": "/etc/kubernetes/manifests",
    "pod-max-pids": "-1",
    "protect-kernel-defaults": "true",
    "read-only-port": "0",
    "resolv-conf": "/run/systemd/resolve/resolv.conf",
    "rotate-certificates": "true",
    "system-reserved": "cpu=0,memory=0",
    "tls-cert-file": "/etc/kubernetes/certs/kubeletserver.crt",
    "tls-cipher-suites": ",".join(_CIPHERS),
    "tls-private-key-file": "/etc/kubernetes/certs/kubeletserver.key",
}
_PLAIN_WORD = re.compile(r"[\w./:=,<%*+-]*", re.ASCII)
_SELF_SET_LABELS = {
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
}


def node_flags(*, size: Size, minor: int, max_pods: int, cluster_dns: str, taints: Sequence[str]) -> dict[str, str]:
    reserved = reservations(size, minor, max_pods)
    disk = f"nodefs.available<{DISK_EVICTION_PERCENT}%,nodefs.inodesFree<5%"
    return {
        **_FIXED_FLAGS,
        **_version_flags(minor),
        "cluster-dns": cluster_dns,
        # The flag replaces all of the kubelet's own thresholds.
        "eviction-hard": f"memory.available<{reserved.eviction_mib}Mi,{disk}",
        "kube-reserved": f"cpu={reserved.cpu_millis}m,memory={reserved.memory_mib}Mi",
        "max-pods": str(max_pods),
        "register-with-taints": ",".join(taints),
    }


def _version_flags(minor: int) -> dict[str, str]:
    flags = {}
    if minor >= 30:
        flags["image-credential-provider-config"] = "/var/lib/kubelet/credential-provider-config.yaml"
        flags["image-credential-provider-bin-dir"] = "/var/lib/kubelet/credential-provider"
    else:
        flags["azure-container-registry-config"] = _AZURE_JSON
        flags["feature-gates"] = "DisableKubeletCloudCredentialProviders=false"
    if minor < 31:
        flags["keep-terminated-pod-volumes"] = "false"
    if minor < 34:
        flags["cloud-config"] = _AZURE_JSON
    if minor < 35:
        flags["pod-infra-container-image"] = PAUSE_IMAGE
    return flags


def with_class_flags(flags: dict[str, str], kubelet: AKSKubelet) -> dict[str, str]:
    chosen = {
        "cpu-manager-policy": kubelet.cpu_manager_policy,
        "cpu-cfs-quota": kubelet.cpu_cfs_quota,
        "image-gc-high-threshold": kubelet.image_gc_high_threshold_percent,
        "image-gc-low-threshold": kubelet.image_gc_low_threshold_percent,
        "topology-manager-policy": kubelet.topology_manager_policy,
        "allowed-unsafe-sysctls": ",".join(kubelet.allowed_unsafe_sysctls) or None,
        "container-log-max-size": kubelet.container_log_max_size,
        "container-log-max-files": kubelet.container_log_max_files,
        "pod-max-pids": kubelet.pod_pids_limit,
        "fail-swap-on": kubelet.fail_swap_on,
    }
    flags = flags | {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in chosen.items()
        if value is not None
    }
    if kubelet.cpu_cfs_quota_period != AKSKubelet().cpu_cfs_quota_period:
        gates = filter(None, (flags.get("feature-gates"), "CustomCPUCFSQuotaPeriod=true"))
        flags |= {"cpu-cfs-quota-period": kubelet.cpu_cfs_quota_period, "feature-gates": ",".join(gates)}
    # A kubelet whose thresholds cross does not start, so a lone one takes the other's default along.
    high, low = int(flags["image-gc-high-threshold"]), int(flags["image-gc-low-threshold"])
    if high <= low and kubelet.image_gc_low_threshold_percent is None:
        flags["image-gc-low-threshold"] = str(max(high - 5, 0))
    elif high <= low:
        flags["image-gc-high-threshold"] = str(min(low + 5, 100))
    return flags


def render_flags(flags: Mapping[str, str]) -> str:
    return " ".join(_plain(f"--{name}={value}") for name, value in sorted(flags.items()))


def render_labels(labels: Mapping[str, str]) -> str:
    return ",".join(_plain(f"{key}={value}") for key, value in sorted(labels.items()) if _kubelet_may_set(key))


def _plain(word: str) -> str:
    # The image's scripts paste these words into unit files, where quoting them here would not follow.
    if not _PLAIN_WORD.fullmatch(word):
        raise InputError(problem=f"{word!r} cannot go to the kubelet", fix="Remove spaces, quotes and shell characters")
    return word


def _kubelet_may_set(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    if not domain.endswith((".kubernetes.io", ".k8s.io")):
        return True
    return key in _SELF_SET_LABELS or domain.endswith((".kubelet.kubernetes.io", ".node.kubernetes.io"))
