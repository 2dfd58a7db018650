"""Reads the cells of a catalog as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

UNKNOWN = {"", "-", "n/a", "na", "#n/a", "null", "none", "nan"}
_ARCHITECTURES = {"amd64": "amd64", "x86_64": "amd64", "x64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_DOLLARS = re.compile(r"^(us\$|\$|usd)|(\$|usd)$")
_THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class CellError(ValueError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix


def _bare(text: str) -> str:
    """Drops a dollar sign, and the spaces and apostrophes that group digits."""
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(\D|$))", "", _DOLLARS.sub("", text.lower()).strip())


def decimal_mark(prices: Iterable[str]) -> str | None:
    """The mark that the prices show beyond doubt. `1,234` shows none: its comma may group thousands."""
    for price in map(_bare, prices):
        found = re.fullmatch(r"[\d.,]*([.,])\d+", price)
        if found and not _THREE_DECIMALS.fullmatch(price) and price.count(found[1]) == 1:
            return found[1]
    return None


def number(text: str, mark: str | None) -> float:
    bare = _bare(text)
    if mark is None and "," in bare and _THREE_DECIMALS.fullmatch(bare):
        raise CellError(f'the comma in "{text}" may mark decimals or thousands', "Write it like 1.234 or 1234")
    mark = mark or "."
    grouping = "," if mark == "." else "."
    if re.fullmatch(rf"[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{mark}]\d*)?", bare):
        bare = bare.replace(grouping, "")
    if re.fullmatch(rf"\+?(\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?", bare):
        value = float(bare.replace(mark, "."))
        if math.isfinite(value):
            return value
    raise CellError(f'"{text}" is not a number of zero or more', f"Write a plain number, such as 4 or 0{mark}096")


def whole_number(text: str, mark: str | None) -> int:
    value = float(text) if text.isascii() and text.isdigit() else number(text, mark or ".")
    if not value.is_integer() or value >= 2**31:
        raise CellError(f'"{text}" is not a whole number below 2147483648', "Write digits only, such as 8192")
    return int(value)


def flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise CellError(f'"{text}" is neither true nor false', "Write true or false")
    return _FLAGS[text.lower()]


def architecture(text: str) -> str:
    if text.lower() not in _ARCHITECTURES:
        raise CellError(f'"{text}" is not a known architecture', "Write amd64 or arm64")
    return _ARCHITECTURES[text.lower()]


def label_value(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", text, re.ASCII):
        raise CellError(
            f'"{text}" cannot be a label value', "Use up to 63 letters, digits, dots, dashes and underscores"
        )
    return text


@lru_cache(maxsize=256)
def zones(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(label_value(zone.lower()) for zone in re.findall(r"[^\s,;|]+", text)))
    if not names:
        raise CellError(f'"{text}" names no zone', "List zones with spaces between them")
    return names
