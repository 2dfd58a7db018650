"""What `headrace doctor` and `headrace preflight` print."""

from collections.abc import Iterable

from headrace.core.base.words import printable
from headrace.tools.checks import Check
from headrace.tools.doctor.trials.trial import Evidence

_CONSOLE_LINES = 60


def print_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        print(f"{check.status:8}{check.name:12}{printable(check.finding)}")
        if check.fix:
            print(f"{'':20}Fix: {printable(check.fix)}")


def print_consoles(launches: Iterable[Evidence]) -> None:
    for each in launches:
        if lines := each.console.splitlines()[-_CONSOLE_LINES:]:
            print(f"\nThe end of the console of {each.instance}, of {each.node_class}:")
            print(*(f"  {printable(line)}" for line in lines), sep="\n")
