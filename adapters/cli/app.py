"""The commands and their options."""

import dataclasses
import importlib.metadata
import json
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger import Ledger, LedgerError
from ledger.adapters import terminal
from ledger.adapters.cli import agent, experiment, mcp
from ledger.adapters.cli.options import AsJson, Db
from ledger.adapters.words import printable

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


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="A new or empty folder. Default: a temporary one.")
    ] = None,
) -> None:
    """Watch a scripted agent get killed, resume and backtrack. Needs no key or network."""
    from ledger.adapters.demo.show import show_demo  # Its servers would slow every other command.

    if not show_demo(folder):
        raise typer.Exit(1)


app.command()(agent.run)
app.command()(experiment.experiment)
app.command()(mcp.mcp)


@app.command()
def log(
    run: Annotated[str, typer.Argument(help="The run's name.")], db: Db, as_json: AsJson = False
) -> None:
    """Show a run's branch tree. With --json, list all its events."""
    with Ledger(db, read_only=True) as ledger:
        if as_json:
            _print_json(ledger.events(run))
        else:
            terminal.print_tree(ledger, run)


@app.command()
def audit(
    db: Db,
    run: Annotated[str | None, typer.Option(help="Only this run.")] = None,
    as_json: AsJson = False,
) -> None:
    """List every write to the outside world, on every branch, with its status."""
    with Ledger(db, read_only=True) as ledger:
        effects = ledger.effects(run)
    if as_json:
        _print_json(effects)
    else:
        terminal.print_audit(effects)


def _print_json(records: Iterable[Any]) -> None:
    """One array, with a line for each record. ASCII, so nothing in it can drive a terminal."""
    separator = "\n"
    sys.stdout.write("[")
    for record in records:
        fields = {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
        if "history" in fields:
            fields["history"] = [change._asdict() for change in fields["history"]]
        sys.stdout.write(separator + json.dumps(fields, default=datetime.isoformat))
        separator = ",\n"
    print("\n]", flush=True)


def main() -> None:
    terminal.tolerate_any_encoding()
    try:
        app(prog_name="ledger")
    except LedgerError as error:
        print(f"ledger: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
