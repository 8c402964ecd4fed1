"""A command's process group, as any process of this machine can find and stop it."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

GRACE_SECONDS = 2
"""A process that is asked to end has this long before it is killed."""


@dataclass(frozen=True)
class Group:
    """Enough for any process of this machine to find it, and never another with its number."""

    host: str
    id: int
    began: float

    @classmethod
    def of(cls, id: int) -> "Group":
        return cls(socket.gethostname(), id, _began(id) or 0)

    @property
    def is_running(self) -> bool:
        """If its leader has gone, the watcher that began with it shows it."""
        import psutil

        if (began := _began(self.id)) is not None and abs(began - self.began) > 0.005:
            return False
        for each in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_member = os.getpgid(each.pid) == self.id
                if is_member and each.status() != psutil.STATUS_ZOMBIE:
                    lateness = (_began(each.pid) or 0) - self.began
                    if began is not None or -0.005 < lateness < 1:
                        return True
        return False

    def stop(self) -> None:
        for how in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + GRACE_SECONDS
            if self.is_running:
                with suppress(ProcessLookupError):
                    os.killpg(self.id, how)
            while self.is_running and time.monotonic() < deadline:
                time.sleep(0.02)


def _began(pid: int) -> float | None:
    """Counted from the machine's start, so that setting the clock does not change it."""
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).create_time() - psutil.boot_time()
    return None
