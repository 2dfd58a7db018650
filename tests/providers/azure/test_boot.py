import base64
import subprocess
import tomllib

import msgspec
import pytest

from headrace.core.clouds.azure.node_options import Sysctls
from headrace.providers.azure.node_files import sysctl_config
from tests.providers.azure import region
from tests.providers.azure.harness import CA_PEM, claim, condition

VM = "aks-general-a"


async def boot(azure, pending=None, **spec):
    await azure.resolve(**spec)
    assert (await azure.launch(pending or claim())).failure is None
    return azure.arm.boot_variables(VM)


def flags(variables):
    return dict(flag.removeprefix("--").split("=", 1) for flag in variables["KUBELET_FLAGS"].split())


def decoded(variables, name):
    return base64.b64decode(variables[name]).decode()


def containerd(variables):
    return tomllib.loads(decoded(variables, "CONTAINERD_CONFIG_CONTENT"))


def runtimes(variables):
    return containerd(variables)["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]


async def test_bash_hands_the_variables_to_the_images_script(azure, arm, tmp_path):
    await azure.restart(NETWORK_POLICY="it's $(text) `only`")
    await boot(azure)
    script = base64.b64decode(arm.custom_data[VM]).decode()
    scripts = tmp_path / "opt/azure/containers"
    scripts.mkdir(parents=True)
    (scripts / "provision.sh").write_text("#EOF\n")
    (scripts / "provision_start.sh").write_text("env")
    moved = script.replace(" /opt/azure", f" {tmp_path}/opt/azure").replace(" /var/log", f" {tmp_path}/var/log")

    output = subprocess.run(["bash", "-c", moved], env={}, capture_output=True, text=True, check=True).stdout

    seen = dict(line.split("=", 1) for line in output.splitlines())
    assert seen["NETWORK_POLICY"] == "it's $(text) `only`"
    assert (seen["TLS_BOOTSTRAP_TOKEN"], seen["API_SERVER_NAME"]) == (region.BOOTSTRAP_TOKEN, "shop.example")
    assert (seen["ROUTE_TABLE"], seen["NETWORK_PLUGIN"]) == ("aks-agentpool-12345678-routetable", "none")
    assert decoded(seen, "KUBE_CA_CRT") == CA_PEM
    assert (tmp_path / "opt/azure/manifest.json").read_text() == "#EOF\n"


async def test_kubelet_registers_with_the_claims_labels_and_taints(azure):
    pending = claim(
        labels={"team": "shop", "node-role.kubernetes.io/web": "", "kubernetes.azure.com/mode": "system"},
        taints=[{"key": "gpu", "effect": "NoSchedule"}],
        startupTaints=[{"key": "cilium", "value": "true", "effect": "NoExecute"}],
    )
    variables = await boot(azure, pending, maxPods=40)

    labels = dict(label.split("=") for label in variables["KUBELET_NODE_LABELS"].split(","))
    assert [labels[key] for key in ("team", "kubernetes.azure.com/mode")] == ["shop", "system"]
    assert "node-role.kubernetes.io/web" not in labels
    found = flags(variables)
    assert found["register-with-taints"] == "gpu:NoSchedule,cilium=true:NoExecute,karpenter.sh/unregistered:NoExecute"
    assert (found["kube-reserved"], found["max-pods"]) == ("cpu=100m,memory=850Mi", "40")
    assert found["eviction-hard"] == "memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%"


async def test_a_label_cannot_add_a_flag(azure, arm):
    failure = (await azure.launch(claim(labels={"team": "a --anonymous-auth=true"}))).failure

    assert (failure.kind, arm.nics) == ("refused", {})


@pytest.mark.parametrize(
    ("version", "present", "absent", "credential_provider"),
    [
        (
            "v1.29.4",
            {"azure-container-registry-config", "keep-terminated-pod-volumes"},
            {"image-credential-provider-config"},
            "",
        ),
        ("v1.31.0", {"image-credential-provider-config", "cloud-config"}, {"keep-terminated-pod-volumes"}, "1.31.12"),
        ("v1.34.0", {"pod-infra-container-image"}, {"cloud-config"}, "1.33.7"),
        ("v1.35.0", set(), {"pod-infra-container-image"}, "1.33.7"),
    ],
)
async def test_flags_follow_the_kubernetes_version(azure, version, present, absent, credential_provider):
    azure.kube.version = version
    variables = await boot(azure)

    assert flags(variables).keys() & (present | absent) == present
    url = variables.get("CREDENTIAL_PROVIDER_DOWNLOAD_URL", "")
    assert url.rpartition(":v")[2].removesuffix("-linux-amd64") == credential_provider


async def test_every_kubelet_and_kernel_setting_is_honoured(azure):
    kubelet = {
        "cpuManagerPolicy": "static",
        "cpuCFSQuota": False,
        "cpuCFSQuotaPeriod": "50ms",
        "imageGCHighThresholdPercent": 70,
        "allowedUnsafeSysctls": ["net.core.*", "kernel.msgmax"],
        "podPidsLimit": 4096,
        "failSwapOn": False,
    }
    linux = {"swapFileSize": "2Gi", "transparentHugePageEnabled": "never", "sysctls": {"netCoreSomaxconn": 5000}}

    variables = await boot(azure, kubelet=kubelet, linuxOSConfig=linux)

    expected = {
        "cpu-manager-policy": "static",
        "cpu-cfs-quota": "false",
        "cpu-cfs-quota-period": "50ms",
        "feature-gates": "CustomCPUCFSQuotaPeriod=true",
        "image-gc-high-threshold": "70",
        "image-gc-low-threshold": "65",
        "allowed-unsafe-sysctls": "net.core.*,kernel.msgmax",
        "container-log-max-size": "50Mi",
        "pod-max-pids": "4096",
        "fail-swap-on": "false",
    }
    assert flags(variables).items() >= expected.items()
    assert (variables["SHOULD_CONFIG_SWAP_FILE"], variables["SWAP_FILE_SIZE_MB"]) == ("true", "2048")
    assert (variables["SHOULD_CONFIG_TRANSPARENT_HUGE_PAGE"], variables["THP_ENABLED"]) == ("true", "never")
    assert "net.core.somaxconn=5000\n" in decoded(variables, "SYSCTL_CONTENT")


def test_sysctls_get_their_kernel_names():
    values = dict.fromkeys(Sysctls.__struct_fields__, 7)
    sysctls = Sysctls(**values | {"net_ipv4_ip_local_port_range": "32768 65535", "net_ipv4_tcp_tw_reuse": True})

    assert set(sysctl_config(sysctls).splitlines()) >= {
        "fs.aio-max-nr=7",
        "fs.inotify.max_user_watches=7",
        "fs.nr_open=7",
        "kernel.threads-max=7",
        "net.ipv4.neigh.default.gc_thresh1=7",
        "net.netfilter.nf_conntrack_max=7",
        "net.ipv4.tcp_tw_reuse=1",
        "net.ipv4.ip_local_reserved_ports=65330",
        "vm.max_map_count=7",
    }
    assert "netIPv4TCPTwReuse" in msgspec.to_builtins(sysctls)


@pytest.mark.parametrize(
    ("size", "mode", "driver"),
    [("NC4as_T4_v3", "Driver", "cuda-lts"), ("NV6ads_A10_v5", "Driver", "grid"), ("NC4as_T4_v3", "None", None)],
)
async def test_gpu_driver(azure, size, mode, driver):
    variables = await boot(azure, claim(planned=f"Standard_{size}/eastus-1/on-demand"), gpu={"mode": mode})

    assert (variables.get("GPU_DRIVER_TYPE"), variables["GPU_NODE"]) == (driver, "true" if driver else "false")
    assert runtimes(variables)["default_runtime_name"] == ("nvidia-container-runtime" if driver else "runc")
    assert "nvidia" not in decoded(variables, "CONTAINERD_CONFIG_NO_GPU_CONTENT")
    assert containerd(variables)["oom_score"] == -999


async def test_artifact_streaming(azure):
    variables = await boot(azure, artifactStreaming={"enabled": True})

    assert (variables["ARTIFACT_STREAMING_ENABLED"], runtimes(variables)["snapshotter"]) == ("true", "overlaybd")
    assert containerd(variables)["proxy_plugins"]["overlaybd"]["type"] == "snapshot"
    assert "kubernetes.azure.com/artifactstreaming-enabled=true" in variables["KUBELET_NODE_LABELS"]


def local_dns(mode):
    common = {
        "queryLogging": "Error",
        "protocol": "PreferUDP",
        "forwardPolicy": "RoundRobin",
        "maxConcurrent": 1000,
        "cacheDuration": "1h",
        "serveStaleDuration": "1m30s",
        "serveStale": "Verify",
    }
    overrides = [
        {"zone": ".", "forwardDestination": "VnetDNS", **common},
        {"zone": "cluster.local", "forwardDestination": "ClusterCoreDNS", **common},
    ]
    return {"mode": mode, "vnetDNSOverrides": overrides, "kubeDNSOverrides": overrides}


async def test_required_local_dns(azure):
    assert "Standard_D2s_v3" not in (await azure.resolve(localDNS=local_dns("Required"))).instance_types
    variables = await boot(azure, claim(planned="Standard_D4s_v3/eastus-1/on-demand"))

    corefile = decoded(variables, "LOCALDNS_GENERATED_COREFILE")
    assert (variables["SHOULD_ENABLE_LOCALDNS"], flags(variables)["cluster-dns"]) == ("true", "169.254.10.11")
    assert [corefile.count(text) for text in ("forward . 10.0.0.10 {", "serve_stale 90s verify", "cache 3600")] == [
        2,
        4,
        4,
    ]
    assert corefile.count("rcode NXDOMAIN") == 4
    assert corefile.count("{") == corefile.count("}")


async def test_preferred_local_dns_is_reported_as_off(azure):
    variables = await boot(azure, localDNS=local_dns("Preferred"))

    assert (variables["SHOULD_ENABLE_LOCALDNS"], azure.node_class["status"]["localDNSState"]) == ("false", "Disabled")
    assert condition(azure.node_class, "LocalDNSReady")["reason"] == "PreferredModeLeftOff"
    assert "Local DNS is off" in condition(azure.node_class, "Ready")["message"]


async def test_preferred_local_dns_stays_on_once_it_has_been(azure):
    await azure.resolve(localDNS=local_dns("Required"))

    variables = await boot(azure, claim(planned="Standard_D4s_v3/eastus-1/on-demand"), localDNS=local_dns("Preferred"))

    assert (variables["SHOULD_ENABLE_LOCALDNS"], azure.node_class["status"]["localDNSState"]) == ("true", "Enabled")


@pytest.mark.parametrize(("setting", "expected"), [("", "172.16.0.10"), ("10.2.0.10", "10.2.0.10")])
async def test_pods_ask_the_clusters_own_dns_service_unless_another_is_set(azure, setting, expected):
    azure.kube.objects["Service", "kube-system/kube-dns"] = {"spec": {"clusterIP": "172.16.0.10"}}
    await azure.restart(DNS_SERVICE_IP=setting)

    assert flags(await boot(azure))["cluster-dns"] == expected
