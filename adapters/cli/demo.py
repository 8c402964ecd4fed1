"""`ledger demo`: the stages of the demo, and what is printed at each."""

import shlex
import shutil
import sys
from pathlib import Path

from rich.table import Table
from rich.text import Text

from ledger import Ledger
from ledger.adapters.cli import listings
from ledger.adapters.cli.terminal import console, write
from ledger.adapters.demo.agent import RUN
from ledger.adapters.demo.runner import compare, empty_folder, run_agent
from ledger.adapters.demo.world import World
from ledger.adapters.views.words import printable


def show_demo(folder: Path | None) -> bool:
    """Run the demo, and say whether all went as it should."""
    world = World(empty_folder(folder))
    world.create()
    write("A scripted agent (no model is called) books a trip.")
    write("Its files, database, payment and mail servers (on loopback) and its death are real.")
    with world.serve() as ports:
        _heading("1. The agent starts")
        code = run_agent(world, ports, kill_after_charge=True)
        charges = world.sql("SELECT count(*) FROM charges")[0][0]
        write(f"  Killed just after charging (exit status {code}). The shop has {charges} charge.")
        _heading("2. A new process resumes the run")
        if code >= 0 or run_agent(world, ports) != 0:
            write("The agent did not run as scripted.")
            return False

    with Ledger(store := world.folder / "agent.db", read_only=True) as ledger:
        _heading("3. The branch tree, and the forks side by side")
        listings.print_tree(ledger, RUN)
        _heading("4. The audit")
        listings.print_audit(ledger.effects(RUN))
        effects = ledger.effects()
        verified = ledger.verify()

    _heading("5. The world, read back and compared with the log")
    comparisons = list(compare(effects, world))
    table = Table("", "the log says", "the world has", "", box=None, header_style="dim")
    for each in comparisons:
        verdict = Text("agree", "green") if each.agrees else Text("DIFFER", "bold red")
        table.add_row(each.what, ", ".join(each.logged), ", ".join(each.found), verdict)
    console(sys.stdout).print(table)
    chain = "is intact" if verified.ok else "IS BROKEN"
    write(f"The hash chain of its {verified.events} events {chain}.")

    _heading("Look for yourself")
    for command in (["log", RUN], ["audit"], ["audit", "--json"]):
        line = shlex.join([_program(), *command, "--db", str(store)])
        write(f"  {printable(line)}")
    return verified.ok and all(each.agrees for each in comparisons)


def _heading(text: str) -> None:
    write(f"\n{text}", style="bold")


def _program() -> str:
    """The command as it can be typed here: its virtual environment need not be active."""
    found = shutil.which("ledger")
    return "ledger" if found and Path(found).samefile(sys.argv[0]) else sys.argv[0]
