"""Where the tokens for SASL OAUTHBEARER come from. A client asks for one at each connection.

They fail with ConnectionError, since aiokafka retries only its own errors and the system's. Any other would end its
background tasks.
"""

import asyncio
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import quote_plus

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider

from headrace.core.base.errors import InputError

_REQUEST_SECONDS = 10


class MskTokens(AbstractTokenProvider):  # type: ignore[misc]
    """Signs a fresh token for each connection. The broker drops one whose token has run out, and it is opened again."""

    def __init__(self, region: str) -> None:
        self._region = region

    async def token(self) -> str:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

        try:
            token, _ = await asyncio.to_thread(generate_auth_token, self._region)
        except Exception as error:
            raise ConnectionError(f"no AWS credentials to sign in to MSK with: {error}") from error
        return str(token)


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


@dataclass(frozen=True)
class ClientCredentials:
    """The OAuth 2 grant of that name."""

    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str
    # Every read of a topic makes a client of its own, and issuers limit their callers.
    _fresh: ClassVar[dict["ClientCredentials", tuple[str, float]]] = {}

    async def token(self) -> str:
        token, renew_at = self._fresh.get(self, ("", 0.0))
        if not token or time.monotonic() >= renew_at:
            grant = await self._ask()
            token = grant.access_token
            self._fresh[self] = token, time.monotonic() + grant.expires_in / 2
        return token

    async def _ask(self) -> _Grant:
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        login = b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self.secret)}".encode()).decode()
        headers, timeout = {"Authorization": f"Basic {login}"}, aiohttp.ClientTimeout(total=_REQUEST_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=headers) as session,
                session.post(self.url, data=form, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise ConnectionError(f"it answered {response.status} {response.reason}")
                return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            raise ConnectionError(f"KAFKA_OAUTH_TOKEN_URL gave no token: {str(error) or 'no answer'}") from error


class OAuthTokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, source: ClientCredentials | Callable[[], str], extensions: Mapping[str, str]) -> None:
        self._source, self._extensions = source, extensions

    async def token(self) -> str:
        if isinstance(self._source, ClientCredentials):
            return await self._source.token()
        try:
            return self._source()
        except InputError as error:
            raise ConnectionError(str(error)) from error

    def extensions(self) -> Mapping[str, str]:
        return self._extensions
