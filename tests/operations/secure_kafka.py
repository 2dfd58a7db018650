"""A broker with TLS, SCRAM and ACLs, which has the first user of the Strimzi example."""

import ipaddress
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.services.process import free_port

STRIMZI = Path(__file__).parents[2] / "deploy" / "strimzi" / "kafka.yaml"
PEM = serialization.Encoding.PEM


@dataclass
class SecureKafka:
    url: str
    certificate: str
    password: str


def self_signed():
    """A key and its certificate for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kafka")])
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), certificate.public_bytes(PEM).decode()


def start_secure_kafka(start_kafka, folder):
    """The plain listener is only for the tools that add the user."""
    (key, certificate), port, password = self_signed(), free_port(), secrets.token_hex(12)
    (folder / "keystore.pem").write_text(key + certificate)
    listeners = f"PLAINTEXT://127.0.0.1:{{port}},SASL_SSL://127.0.0.1:{port}"
    kafka = start_kafka(
        {
            "listeners": listeners + ",CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
    )
    user = next(each for each in yaml.safe_load_all(STRIMZI.read_text()) if each["kind"] == "KafkaUser")
    name, server = user["metadata"]["name"], f"--bootstrap-server={kafka.address}"
    credential = f"--add-config=SCRAM-SHA-512=[password={password}]"
    kafka.tool("kafka.admin.ConfigCommand", server, "--alter", credential, "--entity-type=users", "--entity-name", name)
    for acl in user["spec"]["authorization"]["acls"]:
        resource = acl["resource"]
        kafka.tool(
            "org.apache.kafka.tools.AclCommand",
            server,
            "--add",
            f"--allow-principal=User:{name}",
            f"--{resource['type']}={resource['name']}",
            f"--resource-pattern-type={resource['patternType'].replace('prefix', 'prefixed')}",
            *(f"--operation={operation}" for operation in acl["operations"]),
        )
    return SecureKafka(f"kafka://127.0.0.1:{port}", certificate, password)
