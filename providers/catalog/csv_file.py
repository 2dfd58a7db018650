"""Reads and writes catalog files: one instance type a row, with the fields of `Facts` as columns."""

import csv
import difflib
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from headrace.core.base.errors import InputError
from headrace.core.base.text import decode_text
from headrace.core.model.instance_facts import Facts
from headrace.providers.catalog import cells

COLUMNS = Facts.__struct_fields__
REQUIRED = [field.name for field in msgspec.structs.fields(Facts) if field.required]
_PRICES = ("on_demand_usd", "spot_usd")
# Memory may be zero: the source of the Azure facts rounds it down to whole GiB.
_POSITIVE = (*_PRICES, "vcpus")
_WHOLE = {field.name for field in msgspec.structs.fields(Facts) if field.type in (int, int | None)}
_TEXT_READERS: dict[str, Callable[[str], Any]] = {
    "name": cells.label_value,
    "family": str,
    "zones": cells.zones,
    "arch": cells.architecture,
    "encryption_in_transit": cells.flag,
}
_BY_LETTERS = {column.replace("_", ""): column for column in COLUMNS}

Row = tuple[int, list[str]]


class CatalogFile(msgspec.Struct, frozen=True):
    rows: tuple[Facts, ...]
    columns: frozenset[str]
    ignored_columns: tuple[str, ...]


def read(path: Path) -> CatalogFile:
    (header_line, header), rows = _find_table(path, _text(path))
    columns = [_column(title) for title in header]
    for column in COLUMNS:
        if columns.count(column) > 1:
            raise _error(path, header_line, column, "the column appears twice", "Keep one")
    records = [(line, _record(path, line, columns, row)) for line, row in rows if _is_data(row, header)]
    if not records:
        raise _error(path, header_line, "name", "the catalog lists no instance type", "Add a row under the header")
    mark = cells.decimal_mark(record.get(column, "") for _, record in records for column in _PRICES)
    by_name: dict[str, tuple[int, Facts]] = {}
    for line, record in records:
        facts = _facts(path, line, record, mark)
        first_line, first = by_name.setdefault(facts.name, (line, facts))
        if first != facts:
            raise _error(path, line, "name", f"{facts.name} is also on line {first_line}", "Keep one row for each type")
    ignored = tuple(title for title, column in zip(header, columns, strict=True) if title and not column)
    return CatalogFile(tuple(facts for _, facts in by_name.values()), frozenset(filter(None, columns)), ignored)


def dumps(rows: Iterable[Facts]) -> str:
    """The text of a catalog file, without the columns that no row fills."""
    records = [msgspec.structs.asdict(facts) for facts in rows]
    columns = [column for column in COLUMNS if any(record[column] is not None for record in records)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(record[column]) for column in columns] for record in records)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(value)
    return str(value).lower() if isinstance(value, bool) else value


def _error(path: Path, line: int | None, field: str, problem: str, fix: str) -> InputError:
    return InputError(file=str(path), line=line, field=field, problem=problem, fix=fix)


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise _error(path, None, "", f"cannot read the catalog: {reason}", "Give the path of a CSV file") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise _error(path, None, "", "this is a workbook or an archive", "Save the sheet as CSV")
    return "".join(decode_text(str(path), [data])).rstrip("\x1a\0")


def _column(title: str) -> str | None:
    return _BY_LETTERS.get(re.sub(r"[\W_]", "", title.lower()))


def _find_table(path: Path, text: str) -> tuple[Row, list[Row]]:
    """The header is the early line, under any delimiter, that names the most required columns."""
    lines = io.StringIO(text, newline="").readlines()
    candidates = [
        (index, delimiter, {_column(title) for title in line.split(delimiter)})
        for index, line in enumerate(lines[:50] or [""])
        for delimiter in ",;\t|"
    ]
    start, delimiter, found = max(candidates, key=lambda candidate: len(candidate[2].intersection(REQUIRED)))
    if missing := [column for column in REQUIRED if column not in found]:
        titles = [title.strip() for title in "".join(lines[start : start + 1]).split(delimiter) if not _column(title)]
        close = difflib.get_close_matches(missing[0], titles, n=1)
        fix = f'Rename "{close[0]}" to {missing[0]}' if close else f"Give a header with {', '.join(REQUIRED)}"
        raise _error(path, start + 1, ", ".join(missing), "a required column is missing", fix)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise _error(path, start + reader.line_num, "", f"this is not CSV: {error}", "Check the quotes") from error
    return rows[0], rows[1:]


def _is_data(row: list[str], header: list[str]) -> bool:
    return any(row) and row != header and not row[0].startswith("#")


def _record(path: Path, line: int, columns: list[str | None], row: list[str]) -> dict[str, str]:
    if any(row[len(columns) :]):
        problem = f"the row has {len(row)} cells and the header {len(columns)}"
        raise _error(path, line, "", problem, "Quote each cell that holds the delimiter")
    return {column: cell for column, cell in zip(columns, row, strict=False) if column}


def _facts(path: Path, line: int, record: dict[str, str], mark: str | None) -> Facts:
    values = {}
    for column in COLUMNS:
        text = record.get(column, "")
        try:
            if text.lower() not in cells.UNKNOWN:
                values[column] = _value(column, text, mark)
            elif column in REQUIRED:
                raise cells.CellError("the value is missing", "Fill it in, or remove the row")
        except cells.CellError as error:
            raise _error(path, line, column, error.problem, error.fix) from error
    return Facts(**values)


def _value(column: str, text: str, mark: str | None) -> Any:
    if column in _TEXT_READERS:
        return _TEXT_READERS[column](text)
    if column not in _WHOLE and column not in _PRICES:
        return cells.label_value(text.lower().replace(" ", "-"))
    value = cells.number(text, mark) if column in _PRICES else cells.whole_number(text, mark)
    if column in _POSITIVE and value == 0:
        raise cells.CellError("the value is zero", "Write a number above zero")
    return value
