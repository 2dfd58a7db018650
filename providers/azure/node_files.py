"""Configuration files that an AKS node image takes from its boot data: containerd, sysctls and local DNS."""

import re
from collections.abc import Iterator

from msgspec.structs import asdict

from headrace.core.clouds.azure.node_options import DNSOverride, LocalDNS, Sysctls
from headrace.providers.azure.kubelet import PAUSE_IMAGE

LOCAL_DNS_FOR_NODE, LOCAL_DNS_FOR_PODS = "169.254.10.10", "169.254.10.11"
_AZURE_DNS = "168.63.129.16"
_CRI = 'plugins."io.containerd.grpc.v1.cri"'
_DEFAULT_SYSCTLS = {
    "net.ipv4.tcp_retries2": "8",
    "net.core.message_burst": "80",
    "net.core.message_cost": "40",
    "net.core.somaxconn": "16384",
    "net.ipv4.tcp_max_syn_backlog": "16384",
    "net.ipv4.neigh.default.gc_thresh1": "4096",
    "net.ipv4.neigh.default.gc_thresh2": "8192",
    "net.ipv4.neigh.default.gc_thresh3": "16384",
}
_SYSCTL_FOLDERS = re.compile(r"(fs_inotify|fs|kernel|vm|net_core|net_netfilter|net_ipv4_neigh_default|net_ipv4)_(.+)")
_HYPHENATED_SYSCTLS = {"aio_max_nr", "file_max", "threads_max"}
_AZURE_LOAD_BALANCER_PROBE_PORT = 65330
_FORWARD_POLICIES = {"Sequential": "sequential", "RoundRobin": "round_robin", "Random": "random"}


def containerd_config(*, nvidia: bool, streaming: bool) -> str:
    runtime = "nvidia-container-runtime" if nvidia else "runc"
    lines = ["version = 2", "oom_score = -999", f"[{_CRI}]", f'sandbox_image = "{PAUSE_IMAGE}"']
    lines += [f"[{_CRI}.containerd]", f'default_runtime_name = "{runtime}"']
    if streaming:
        lines += ['snapshotter = "overlaybd"', "disable_snapshot_annotations = false"]
    for name in (runtime, "untrusted"):
        lines += [f"[{_CRI}.containerd.runtimes.{name}]", 'runtime_type = "io.containerd.runc.v2"']
        lines += [f"[{_CRI}.containerd.runtimes.{name}.options]", f'BinaryName = "/usr/bin/{runtime}"']
        lines += ["SystemdCgroup = true"]
    lines += [f"[{_CRI}.registry]", 'config_path = "/etc/containerd/certs.d"']
    lines += [f"[{_CRI}.registry.headers]", 'X-Meta-Source-Client = ["azure/aks"]']
    lines += ["[metrics]", 'address = "0.0.0.0:10257"']
    if streaming:
        lines += ["[proxy_plugins.overlaybd]", 'type = "snapshot"']
        lines += ['address = "/run/overlaybd-snapshotter/overlaybd.sock"']
    return "\n".join(lines) + "\n"


def sysctl_config(sysctls: Sysctls) -> str:
    values = dict(_DEFAULT_SYSCTLS)
    for attribute, value in asdict(sysctls).items():
        if value is not None:
            values[_kernel_name(attribute)] = str(int(value) if isinstance(value, bool) else value)
    ports = sysctls.net_ipv4_ip_local_port_range
    if ports and int(ports.split()[1]) >= _AZURE_LOAD_BALANCER_PROBE_PORT:
        values["net.ipv4.ip_local_reserved_ports"] = str(_AZURE_LOAD_BALANCER_PROBE_PORT)
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _kernel_name(attribute: str) -> str:
    match = _SYSCTL_FOLDERS.fullmatch(attribute)
    assert match, attribute
    folder, name = match.groups()
    return f"{folder.replace('_', '.')}.{name.replace('_', '-') if name in _HYPHENATED_SYSCTLS else name}"


def local_dns_corefile(local_dns: LocalDNS, cluster_dns: str) -> str:
    # The image's watchdog queries this name on both listeners.
    lines = ["health-check.localdns.local:53 {", f"bind {LOCAL_DNS_FOR_NODE} {LOCAL_DNS_FOR_PODS}", "whoami", "}"]
    for override in local_dns.vnet_dns_overrides:
        lines += _server_block(override, LOCAL_DNS_FOR_NODE, cluster_dns)
    for override in local_dns.kube_dns_overrides:
        lines += _server_block(override, LOCAL_DNS_FOR_PODS, cluster_dns)
    return "\n".join(lines) + "\n"


def _server_block(override: DNSOverride, listener: str, cluster_dns: str) -> Iterator[str]:
    upstream = cluster_dns if override.forward_destination == "ClusterCoreDNS" else _AZURE_DNS
    yield from (f"{override.zone}:53 {{", f"bind {listener}", f"ready {listener}:8181", "prometheus :9253", "loop")
    yield "log" if override.query_logging == "Log" else "errors"
    yield f"forward . {upstream} {{"
    yield "force_tcp" if override.protocol == "ForceTCP" else "prefer_udp"
    yield from (f"policy {_FORWARD_POLICIES[override.forward_policy]}", f"max_concurrent {override.max_concurrent}")
    yield from ("}", f"cache {_seconds(override.cache_duration)} {{", "servfail 0")
    if override.serve_stale != "Disable":
        yield f"serve_stale {_seconds(override.serve_stale_duration)}s {override.serve_stale.lower()}"
    yield "}"
    if override.zone == ".":
        # The search path makes up such names, and Azure's resolver would be asked for each.
        made_up = r'match "^(?:[^.]+\.){4,}internal\.cloudapp\.net\.$"'
        yield from ("template ANY ANY internal.cloudapp.net {", made_up, "rcode NXDOMAIN", "fallthrough", "}")
        yield from ("template ANY ANY reddog.microsoft.com {", "rcode NXDOMAIN", "}")
    yield "}"


def _seconds(duration: str) -> int:
    return sum(int(count) * {"s": 1, "m": 60, "h": 3600}[unit] for count, unit in re.findall(r"(\d+)(\w)", duration))
