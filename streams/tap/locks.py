"""Keeps two taps from writing the same files."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace.core.base.errors import HeadraceError, InputError
from headrace.streams.log.files import for_owner


@contextmanager
def locked(path: Path, *, flag: str, if_taken: str) -> Iterator[None]:
    """Hold a lock file, making its folder first. `flag` is the option that named the folder."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        file = open(path, "wb", opener=for_owner)  # noqa: SIM115
    except OSError as error:
        problem = f"cannot write to {path.parent}: {error.strerror}"
        raise InputError(field=flag, problem=problem, fix="Name a folder that can be written") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HeadraceError(if_taken) from None
        yield
