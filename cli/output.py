"""Prints results on standard output."""

import sys
from collections.abc import Collection, Iterable, Sequence

import msgspec

from headrace.core.base.words import printable


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Aligned like kubectl's tables, so no name is cut or wrapped. `right` names the columns that hold numbers."""
    lines = [[column.upper() for column in columns], *([printable(str(cell)) for cell in row] for row in rows)]
    if len(lines) == 1:
        return
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    print(f"\033[1m{title}\033[0m" if sys.stdout.isatty() else title)
    for line in lines:
        cells = zip(columns, line, widths, strict=True)
        print("  " + "  ".join(c.rjust(w) if name in right else c.ljust(w) for name, c, w in cells).rstrip())
    print()
