"""What the process table says of a host, and of the commands that it runs."""

import re
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import psutil

MOMENT_SECONDS = 0.3
"""Within this, a host starts what it has been waiting to start."""
_OURS = re.compile(r"ledger_hook|adapters\.hosts\.server")
_SHELLS = {"bash", "dash", "fish", "ksh", "sh", "zsh"}
_CLOCK_SECONDS = 0.05
"""A process's start is known only to the tick."""


def host_above(pid: int) -> psutil.Process | None:
    """The host runs its hook through a shell, which may still be there."""
    with suppress(psutil.Error):
        found: psutil.Process | None = psutil.Process(pid)
        while found and found.name() in _SHELLS:
            found = found.parent()
        return found
    return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def age_of_machine() -> float:
    """Processes are timed from the machine's start, which is itself known only to the second."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.clock_gettime(clock) if clock is not None else time.time() - psutil.boot_time()


class Started(NamedTuple):
    process: psutil.Process
    at_age: float
    line: list[str]


def started_by(
    host: psutil.Process, since: float, taken: Container[psutil.Process] = ()
) -> list[Started]:
    """The host's descendants that began since then, without our hook and what is `taken`."""
    found, boot = [], psutil.boot_time()
    with suppress(psutil.Error):
        for each in host.children(recursive=True):
            with suppress(psutil.Error):
                if (at := each.create_time() - boot) >= since - _CLOCK_SECONDS:
                    line = each.cmdline()
                    is_taken = any(one in taken for one in (each, *each.parents()))
                    if line and not (is_taken or any(map(_OURS.search, line))):
                        found.append(Started(each, at, line))
    return found


def runs(line: list[str], command: str) -> bool:
    """A shell's command line has the whole command, until its last program takes its place."""
    has = set(_words(" ".join(line)))
    if has >= set(_words(command)):
        return True
    last = re.split(r"&&|[;|\n]", command.strip())[-1]
    words = _words(re.sub(r"\S*[$<>*]\s*\S+|^\s*(\w+=\S*\s+)+", "", last))
    return bool(words) and has >= set(words) and PurePath(line[0]).name not in _SHELLS


def bytes_written(roots: Iterable[psutil.Process]) -> int:
    """To disks, by these and their descendants. It is 0 where the system does not count that.

    It is also 0 for a server or a watcher, which writes because someone else has saved a file.
    """
    written, family = 0, set(roots)
    for each in list(family):
        with suppress(psutil.Error):
            family.update(each.children(recursive=True))
    for each in family:
        with suppress(psutil.Error, OSError, AttributeError):
            is_listening = any(e.status == psutil.CONN_LISTEN for e in each.net_connections())
            held = (str(fd.readlink()) for fd in Path(f"/proc/{each.pid}/fd").iterdir())
            if is_listening or any("inotify" in name for name in held):
                return 0
            written += each.io_counters().write_bytes
    return written


def _words(text: str) -> list[str]:
    return re.findall(r"\w[\w.-]*", text)
