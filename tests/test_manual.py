"""Commands that need no cluster or cloud are run. The others are parsed."""

import re
import shlex
from importlib.metadata import version

import msgspec
import pytest
import typer

from headrace.cli.main import app
from headrace.streams import reader
from headrace.streams.replay import audit
from headrace.tools.explain.answer import Explanation
from headrace.tools.plan.report import PlanReport
from headrace.tools.replay.summary import Verdict
from headrace.tools.replay.what_if import Comparison
from headrace.tools.report.costs import CostReport
from headrace.tools.report.status import Status
from headrace.tools.simulation.report import Report
from tests.manual import PAGES, ROOT, blocks, check_flags


@pytest.mark.slow
def test_the_commands_that_need_nothing_else_run(run_headrace, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in blocks("tutorial", "sh")[0].splitlines():
        run_headrace(*shlex.split(line)[1:])
    assert (tmp_path / "report.html").stat().st_size

    # These pages read the log of the same simulation.
    text = "".join(block for page in ("replay", "reports") for block in blocks(page, "sh"))
    lines = [line for line in text.splitlines() if not re.search("simulate|--broker|--verify", line)]
    assert len(lines) >= 5
    for line in lines:
        command, _, output = re.sub(r"--data-dir \S+", "--data-dir log", line).partition(" > ")
        (tmp_path / (output or "output")).write_text(run_headrace(*shlex.split(command)[1:]).stdout)


def test_every_command_parses():
    text = "".join(block for page in PAGES for language in ("sh", "console") for block in blocks(page, language))
    commands = re.findall(
        r"(?:^ *(?:\$ )?(?:[A-Z_]+=\S+ )*|-- |\| )headrace ([^|>&#\n]*)", re.sub(r'"\$\(.*\)"', "x", text), re.MULTILINE
    )
    assert len(commands) > 50
    for command in commands:
        check_flags(shlex.split(command))


def options_of(command):
    yield from (each for each in command.params if each.opts[0].startswith("--"))
    for subcommand in getattr(command, "commands", {}).values():
        yield from options_of(subcommand)


def test_the_manual_names_every_flag_or_its_variable():
    words = {word for page in PAGES.values() for word in re.findall(r"[\w-]+", page.read_text())}
    options = list(options_of(typer.main.get_command(app)))
    assert len(options) > 100
    assert [each.opts[0] for each in options if words.isdisjoint([*each.opts, each.envvar])] == []


@pytest.mark.parametrize(
    ("pages", "shapes"),
    [
        ("manifests shadow", [PlanReport]),
        ("simulate", [Report]),
        ("replay", [Explanation, Verdict, Comparison]),
        ("reports", [Status, CostReport]),
        ("audit", [audit.Verdict]),
    ],
)
def test_the_manual_names_every_json_field(pages, shapes):
    text = "".join(PAGES[page].read_text() for page in pages.split())
    _, schemas = msgspec.json.schema_components(shapes)
    assert [name for schema in schemas.values() for name in schema["properties"] if f"`{name}`" not in text] == []


def test_the_public_python_names_are_those_that_are_promised():
    (promise,) = re.findall(r"`headrace.streams.reader`: (.*)", PAGES["compatibility"].read_text())
    assert sorted(re.findall(r"`(\w+)`", promise)) == sorted(reader.__all__)


def test_the_version_is_that_of_the_package(run_headrace):
    assert run_headrace("--version").stdout.startswith(f"headrace {version('headrace')} ")


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE) if anchor and path.exists() else []
            anchors = {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}
            if not path.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
