"""`headrace catalog refresh`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.output import count, warn
from headrace.core.errors import InputError

_SOURCE = "# From the EC2 and Price List APIs"

catalog = typer.Typer(help="Make catalog files for --catalog.", no_args_is_help=True)


@catalog.command()
def refresh(
    region: Annotated[str | None, typer.Option(help="The AWS region. By default, that of the AWS settings.")] = None,
    file: Annotated[Path | None, typer.Option(help="Replace this file. By default, print the catalog.")] = None,
) -> None:
    """Write a catalog of an AWS region's instance types, with today's on-demand and spot prices."""
    import asyncio

    from headrace.cli.overwriting import refuse_other_file
    from headrace.providers.aws.export import export_catalog
    from headrace.providers.catalog import csv_file

    if file:
        refuse_other_file(file, "--file", "a catalog that this command wrote", _SOURCE.encode())
    export = asyncio.run(export_catalog(region, int(time.time() * 1000)))
    if export.unpriced:
        warn([f"left out for want of an on-demand price: {', '.join(export.unpriced)}"])
    source = f"{_SOURCE} for {export.region} on {time.strftime('%Y-%m-%d', time.gmtime())}\n"
    text = source + csv_file.dumps(export.rows)
    if file is None:
        print(text, end="")
    else:
        _replace(file, text)
        warn([f"wrote {count(len(export.rows), 'instance type')} to {file}"], label="note")


def _replace(file: Path, text: str) -> None:
    """A controller that reads the file meanwhile sees the old catalog or the new one."""
    draft = file.with_name(f".{file.name}.new")
    try:
        draft.write_text(text)
        draft.replace(file)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise InputError(
            file=str(file), problem=f"cannot write: {error.strerror}", fix="Choose another --file"
        ) from error
