"""One test, since starting the brokers is most of its cost."""

import asyncio
import base64
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.admin import NewTopic
from aiokafka.record.default_records import DefaultRecordBatch

from headrace.agents.runtime.controller import Controller
from headrace.agents.runtime.fallback import Fallback
from headrace.core.api.meta import ObjectRef
from headrace.core.model.settings import Settings
from headrace.providers.membership import read_cluster_uid
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.kafka_settings import topic_config
from headrace.streams.log.protocol import LogUnavailableError, open_log
from headrace.streams.log.records import DECISIONS
from headrace.streams.log.topics import HOUR_MS, Topic
from headrace.tools.doctor.readiness import Doctor
from testbed.services.process import eventually, free_port
from tests.agents.world import World
from tests.streams.test_log import admin_of

PASSWORD = secrets.token_hex(12)
# The first broker is the only controller, so the second leads every topic and is the one to be killed.
REPLICAS = {0: [2, 3, 1]}


def start_broker(start_kafka, number, joining=None):
    """The plain listener is for the brokers and the test's own tools."""
    port, login = free_port(), "org.apache.kafka.common.security.plain.PlainLoginModule required"
    listeners = f"PLAINTEXT://127.0.0.1:{{port}},SASL_PLAINTEXT://127.0.0.1:{port}"
    properties = {
        "node.id": number,
        "listeners": listeners + ("" if joining else ",CONTROLLER://127.0.0.1:{controller_port}"),
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f'{login} user_headrace="{PASSWORD}" user_reader="{PASSWORD}";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:headrace",
        "compression.type": "lz4",
        "offsets.topic.replication.factor": 3,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 6000,
    }
    broker = start_kafka(properties, joining=joining)
    broker.login_url = f"kafka://127.0.0.1:{port}"
    return broker


async def examine(url, cluster_name):
    doctor = Doctor("simulated", Settings(), None, url, None, ObjectRef("Lease", "lease"), None)
    async with open_log(broker=url, cluster_name=cluster_name) as log:
        return await doctor._topics(log)


async def create_compressed_topics(broker):
    """As release 0.1.0 made them, which left compression to the broker."""
    configs = {topic: topic_config(topic, HOUR_MS, 3) for topic in Topic}
    for config in configs.values():
        del config["compression.type"]
    async with admin_of(broker) as admin:
        topics = [NewTopic(f"headrace.default.{topic}", -1, -1, REPLICAS, configs[topic]) for topic in Topic]
        assert not any(code for _, code, *_ in (await admin.create_topics(topics)).topic_errors)


async def partition_of(broker, name):
    async with admin_of(broker) as admin:
        return (await admin.describe_topics([name]))[0]["partitions"][0]


async def test_a_scale_up_completes_on_lz4_and_sasl_plain_while_the_leader_is_killed(
    start_kafka, tmp_path, monkeypatch, caplog
):
    login = {"SASL_MECHANISM": "PLAIN", "TLS": "false", "USERNAME": "headrace", "PASSWORD": PASSWORD}
    for name, value in login.items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    first = start_broker(start_kafka, 1)
    early = open_log(broker=first.login_url, cluster_name="early")
    await early.ensure_topics()
    assert "made with a replication factor of 1" in caplog.text
    acl = ["--allow-principal=User:reader", "--topic=*", "--operation=Read", "--operation=DescribeConfigs"]
    with ThreadPoolExecutor() as pool:
        server = f"--bootstrap-server={first.address}"
        allowing = pool.submit(first.tool, "org.apache.kafka.tools.AclCommand", server, "--add", *acl)
        leader, third = pool.map(lambda number: start_broker(start_kafka, number, first), (2, 3))
        allowing.result()
    url = ",".join(broker.login_url for broker in (leader, first, third))
    await create_compressed_topics(first)

    world, stop = World(boot_ms=1000, broker=url), asyncio.Event()
    api = world.cluster.connect()
    fallback = Fallback(
        open_log(**world.place), EmbeddedLog(tmp_path / "spare"), api, await read_cluster_uid(api), None
    )
    controller = Controller(lambda: world.pipeline(fallback.log, fallback=fallback), None, stop, fallback)
    running = asyncio.create_task(controller.run())
    world.scale(10)
    await eventually(lambda: world.cloud.ledger.records, "the first launch")
    await check_warnings(url, early, caplog)

    assert (await partition_of(first, "headrace.default.journal"))["leader"] == 2
    world.scale(60)
    leader.kill()
    await eventually(lambda: world.running_pods() == 60, "the pods to run", timeout=180)
    await eventually(lambda: not fallback.active, "the worker to be on Kafka", timeout=180)
    stop.set()
    await running

    claims = sorted(claim["metadata"]["name"] for claim in world.objects("NodeClaim"))
    assert sorted(record.instance.claim for record in world.cloud.ledger.records) == claims
    decisions = list({decision.number: decision for decision in await world.values(DECISIONS)}.values())
    assert sorted(decision.nodes[0] for decision in decisions if decision.type == "launch") == claims
    assert [decision.previous_hash for decision in decisions[1:]] == [decision.hash for decision in decisions[:-1]]
    (segment,) = (first.data / "headrace.default.journal-0").glob("*.log")
    assert DefaultRecordBatch(segment.read_bytes()).compression_type == DefaultRecordBatch.CODEC_LZ4

    await open_log(broker=url, cluster_name="late").ensure_topics()
    assert len((await partition_of(first, "headrace.late.journal"))["replicas"]) == 3
    await check_logins(first.login_url, tmp_path / "token", monkeypatch)


async def check_warnings(url, early, caplog):
    assert (await examine(url, "default")).status == "ok"
    few = "the replication factor is 1, and there are 3 brokers"
    check = await examine(url, "early")
    assert check.status == "warning" and few in check.finding
    async with early:
        await early.claim("uid", 0)
    assert few in caplog.text


async def check_logins(url, token_file, monkeypatch):
    monkeypatch.setenv("KAFKA_USERNAME", "reader")
    check = await examine(url, "default")
    assert check.status == "failed" and "lacks Write on" in check.finding
    monkeypatch.setenv("KAFKA_PASSWORD", "wrong")
    with pytest.raises(LogUnavailableError, match="Invalid username or password"):
        await open_log(broker=url).connect()

    # With no issuer set, a broker takes unsigned tokens.
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, {"sub": "headrace", "exp": time.time() + 600})]
    token_file.write_text("".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts))
    monkeypatch.setenv("KAFKA_SASL_MECHANISM", "OAUTHBEARER")
    monkeypatch.setenv("KAFKA_OAUTH_TOKEN_FILE", str(token_file))
    assert await open_log(broker=url).missing_topics() == []
