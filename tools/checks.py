"""What `headrace doctor` and `headrace preflight` report."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from headrace.core.base.words import printable

INSTALL_CRDS = "Install the headrace-crd chart, or: headrace crds | kubectl apply --server-side -f -"


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "failed"]
    finding: str
    fix: str = ""


def print_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        print(f"{check.status:8}{check.name:12}{printable(check.finding)}")
        if check.fix:
            print(f"{'':20}Fix: {printable(check.fix)}")


def any_failed(checks: Iterable[Check]) -> bool:
    return any(check.status == "failed" for check in checks)
