"""The embedded log in a folder that cannot be written, and on a network file system."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from headrace.core.base.errors import InputError
from headrace.streams.log import volumes
from headrace.streams.log.embedded import EmbeddedLog
from headrace.streams.log.topics import Topic

NOBODY = 65534


@pytest.fixture
def folder():
    """Only its owner can enter `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def read_only(folder):
    """Root may write anywhere, so it acts as another user meanwhile."""
    is_root = os.geteuid() == 0
    for file in folder.iterdir():
        file.chmod(0o444)
    folder.chmod(0o555)
    if is_root:
        os.seteuid(NOBODY)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)
        folder.chmod(0o700)
        for file in folder.iterdir():
            file.chmod(0o600)


async def write(log, value):
    await log.claim("uid", 0)
    await log.append(Topic.DECISIONS, [(None, value)], 0)


async def values(log):
    return [entry.value async for entry in log.read(Topic.DECISIONS)]


@pytest.mark.parametrize("suffixes", [["", "-wal"], ["", "-wal", "-shm"]])
async def test_a_read_only_copy_of_a_log_in_use_is_read_to_its_end(tmp_path, folder, suffixes):
    async with EmbeddedLog(tmp_path) as log:
        await write(log, b"one")
        for suffix in suffixes:
            shutil.copy(f"{log.path}{suffix}", folder)
    async with EmbeddedLog(folder) as copy:
        with read_only(folder):
            assert await values(copy) == [b"one"]


async def test_a_reader_that_may_not_write_reads_a_closed_log_and_what_a_later_writer_adds(folder):
    async with EmbeddedLog(folder) as writer:
        await write(writer, b"one")
    async with EmbeddedLog(folder) as reader:
        with read_only(folder):
            assert await values(reader) == [b"one"]
        async with writer:
            await write(writer, b"two")
            assert await values(reader) == [b"one", b"two"]


@pytest.mark.parametrize("kind", ["nfs4", "cifs"])
async def test_a_network_file_system_is_not_written_to(tmp_path, monkeypatch, kind):
    mounts = ["/dev/a / ext4", rf"server:/ {tmp_path}/the\040share {kind}", rf"/dev/b {tmp_path}/the\040share/disk xfs"]
    (tmp_path / "mounts").write_text("".join(f"{mount} rw 0 0\n" for mount in mounts))
    monkeypatch.setattr(volumes, "_MOUNTS", tmp_path / "mounts")
    with pytest.raises(InputError, match=rf"network file system \({kind}\)"):
        await EmbeddedLog(tmp_path / "the share" / "log").claim("uid", 0)
    assert not (tmp_path / "the share").exists()
    async with EmbeddedLog(tmp_path / "the share" / "disk" / "log") as log:
        await write(log, b"one")
