import subprocess
from pathlib import Path

import pytest

from headrace.core.base.times import DAY_MS, MINUTE_MS, format_time
from headrace.providers.azure.bootstrap_token import NoBootstrapTokenError, live_token
from headrace.providers.kubernetes.client import connect
from tests.providers.azure import region
from tests.providers.azure.harness import claim, condition

OTHER, LATER = "other1.aaaaaaaaaaaaaaaa", "later2.bbbbbbbbbbbbbbbb"


def lasting(azure, token, duration_ms):
    return region.token_secret(token, expiration=format_time(azure.now_ms + duration_ms))


async def token_of_a_new_vm(azure, name):
    assert (await azure.launch(claim(name))).failure is None
    return azure.arm.boot_variables(f"aks-{name}")["TLS_BOOTSTRAP_TOKEN"]


async def test_each_launch_gets_a_token_that_outlasts_its_boot(azure):
    azure.kube.secrets = [
        lasting(azure, region.BOOTSTRAP_TOKEN, DAY_MS),
        lasting(azure, OTHER, 2 * DAY_MS),
        lasting(azure, LATER, 3 * DAY_MS),
        region.token_secret("broken.cccccccccccccccc", expiration="soon"),
        region.token_secret("signer.dddddddddddddddd", **{"usage-bootstrap-authentication": "false"}),
    ]
    await azure.resolve()
    assert await token_of_a_new_vm(azure, "first") == region.BOOTSTRAP_TOKEN

    azure.now_ms += DAY_MS - MINUTE_MS

    assert await token_of_a_new_vm(azure, "second") == LATER


@pytest.mark.parametrize("forbidden", [set(), {"Secret"}])
async def test_without_a_live_token_no_vm_is_bought_and_the_class_says_why(azure, arm, forbidden):
    azure.kube.forbidden = forbidden
    await azure.resolve()
    assert condition(azure.node_class, "Ready")["status"] == "True"
    azure.kube.secrets.clear()

    assert ((await azure.launch()).failure.kind, arm.nics) == ("class-not-ready", {})
    await azure.resolve()
    assert condition(azure.node_class, "ValidationSucceeded")["reason"] == "NoBootstrapToken"


async def test_a_role_with_neither_right_needs_a_configured_token(azure):
    azure.kube.forbidden = {"Secret", "TokenReview"}
    assert await token_of_a_new_vm(azure, "first") == region.BOOTSTRAP_TOKEN

    await azure.restart(KUBELET_BOOTSTRAP_TOKEN="")

    assert "readBootstrapTokens" in (await azure.launch()).failure.message


async def test_the_charts_rights_are_enough_on_a_real_api_server(start_cluster):
    cluster = start_cluster(controllers=False, apiserver_flags=["--enable-bootstrap-token-auth"])
    chart = Path(__file__).parents[3] / "deploy" / "charts" / "headrace"
    command = [cluster.bin / "helm", "template", "-s", "templates/rbac.yaml", "-n", "default"]
    command += ["-f", chart / "ci" / "azure-embedded-values.yaml", "--set=serviceAccount.create=true"]
    for name, reads in (("reader", "true"), ("reviewer", "false")):
        values = f"--set=serviceAccount.name={name},readBootstrapTokens={reads}"
        cluster.apply(subprocess.check_output([*command, values, name, chart], text=True))
    cluster.apply(region.token_secret())

    async with connect(cluster.kubeconfig_for("reader")) as kube:
        assert await live_token(kube, OTHER, 0) == region.BOOTSTRAP_TOKEN
    async with connect(cluster.kubeconfig_for("reviewer")) as kube:
        assert await live_token(kube, region.BOOTSTRAP_TOKEN, 0) == region.BOOTSTRAP_TOKEN
        with pytest.raises(NoBootstrapTokenError, match="refuses"):
            await live_token(kube, OTHER, 0)
