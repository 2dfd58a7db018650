import pytest

from headrace.core.base.errors import InputError
from headrace.providers.azure.offers import cluster_label
from headrace.providers.azure.settings import read_settings
from tests.providers.azure import region
from tests.providers.azure.harness import Azure


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("LOCATION", "", "LOCATION is not set"),
        ("PROVISION_MODE", "bootstrappingclient", "needs a service that only AKS runs"),
        ("PROVISION_MODE", "aksmachineapi", "needs a service that only AKS runs"),
        ("NETWORK_PLUGIN", "none", "has no overlay mode"),
        ("NETWORK_PLUGIN", "kubenet", "Use azure or none"),
        ("USE_SIG", "true", "SIG_SUBSCRIPTION_ID is not set"),
        ("CLUSTER_ENDPOINT", "shop.example", "CLUSTER_ENDPOINT is malformed"),
        ("AZURE_NODE_RESOURCE_GROUP", "a' or 1", "AZURE_NODE_RESOURCE_GROUP is malformed"),
        ("VM_MEMORY_OVERHEAD_PERCENT", "7.5", "such as 0.075"),
        ("KUBELET_IDENTITY_CLIENT_ID", "/id/kubelet", "which is a UUID"),
        ("ADDITIONAL_TAGS", "team", "key=value"),
        ("KUBELET_BOOTSTRAP_TOKEN", region.BOOTSTRAP_TOKEN + "\n", "KUBELET_BOOTSTRAP_TOKEN is malformed"),
    ],
)
def test_a_bad_setting_is_named(arm, name, value, message):
    with pytest.raises(InputError, match=message) as raised:
        read_settings("shop", arm.environment | {name: value})
    assert region.BOOTSTRAP_TOKEN not in str(raised.value)


def test_older_names_work_and_the_token_is_never_shown(arm):
    settings = read_settings("shop", arm.environment | {"AZURE_SUBSCRIPTION_ID": "", "ARM_SUBSCRIPTION_ID": "old"})

    assert settings.subscription_id == "old"
    assert region.BOOTSTRAP_TOKEN not in repr(settings)


async def test_no_credential_is_guessed(arm):
    with pytest.raises(InputError, match="workload identity"):
        await Azure(arm).restart(AZURE_FEDERATED_TOKEN_FILE="")


@pytest.mark.parametrize(("group", "label"), [("MC_a(b)", "MC_a-b-z"), ("x" * 62 + "_y", "x" * 62 + "z"), ("a", "a")])
def test_cluster_label(group, label):
    assert cluster_label(group) == label
