"""Child processes with logs, loopback ports for them, and waiting for what they do."""

import asyncio
import ctypes
import fcntl
import inspect
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

# Below the range that the kernel gives to outgoing connections, so none takes a port before its server binds it.
PORTS = range(20000, 32000)
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def free_port() -> int:
    """A loopback port that no other test process of this user gets while this one lives."""
    reservations = Path(tempfile.gettempdir()) / f"headrace-ports-{os.getuid()}"
    reservations.mkdir(exist_ok=True)
    for port in PORTS:
        reservation = os.open(reservations / str(port), os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(reservation, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            os.close(reservation)
        else:
            return port
    raise RuntimeError(f"no free port in {PORTS}")


def wait_until(condition, what=None, *, timeout=120, interval=0.2):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check_deadline(deadline, timeout, what or condition, value)
        time.sleep(interval)
    return value


async def eventually(condition, what=None, *, timeout=120, interval=0.05):
    """`wait_until` for async tests. The condition may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check_deadline(deadline, timeout, what or condition, value)
        await asyncio.sleep(interval)


def _check_deadline(deadline, timeout, what, value):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s in vain for {what}; last saw {value!r}")


def _die_with_parent():
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    """A running program whose standard output and error are appended to `log`."""

    def __init__(self, command, log: Path, *, env=None, cwd=None):
        self.command, self.log = [str(part) for part in command], log
        self._options = {"env": {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}, "cwd": cwd}
        self.start()

    def start(self):
        """Starts it again after `stop` or `kill`."""
        # The kernel ties the signal to the starting thread, and only the main one lasts as long as the test run.
        tied = _prctl is not None and threading.current_thread() is threading.main_thread()
        with open(self.log, "ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                preexec_fn=_die_with_parent if tied else None,
                start_new_session=True,
                **self._options,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self, lines=80) -> str:
        return "\n".join(line[:500] for line in self.output().splitlines()[-lines:])

    def wait_until(self, condition, what=None, **options):
        """Like the plain `wait_until`, but fails at once if this process exits."""

        def checked():
            was_running = self.running
            value = condition()
            if not value and not was_running:
                raise AssertionError(f"{self.log.stem} exited with {self._child.returncode}:\n{self.tail(30)}")
            return value

        return wait_until(checked, what or condition, **options)

    def wait_for_output(self, text, **options):
        self.wait_until(lambda: text in self.output(), f"{text!r} in {self.log}", **options)

    def signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=120) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout=60) -> int:
        """Asks it to shut down, and returns its exit status."""
        self._child.terminate()
        return self.wait(timeout)

    def kill(self):
        """`kill -9`, for it and its children."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
