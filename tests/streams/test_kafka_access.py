"""Logins, certificates, and services that fix some settings of a topic themselves."""

import asyncio
import base64
import ipaddress
import ssl
import uuid
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import InvalidConfigurationError, PolicyViolationError
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from headrace.core.base.errors import InputError
from headrace.streams.log.kafka_security import security_options
from headrace.streams.log.protocol import LogUnavailableError, open_log
from headrace.streams.log.topics import Topic
from testbed.services.certificates import PEM
from tests.operations.secure_kafka import STRIMZI

OAUTH = {"KAFKA_SASL_MECHANISM": "OAUTHBEARER", "KAFKA_USERNAME": "headrace", "KAFKA_PASSWORD": "a b"}


def refuse_settings(monkeypatch, refused, error, says_which):
    """Returns the settings of each topic that gets through to the broker."""
    create, created = AIOKafkaAdminClient.create_topics, {}

    async def create_topics(admin, topics):
        if found := sorted(refused & topics[0].topic_configs.keys()):
            message = f"{found[0]} cannot be set" if says_which else "not allowed"
            return SimpleNamespace(topic_errors=[(topic.name, error.errno, message) for topic in topics])
        created.update({topic.name: topic.topic_configs for topic in topics})
        return await create(admin, topics)

    monkeypatch.setattr(AIOKafkaAdminClient, "create_topics", create_topics)
    return created


@pytest.mark.parametrize(("error", "says_which"), [(InvalidConfigurationError, True), (PolicyViolationError, False)])
async def test_topics_are_made_without_the_settings_that_are_refused(kafka, monkeypatch, caplog, error, says_which):
    created = refuse_settings(monkeypatch, {"segment.ms", "min.insync.replicas"}, error, says_which)
    log = open_log(broker=kafka.url, cluster_name=uuid.uuid4().hex)
    assert await log.ensure_topics() == {}
    journal = created[log.name_of(Topic.JOURNAL)]
    assert journal["compression.type"] == "producer" and "retention.ms" in journal
    assert ("unclean.leader.election.enable" in journal) == says_which
    assert "min.insync.replicas, segment.ms" in caplog.text


async def test_no_topic_is_made_without_its_cleanup_policy(kafka, monkeypatch):
    refuse_settings(monkeypatch, {"cleanup.policy"}, PolicyViolationError, says_which=True)
    with pytest.raises(LogUnavailableError, match=r"cleanup\.policy cannot be set"):
        await open_log(broker=kafka.url, cluster_name=uuid.uuid4().hex).ensure_topics()


async def test_a_token_is_asked_of_the_issuer_once_for_many_clients():
    requests = []

    async def issue(request):
        requests.append(dict(await request.post()))
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'headrace:a+b').decode()}":
            raise web.HTTPUnauthorized
        return web.json_response({"access_token": "granted", "expires_in": "3600"})

    issuer = web.Application()
    issuer.router.add_post("/token", issue)
    async with TestServer(issuer, host="127.0.0.1") as server:
        given = OAUTH | {"KAFKA_OAUTH_TOKEN_URL": str(server.make_url("/token")), "KAFKA_OAUTH_SCOPE": "kafka"}
        for _ in range(2):
            tokens = security_options(given | {"KAFKA_OAUTH_EXTENSIONS": "pool=p-1"})["sasl_oauth_token_provider"]
            assert (await tokens.token(), tokens.extensions()) == ("granted", {"pool": "p-1"})
        assert requests == [{"grant_type": "client_credentials", "scope": "kafka"}]
        with pytest.raises(ConnectionError, match="401"):
            await security_options(given | {"KAFKA_PASSWORD": "wrong"})["sasl_oauth_token_provider"].token()


async def test_a_token_file_is_read_at_each_connection(tmp_path):
    (file := tmp_path / "token").write_text("first\n")
    options = security_options({"KAFKA_SASL_MECHANISM": "OAUTHBEARER", "KAFKA_OAUTH_TOKEN_FILE": str(file)})
    file.write_text("rotated\n")
    assert options["security_protocol"] == "SASL_SSL"
    assert await options["sasl_oauth_token_provider"].token() == "rotated"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KAFKA_OAUTH_TOKEN_URL", ""),
        ("KAFKA_OAUTH_TOKEN_URL", "http://issuer.example/token"),
        ("KAFKA_OAUTH_TOKEN_FILE", "absent.txt"),
        ("KAFKA_OAUTH_EXTENSIONS", "pool"),
    ],
)
def test_a_bad_oauth_setting_is_named(variable, value):
    with pytest.raises(InputError, match=variable):
        security_options(OAUTH | {variable: value})


def issue_from_plain_authority(folder):
    """As `openssl req -x509` makes one: it says that it is an authority, and has no key usage."""
    now, keys = datetime.now(UTC), {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "broker")}
    names = {name: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in keys}
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for name, extension in {"ca": x509.BasicConstraints(ca=True, path_length=None), "broker": address}.items():
        serial, days = x509.random_serial_number(), (now - timedelta(1), now + timedelta(1))
        builder = x509.CertificateBuilder(names["ca"], names[name], keys[name].public_key(), serial, *days)
        certificate = builder.add_extension(extension, critical=name == "ca").sign(keys["ca"], hashes.SHA256())
        key = keys[name].private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(PEM) + key)


async def test_a_plain_authority_is_trusted_under_the_defaults_of_python_3_13(tmp_path, monkeypatch):
    issue_from_plain_authority(tmp_path)
    broker, default_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context
    broker.load_cert_chain(tmp_path / "broker.pem")

    def strict_context(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    context = security_options({"KAFKA_CA_FILE": str(tmp_path / "ca.pem")})["ssl_context"]
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=broker) as server:
        address = server.sockets[0].getsockname()
        _, writer = await asyncio.open_connection(*address, ssl=context)
        writer.close()
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            await asyncio.open_connection(*address, ssl=context, server_hostname="other.example")


def test_the_strimzi_example_uses_the_version_that_strimzi_1_serves():
    assert {each["apiVersion"] for each in yaml.safe_load_all(STRIMZI.read_text())} == {"kafka.strimzi.io/v1"}
