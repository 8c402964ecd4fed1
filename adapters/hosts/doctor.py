"""Whether the hooks, the store and the sandbox work in a workspace, and how to mend each."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from ledger import Ledger, LedgerError
from ledger.adapters.hosts import installing
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.hosts import HOSTS, Host
from ledger.adapters.views.words import count, when
from ledger.tools.shell.process import why_no_sandbox


class Checked(NamedTuple):
    """A `note` needs no action."""

    state: Literal["ok", "note", "problem"]
    about: str
    text: str


def examine(home: Home) -> Iterator[Checked]:
    hooks = [found for host in HOSTS.values() if (found := _hooks(home, host))]
    mend = "None are installed here. Run `ledger hooks install codex`, or `claude`."
    yield from hooks or [Checked("problem", "hooks", mend)]
    if hooks or Path(home.db).exists():
        yield _store(home)
    if why := why_no_sandbox():
        yield Checked("note", "sandbox", f"`ledger run` has none, since {why}. Hooks need none.")
    else:
        yield Checked("ok", "sandbox", "bubblewrap works, for `ledger run`.")


def _hooks(home: Home, host: Host) -> Checked | None:
    about, again = f"{host.name} hooks", f"Run `ledger hooks install {host.name}` again."
    try:
        if not installing.Settings(home.root / host.settings).ours():
            return None
        if not installing.is_current(home, host):
            return Checked(
                "problem", about, f"Some are missing, or name another Python or folder. {again}"
            )
        if not home.folder.is_dir():
            return Checked("problem", about, f"Their folder {home.folder} is gone. {again}")
    except (LedgerError, OSError) as error:
        return Checked("problem", about, str(error))
    if not (fired := home.fired(host.name)).exists():
        return Checked("problem", about, f"They are installed, but have never fired. {host.advice}")
    last = when(datetime.fromtimestamp(fired.stat().st_mtime, UTC))
    text = (
        f"They last fired at {last} UTC. If you have used {host.title} here since, see its /hooks."
    )
    return Checked("ok", about, text)


def _store(home: Home) -> Checked:
    try:
        home.tell_server("check", may_start=True)
        with Ledger(home.db, read_only=True) as ledger:
            runs, due = len(ledger.runs()), len(ledger.effects(unresolved=True))
    except (LedgerError, OSError) as error:
        mend = f"To start afresh, move {home.folder} aside, and install the hooks again."
        return Checked("problem", "store", f"{error} {mend}")
    size = sum(each.stat().st_size for each in home.folder.glob("ledger.db*")) / 2**20
    text = (
        f"{home.db} holds {count(runs, 'conversation')} in {size:,.1f} MiB. To drop old ones, run "
        "`ledger purge --older-than 30d` and then `ledger vacuum`."
    )
    kept = f" A conversation stays while it has a flag: `ledger audit --unresolved` lists {due}."
    return Checked("ok", "store", text + kept * bool(due))
