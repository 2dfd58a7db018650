"""Exec plugins and OIDC, as kubectl runs them.

kubernetes-asyncio hides a plugin's prompt and ignores when its certificate ends. It misreads OIDC tokens, and does not
verify the identity provider.
"""

import asyncio
import base64
import os
import ssl
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from headrace.core.base.errors import HeadraceError

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_SHOWN_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "certificate-authority-data")
# A token that ends sooner might not survive its request.
_OIDC_MARGIN_SECONDS = 10


class Login(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: Login


async def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> Login:
    mode = plugin.get("interactiveMode")
    is_interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not is_interactive:
        raise HeadraceError("exec: the plugin needs a terminal, since its interactiveMode is Always")
    if not (plugin.get("command") and plugin.get("apiVersion")):
        raise HeadraceError("exec: needs a command and an apiVersion")
    spec = {"interactive": is_interactive} | ({"cluster": _shown(cluster)} if plugin.get("provideClusterInfo") else {})
    request = msgspec.json.encode({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})
    variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    try:
        # Its standard error stays ours, since that is where it asks the user to sign in.
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *(plugin.get("args") or ()),
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except FileNotFoundError as error:
        raise HeadraceError(f"exec: {plugin['command']} is not installed. {plugin.get('installHint') or ''}") from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise HeadraceError(f"exec: process returned {process.returncode}")
    answer = msgspec.json.decode(output, type=_Answer)
    if answer.api_version != plugin["apiVersion"]:
        raise HeadraceError(f"exec: the plugin answers in {answer.api_version}, not {plugin['apiVersion']}")
    if not (answer.status.token or (answer.status.client_certificate_data and answer.status.client_key_data)):
        raise HeadraceError("exec: the plugin gave neither a token nor a certificate with its key")
    return answer.status


def _shown(cluster: dict[str, Any]) -> dict[str, Any]:
    shown = {key: cluster[key] for key in _SHOWN_TO_PLUGINS if key in cluster}
    if file := cluster.get("certificate-authority"):
        shown.setdefault("certificate-authority-data", Path(file).read_bytes())
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions", ())}
    return shown | {"config": extensions.get(_PLUGIN_EXTENSION)}


async def oidc_login(settings: dict[str, str]) -> Login:
    """Keeps renewed tokens in `settings`."""
    if _expiry(settings.get("id-token", "")) < time.time() + _OIDC_MARGIN_SECONDS:
        if not settings.get("refresh-token"):
            raise HeadraceError("oidc: the id-token is missing or has expired, and there is no refresh-token")
        tokens = await _refresh(settings)
        settings["id-token"] = tokens["id_token"]
        settings["refresh-token"] = tokens.get("refresh_token") or settings["refresh-token"]
    return Login(settings["id-token"])


def _expiry(token: str) -> float:
    with suppress(ValueError, LookupError, TypeError):
        return float(msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return 0


async def _refresh(settings: dict[str, str]) -> Any:
    authority = base64.b64decode(settings.get("idp-certificate-authority-data", "")).decode()
    tls = trusting(settings.get("idp-certificate-authority"), authority or None)
    client = base64.b64encode(f"{settings['client-id']}:{settings.get('client-secret', '')}".encode()).decode()
    grant = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    discovery = f"{settings['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
    async with aiohttp.ClientSession(raise_for_status=True, trust_env=True) as session:
        async with session.get(discovery, ssl=tls) as response:
            endpoint = (await response.json())["token_endpoint"]
        async with session.post(
            endpoint, data=grant, headers={"Authorization": f"Basic {client}"}, ssl=tls
        ) as response:
            return await response.json()


def trusting(file: str | None, pem: str | None = None) -> ssl.SSLContext:
    """Without either, it trusts the system's authorities."""
    context = ssl.create_default_context(cafile=file, cadata=pem)
    # Python 3.13 demands key identifiers that many clusters' authorities lack and kubectl does without.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
