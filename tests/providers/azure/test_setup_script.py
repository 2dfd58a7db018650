"""deploy/azure/setup.sh against a mock of the Azure CLI."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from headrace.providers.azure.settings import read_settings
from tests.providers.azure import region

SCRIPT = Path(__file__).parents[3] / "deploy" / "azure" / "setup.sh"
ANSWERS = {
    "id": f"/subscriptions/{region.SUBSCRIPTION}/resourcegroups/shop/providers/x/managedClusters/shop",
    "oidcIssuerProfile.issuerUrl": "https://issuer.example/",
    "securityProfile.workloadIdentity.enabled": "true",
    "linuxProfile.ssh.publicKeys[0].keyData": 'ssh-ed25519 AAAA "a comment"',
    "location": region.REGION,
    "nodeResourceGroup": region.GROUP,
    "[0].subnets[?name=='aks-subnet'].id | [0]": region.SUBNET,
    "privateFqdn || fqdn": "shop.example",
    "networkProfile.networkPlugin": "azure",
    "identityProfile.kubeletidentity.resourceId": "/id/kubelet",
    "servicePrincipalProfile.clientId": "msi",
    "networkProfile.ipFamilies": "IPv4",
    "clientId": "headrace-client",
}


def run_setup(folder, answers):
    cases = "".join(f"*{shlex.quote(f'--query {q} --output')}*) echo {shlex.quote(a)};;\n" for q, a in answers.items())
    (folder / "az").write_text(f'#!/bin/bash\necho "$*" >> {folder}/calls\ncase "$*" in\n{cases}esac\n')
    (folder / "az").chmod(0o755)
    environment = {"PATH": f"{folder}:{os.defpath}"}
    done = subprocess.run([SCRIPT, "shop", "shop"], env=environment, capture_output=True, text=True)
    return done, (folder / "calls").read_text()


@pytest.mark.parametrize("own_subnet", ["", f"{region.OWN_VNET}/subnets/nodes"])
def test_it_grants_the_roles_and_prints_settings_that_headrace_accepts(tmp_path, own_subnet):
    done, calls = run_setup(tmp_path, ANSWERS | {"agentPoolProfiles[0].vnetSubnetId": own_subnet})

    account, config = yaml.safe_load_all(done.stdout)
    assert account["metadata"]["annotations"] == {"azure.workload.identity/client-id": "headrace-client"}
    settings = read_settings("shop", config["data"])
    assert (settings.subnet_id, settings.default_max_pods) == (own_subnet or region.SUBNET, 30)
    assert "--subject system:serviceaccount:kube-system:headrace" in calls
    assert calls.count(f"--scope {region.GROUP_ID} ") == 3
    assert (f"--role Network Contributor --scope {region.OWN_VNET} " in calls) == bool(own_subnet)


@pytest.mark.parametrize("query", ["oidcIssuerProfile.issuerUrl", "securityProfile.workloadIdentity.enabled"])
def test_it_creates_nothing_for_a_cluster_without_workload_identity(tmp_path, query):
    done, calls = run_setup(tmp_path, ANSWERS | {query: ""})

    assert (done.returncode, "create" in calls) == (2, False)
    assert "--enable-workload-identity" in done.stderr


def test_it_creates_nothing_beside_node_auto_provisioning(tmp_path):
    done, calls = run_setup(tmp_path, ANSWERS | {"nodeProvisioningProfile.mode": "Auto"})

    assert (done.returncode, "create" in calls) == (2, False)
    assert "auto-provisioning" in done.stderr


@pytest.mark.parametrize(
    ("query", "answer", "feature"),
    [
        ("networkProfile.networkPlugin", "kubenet", "kubenet"),
        ("agentPoolProfiles[].podSubnetId", f"{region.OWN_VNET}/subnets/pods", "pod subnets"),
        ("networkProfile.networkPolicy", "calico", "Calico"),
        ("networkProfile.ipFamilies", "IPv4\nIPv6", "IPv6"),
        ("servicePrincipalProfile.clientId", region.KUBELET_CLIENT, "service principal"),
        ("nodeResourceGroupProfile.restrictionLevel", "ReadOnly", "lockdown"),
        ("httpProxyConfig.httpProxy || httpProxyConfig.httpsProxy", "http://proxy.example", "proxy"),
    ],
)
def test_it_names_a_feature_under_which_nodes_cannot_work(tmp_path, query, answer, feature):
    done, calls = run_setup(tmp_path, ANSWERS | {query: answer})

    assert (done.returncode, "create" in calls, feature in done.stderr) == (2, False, True)
