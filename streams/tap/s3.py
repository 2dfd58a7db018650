"""Puts each batch in S3 as one object, whose key sorts by time."""

import hashlib
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aioboto3
from aiobotocore.config import AioConfig
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

from headrace.core.base.errors import HeadraceError, InputError
from headrace.core.base.times import format_time
from headrace.streams.tap.sinks import Batch, Sink, SinkOptions, TransientError, retrying


@asynccontextmanager
async def open_bucket(place: str, options: SinkOptions) -> AsyncIterator[Sink]:
    bucket, _, prefix = place.partition("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bucket):
        raise InputError(
            field="--to", problem="what follows s3:// is not a bucket's name", fix="Write s3://BUCKET/PREFIX"
        )

    async def put(batch: Batch) -> None:
        body, time = batch.as_lines(), format_time(batch.at_ms)
        # With the digest in its key, an object is never replaced by one that differs.
        name = f"{time[11:19].replace(':', '')}-{batch.offset:012}-{hashlib.sha256(body).hexdigest()[:8]}.jsonl"
        key = "/".join(filter(None, (prefix.strip("/"), options.topic, time[:10], name)))
        try:
            await client.put_object(Bucket=bucket, Key=key, Body=body, ContentType="application/x-ndjson")
        except ClientError as error:
            status = error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
            transient = status >= 500 or status == 429 or error.response["Error"].get("Code") == "RequestTimeout"
            raise (TransientError if transient else HeadraceError)(f"s3://{bucket}: {error}") from error
        except BotoCoreError as error:
            transient = isinstance(error, ConnectionError | HTTPClientError)
            raise (TransientError if transient else HeadraceError)(f"s3://{bucket}: {error}") from error

    async with AsyncExitStack() as stack:
        try:
            config = AioConfig(retries={"total_max_attempts": 1})
            # The SDK for Python reads only AWS_DEFAULT_REGION, and the rest of Headrace reads AWS_REGION.
            session = aioboto3.Session(region_name=os.environ.get("AWS_REGION") or None)
            client = await stack.enter_async_context(session.client("s3", config=config))
        except (BotoCoreError, ValueError) as error:
            raise InputError(field="--to", problem=str(error), fix="Check the AWS settings") from error
        yield Sink(retrying(put, options), batch_bytes=16_000_000, linger_seconds=60)
