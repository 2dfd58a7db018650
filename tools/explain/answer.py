"""An explanation, and the words that all three kinds share. The JSON form is public."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from headrace.core.api import labels as names
from headrace.core.base.times import format_time
from headrace.core.base.words import printable
from headrace.core.model.hosts import Host
from headrace.core.records.decisions import Decision
from headrace.core.whatif.wording import offering

_HISTORY_LINES = 8


class Fact(NamedTuple):
    label: str
    text: str


class Answer(NamedTuple):
    headline: str
    facts: list[Fact]
    # Oldest first.
    decisions: Sequence[Decision] = ()


class _Line(msgspec.Struct):
    label: str
    text: str


class _Mention(msgspec.Struct):
    id: str
    at: str
    type: str
    reason: str
    summary: str


class Explanation(msgspec.Struct):
    at: str
    headline: str
    facts: list[_Line]
    decisions: list[_Mention]


def explanation_of(answer: Answer, at_ms: int) -> Explanation:
    mentions = [_Mention(d.id, format_time(d.at_ms), d.type, d.reason, d.summary) for d in answer.decisions]
    return Explanation(format_time(at_ms), answer.headline, [_Line(*fact) for fact in answer.facts], mentions)


def print_explanation(explanation: Explanation) -> None:
    print(printable(explanation.headline), end="\n\n")
    lines = [*explanation.facts, _Line("As of", explanation.at)]
    width = max(len(line.label) for line in lines)
    for line, previous in zip(lines, [None, *lines], strict=False):
        label = "" if previous and previous.label == line.label else printable(line.label)
        _print_wrapped(f"  {label:{width}}  ", line.text)
    # Why a node stays changes often, and would crowd out what was done to it.
    outdated = {each.id for each in [each for each in explanation.decisions if each.type == "keep"][:-2]}
    if shown := [each for each in explanation.decisions if each.id not in outdated][-_HISTORY_LINES:]:
        total = len(explanation.decisions)
        print("\nDecisions" + (f" ({len(shown)} of {total:,}; -o json has all)" if total > len(shown) else ""))
        for each in shown:
            _print_wrapped(f"  {each.at}  {each.id:{len(shown[-1].id)}}  ", each.summary)


def _print_wrapped(prefix: str, text: str) -> None:
    columns = max(len(prefix) + 30, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(columns, prefix, " " * len(prefix), break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def machine(host: Host) -> str:
    capacity_type, kind, zone = (host.labels.get(k, "") for k in (names.CAPACITY_TYPE, names.INSTANCE_TYPE, names.ZONE))
    pool = f"pool {host.pool}" if host.pool else "no pool"
    return f"{offering(capacity_type, kind, zone, host.billing_price)}, {pool}"
