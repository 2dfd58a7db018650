"""A slip in a path destroys no file."""

import shutil

import pytest

from headrace.cli.logs import _handler


@pytest.mark.parametrize("name", ["log.sqlite", "log.sqlite-wal", "link.html", "pools.yaml"])
def test_no_command_writes_over_a_file_of_another_kind(cli, recorded, tmp_path, monkeypatch, name):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    folder = shutil.copytree(recorded.folder, tmp_path / "log")
    (folder / "link.html").hardlink_to(folder / "log.sqlite")
    (folder / "pools.yaml").write_text("kind: NodePool\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    commands = (
        ("report", "--data-dir", folder, "--html"),
        ("catalog", "refresh", "--region", "us-east-1", "--file"),
        ("run", "--provider", "simulated", "--log-output-paths"),
    )
    for command in commands[:2] if name == "pools.yaml" else commands:
        assert f"{folder / name} " in cli(*command, folder / name, status=2).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_report_is_for_its_owner_and_replaces_an_earlier_one(cli, recorded, tmp_path):
    page, sizes = tmp_path / "page.html", []
    for end in ("+15m", "+1m"):
        cli("report", *recorded.flags, "--html", page, "--to", end)
        sizes.append(page.stat().st_size)
    assert sizes[0] > sizes[1] and page.stat().st_mode & 0o077 == 0


def test_a_file_of_log_lines_is_for_its_owner_and_is_added_to(tmp_path):
    path, line = tmp_path / "headrace.log", "Standing by"
    for _ in range(2):
        handler = _handler(str(path))
        handler.stream.write(f"{line}\n")
        handler.close()
    assert path.read_text().splitlines() == [line, line] and path.stat().st_mode & 0o077 == 0
