"""The destination, which keeps its own record in files, and the moments at which to die."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

SOLD_OUT = "A"


class World(NamedTuple):
    folder: Path
    keyed: bool
    """Whether the destination acts only once on each idempotency key. It has no look-up."""
    kill_at: str | None = None

    def request(self, action: str, flight: str, key: str) -> None:
        self.moment(f"before {action} {flight}")
        if not (self.keyed and key in self.recorded("keys")):
            self.record("keys", key)
            self.record("landed", f"{action} {flight}")
        self.moment(f"after {action} {flight}")

    def moment(self, name: str) -> None:
        self.record("moments", name)
        if name == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def record(self, what: str, line: str) -> None:
        with (self.folder / what).open("a") as file:
            print(line, file=file)

    def recorded(self, what: str) -> list[str]:
        file = self.folder / what
        return file.read_text().splitlines() if file.exists() else []
