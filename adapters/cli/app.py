"""The `ledger` command: what it offers, and how it ends."""

import gc
import importlib.metadata
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from ledger import LedgerError
from ledger.adapters.cli import (
    acting,
    agent,
    deciding,
    experiment,
    mcp,
    reading,
    terminal,
    ui,
    upkeep,
)
from ledger.adapters.views.words import printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ledger {importlib.metadata.version('ghostless-ledger')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Durable history and transactional tools for AI agents."""


def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="A new or empty folder. Default: a temporary one.")
    ] = None,
) -> None:
    """Watch a scripted agent get killed, resume and backtrack. Needs no key or network."""
    from ledger.adapters.demo.show import show_demo  # Its servers would slow every other command.

    if not show_demo(folder):
        raise typer.Exit(1)


_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Run": (demo, agent.run, mcp.mcp, experiment.experiment),
    "Look": (
        *(reading.audit, reading.runs, reading.log, reading.show, reading.diff, reading.stats),
        ui.ui,
    ),
    "Decide": (
        *(deciding.resolve, deciding.approve, deciding.reject, deciding.retry, deciding.discard),
        *(deciding.acknowledge, deciding.hold, deciding.release),
    ),
    "Act, with the tools": (
        *(acting.backtrack, acting.undo, acting.commit, acting.recover, acting.reconcile),
        acting.worker,
    ),
    "Look after the store": (
        *(upkeep.verify, upkeep.rebuild, upkeep.migrate, upkeep.export, upkeep.import_),
        *(upkeep.erase, upkeep.purge, upkeep.vacuum, upkeep.restored),
    ),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)


class _Printable(logging.Formatter):
    """An exception can quote anything. Its lines are indented, so none passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def main() -> None:
    gc.freeze()  # Searching the imports for garbage at exit would take a fifth of a short command.
    terminal.tolerate_any_encoding()
    (handler := logging.StreamHandler()).setFormatter(_Printable("%(asctime)s %(message)s"))
    (logger := logging.getLogger("ledger")).addHandler(handler)
    logger.propagate = False
    try:
        app(prog_name="ledger")
    except (LedgerError, OSError) as error:
        print(f"ledger: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # Python would exit 1, which here means that something needs a person.
        logger.exception("ledger: An unexpected error stopped the command.")
        sys.exit(2)
