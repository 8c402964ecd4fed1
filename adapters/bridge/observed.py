"""Calls that the model's provider made itself, such as those of a hosted MCP server.

Nothing could stage or refuse them. They are logged once the reply shows them, so that the audit
has them, and a backtrack undoes or flags them.
"""

import logging
from contextlib import suppress
from typing import Any, NamedTuple

from ledger import BadArguments, InDoubt, Ledger, Run, Status
from ledger.adapters.bridge.declared import OBSERVED, adopt
from ledger.controls import Args

logger = logging.getLogger("ledger")


class ObservedCall(NamedTuple):
    """With an `error`, the provider does not say that it worked, which leaves a doubt."""

    server: str
    tool: str
    args: Args
    result: Any
    error: str | None


async def log_observed(ledger: Ledger, run: Run, call: ObservedCall, id: str | None) -> None:
    async def report() -> Any:
        if call.error is not None:
            raise InDoubt(call.error)
        return call.result

    tool = adopt(ledger, f"{OBSERVED}{call.server}/{call.tool}")
    args: Args = {"arguments": str(call.args)}
    with suppress(BadArguments):
        args = tool.validate(call.args or {}).values
    outcome = await run.acall(tool, args, call_id=id, handler=report)
    if outcome.status in (Status.REFUSED, Status.FAILED) and not tool.read_only:
        logger.warning("The provider called %s, which could not be logged. %s", tool.name, outcome)
