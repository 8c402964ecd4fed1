"""The commands that set up a coding host's hooks. What they use is imported only when they run."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ledger import LedgerError, NotAllowed
from ledger.adapters.cli import output
from ledger.adapters.cli.options import AsJson
from ledger.adapters.cli.terminal import write
from ledger.adapters.views.words import printable

if TYPE_CHECKING:
    from ledger.adapters.hosts.homes import Home

HostName = Annotated[Literal["codex", "claude"], typer.Argument(help="The coding host.")]


def _home() -> "Home":
    """The project is the repository around the current folder, or else that folder."""
    if sys.platform == "win32":
        raise NotAllowed("Hooks need Linux or macOS, so on Windows run the host in WSL.")
    from ledger.adapters.hosts.homes import Home, project_around

    here = Path.cwd().resolve()
    top, known = project_around(here), Home.around(here)
    if known and known.root.is_relative_to(top or known.root):
        return known
    return Home.of(here if top in (None, Path.home().resolve()) else top or here)


def hooks() -> None:
    """Give Codex or Claude Code an undo in this project."""


def install(host: HostName) -> None:
    """Add Ledger's hooks to the project's settings. Then `ledger undo` takes back a turn."""
    home = _home()
    from ledger.adapters.hosts import installing
    from ledger.adapters.hosts.hosts import HOSTS

    if home.root in (Path.home().resolve(), Path("/")):
        raise NotAllowed(
            f"{home.root} is too much to keep copies of. Run this in a project's folder."
        )
    file = home.root / HOSTS[host].settings
    is_new = installing.install(home, HOSTS[host])
    output.say(f"{'Added hooks to' if is_new else 'The hooks are already in'} {file}.")
    if not home.fired(host).exists():
        output.say(HOSTS[host].advice)
        output.say("After a first prompt, `ledger doctor` says whether they fired.")


def uninstall(host: HostName) -> None:
    """Take Ledger's hooks out of the project's settings. The store stays."""
    home = _home()
    from ledger.adapters.hosts import installing
    from ledger.adapters.hosts.hosts import HOSTS

    file = home.root / HOSTS[host].settings
    if not installing.uninstall(home, HOSTS[host]):
        return output.say(f"There are no hooks of Ledger's in {file}.")
    with suppress(LedgerError, OSError):  # It leaves by itself once it is idle.
        home.tell_server("stop")
    return output.say(f"Removed the hooks from {file}. The history stays in {home.folder}.")


def doctor(as_json: AsJson = False) -> None:
    """Say whether the hooks, the store and the sandbox work here. Exits 1 if something does not."""
    home = _home()
    from ledger.adapters.hosts.doctor import examine

    found = list(examine(home))
    if as_json:
        output.print_json(each._asdict() for each in found)
    for state, about, text in () if as_json else found:
        colour = {"ok": "green", "note": "yellow", "problem": "bold red"}[state]
        write((f"{state:<8}", colour), (f"{about}: ", "bold"), printable(text))
    raise typer.Exit(int(any(each.state == "problem" for each in found)))
