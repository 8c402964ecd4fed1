"""The `ledger` command: how it starts and ends.

Whatever is imported here slows `--help`, so none of it may load the engine.
"""

import io
import logging
import sys
from typing import Annotated

import typer

from ledger import LedgerError
from ledger.adapters.cli import print_version
from ledger.adapters.cli.commands import Commands
from ledger.adapters.views.words import printable

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print_version()
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Durable history and transactional tools for AI agents."""


class _PrintableFormatter(logging.Formatter):
    """An exception can quote anything. Its lines are indented, so none passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def run() -> None:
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
