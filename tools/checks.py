"""What `headrace doctor` and `headrace preflight` report."""

from collections.abc import Iterable
from typing import Literal

import msgspec

INSTALL_CRDS = "Install the headrace-crd chart, or: headrace crds | kubectl apply --server-side -f -"


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "failed"]
    finding: str
    fix: str = ""


def any_failed(checks: Iterable[Check]) -> bool:
    return any(check.status == "failed" for check in checks)
