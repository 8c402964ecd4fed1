"""The command that serves the viewer."""

from typing import Annotated

import typer

from ledger.adapters.cli import options
from ledger.adapters.cli.options import By, Db
from ledger.adapters.cli.toolkit import Toolkit
from ledger.extras import require


def ui(
    context: typer.Context,
    db: Db,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            show_default=False,
            help="Default: the same for a store, if it is free.",
        ),
    ] = None,
    by: By = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Take no decisions.")] = False,
    tools: options.Tools = None,
    deps: options.Deps = None,
    redact: options.Redact = None,
) -> None:
    """Serve the web viewer on 127.0.0.1, and print its address.

    With --tools, it asks their checks for results and their previews about undos.
    """
    server, kit = (
        require("ledger.adapters.ui.server", "ui"),
        Toolkit(tools, deps=deps, redact=redact),
    )
    setup = server.Setup(db, kit.load(), kit.flags(), options.db_option(context, db))
    server.serve(setup, port, by, read_only=read_only)
