"""Confining a command with bubblewrap: it can write only the root and a private `/tmp`."""

import errno
import os
import platform
import shutil
import socket
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ledger.tools.files import temporary
from ledger.tools.git.repository import GitError, Repository

TRACE_FILE = "/dev/git-trace"

_PRIVATE = (Path("/tmp"), Path("/dev/shm"))
_CACHES = ("GOCACHE", "UV_CACHE_DIR", "npm_config_cache")
"""These programs fail if they cannot write their caches."""


class _Machine(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 41, 53), "aarch64": _Machine(0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425


def why_unavailable() -> str | None:
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return "it needs Linux on x86-64 or ARM64"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed (apt install bubblewrap)"
    return None


class View(NamedTuple):
    """Bubblewrap's `mounts` that show a command a fork's copy, and the `places` that they use."""

    mounts: list[str]
    places: list[Path]
    cwd: Path


class Sandbox:
    def __init__(self, root: Path) -> None:
        self._root, self._program = root, shutil.which("bwrap") or "bwrap"
        self._temporary: Path | None = None
        self._git_folders = _git_folders(root)  # Asked once, since a command can rewrite `.git`.

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: f"/tmp/.cache/{name}" for name in _CACHES} | dict(env) | {"TMPDIR": "/tmp"}

    @contextmanager
    def prefix(
        self,
        env: Mapping[str, str],
        protected: Iterable[Path],
        trace: str | None,
        view: View | None,
    ) -> Iterator[tuple[list[str], int]]:
        """The words that go before a command, and a descriptor that it must inherit."""
        import fcntl

        words = [self._program, "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        words += ["--dev", "/dev", "--proc", "/proc", "--bind", str(self._private_tmp()), "/tmp"]
        writable = [self._root, *self._git_folders]
        programs = [
            sys.prefix,
            sys.base_prefix,
            env.get("HOME", ""),
            *env.get("PATH", "").split(":"),
        ]
        needed = [*writable, *map(Path, programs), *(view.places if view else ())]
        binds = [("--ro-bind-try", each) for each in _hidden_tops(needed)]
        binds += [("--bind", each) for each in writable if not view]
        binds += [("--ro-bind-try", each) for each in protected]
        words += [word for how, path in binds for word in (how, str(path), str(path))]
        words += view.mounts if view else []
        words += ["--chdir", str(view.cwd if view else self._root)]
        words += ["--bind", trace, TRACE_FILE] if trace else []
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(_socket_filter(_MACHINES[platform.machine()]))
            file.seek(0)
            descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 10)  # A shell uses those below.
        try:
            yield [*words, "--seccomp", str(descriptor), "--"], descriptor
        finally:
            os.close(descriptor)

    def _private_tmp(self) -> Path:
        if self._temporary is None or not self._temporary.is_dir():
            self._temporary = temporary.folder_of(self)
        return self._temporary


def _hidden_tops(paths: Iterable[Path]) -> set[Path]:
    """What a private folder would hide is shown again, with its neighbours, to be read only."""
    return {
        private / path.relative_to(private).parts[0]
        for path in paths
        for private in _PRIVATE
        if private in path.parents
    }


def _git_folders(root: Path) -> list[Path]:
    """A linked worktree or a submodule has its Git state elsewhere. That must point back here."""
    with suppress(GitError, OSError):
        if (root / ".git").is_file():
            it = Repository.at(root)
            if it.own == it.common:
                back = it.own / it.read("config", "--local", "core.worktree").strip() / ".git"
            else:
                back = it.own / os.fsdecode((it.own / "gitdir").read_bytes()).strip()
            is_its_own = it.own == it.common or it.own.parent == it.common / "worktrees"
            if back.resolve() == root / ".git" and is_its_own:
                return [it.common]
    return []


def _socket_filter(machine: _Machine) -> bytes:
    """A seccomp program that allows only sockets which the private network holds in.

    A read-only mount does not stop a connection to a Unix socket, such as Docker's. A pair of
    datagram sockets could be pointed at one too, and io_uring would go round the filter.
    """
    load, mask, if_equal, if_at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    number, architecture, first_argument, second_argument = 0, 4, 16, 24
    steps: list[tuple[int, int, str | None, str | None] | str] = [
        (load, architecture, None, None),
        (if_equal, machine.audit_arch, None, "refuse"),
        (load, number, None, None),
        (if_at_least, 0x40000000, "refuse", None),  # The x32 calls.
        (if_equal, _IO_URING_SETUP, "refuse", None),
        (if_equal, machine.socketpair, "pair", None),
        (if_equal, machine.socket, None, "allow"),
        (load, first_argument, None, None),
        (if_equal, socket.AF_INET, "allow", None),
        (if_equal, socket.AF_INET6, "allow", None),
        (if_equal, 16, "allow", "refuse"),  # AF_NETLINK, by which a program finds its addresses.
        "pair",
        (load, second_argument, None, None),
        (mask, 0xF, None, None),
        (if_equal, socket.SOCK_STREAM, "allow", None),
        (if_equal, socket.SOCK_SEQPACKET, "allow", "refuse"),
        "allow",
        (answer, 0x7FFF0000, None, None),
        "refuse",
        (answer, 0x00050000 | errno.EPERM, None, None),
    ]
    code: list[tuple[int, int, str | None, str | None]] = []
    places = {}
    for step in steps:
        if isinstance(step, str):
            places[step] = len(code)
        else:
            code.append(step)
    return b"".join(
        struct.pack("HBBI", kind, *(places[e] - at - 1 if e else 0 for e in jumps), value)
        for at, (kind, value, *jumps) in enumerate(code)
    )
