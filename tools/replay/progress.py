"""A progress bar over a span of recorded time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, start_ms: int, end_ms: int) -> Iterator[Callable[[int], object]]:
    """Call what it gives with the time reached. It draws on standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=max(1, end_ms - start_ms))
        yield lambda at_ms: bar.update(task, completed=at_ms - start_ms)
