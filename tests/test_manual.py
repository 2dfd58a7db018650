"""Commands that need no cluster or cloud are run. The others are parsed."""

import re
import shlex

from tests.manual import PAGES, ROOT, blocks, check_flags


def test_the_commands_that_need_nothing_else_run(run_headrace, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in blocks("getting-started", "sh")[0].splitlines():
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
