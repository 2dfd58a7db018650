"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Files = Annotated[
    list[str],
    typer.Option(
        "--filename", "-f", metavar="PATH", help="A YAML or JSON file, a folder, or - for standard input. Repeatable."
    ),
]
CatalogFile = Annotated[
    Path | None,
    typer.Option("--catalog", metavar="FILE", help="A CSV of instance types and prices, in place of the bundled ones."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="Tables for people, or JSON for scripts.")]
