"""Checks an export of decisions against their hash chain."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from headrace.core.records.decisions import Decision
from headrace.streams.reader import Line
from headrace.streams.tap.events import decision_item

_MOST_FINDINGS = 100


class Finding(msgspec.Struct):
    # `FILE:LINE`, or empty for the export as a whole.
    place: str
    # One of `edited`, `dropped`, `reordered`, `unreadable` and `cut`.
    kind: str
    problem: str


class Verdict(msgspec.Struct, rename="camel"):
    """The JSON form is public."""

    decisions: int = 0
    first: int = 0
    last: int = 0
    head: str = ""
    # How many follow the decision that `--head` names, if it was found.
    after_head: int | None = None
    repeats: int = 0
    problems: int = 0
    findings: list[Finding] = []
    # Where the chain itself records that some decisions never reached the log.
    gaps: list[str] = []


class _Link(msgspec.Struct, frozen=True, gc=False):
    place: str
    previous_hash: str
    hash: str


def verify(lines: Iterable[Line], *, after: str = "", head: str = "") -> Verdict:
    """`after` is the hash of the decision before the first, and `head` that of one which the export must reach."""
    verdict, links = Verdict(), dict[int, _Link]()

    def find(place: str, kind: str, problem: str) -> None:
        verdict.problems += 1
        if len(verdict.findings) < _MOST_FINDINGS:
            verdict.findings.append(Finding(place, kind, problem))

    for line in lines:
        place = f"{line.file}:{line.number}"
        try:
            decision, edit = _read(line.text)
        except (ValueError, OverflowError, OSError, RecursionError) as error:
            find(place, "unreadable", f"not a decision: {error}")
            continue
        earlier = links.get(decision.number)
        if edit:
            find(place, "edited", f"{decision.id} {edit}")
        elif earlier and earlier.hash != decision.hash:
            find(place, "edited", f"{decision.id} differs from the {decision.id} at {earlier.place}")
        elif earlier:
            verdict.repeats += 1
        elif decision.number < verdict.last:
            find(place, "reordered", f"{decision.id} comes after d-{verdict.last}")
        if decision.type == "gap" and not earlier:
            verdict.gaps.append(f"{decision.id}: {decision.summary}")
        links.setdefault(decision.number, _Link(place, decision.previous_hash, decision.hash))
        verdict.last = max(verdict.last, decision.number)

    for finding in _broken_links(links, after):
        find(*finding)
    if links:
        verdict.decisions, verdict.first, verdict.head = len(links), min(links), links[verdict.last].hash
    anchor = next((number for number, link in links.items() if link.hash == head), None) if head else None
    if anchor is not None:
        verdict.after_head = verdict.last - anchor
    elif head and head != after:
        find("", "cut", "no decision has the hash of --head, so the export's end was cut off or rewritten")
    if not (links or verdict.problems or (head and head == after)):
        find("", "cut", "the export holds no decision")
    return verdict


def _read(text: bytes) -> tuple[Decision, str]:
    """A tap's event, or a record straight from the topic. Also says how it was edited, if it was."""
    record = msgspec.json.decode(text, type=dict[str, Any])
    is_event = "specversion" in record
    data = record.get("data") if is_event else {key: value for key, value in record.items() if key != "format"}
    decision = msgspec.convert(data, Decision)
    assert isinstance(data, dict)
    # Hashing the fields as they stand also covers one that was added, by a newer release or by hand.
    content = msgspec.json.encode({key: value for key, value in data.items() if key != "hash"}, order="sorted")
    if hashlib.sha256(content).hexdigest() != decision.hash:
        return decision, "does not match its hash"
    event = decision_item(decision).event("")
    for name in ("id", "type", "subject", "time") if is_event else ():
        if record.get(name) != getattr(event, name):
            return decision, f"has an event whose {name} does not match it"
    return decision, ""


def _broken_links(links: dict[int, _Link], after: str) -> Iterable[tuple[str, str, str]]:
    numbers = sorted(links)
    for before, number in zip([None, *numbers], numbers, strict=False):
        link = links[number]
        if before is None:
            if after and link.previous_hash != after:
                yield link.place, "dropped", f"d-{number} does not follow the decision that --after names"
            elif not after and number != 1:
                hint = f"If the export is meant to start here, give --after {link.previous_hash}"
                yield link.place, "dropped", f"{_missing(1, number - 1)}. {hint}"
        elif number != before + 1:
            yield link.place, "dropped", _missing(before + 1, number - 1)
        elif link.previous_hash != links[before].hash:
            yield link.place, "edited", f"d-{number} does not follow from d-{before}, so one of them was rewritten"


def _missing(first: int, last: int) -> str:
    return f"d-{first} is missing" if first == last else f"d-{first} to d-{last} are missing"
