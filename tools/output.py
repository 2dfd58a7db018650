"""Warnings and notes go to standard error, so that they never mix with a result."""

import sys
from collections.abc import Iterable

from headrace.core.base.words import printable


def warn(messages: Iterable[str], label: str = "warning") -> None:
    for message in messages:
        print(f"{label}: {printable(message)}", file=sys.stderr)
