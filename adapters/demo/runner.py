"""Running the demo's agent in real processes, and comparing its log with the world."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ledger import Effect, InvalidValue, Status
from ledger.adapters.demo.world import World


def empty_folder(folder: Path | None) -> Path:
    if folder is None:
        return Path(tempfile.mkdtemp(prefix="ledger-demo-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            return folder.resolve()
    except OSError as error:
        raise InvalidValue(f"Cannot use {folder}: {error.strerror}. Name a new folder.") from error
    raise InvalidValue(f"{folder} is not empty. Name a new folder, or none for a temporary one.")


def run_agent(world: World, ports: Sequence[int], *, kill_after_charge: bool = False) -> int:
    # -P keeps the current folder, and any ledger.py or tools.py in it, off the import path.
    command = [sys.executable, "-P", "-m", "ledger.adapters.demo.agent", str(world.folder)]
    with subprocess.Popen(
        [*command, *map(str, ports)], env=os.environ | {"no_proxy": "*"}
    ) as agent:

        def kill() -> None:  # The worst moment: money has moved, and nobody knows.
            if kill_after_charge:
                agent.kill()
                agent.wait()

        world.after_charge = kill
    return agent.returncode


class Comparison(NamedTuple):
    what: str
    logged: list[str]
    found: list[str]

    @property
    def agrees(self) -> bool:
        return sorted(self.logged) == sorted(self.found)


def compare(effects: Sequence[Effect], world: World) -> Iterator[Comparison]:
    """What the log says is in the world, beside what is there when it is read directly."""

    def logged(tool: str, argument: str, *statuses: Status) -> list[str]:
        wanted = statuses or (Status.APPLIED,)
        found = [e.args for e in effects if e.tool == tool and e.status in wanted]
        return [args.get("values", args)[argument] for args in found]

    def shop(query: str) -> list[str]:
        return [row[0] for row in world.sql(query)]

    refunds = "SELECT flight FROM refunds JOIN charges ON charges.reference = refunds.charge"
    charged = logged("charge", "flight", Status.APPLIED, Status.UNDONE)
    yield Comparison("files", logged("write_file", "path"), [f.name for f in world.files.iterdir()])
    yield Comparison(
        "bookings", logged("sql_insert", "flight"), shop("SELECT flight FROM bookings")
    )
    yield Comparison("charges", charged, shop("SELECT flight FROM charges"))
    yield Comparison("refunds", logged("charge", "flight", Status.UNDONE), shop(refunds))
    yield Comparison("mail", logged("send_mail", "subject"), [m["Subject"] for m in world.mail])
    yield Comparison("channel", logged("notify", "text"), world.channel.read_text().splitlines())
