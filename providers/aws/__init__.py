"""AWS, through aioboto3."""

from headrace.providers.aws.provider import open_provider

__all__ = ["open_provider"]
