"""`ledger mcp`."""

import asyncio
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ledger.adapters.cli.options import Db, Redact, load_optional


def mcp(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- SERVER COMMAND...", help="What starts the stdio server."),
    ],
    db: Db,
    run: Annotated[str, typer.Option(help="The run to create or resume.")],
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A TOML file, or filesystem, memory or git."),
    ] = None,
    redact: Redact = None,
    destination: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The server's name in the log. Default: from its command."
        ),
    ] = None,
) -> None:
    """Stand in front of an MCP server: log its calls, and let the model backtrack.

    With no input (< /dev/null), check the policy, recover the run and list the tools.
    """
    # The SDK is an extra, and would slow every other command.
    from ledger.adapters.mcp.policy import ServerPolicy
    from ledger.adapters.mcp.stdio import serve

    with redirect_stdout(sys.stderr):  # What a module prints must not reach the host.
        function = load_optional(redact)
    asyncio.run(serve(db, run, ServerPolicy(policy), command, function, destination))
