"""Posts batches of events, signed with HMAC-SHA256."""

import hmac
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import aiohttp

from headrace.core.base.errors import HeadraceError, InputError
from headrace.streams.tap.sinks import Batch, Sink, SinkOptions, TransientError, retrying

_TIMEOUT_SECONDS = 30


@asynccontextmanager
async def open_webhook(url: str, options: SinkOptions) -> AsyncIterator[Sink]:
    name = f"The webhook at {_host_of(url)}"
    if not options.webhook_secret:
        fix = "Set HEADRACE_WEBHOOK_SECRET to a secret that the receiver shares"
        raise InputError(field="--to", problem="a webhook's requests are signed", fix=fix)

    async def post(batch: Batch) -> None:
        body = b"[%b]" % b",".join(batch.events)
        try:
            # A redirect could carry the events to a host that nobody chose.
            async with session.post(url, data=body, headers=_headers(body, options), allow_redirects=False) as reply:
                status = reply.status
        except aiohttp.ClientConnectorError as error:
            raise TransientError(f"{name} cannot be reached: {error.os_error}") from None
        except ValueError:
            raise _bad_url() from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TransientError(f"{name} did not answer: {type(error).__name__}") from None
        if status in (408, 429) or status >= 500:
            raise TransientError(f"{name} answered {status}")
        if status >= 300:
            raise HeadraceError(f"{name} answered {status}. Check its URL and secret.")

    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
        yield Sink(retrying(post, options), linger_seconds=0.5)


def _host_of(url: str) -> str:
    """The only part that messages name, since the rest may hold a token."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return parts.hostname
    raise _bad_url()


def _bad_url() -> InputError:
    return InputError(field="--to", problem="not a URL", fix="Write https://HOST[:PORT]/PATH")


def _headers(body: bytes, options: SinkOptions) -> dict[str, str]:
    timestamp = str(int(time.time()))
    digest = hmac.digest(options.webhook_secret.encode(), f"{timestamp}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/cloudevents-batch+json",
        "Headrace-Timestamp": timestamp,
        "Headrace-Signature": f"sha256={digest.hex()}",
    }
