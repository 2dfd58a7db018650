"""The parts of an AKSNodeClass that configure the node itself: kubelet, kernel and local DNS."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.core.api.meta import ApiStruct
from headrace.core.api.problems import Problem
from headrace.core.api.schema import rules

_Size = Annotated[str, Meta(pattern=r"^\d+(E|P|T|G|M|K|Ei|Pi|Ti|Gi|Mi|Ki)$")]
_Percent = Annotated[int, Meta(ge=0, le=100)]
_Duration = Annotated[str, Meta(pattern=r"^([0-9]+(s|m|h))+$")]
_SocketBuffer = Annotated[int, Meta(ge=212_992, le=134_217_728)]
_DNS_LABEL = r"[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?"
_CLUSTER_ZONE = "cluster.local"


class AKSKubelet(ApiStruct, frozen=True, kw_only=True):
    cpu_manager_policy: Literal["none", "static"] = "none"
    cpu_cfs_quota: bool = field(default=True, name="cpuCFSQuota")
    cpu_cfs_quota_period: str = field(default="100ms", name="cpuCFSQuotaPeriod")
    image_gc_high_threshold_percent: _Percent | None = field(default=None, name="imageGCHighThresholdPercent")
    image_gc_low_threshold_percent: _Percent | None = field(default=None, name="imageGCLowThresholdPercent")
    topology_manager_policy: Literal["none", "restricted", "best-effort", "single-numa-node"] = "none"
    allowed_unsafe_sysctls: tuple[str, ...] = ()
    container_log_max_size: _Size = "50Mi"
    container_log_max_files: Annotated[int, Meta(ge=2)] = 5
    pod_pids_limit: int | None = None
    fail_swap_on: bool | None = None


_GC_ORDER = "imageGCHighThresholdPercent must be greater than imageGCLowThresholdPercent"
CheckedKubelet = Annotated[
    AKSKubelet,
    rules(
        (
            "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent)"
            " || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
            _GC_ORDER,
        )
    ),
]


def kubelet_problems(kubelet: AKSKubelet) -> Iterator[Problem]:
    high, low = kubelet.image_gc_high_threshold_percent, kubelet.image_gc_low_threshold_percent
    if high is not None and low is not None and high <= low:
        yield Problem("spec.kubelet", _GC_ORDER, "Raise the high threshold or lower the low one")


def _sysctl_field_name(attribute: str) -> str:
    words = {"ipv4": "IPv4", "tcp": "TCP", "ip": "IP"}
    first, *rest = attribute.split("_")
    return first + "".join(words.get(word, word.capitalize()) for word in rest)


class Sysctls(ApiStruct, frozen=True, kw_only=True, rename=_sysctl_field_name):
    fs_aio_max_nr: Annotated[int, Meta(ge=65_536, le=6_553_500)] | None = None
    fs_file_max: Annotated[int, Meta(ge=8192, le=12_000_500)] | None = None
    fs_inotify_max_user_watches: Annotated[int, Meta(ge=781_250, le=2_097_152)] | None = None
    fs_nr_open: Annotated[int, Meta(ge=8192, le=20_000_500)] | None = None
    kernel_threads_max: Annotated[int, Meta(ge=20, le=513_785)] | None = None
    net_core_netdev_max_backlog: Annotated[int, Meta(ge=1000, le=3_240_000)] | None = None
    net_core_optmem_max: Annotated[int, Meta(ge=20_480, le=4_194_304)] | None = None
    net_core_rmem_default: _SocketBuffer | None = None
    net_core_rmem_max: _SocketBuffer | None = None
    net_core_somaxconn: Annotated[int, Meta(ge=4096, le=3_240_000)] | None = None
    net_core_wmem_default: _SocketBuffer | None = None
    net_core_wmem_max: _SocketBuffer | None = None
    net_ipv4_ip_local_port_range: Annotated[str, Meta(pattern=r"^\d+ \d+$", max_length=32)] | None = None
    net_ipv4_neigh_default_gc_thresh1: Annotated[int, Meta(ge=128, le=80_000)] | None = None
    net_ipv4_neigh_default_gc_thresh2: Annotated[int, Meta(ge=512, le=90_000)] | None = None
    net_ipv4_neigh_default_gc_thresh3: Annotated[int, Meta(ge=1024, le=100_000)] | None = None
    net_ipv4_tcp_fin_timeout: Annotated[int, Meta(ge=5, le=120)] | None = None
    net_ipv4_tcp_keepalive_intvl: Annotated[int, Meta(ge=10, le=90)] | None = None
    net_ipv4_tcp_keepalive_probes: Annotated[int, Meta(ge=1, le=15)] | None = None
    net_ipv4_tcp_keepalive_time: Annotated[int, Meta(ge=30, le=432_000)] | None = None
    net_ipv4_tcp_max_syn_backlog: Annotated[int, Meta(ge=128, le=3_240_000)] | None = None
    net_ipv4_tcp_max_tw_buckets: Annotated[int, Meta(ge=8000, le=1_440_000)] | None = None
    net_ipv4_tcp_tw_reuse: bool | None = None
    net_netfilter_nf_conntrack_buckets: Annotated[int, Meta(ge=65_536, le=524_288)] | None = None
    net_netfilter_nf_conntrack_max: Annotated[int, Meta(ge=131_072, le=2_097_152)] | None = None
    vm_max_map_count: Annotated[int, Meta(ge=65_530, le=262_144)] | None = None
    vm_swappiness: _Percent | None = None
    vm_vfs_cache_pressure: _Percent | None = None


_ASCENDING_SYSCTLS = (
    ("net_core_rmem_default", "net_core_rmem_max"),
    ("net_core_wmem_default", "net_core_wmem_max"),
    ("net_ipv4_neigh_default_gc_thresh1", "net_ipv4_neigh_default_gc_thresh2"),
    ("net_ipv4_neigh_default_gc_thresh2", "net_ipv4_neigh_default_gc_thresh3"),
)
_PORT_RANGE = "netIPv4IPLocalPortRange must start in 1024-60999 and end in 32768-65535, at or after its start"
_FIRST_PORT, _LAST_PORT = (f"int(self.netIPv4IPLocalPortRange.split(' ')[{index}])" for index in (0, 1))


def _ascending_rule(lower: str, upper: str) -> tuple[str, str]:
    low, high = _sysctl_field_name(lower), _sysctl_field_name(upper)
    return f"!has(self.{low}) || !has(self.{high}) || self.{low} <= self.{high}", f"{low} must not exceed {high}"


_CheckedSysctls = Annotated[
    Sysctls,
    rules(
        *(_ascending_rule(*pair) for pair in _ASCENDING_SYSCTLS),
        (
            f"!has(self.netIPv4IPLocalPortRange) || ({_FIRST_PORT} >= 1024 && {_FIRST_PORT} <= 60999"
            f" && {_LAST_PORT} >= 32768 && {_LAST_PORT} <= 65535 && {_FIRST_PORT} <= {_LAST_PORT})",
            _PORT_RANGE,
        ),
    ),
]


def sysctl_problems(sysctls: Sysctls) -> Iterator[Problem]:
    path = "spec.linuxOSConfig.sysctls"
    for pair in _ASCENDING_SYSCTLS:
        low, high = (getattr(sysctls, name) for name in pair)
        if low is not None and high is not None and low > high:
            yield Problem(path, _ascending_rule(*pair)[1], "Lower the first or raise the second")
    if sysctls.net_ipv4_ip_local_port_range:
        first, last = map(int, sysctls.net_ipv4_ip_local_port_range.split())
        if not (1024 <= first <= 60_999 and 32_768 <= last <= 65_535 and first <= last):
            yield Problem(path, _PORT_RANGE, 'Write a range such as "32768 60999"')


class LinuxOSConfig(ApiStruct, frozen=True, kw_only=True):
    swap_file_size: _Size | None = None
    sysctls: _CheckedSysctls | None = None
    transparent_huge_page_enabled: Literal["always", "madvise", "never"] | None = None
    transparent_huge_page_defrag: Literal["always", "defer", "defer+madvise", "madvise", "never"] | None = None


class DNSOverride(ApiStruct, frozen=True, kw_only=True):
    zone: Annotated[str, Meta(min_length=1, max_length=254, pattern=rf"^(\.|{_DNS_LABEL}(\.{_DNS_LABEL})*\.?)$")]
    query_logging: Literal["Error", "Log"]
    protocol: Literal["PreferUDP", "ForceTCP"]
    forward_destination: Literal["ClusterCoreDNS", "VnetDNS"]
    forward_policy: Literal["Sequential", "RoundRobin", "Random"]
    max_concurrent: Annotated[int, Meta(ge=0)]
    cache_duration: _Duration
    serve_stale_duration: _Duration
    serve_stale: Literal["Verify", "Immediate", "Disable"]


_CLUSTER_ZONE_STAYS = "names under cluster.local cannot go to VnetDNS"
_VERIFY_NEEDS_UDP = "serveStale Verify does not work with protocol ForceTCP"
_BOTH_ZONES = "the zones '.' and 'cluster.local' are both needed"
_OUTSIDE_ZONES_LEAVE = "in vnetDNSOverrides, only names under cluster.local can go to ClusterCoreDNS"
_BOTH_ZONES_RULE = ("self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')", _BOTH_ZONES)
_OUTSIDE_ZONES_RULE = (
    "self.all(o, o.zone.endsWith('cluster.local') || o.forwardDestination != 'ClusterCoreDNS')",
    _OUTSIDE_ZONES_LEAVE,
)
_KEYED_BY_ZONE = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["zone"]}
_CheckedOverride = Annotated[
    DNSOverride,
    rules(
        ("!self.zone.endsWith('cluster.local') || self.forwardDestination != 'VnetDNS'", _CLUSTER_ZONE_STAYS),
        ("self.serveStale != 'Verify' || self.protocol != 'ForceTCP'", _VERIFY_NEEDS_UDP),
    ),
]


class LocalDNS(ApiStruct, frozen=True, kw_only=True):
    mode: Literal["Preferred", "Required", "Disabled"]
    vnet_dns_overrides: Annotated[
        tuple[_CheckedOverride, ...],
        Meta(max_length=100),
        rules(_BOTH_ZONES_RULE, _OUTSIDE_ZONES_RULE, **_KEYED_BY_ZONE),
    ] = field(name="vnetDNSOverrides")
    kube_dns_overrides: Annotated[
        tuple[_CheckedOverride, ...], Meta(max_length=100), rules(_BOTH_ZONES_RULE, **_KEYED_BY_ZONE)
    ] = field(name="kubeDNSOverrides")


def local_dns_problems(local_dns: LocalDNS) -> Iterator[Problem]:
    lists = {"vnetDNSOverrides": local_dns.vnet_dns_overrides, "kubeDNSOverrides": local_dns.kube_dns_overrides}
    for name, overrides in lists.items():
        path = f"spec.localDNS.{name}"
        zones = {override.zone for override in overrides}
        if not zones >= {".", _CLUSTER_ZONE}:
            yield Problem(path, _BOTH_ZONES, "Add the missing zone")
        if len(zones) < len(overrides):
            yield Problem(path, "a zone is listed twice", "Keep one entry for each zone")
        for index, override in enumerate(overrides):
            in_cluster = override.zone.endswith(_CLUSTER_ZONE)
            if in_cluster and override.forward_destination == "VnetDNS":
                yield Problem(f"{path}[{index}]", _CLUSTER_ZONE_STAYS, "Set forwardDestination to ClusterCoreDNS")
            if not in_cluster and name == "vnetDNSOverrides" and override.forward_destination == "ClusterCoreDNS":
                yield Problem(f"{path}[{index}]", _OUTSIDE_ZONES_LEAVE, "Set forwardDestination to VnetDNS")
            if override.serve_stale == "Verify" and override.protocol == "ForceTCP":
                yield Problem(f"{path}[{index}]", _VERIFY_NEEDS_UDP, "Use PreferUDP, or another serveStale")
