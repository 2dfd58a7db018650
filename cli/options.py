"""Options that several commands take."""

import os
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
Broker = Annotated[str | None, typer.Option("--broker", metavar="kafka://HOST:PORT", help="The log is on Kafka.")]
DataDir = Annotated[Path | None, typer.Option("--data-dir", metavar="DIR", help="The log is in this folder.")]
ClusterName = Annotated[
    str, typer.Option("--cluster-name", envvar="CLUSTER_NAME", metavar="NAME", help="Whose topics to read on Kafka.")
]


def state_home() -> Path:
    """Where files go when no option says."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "headrace"
