"""What `headrace report --cost` prints. The CSV form is public."""

import csv
import re
import sys

from headrace.cli.output import print_table
from headrace.core.base.words import printable
from headrace.tools.report.costs import CostReport, Row


def print_costs(report: CostReport) -> None:
    total = report.total
    rows = (
        (row.name, f"{row.dollars:,.2f}", f"{row.dollars / total.dollars:.1%}", f"{row.idle_dollars:,.2f}", _idle(row))
        for row in report.rows
    )
    numbers = ("Dollars", "Share", "Idle dollars", "Idle")
    print_table(f"Spend in {report.month}", (printable(report.by), *numbers), rows, right=numbers)
    print(
        f"${total.dollars:,.2f} in {report.hours:g} recorded hours, from {report.start} to {report.end}."
        f" Of that, {_idle(total)} paid for room that no pod requested."
    )


def _idle(row: Row) -> str:
    return f"{row.idle_share:.1%}"


def write_csv(report: CostReport) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("month", _as_text(report.by), "dollars", "idle_dollars", "idle_share"))
    for row in report.rows:
        figures = (f"{figure:.4f}" for figure in (row.dollars, row.idle_dollars, row.idle_share))
        writer.writerow((report.month, _as_text(row.name), *figures))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, also one cut off at a semicolon."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(cell))
