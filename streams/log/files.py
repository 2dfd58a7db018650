"""How commands find files in a folder, and create files that describe a cluster."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from headrace.core.base.errors import InputError


def for_owner(path: str, flags: int) -> int:
    """An `opener` for `open`, so that other users of the machine cannot read a new file."""
    return os.open(path, flags, 0o600)


def files_under(top: str) -> Iterator[str]:
    """In name order, but for hidden ones. Links are followed, and a folder that several lead to is read once."""
    seen = set()
    for folder, subfolders, files in os.walk(top, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        # Only root may read the lost+found of a volume.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name != "lost+found")
        for path in (os.path.join(folder, name) for name in sorted(files) if not name.startswith(".")):
            if not os.path.exists(path):
                raise InputError(file=path, problem="is a link that leads nowhere", fix="Mend it or remove it")
            yield path


def _refuse(error: OSError) -> NoReturn:
    problem = f"cannot be read: {error.strerror}"
    raise InputError(file=error.filename, problem=problem, fix="Allow reading it, or name the other folders") from error


def state_home() -> Path:
    """Where files go when no option says."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "headrace"
