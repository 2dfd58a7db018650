"""What SQLite needs of the volume that holds the embedded log."""

import os
import re
from contextlib import suppress
from pathlib import Path

from headrace.core.base.errors import InputError

_MOUNTS = Path("/proc/self/mounts")
# EFS is nfs4, and Azure Files is cifs or nfs4. The others are shared file systems and buckets.
_NETWORK_TYPE = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|fuse\.(glusterfs|ceph-fuse|s3fs|gcsfuse|blobfuse2?|sshfs)")


def require_local(folder: Path) -> None:
    """The write-ahead log relies on shared memory and locks, which a network file system does not keep in step."""
    if _NETWORK_TYPE.fullmatch(found := _file_system_of(folder)):
        raise InputError(
            field="--data-dir",
            problem=f"{folder} is on a network file system ({found}), where SQLite can corrupt the log",
            fix="Use a local disk or a block volume, such as EBS or Azure Disk",
        )


def _file_system_of(folder: Path) -> str:
    """Empty where the system does not tell."""
    types = {}
    with suppress(OSError):
        for line in _MOUNTS.read_bytes().splitlines():
            _, point, kind, *_ = line.split(b" ")
            unescaped = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), point)
            types[Path(os.fsdecode(unescaped))] = os.fsdecode(kind)
    real = Path(os.path.realpath(folder))
    return next((types[path] for path in (real, *real.parents) if path in types), "")


def options_to_read(database: Path) -> str:
    """For SQLite's URI. An ordinary reader creates the write-ahead log and its index, if no writer has them open."""
    wal, index = (database.with_name(database.name + suffix) for suffix in ("-wal", "-shm"))
    if os.access(database.parent, os.W_OK, effective_ids=True) or (wal.exists() and index.exists()):
        return ""
    # Without locks, and in exclusive mode, the index is built in memory.
    return "&vfs=unix-none" if wal.exists() else "&immutable=1"


def version_of(database: Path) -> tuple[int, bool]:
    """Changes once a writer has come."""
    return database.stat().st_mtime_ns, database.with_name(f"{database.name}-shm").exists()
