"""Running one command, with bounded time and output, and leaving no process of its group."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KEPT_BYTES = 15_000
"""This much is kept of the start of the output, and as much of its end."""

# The command has a session of its own, so it would outlive us. A watcher in its group reads a
# pipe that only we hold open, and kills the group if we die. The command's own input is empty.
_WATCHED = """
exec 3<&0 </dev/null
( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & )
exec /bin/sh -c "$1" sh 3<&-
"""


class Ended(NamedTuple):
    exit_code: int | None
    """None if it timed out."""
    output: str


class _Output:
    def __init__(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-KEPT_BYTES:]
        self._size += len(chunk)

    def __str__(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes are cut here.]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def start(command: str, folder: Path, env: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHED, "sh", command],
        cwd=folder,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def finish(process: subprocess.Popen[bytes], seconds: float) -> Ended:
    assert process.stdout is not None
    output, deadline = _Output(), time.monotonic() + seconds
    with process, selectors.DefaultSelector() as selector:
        selector.register(pipe := process.stdout.fileno(), selectors.EVENT_READ)

        def read(wait: float) -> bool:
            chunk = os.read(pipe, 2**16) if selector.select(wait) else None
            if chunk == b"":  # It has closed its output, but may run on.
                time.sleep(min(wait, 0.002))
            output.add(chunk or b"")
            return bool(chunk)

        try:
            while (code := process.poll()) is None and time.monotonic() < deadline:
                read(0.02)
        finally:
            # What it left in the background would go on changing files after the scan.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for _ in range(64):  # Bounded, since a daemon that has left the group may write for ever.
            if not read(0):
                break
    return Ended(code, str(output))
