"""Reads the manual's pages for the tests that check them."""

import re
from pathlib import Path
from textwrap import dedent

import typer

from headrace.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}


def blocks(page, language):
    return [dedent(block) for block in re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)]


def check_flags(arguments):
    """Parses them as the command would, without running it."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context(name, arguments)
