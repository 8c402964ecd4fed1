"""What the process table says of a host, and of the commands that it runs."""

import re
import time
from contextlib import suppress

import psutil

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


def running(host: psutil.Process, command: str, since: float) -> set[psutil.Process]:
    """The host's descendants that began since then, and that share a word with the command."""
    words, found, boot = set(_words(command)), set(), psutil.boot_time()
    with suppress(psutil.Error):
        for each in host.children(recursive=True):
            with suppress(psutil.Error):
                if each.create_time() - boot >= since - _CLOCK_SECONDS:
                    line = " ".join(each.cmdline())
                    if "ledger_hook" not in line and not words.isdisjoint(_words(line)):
                        found.add(each)
    return found


def _words(text: str) -> list[str]:
    return [each for each in re.findall(r"\w[\w.-]+", text) if each not in ("bin", "usr", "bash")]
