"""Credentials, against what kubectl sends with the same kubeconfig."""

import asyncio
import base64
import json
import os
import sys
import tempfile

import pytest
from aiohttp import web

from headrace.core.base.errors import HeadraceError
from headrace.providers.kubernetes import credentials
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.credentials import Credentials, find_target
from testbed.services.certificates import self_signed, server_context
from testbed.services.process import eventually, free_port

VERSION = "client.authentication.k8s.io/v1"


def plugin(script, **fields):
    """`script` is Python that sets `status`."""
    answer = f"print(json.dumps(dict(apiVersion={VERSION!r}, kind='ExecCredential', status=status)))"
    arguments = ["-Sc", f"import json, os, sys, time\n{script}\n{answer}"]
    return {"apiVersion": VERSION, "command": sys.executable, "args": arguments, "interactiveMode": "Never", **fields}


def id_token(expiry):
    claims = json.dumps({"name": "Пётр Яковлев ???", "exp": expiry}, ensure_ascii=False).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


class Site:
    """An API server and an identity provider, over TLS."""

    def __init__(self, folder):
        self.port, self.authority, self.kubeconfig = free_port(), folder / "ca.crt", folder / "config"
        self.url, self.heard = f"https://127.0.0.1:{self.port}", []

    async def answer(self, request):
        if request.path == "/token":
            assert (await request.post())["refresh_token"] == "again"
            return web.json_response({"id_token": id_token(2**32), "access_token": "a", "token_type": "Bearer"})
        self.heard.append(request.headers.get("Authorization"))
        return web.json_response({"gitVersion": "v1.34.0", "token_endpoint": f"{self.url}/token"})

    def configure(self, user):
        extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}]
        cluster = {"server": self.url, "certificate-authority": str(self.authority), "extensions": extensions}
        sections = {"cluster": cluster, "user": user, "context": {"cluster": "a", "user": "a"}}
        config = {f"{section}s": [{"name": "a", section: entry}] for section, entry in sections.items()}
        self.kubeconfig.write_text(json.dumps(config | {"current-context": "a"}))
        return self.kubeconfig

    def oidc(self, token, **settings):
        settings |= {"idp-issuer-url": self.url, "client-id": "a", "id-token": token, "refresh-token": "again"}
        return {"auth-provider": {"name": "oidc", "config": settings}}

    async def sent_by_headrace(self, user):
        async with connect(self.configure(user)) as api:
            await api.server_version()
        return self.heard.pop()


@pytest.fixture
async def site(tmp_path):
    site = Site(tmp_path)
    runner = web.ServerRunner(web.Server(site.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", site.port, ssl_context=server_context(site.authority)).start()
    yield site
    await runner.cleanup()


TELLS_WHAT_IT_HEARD = """
import hashlib
spec = json.dumps(json.loads(os.environ['KUBERNETES_EXEC_INFO']), sort_keys=True)
status = dict(token=os.environ['WHO'] + hashlib.sha256(spec.encode()).hexdigest())
"""
USERS = {
    "token-before-plugin": lambda _: {"token": "written", "exec": plugin("status = dict(token='plugin')")},
    "file-before-token": lambda _: {"token": "written", "tokenFile": "token"},
    "cluster-info": lambda _: {
        "exec": plugin(TELLS_WHAT_IT_HEARD, provideClusterInfo=True, env=[{"name": "WHO", "value": "jo"}])
    },
    "oidc": lambda site: site.oidc(id_token(2**33)),
    "oidc-expired": lambda site: site.oidc(id_token(1), **{"idp-certificate-authority": str(site.authority)}),
}


@pytest.mark.parametrize("case", USERS)
async def test_the_same_credentials_are_sent_as_by_kubectl(site, services_bin, tmp_path, case):
    (tmp_path / "token").write_text("filed\n")
    ours = await site.sent_by_headrace(USERS[case](site))
    kubectl = await asyncio.create_subprocess_exec(
        services_bin / "kubectl", f"--kubeconfig={site.kubeconfig}", "get", "--raw=/version"
    )
    assert await kubectl.wait() == 0
    assert ours and ours == site.heard.pop()


async def test_a_refresh_token_goes_only_to_a_verified_provider(site):
    with pytest.raises(HeadraceError, match="certificate verify failed"):
        await site.sent_by_headrace(site.oidc(id_token(1)))


async def test_a_prompt_is_shown_and_an_abandoned_plugin_is_stopped(site, capfd):
    waits = plugin("print(os.getpid(), file=sys.stderr, flush=True); time.sleep(600)")
    login = Credentials(find_target(site.configure({"exec": waits})))
    loading = asyncio.create_task(login._load())

    async def prompt():
        return capfd.readouterr().err.strip()

    pid = int(await eventually(prompt))
    loading.cancel()
    await asyncio.wait([loading])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_plugin_s_certificate_is_renewed_as_it_ends_and_leaves_no_key_behind(site, tmp_path, monkeypatch):
    def issue():
        key, certificate = self_signed()
        status = {"clientKeyData": key, "clientCertificateData": certificate}
        (tmp_path / "status").write_text(json.dumps(status | {"expirationTimestamp": "2020-01-01T00:00:00Z"}))

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    reads = plugin(f"status = json.load(open({str(tmp_path / 'status')!r}))")
    login = Credentials(find_target(site.configure({"exec": reads})))
    issue()
    first = await login.access()
    issue()
    await login.access()
    assert (await login._loading).tls is not first.tls
    assert list(scratch.iterdir()) == []
