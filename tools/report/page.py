"""A timeline as one HTML file. Whatever comes from the cluster is escaped, and the page may load nothing."""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

import msgspec

from headrace.core.base.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, format_duration, format_time
from headrace.core.base.words import printable
from headrace.core.records.decisions import Decision
from headrace.tools.explain.decisions import describe
from headrace.tools.report.timeline import Timeline

PAGE_START = rb"(?s)<!doctype html>.*<title>Headrace: "
_WIDTH, _HEIGHT = 1000, 100
_TICK_STEPS_MS = (
    *(seconds * SECOND_MS for seconds in (1, 5, 15, 30)),
    *(minutes * MINUTE_MS for minutes in (1, 2, 5, 15, 30)),
    *(hours * HOUR_MS for hours in (1, 3, 6, 12)),
    *(days * DAY_MS for days in (1, 2, 7, 30, 365)),
)


class _Chart(NamedTuple):
    title: str
    style: str
    # Fields of a sample with their captions, the larger first.
    series: tuple[tuple[str, str], ...]


_CHARTS = (
    _Chart("Cost", "cost", (("hourly_cost", "dollars an hour"),)),
    _Chart("CPU", "size", (("cpu", "allocatable"), ("cpu_requested", "requested"))),
    _Chart("Memory, GiB", "size", (("memory_gib", "allocatable"), ("memory_requested_gib", "requested"))),
    _Chart("Pending pods", "pending", (("pending", "at most"),)),
)


def render(timeline: Timeline) -> str:
    style, script = ((files(__package__) / name).read_text("utf-8") for name in ("page.css", "page.js"))
    start_ms, end_ms = timeline.start_ms, timeline.samples[-1].at_ms
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; base-uri 'none'"
    samples = [[round(value, 3) for value in sample] for sample in timeline.samples]
    numbers = {"start": start_ms, "fields": timeline.samples[0]._fields, "samples": samples}
    total, shown = timeline.decisions_by_type.total(), len(timeline.decisions)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>Headrace: {_text(timeline.cluster_name)}</title><style>{style}</style></head>
<body><header><h1>Headrace <span>cluster {_text(timeline.cluster_name)}</span></h1>
<p>{_when(start_ms)} to {_when(end_ms)} UTC, {format_duration(end_ms - start_ms)}</p>
<dl>{"".join(f"<div><dd>{figure}</dd><dt>{caption}</dt></div>" for figure, caption in _figures(timeline))}</dl></header>
<main><section id="timeline" aria-label="Timeline">{"".join(_chart(timeline, chart) for chart in _CHARTS)}
<h2>Decisions <small>Click a mark to see why.</small><time id="moment"></time></h2>
{"".join(_lanes(timeline))}{_axis(timeline)}</section>
<aside><input id="filter" type="search" placeholder="Filter by node, pod, pool or reason" aria-label="Filter decisions">
{f"<p>The newest {shown:,} of {total:,} decisions. Use --from and --to for others.</p>" if shown < total else ""}
<div id="decisions">{"".join(map(_decision, timeline.decisions)) or "<p>No decision in this range.</p>"}</div></aside>
</main><script id="numbers" type="application/json">{msgspec.json.encode(numbers).decode()}</script>
<script>{script}</script></body></html>
"""


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _text(text: str) -> str:
    return escape(printable(text))


def _when(at_ms: int) -> str:
    return format_time(at_ms).replace("T", " ").removesuffix("Z")


def _share(timeline: Timeline, at_ms: int) -> float:
    return (at_ms - timeline.start_ms) / (timeline.samples[-1].at_ms - timeline.start_ms)


def _figures(timeline: Timeline) -> Iterator[tuple[str, str]]:
    samples = timeline.samples
    starts = [timeline.start_ms, *(sample.at_ms for sample in samples)]
    steps = [(sample, (sample.at_ms - start_ms) / HOUR_MS) for sample, start_ms in zip(samples, starts, strict=False)]
    cpu_hours = sum(sample.cpu * hours for sample, hours in steps)
    yield f"${sum(sample.hourly_cost * hours for sample, hours in steps):,.2f}", "spent, by sampling"
    yield f"${samples[-1].hourly_cost:,.2f}", "an hour at the end"
    yield f"{sum(sample.cpu_requested * hours for sample, hours in steps) / (cpu_hours or 1):.0%}", "of CPU requested"
    yield f"{max(sample.nodes for sample in samples):,}", "nodes at most"
    yield f"{timeline.decisions_by_type.total():,}", "decisions"


def _chart(timeline: Timeline, chart: _Chart) -> str:
    columns = [[getattr(sample, name) for sample in timeline.samples] for name, _ in chart.series]
    top = _round_up(max(map(max, columns)))
    paths = (f'<path class="s{index}" d="{_steps(timeline, values, top)}"/>' for index, values in enumerate(columns))
    keys = (
        f'<small class="key s{index}"><b data-field="{name}"></b> {caption}</small>'
        for index, (name, caption) in enumerate(chart.series)
    )
    return (
        f'<div class="{chart.style}"><h2>{chart.title} {"".join(keys)}</h2><div class="row">'
        f'<div class="scale"><span>{top:,g}</span><span>0</span></div>'
        f'<svg class="plot chart" role="img" aria-label="{chart.title}">{_grid(timeline)}'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none">{"".join(paths)}</svg></svg></div></div>'
    )


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(unit * factor for factor in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15) if unit * factor >= value)


def _steps(timeline: Timeline, values: Sequence[float], top: float) -> str:
    corners = (
        f"V{_HEIGHT * (1 - value / top):.1f}H{_WIDTH * _share(timeline, sample.at_ms):.1f}"
        for sample, value, following in zip(timeline.samples, values, [*values[1:], None], strict=True)
        if value != following
    )
    return f"M0 {_HEIGHT}{''.join(corners)}V{_HEIGHT}"


def _ticks(timeline: Timeline) -> range:
    start_ms, end_ms = timeline.start_ms, timeline.samples[-1].at_ms
    step_ms = next((each for each in _TICK_STEPS_MS if (end_ms - start_ms) / each <= 9), _TICK_STEPS_MS[-1])
    return range(start_ms + -start_ms % step_ms, end_ms + 1, step_ms)


def _line(timeline: Timeline, at_ms: int, style: str) -> str:
    x = f"{_share(timeline, at_ms):.2%}"
    return f'<line class="{style}" x1="{x}" x2="{x}" y1="0" y2="100%"/>'


def _grid(timeline: Timeline) -> str:
    return "".join(_line(timeline, at_ms, "grid") for at_ms in _ticks(timeline)) + '<line class="cursor" y2="100%"/>'


def _axis(timeline: Timeline) -> str:
    ticks = _ticks(timeline)
    part = slice(11, 19) if ticks.step < MINUTE_MS else slice(11, 16) if ticks.step < 6 * HOUR_MS else slice(5, 16)
    labels = (f'<text x="{_share(timeline, at_ms):.2%}" y="15">{_when(at_ms)[part]}</text>' for at_ms in ticks)
    return f'<div class="row"><div></div><svg class="axis">{"".join(labels)}</svg></div>'


def _lanes(timeline: Timeline) -> Iterator[str]:
    for kind, number in timeline.decisions_by_type.items():
        marks = (
            f'<a href="#{each.id}" tabindex="-1"><title>{_text(each.summary)}</title>'
            f'<circle cx="{_share(timeline, each.at_ms):.5%}" cy="50%" r="5"/></a>'
            for each in timeline.decisions
            if each.type == kind
        )
        yield (
            f'<div class="row" data-type="{_text(kind)}"><div class="name">{_text(kind)} <b>{number:,}</b></div>'
            f'<svg class="plot lane">{_grid(timeline)}{"".join(marks)}</svg></div>'
        )


def _decision(decision: Decision) -> str:
    facts = "".join(f"<dt>{_text(label)}</dt><dd>{_text(text)}</dd>" for label, text in describe(decision))
    return (
        f'<details id="{decision.id}" data-type="{_text(decision.type)}"><summary>'
        f"<small>{decision.id}, {_when(decision.at_ms)}</small>{_text(decision.summary)}</summary>"
        f"<dl>{facts}</dl></details>\n"
    )
