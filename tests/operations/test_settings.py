"""Reloading, and Kafka's credentials."""

import asyncio
import base64
import re
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest

from headrace.core.api.meta import ObjectRef
from headrace.core.base.errors import InputError
from headrace.core.model.settings import Gates, Settings
from headrace.providers.aws.settings import read_settings as read_aws_settings
from headrace.providers.azure.settings import read_settings as read_azure_settings
from headrace.streams.log.kafka_security import security_options
from headrace.tools.settings.reload import Reloader
from headrace.tools.settings.values import read_gates, refuse_misspelt_variables
from tests.agents.world import World, in_virtual_time

ROOT = Path(__file__).parents[2]
SCRAM = {"KAFKA_SASL_MECHANISM": "SCRAM-SHA-512", "KAFKA_USERNAME": "headrace", "KAFKA_PASSWORD": "hunter2"}


class OneConfigMap:
    data = None

    async def get(self, _):
        return None if self.data is None else {"data": self.data}


async def test_an_invalid_value_keeps_the_old_one_and_a_removed_one_returns_to_the_start(caplog):
    api, initial = OneConfigMap(), Settings(max_nodes=7, gates=Gates(node_repair=True))
    reloader = Reloader(api, ObjectRef("ConfigMap", "settings", "default"), initial)

    async def reload(data):
        api.data = data
        await reloader.read()
        return reloader.settings

    first = await reload({"MAX_NODES": "3", "MAX_HOURLY_COST": "2.5", "FEATURE_GATES": "StaticCapacity=true"})
    assert (first.max_nodes, first.max_hourly_cost) == (3, 2.5)
    assert first.gates == Gates(node_repair=True, static_capacity=True)

    invalid = {"MAX_NODES": "-1", "MAX_HOURLY_COST": "nan", "BATCH_IDLE_DURATION": "9" * 16 + "h", "MAX_NODE": "1"}
    second = await reload(invalid | {"BATCH_MAX_DURATION": "3s"})
    assert (second.max_nodes, second.max_hourly_cost, second.batch_max_ms) == (3, 2.5, 3000)
    assert second.gates == initial.gates
    assert set(re.findall(r"Ignoring (\w+)", caplog.text)) == invalid.keys()

    assert await reload(None) == second and list(reloader.problems) == ["default/settings"]
    assert (await reload({"MAX_NODES": ""})).max_nodes is None
    assert await reload({}) == initial and not reloader.problems


@in_virtual_time
async def test_an_invalid_or_lost_cap_keeps_its_old_value_through_a_restart(tmp_path):
    world, api = World(data_dir=tmp_path), OneConfigMap()
    world.scale(5)
    for cap, launches in (("0", 0), ("none", 0), ("none", 0), (None, 0), ("", 1)):
        api.data = None if cap is None else {"MAX_NODES": cap}
        reloader = Reloader(api, ObjectRef("ConfigMap", "settings", "default"), Settings())
        await reloader.read()
        async with world.pipeline(settings=reloader.settings, restore_settings=reloader.restore) as pipeline:
            await pipeline.supervise(asyncio.sleep(15))
        assert len(world.cloud.ledger.records) == launches


@pytest.mark.parametrize("data", [{"MAX_NODES": "1O"}, {"MAX_HOURLY_COST": "$50"}, {"maxNodes": "10"}], ids=str)
@in_virtual_time
async def test_a_cap_that_cannot_be_read_and_had_no_value_launches_nothing(tmp_path, data):
    world, api = World(data_dir=tmp_path), OneConfigMap()
    # On a new log, and then on one that recorded no cap.
    for api.data, pods, launches in ((data, 1, 0), ({}, 1, 1), (data, 200, 1)):
        world.scale(pods)
        reloader = Reloader(api, ObjectRef("ConfigMap", "settings", "default"), Settings())
        await reloader.read()
        async with world.pipeline(settings=reloader.settings, restore_settings=reloader.restore) as pipeline:
            await pipeline.supervise(asyncio.sleep(15))
        assert len(world.cloud.ledger.records) == launches


async def test_a_bad_gate_at_the_start_does_not_undo_the_others():
    api = OneConfigMap()
    api.data = {"FEATURE_GATES": "NodeRepiar=true,StaticCapacity=false"}
    reloader = Reloader(api, ObjectRef("ConfigMap", "settings", "default"), Settings())
    await reloader.read()
    assert reloader.settings.gates == Gates(static_capacity=False)
    assert "Did you mean NodeRepair?" in reloader.problems["FEATURE_GATES"]


@pytest.mark.parametrize("name", ["NodeRepiar", "nodeRepair", "NODE_REPAIR", "NodeRepairs"])
def test_a_near_miss_of_a_gate_is_refused(name):
    with pytest.raises(InputError, match="Did you mean NodeRepair"):
        read_gates(f"{name}=true")


def test_a_gate_of_another_release_is_logged(caplog):
    assert read_gates("Drift=false, NodeRepair = true") == Gates(node_repair=True)
    assert "'Drift' has no effect" in caplog.text


def test_a_near_miss_of_a_variable_that_sets_a_limit_is_refused():
    refuse_misspelt_variables({"PATH", "MAX_PODS", "MAX_NODES", "max_nodes"})
    with pytest.raises(InputError, match=r"MAX_NODE: .* Did you mean MAX_NODES"):
        refuse_misspelt_variables({"PATH", "MAX_NODE"})


def test_sasl_brings_tls_unless_that_is_turned_off():
    assert security_options({}) == {"security_protocol": "PLAINTEXT"}
    secured = security_options(SCRAM)
    assert secured["security_protocol"] == "SASL_SSL" and secured["ssl_context"].check_hostname
    assert security_options(SCRAM | {"KAFKA_TLS": "false"})["security_protocol"] == "SASL_PLAINTEXT"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"KAFKA_SASL_MECHANISM": "SCRAM"}, "KAFKA_SASL_MECHANISM"),
        ({"KAFKA_SASL_MECHANISM": ""}, "KAFKA_SASL_MECHANISM"),
        ({"KAFKA_USERNAME": ""}, "KAFKA_USERNAME"),
        ({"KAFKA_PASSWORD": ""}, "KAFKA_PASSWORD"),
        ({"KAFKA_PASSWORD_FILE": "absent.txt"}, "KAFKA_PASSWORD_FILE"),
        ({"KAFKA_CA_FILE": __file__}, "KAFKA_CA_FILE"),
        ({"KAFKA_CERT_FILE": __file__}, "KAFKA_CERT_FILE"),
        ({"KAFKA_TLS": "maybe"}, "KAFKA_TLS"),
        ({"KAFKA_TLS": "false", "KAFKA_SASL_MECHANISM": "AWS_MSK_IAM", "AWS_REGION": "eu-west-1"}, "KAFKA_TLS"),
        ({"KAFKA_SASL_MECHANISM": "AWS_MSK_IAM"}, "AWS_REGION"),
    ],
)
def test_bad_credentials_name_their_variable(change, field):
    with pytest.raises(InputError) as refusal:
        security_options(SCRAM | change)
    assert refusal.value.field == field and "hunter2" not in str(refusal.value)


async def test_msk_gets_a_signed_request_as_its_token():
    options = security_options({"KAFKA_SASL_MECHANISM": "AWS_MSK_IAM", "AWS_REGION": "eu-west-1"})
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    token = await options["sasl_oauth_token_provider"].token()
    query = parse_qs(urlparse(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert re.fullmatch(r"testing/\d{8}/eu-west-1/kafka-cluster/aws4_request", query["X-Amz-Credential"][0])


@pytest.mark.parametrize(("text", "value"), [("1", True), ("True", True), ("t", True), ("0", False), ("off", False)])
def test_every_setting_reads_a_boolean_alike(text, value):
    azure = dict.fromkeys(("AZURE_NODE_RESOURCE_GROUP", "AZURE_SUBSCRIPTION_ID", "SIG_SUBSCRIPTION_ID"), "a") | {
        "PROVISION_MODE": "kops",
        "LOCATION": "eastus",
        "VNET_SUBNET_ID": "/subscriptions/a/resourceGroups/a/providers/Microsoft.Network/virtualNetworks/a/subnets/a",
        "SIG_ACCESS_TOKEN_SERVER_URL": "http://127.0.0.1",
    }
    assert read_gates(f"NodeRepair={text}").node_repair is value
    assert (security_options({"KAFKA_TLS": text})["security_protocol"] == "SSL") is value
    assert read_aws_settings("a", Gates(), {"ISOLATED_VPC": text}).isolated_vpc is value
    assert bool(read_azure_settings("a", azure | {"USE_SIG": text}).shared_galleries) is value
