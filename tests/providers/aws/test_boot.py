"""Boot data for each image family."""

import json

import pytest

from headrace.core.api.meta import Taint
from headrace.providers.aws.boot import BootError, BootRequest, ClusterInfo, render
from headrace.tools.preflight.checks import _boot_settings
from tests.providers.aws import boot_data
from tests.providers.aws.builders import spec

ALIASES = ["al2@latest", "al2023@latest", "bottlerocket@latest", "windows2022@latest"]
HOSTILE = """a'b"c $(touch x) `y`;\n--//\n[settings] #"""
KUBELET = {"kubeReserved": {"cpu": "200m"}, "evictionHard": {"memory.available": "5%"}, "cpuCFSQuota": False}


def text_of(alias, *, name="test", dns_ip="10.100.0.10", labels=None, **fields):
    cluster = ClusterInfo(name, "https://cluster.invalid", "Q0E=", dns_ip, "10.100.0.0/16")
    labels = labels or {"team": "a", "kubernetes.io/os": "linux", "node.k8s.io/x": "y", "notk8s.io/kept": "yes"}
    taints = [Taint(key="gpu", value="true", effect="NoSchedule"), Taint(key="gpu", effect="NoExecute")]
    return render(BootRequest(cluster, spec(alias, **fields), labels, taints, max_pods=29))


def boot(alias, **options):
    return boot_data.read(spec(alias).family, text_of(alias, **options))


@pytest.mark.parametrize("alias", ALIASES)
def test_labels_taints_and_the_pod_limit_reach_the_kubelet(alias):
    labels, taints = {"team": "a", "notk8s.io/kept": "yes"}, {"gpu=true:NoSchedule", "gpu=:NoExecute"}
    assert boot(alias)[:4] == ("test", labels, taints, 29)


@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        ("al2@latest", {"kube-reserved": "cpu=200m", "eviction-hard": "memory.available<5%", "cpu-cfs-quota": "false"}),
        ("al2023@latest", KUBELET | {"clusterDNS": ["10.100.0.10"]}),
        ("bottlerocket@latest", {"kube-reserved": {"cpu": "200m"}, "cpu-cfs-quota-enforced": False}),
        ("windows2022@latest", {"kube-reserved": "cpu=200m", "DNSClusterIP": "10.100.0.10"}),
    ],
)
def test_kubelet_settings(alias, expected):
    assert boot(alias, kubelet=KUBELET).settings.items() >= expected.items()


@pytest.mark.parametrize("alias", ALIASES)
def test_a_hostile_cluster_name_stays_data(alias):
    assert boot(alias, name=HOSTILE).cluster == HOSTILE


@pytest.mark.parametrize("value", ["y", "08", "1e3"])
def test_a_taint_that_go_would_read_as_another_type_is_quoted(value):
    cluster = ClusterInfo("test", "https://cluster.invalid", "Q0E=", None, "10.100.0.0/16")
    text = render(BootRequest(cluster, spec(), {}, [Taint(key="a", value=value, effect="NoSchedule")], max_pods=29))
    assert (
        json.loads(boot_data.parts(text)[-1][1])["spec"]["kubelet"]["config"]["registerWithTaints"][0]["value"] == value
    )


def test_a_hostile_label_stays_data_in_toml():
    assert boot("bottlerocket@latest", labels={HOSTILE: HOSTILE}).labels == {HOSTILE: HOSTILE}


@pytest.mark.parametrize("alias", ["al2@latest", "al2023@latest", "windows2022@latest"])
@pytest.mark.parametrize("value", [HOSTILE, "a --anonymous-auth=true", "a,admin=true", "a\n"])
def test_a_label_that_an_images_script_would_split_is_refused(alias, value):
    with pytest.raises(BootError, match="cannot go in a kubelet flag"):
        text_of(alias, labels={"team": value})


@pytest.mark.parametrize(
    ("user_data", "expected"),
    [
        ("echo é\r\n", [("text/x-shellscript", "echo é\n")]),
        ('#!/bin/sh\necho "a: b"\n', [("text/x-shellscript", '#!/bin/sh\necho "a: b"\n')]),
        ("cat <<E\n--//\nE\n", [("text/x-shellscript", "cat <<E\n--//\nE\n")]),
        *(
            (text, [("application/node.eks.aws", text)])
            for text in ("  kind: NodeConfig\n  spec: {}\n", "# own\nkind: NodeConfig\n---\n", "kind: NodeConfig\n\t\n")
        ),
        ("kind: NodeConfig\n", [("application/node.eks.aws", "kind: NodeConfig\n")]),
        (
            'Content-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Type: text/cloud-config\n\na: é\n\n--B\n',
            [("text/cloud-config", "a: é\n")],
        ),
    ],
)
def test_the_users_parts_come_first(user_data, expected):
    assert boot_data.parts(text_of("al2023@latest", userData=user_data))[:-1] == expected


def test_bottlerocket_keeps_the_users_settings_under_its_own():
    user_data = '[settings]\nmotd = "hi"\n[settings.kubernetes]\nmax-pods = 1\nkube-api-qps = 30\nnode-labels.own = "x"'
    merged = boot("bottlerocket@latest", userData=user_data)
    assert (merged.max_pods, merged.settings["kube-api-qps"], merged.settings["motd"]) == (29, 30, "hi")
    assert merged.labels.items() >= {"own": "x", "team": "a"}.items()


def test_windows_runs_the_users_text_first_in_one_block():
    assert text_of("windows2022@latest", userData="<powershell>dir</powershell>").startswith("<powershell>\ndir\n& ")


def test_bottlerocket_gets_no_key_that_it_would_refuse():
    user_data = '[settings.kubernetes]\nmax-pod = 1\nreserved-cpus = "0"\nstatic-pods.a = {enabled = true, image = "x"}'
    settings = boot("bottlerocket@latest", userData=user_data).settings
    assert ("max-pod" in settings, settings["reserved-cpus"], settings["static-pods"]) == (
        False,
        "0",
        {"a": {"enabled": True}},
    )
    (check,) = _boot_settings([{"metadata": {"name": "own"}, "spec": {"userData": user_data}}])
    assert "Bottlerocket's reserved-cpus will apply" in check.finding


@pytest.mark.parametrize(
    ("user_data", "expected"),
    [
        ("kubelet --register-with-taints='a=b:NoSchedule'", "'karpenter.sh/unregistered=:NoExecute,a=b:NoSchedule'"),
        (
            "bootstrap.sh c --kubelet-extra-args '--v=2'",
            "'--register-with-taints=karpenter.sh/unregistered=:NoExecute --v=2'",
        ),
        ('[settings.kubernetes.node-taints]\na = [":NoSchedule"]', '"karpenter.sh/unregistered" = ['),
        ("kind: NodeConfig\n", '"registerWithTaints": [{"key": "karpenter.sh/unregistered", "effect": "NoExecute"}]'),
    ],
)
def test_custom_user_data_of_a_known_form_gets_the_unregistered_taint_once(user_data, expected):
    text = text_of("al2023@latest", amiFamily="Custom", userData=user_data)
    assert expected in text
    assert text_of("al2023@latest", amiFamily="Custom", userData=text) == text


@pytest.mark.parametrize(
    "user_data",
    [
        "kubelet --register-with-taints=$OWN",
        'bootstrap.sh c --kubelet-extra-args "$OWN"',
        "kind: NodeConfig\nregisterWithTaints: []",
    ],
)
def test_custom_user_data_whose_taints_could_be_displaced_is_untouched(user_data):
    assert text_of("al2023@latest", amiFamily="Custom", userData=user_data) == user_data


def test_custom_user_data_of_another_form_is_untouched():
    assert text_of("al2023@latest", amiFamily="Custom", userData="as\r\nis") == "as\r\nis"


def test_raid0_and_ipv6():
    al2 = boot("al2@latest", instanceStorePolicy="RAID0", dns_ip="fd00::a").settings
    assert (al2["--local-disks"], al2["--ip-family"]) == ("raid0", "ipv6")
    assert boot("al2023@latest", instanceStorePolicy="RAID0").settings["instance"] == {
        "localStorage": {"strategy": "RAID0"}
    }
    for version, needs_dirs in (("v1.45.0", True), ("v1.46.0", False), ("latest", False)):
        commands = boot(f"bottlerocket@{version}", instanceStorePolicy="RAID0").settings["bootstrap-commands"]
        assert ("--dirs" in commands["000-mount-instance-storage"]["commands"][1]) == needs_dirs


@pytest.mark.parametrize(
    ("alias", "user_data", "words"),
    [
        ("bottlerocket@latest", "#!/bin/bash\necho", "not TOML"),
        ("bottlerocket@latest", "settings = 1", "as the table"),
        ("al2@latest", 'Content-Type: multipart/mixed; boundary="B"\n\necho', "no parts"),
        ("al2023@latest", "x" * 16384, "Shorten"),
        ("windows2022@latest", "<powershell>dir</powershell>\n<persist>true</persist>", "only the script"),
    ],
    ids=["not-toml", "not-a-table", "no-parts", "too-long", "closed-block"],
)
def test_bad_user_data_says_what_to_do(alias, user_data, words):
    with pytest.raises(BootError, match=words):
        text_of(alias, userData=user_data)
