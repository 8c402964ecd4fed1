"""Running the demo's agent in real processes, and comparing its log with the world."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from ledger import Effect, InvalidValue, Ledger, Status
from ledger.adapters.cli import terminal
from ledger.adapters.demo.agent import RUN
from ledger.adapters.demo.world import World
from ledger.adapters.views.words import printable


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


def _fresh(folder: Path | None) -> Path:
    if folder is None:
        return Path(tempfile.mkdtemp(prefix="ledger-demo-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            return folder.resolve()
    except OSError as error:
        raise InvalidValue(f"Cannot use {folder}: {error.strerror}. Name a new folder.") from error
    raise InvalidValue(f"{folder} is not empty. Name a new folder, or none for a temporary one.")


def _run_agent(world: World, ports: Sequence[int], *, kill_after_charge: bool = False) -> int:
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


def show_demo(folder: Path | None) -> bool:
    """Run the demo, and say whether all went as it should."""
    world = World(_fresh(folder))
    world.create()
    out = terminal.console()

    def heading(text: str) -> None:
        out.print(Text(f"\n{text}", "bold"))

    out.print("A scripted agent (no model is called) books a flight.")
    out.print("Its files, database, payment and mail servers (on loopback) and its death are real.")
    with world.serve() as ports:
        heading("1. The agent starts")
        code = _run_agent(world, ports, kill_after_charge=True)
        charges = world.sql("SELECT count(*) FROM charges")[0][0]
        out.print(
            f"  Killed just after charging (exit status {code}). The shop has {charges} charge."
        )
        heading("2. A new process resumes the run")
        if code >= 0 or _run_agent(world, ports) != 0:
            out.print("The agent did not run as scripted.")
            return False

    with Ledger(store := world.folder / "agent.db", read_only=True) as ledger:
        heading("3. The branch tree")
        terminal.print_tree(ledger, RUN)
        heading("4. The audit")
        effects = ledger.effects(RUN)
        terminal.print_audit(effects)
        verified = ledger.verify()

    heading("5. The world, read back and compared with the log")
    comparisons = list(compare(effects, world))
    table = Table("", "the log says", "the world has", "", box=None, header_style="dim")
    for each in comparisons:
        verdict = Text("agree", "green") if each.agrees else Text("DIFFER", "bold red")
        table.add_row(each.what, ", ".join(each.logged), ", ".join(each.found), verdict)
    out.print(table)
    chain = "is intact" if verified.ok else "IS BROKEN"
    out.print(f"The hash chain of its {verified.events} events {chain}.")

    heading("Look for yourself")
    for command in (["log", RUN], ["audit"], ["audit", "--json"]):
        line = shlex.join([_program(), *command, "--db", str(store)])
        out.print(f"  {printable(line)}", soft_wrap=True)
    return verified.ok and all(each.agrees for each in comparisons)


def _program() -> str:
    """The command as it can be typed here: its virtual environment need not be active."""
    found = shutil.which("ledger")
    return "ledger" if found and Path(found).samefile(sys.argv[0]) else sys.argv[0]
