"""`ledger ui`."""

from typing import Annotated

import typer

from ledger.adapters.cli.options import By, Db
from ledger.extras import require


def ui(
    db: Db,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, show_default=False, help="Default: any that is free."),
    ] = 0,
    by: By = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Take no decisions.")] = False,
) -> None:
    """Serve the web viewer on 127.0.0.1, and print its address."""
    require("ledger.adapters.ui.server", "ui").serve(db, port, by, read_only=read_only)
