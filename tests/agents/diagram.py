"""Draws the topology into each Markdown file that has the markers: `python -m tests.agents.diagram`."""

import re
import textwrap
from pathlib import Path

from headrace.agents.dataflow import Handoff, Outside, Tables
from headrace.agents.topology import AGENTS

ROOT = Path(__file__).parents[2]
_BETWEEN_MARKERS = re.compile(r"^<!-- topology -->$.*?^<!-- /topology -->$", re.DOTALL | re.MULTILINE)


def _node(end):
    match end:
        case Outside(name):
            return f"{name.replace(' ', '_')}([{name}])"
        case Tables(by_name=by_name):
            label = "<br>".join(textwrap.wrap(f"tables: {', '.join(by_name)}", 40, break_on_hyphens=False))
            return f'tables[["{label}"]]'
    return f"{end.topic}[({end.topic})]"


def draw():
    lines = []
    for agent in AGENTS:
        sources = [_node(source) for source in agent.sources if not isinstance(source, Handoff)]
        handoffs = [sink for sink in agent.sinks.values() if isinstance(sink, Handoff)]
        sinks = [_node(sink) for sink in agent.sinks.values() if sink not in handoffs]
        sinks += [f"{other.name}_agent" for other in AGENTS for handoff in handoffs if handoff in other.sources]
        sinks += [_node(agent.acts_on)] if agent.acts_on else []
        # The suffix, since Mermaid keeps words such as `state` for itself.
        stages = (" & ".join(sources), f"{agent.name}_agent[{agent.name}]", " & ".join(sinks))
        lines.append("    " + " --> ".join(filter(None, stages)))
    return "\n".join(["```mermaid", "flowchart TB", *lines, "```"])


def redrawn():
    """Each page that has the markers, and the text that it should have."""
    block = f"<!-- topology -->\n{draw()}\n<!-- /topology -->"
    paths = [*ROOT.glob("*.md"), *ROOT.glob("[!.]*/**/*.md")]
    pages = {path: path.read_text() for path in paths if path.relative_to(ROOT).parts[0] != "build"}
    return {path: _BETWEEN_MARKERS.sub(block, text) for path, text in pages.items() if _BETWEEN_MARKERS.search(text)}


if __name__ == "__main__":
    for path, text in redrawn().items():
        path.write_text(text)
        print(f"Drew the topology in {path.relative_to(ROOT)}")
