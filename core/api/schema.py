"""Constraints that go into a CRD's schema. Decoding ignores them, so a bad object can still be read and reported."""

from typing import Any

from msgspec import Meta

_NAME = r"([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$"
LABEL_KEY = rf"^({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}$"
LABEL_VALUE = rf"^({_NAME})?$"


def rules(*checks: tuple[str, str], **keywords: Any) -> Meta:
    """CEL checks, each a rule and its message, and any OpenAPI keywords."""
    validations = [{"rule": rule, "message": message} for rule, message in checks]
    return Meta(extra_json_schema=keywords | ({"x-kubernetes-validations": validations} if checks else {}))
