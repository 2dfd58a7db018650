"""How a client proves itself to Kafka. It comes from the environment, so that no password is on a command line."""

import asyncio
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from headrace.core.errors import InputError
from headrace.core.setting_forms import BOOLEAN

_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_MSK_IAM = "AWS_MSK_IAM"
_MECHANISM = "KAFKA_SASL_MECHANISM"
_TLS_FILES = ("KAFKA_CA_FILE", "KAFKA_CERT_FILE", "KAFKA_KEY_FILE")


def security_options(environment: Mapping[str, str]) -> dict[str, Any]:
    """Options for an aiokafka client. Files are read at each call, so a rotated secret needs no restart."""
    given = {name: value for name, value in environment.items() if value}
    sasl = _sasl_options(given)
    if _wants_tls(given):
        return sasl | {"security_protocol": "SASL_SSL" if sasl else "SSL", "ssl_context": _tls_context(given)}
    return sasl | {"security_protocol": "SASL_PLAINTEXT" if sasl else "PLAINTEXT"}


def _wants_tls(given: Mapping[str, str]) -> bool:
    needs_tls = given.get(_MECHANISM) == _MSK_IAM or any(name in given for name in _TLS_FILES)
    wants_tls = BOOLEAN.get(given, "KAFKA_TLS", needs_tls or _MECHANISM in given)
    if needs_tls and not wants_tls:
        raise InputError(field="KAFKA_TLS", problem=f"certificates and {_MSK_IAM} need TLS", fix="Unset it")
    return wants_tls


def _tls_context(given: Mapping[str, str]) -> ssl.SSLContext:
    authority, certificate, key = map(given.get, _TLS_FILES)
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        problem = f"{authority} cannot be used: {error.strerror}"
        raise InputError(field="KAFKA_CA_FILE", problem=problem, fix="Name a file of PEM certificates") from error
    if certificate or key:
        try:
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(certificate or "", key, password="")
        except OSError as error:
            fix = "Name a PEM certificate, and its unencrypted key in KAFKA_KEY_FILE"
            raise InputError(field="KAFKA_CERT_FILE", problem=f"cannot be used: {error.strerror}", fix=fix) from error
    return context


def _sasl_options(given: Mapping[str, str]) -> dict[str, Any]:
    mechanism = given.get(_MECHANISM)
    if mechanism in _SCRAM:
        if "KAFKA_USERNAME" not in given:
            raise InputError(field="KAFKA_USERNAME", problem=f"{mechanism} needs it", fix="Set it")
        user = {"sasl_plain_username": given["KAFKA_USERNAME"], "sasl_plain_password": _password(given)}
        return {"sasl_mechanism": mechanism, **user}
    if mechanism == _MSK_IAM:
        if not (region := given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION")):
            raise InputError(field="AWS_REGION", problem=f"{mechanism} needs it", fix="Set it to the brokers' region")
        return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": _MskTokens(region)}
    if mechanism or "KAFKA_USERNAME" in given:
        problem = f"{mechanism!r} is not supported" if mechanism else "KAFKA_USERNAME needs it"
        raise InputError(field=_MECHANISM, problem=problem, fix=f"Write {', '.join(_SCRAM)} or {_MSK_IAM}")
    return {}


def _password(given: Mapping[str, str]) -> str:
    if file := given.get("KAFKA_PASSWORD_FILE"):
        try:
            return Path(file).read_text().rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            problem = f"{file} cannot be read: {getattr(error, 'strerror', 'it is not text')}"
            raise InputError(field="KAFKA_PASSWORD_FILE", problem=problem, fix="Name the password's file") from None
    if "KAFKA_PASSWORD" not in given:
        raise InputError(field="KAFKA_PASSWORD", problem="SCRAM needs it", fix="Set it, or KAFKA_PASSWORD_FILE")
    return given["KAFKA_PASSWORD"]


class _MskTokens(AbstractTokenProvider):  # type: ignore[misc]
    """Signs a fresh token for each connection. The broker drops one whose token has run out, and it is opened again."""

    def __init__(self, region: str) -> None:
        self._region = region

    async def token(self) -> str:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

        try:
            token, _ = await asyncio.to_thread(generate_auth_token, self._region)
        except Exception as error:
            # aiokafka retries only its own errors and the system's. Any other would end its background tasks.
            raise ConnectionError(f"no AWS credentials to sign in to MSK with: {error}") from error
        return str(token)
