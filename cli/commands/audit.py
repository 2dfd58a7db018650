"""`headrace audit`."""

import re
from typing import Annotated

import typer

from headrace.cli.options import Format, Output
from headrace.cli.output import print_json
from headrace.core.base.errors import InputError
from headrace.core.base.words import count, printable
from headrace.streams.log.topics import Topic

audit = typer.Typer(help="Check an export of decisions, or print the schema of one.", no_args_is_help=True)

_PATHS_HELP = "Files or folders that `headrace tap` wrote, in order, or - for standard input."
_HEAD_HELP = "A hash from `headrace status`, which the export must reach."
_AFTER_HELP = "The hash of the decision before the export's first, if that is not d-1."


@audit.command()
def verify(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help=_PATHS_HELP)],
    head: Annotated[str | None, typer.Option(metavar="HASH", help=_HEAD_HELP)] = None,
    after: Annotated[str | None, typer.Option(metavar="HASH", help=_AFTER_HELP)] = None,
    output: Output = Format.TABLE,
) -> None:
    """Find an edited, dropped or reordered decision in an export. Exits with 1 if there is one."""
    from headrace.streams.reader import lines_of
    from headrace.streams.replay.audit import verify

    verdict = verify(lines_of(paths, Topic.DECISIONS), after=_hash(after, "--after"), head=_hash(head, "--head"))
    decisions = count(verdict.decisions, "decision")
    if output is Format.JSON:
        print_json(verdict)
    elif verdict.problems:
        for finding in verdict.findings:
            print(printable(": ".join(filter(None, (finding.place, finding.kind, finding.problem)))))
        print(f"The chain is broken: {count(verdict.problems, 'problem')} in {decisions}.")
    else:
        print(f"The chain holds: {decisions}, d-{verdict.first} to d-{verdict.last}.\nHead: {verdict.head}")
        if head is None:
            print("Only --head, with a hash from `headrace status`, shows that its end was not cut or rewritten.")
        elif verdict.after_head:
            print(f"--head does not vouch for the {count(verdict.after_head, 'decision')} after it.")
    if output is not Format.JSON:
        for gap in verdict.gaps:
            print(printable(f"Gap at {gap}."))
    if verdict.problems:
        raise typer.Exit(1)


@audit.command()
def schema(topic: Annotated[Topic, typer.Argument(metavar="[TOPIC]", help=", ".join(Topic))] = Topic.DECISIONS) -> None:
    """Print the JSON Schema of the events that `headrace tap` makes of a topic."""
    from headrace.streams.tap.events import schema_of

    print_json(schema_of(topic))


def _hash(text: str | None, flag: str) -> str:
    if text is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise InputError(field=flag, problem=f"{text!r} is not a hash", fix="Give all 64 hexadecimal digits")
    return (text or "").lower()
