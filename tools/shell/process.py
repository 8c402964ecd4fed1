"""Running one command, with bounded time and output, and leaving no process of its group."""

import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ledger.tools.git import trace as git_trace
from ledger.tools.shell.environment import without_secrets
from ledger.tools.shell.sandbox import TRACE_FILE, Sandbox, View, why_unavailable

GRACE_SECONDS = 0.5
KEPT_BYTES = 15_000
"""This much is kept of the start of the output, and as much of its end."""

# The command has a session of its own, so it would outlive us. A watcher in its group reads a
# pipe that only we hold open, and kills the group if we die. The command's own input is empty.
_WATCHED = """
exec 3<&0 </dev/null
( (trap '' TERM; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


class Ended(NamedTuple):
    exit_code: int | None
    """None if it timed out, or was interrupted."""
    output: str
    interruption: BaseException | None
    """Such as Ctrl-C. The caller must raise it."""


class Output:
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


@dataclass(frozen=True)
class Launcher:
    """How a workspace starts its commands. `env` is their whole environment, if one was given."""

    root: Path
    env: Mapping[str, str] | None
    pass_env: Collection[str]
    sandbox: Sandbox | None

    @property
    def shell(self) -> list[str]:
        bash = shutil.which("bash")
        return [bash, "--norc"] if bash else ["/bin/sh"]

    def environment(self) -> dict[str, str]:
        return without_secrets(self.pass_env) if self.env is None else dict(self.env)

    def view(self) -> View | None:
        return None

    def start(
        self,
        command: str,
        *,
        outside: bool = False,
        protected: Iterable[Path] = (),
        trace: str | None = None,
    ) -> subprocess.Popen[bytes]:
        """Git lists its doings in the file `trace`. A sandbox lets nothing `protected` change."""
        env, words, inherited = self.environment(), [*self.shell, "-c", command], []
        view = self.view()
        with ExitStack() as stack:
            if self.sandbox and not outside:
                prefix, descriptor = stack.enter_context(
                    self.sandbox.prefix(env, protected, trace, view)
                )
                env, trace = self.sandbox.environment(env), trace and TRACE_FILE
                words, inherited = prefix + words, [descriptor]
            elif view:
                words = [*unconfined(view), *words]
            return subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", *words],
                cwd=self.root,
                env={**env, **(git_trace.environment(trace) if trace else {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=inherited,
            )


def unconfined(view: View) -> list[str]:
    """The words that go before a command which is to see the view, and may do all else."""
    program = shutil.which("bwrap") or "bwrap"
    return [program, "--dev-bind", "/", "/", *view.mounts, "--chdir", str(view.cwd), "--"]


def why_no_sandbox() -> str | None:
    """One is tried out, since a container or a security policy may forbid it."""
    if why := why_unavailable():
        return why
    with tempfile.TemporaryDirectory(prefix="ledger-") as folder:
        root = Path(folder).resolve()
        launcher = Launcher(root, {}, (), Sandbox(root))
        ended = finish(launcher.start(":"), 30)
    if ended.interruption:
        raise ended.interruption
    return None if ended.exit_code == 0 else f"bubblewrap may not run here ({ended.output.strip()})"


def finish(process: subprocess.Popen[bytes], seconds: float) -> Ended:
    assert process.stdout is not None
    output, code, interruption = Output(), None, None
    with process, selectors.DefaultSelector() as selector:
        selector.register(pipe := process.stdout.fileno(), selectors.EVENT_READ)

        def read(wait: float) -> bytes | None:
            chunk = os.read(pipe, 2**16) if selector.select(wait) else None
            output.add(chunk or b"")
            return chunk

        try:
            deadline = time.monotonic() + seconds
            try:
                while (code := process.poll()) is None and time.monotonic() < deadline:
                    if read(0.02) == b"":  # It has closed its output, but may run on.
                        time.sleep(0.001)
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error
            if code is None:  # Git removes its lock files if it is asked to end.
                _signal(process, signal.SIGTERM)
                deadline = time.monotonic() + GRACE_SECONDS
                while read(0.02) != b"" and time.monotonic() < deadline:
                    pass
        finally:
            # What it left in the background would go on changing files after the scan.
            _signal(process, signal.SIGKILL)
        for _ in range(64):  # Bounded, since a daemon that has left the group may write for ever.
            if not read(0):
                break
    return Ended(code, str(output), interruption)


def _signal(process: subprocess.Popen[bytes], how: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, how)
