"""The `ledger` command: what it offers, and how it ends."""

import gc
import importlib.metadata
import io
import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from ledger import LedgerError
from ledger.adapters.cli import (
    acting,
    deciding,
    hooks,
    maintenance,
    reading,
    starting,
    undoing,
    viewing,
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


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for each in commands:
        app.command(each.__name__.rstrip("_"), rich_help_panel=panel)(each)


app.add_typer(hooks.hooks, name="hooks", rich_help_panel="Coding hosts")
_add("Coding hosts", undoing.undo, undoing.redo, hooks.doctor)
_add("Run", starting.demo, starting.run, starting.mcp, starting.experiment)
_add("Look", reading.audit, reading.runs, reading.log, reading.show, reading.diff, reading.stats)
_add("Look", viewing.ui)
_add("Decide", deciding.resolve, deciding.approve, deciding.reject, deciding.retry)
_add("Decide", deciding.discard, deciding.acknowledge, deciding.hold, deciding.release)
_add("Act, with the tools", undoing.backtrack, acting.commit, acting.recover)
_add("Act, with the tools", acting.reconcile, acting.worker)
_add("Look after the store", maintenance.verify, maintenance.rebuild, maintenance.migrate)
_add("Look after the store", maintenance.export, maintenance.import_, maintenance.erase)
_add("Look after the store", maintenance.purge, maintenance.vacuum, maintenance.restored)


class _PrintableFormatter(logging.Formatter):
    """An exception can quote anything. Its lines are indented, so none passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def main() -> None:
    gc.freeze()  # Searching the imports for garbage at exit would take a fifth of a short command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(message)s"))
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
