"""An MCP tool's server, and its error results.

An error result says nothing of what the server did, so it leaves a doubt. The SDK passes one on
like any other result. Only a server's `custom_data_extractor` is told.
"""

from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from agents import FunctionTool
from agents.mcp import MCPToolCustomDataContext

from ledger import InDoubt
from ledger.adapters.openai_agents.internals import mcp_server_of
from ledger.adapters.upstream.destination import server_at

_ERRORS = ContextVar[list[bool]]("ledger_mcp_errors")


class _ErrorRecorder:
    """Records whether a result is an error, then calls the server's own extractor."""

    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __call__(self, result: MCPToolCustomDataContext) -> Any:
        _ERRORS.get([]).append(bool(result.is_error))
        return self._theirs and self._theirs(result)


def server_of(tool: FunctionTool) -> str | None:
    """The destination of a function tool that an MCP server serves."""
    return server_at(getattr(mcp_server_of(tool), "params", None))


def is_disconnected(tool: FunctionTool) -> bool:
    """Whether the tool is an MCP server's, and the connection to that has been closed."""
    return getattr(mcp_server_of(tool), "session", True) is None


async def unless_error(tool: FunctionTool, call: Awaitable[Any]) -> Any:
    """The result of a call of any function tool. Raises if it is an MCP server's error."""
    server = mcp_server_of(tool)
    if server is None:
        return await call
    if not isinstance(theirs := getattr(server, "custom_data_extractor", None), _ErrorRecorder):
        server.custom_data_extractor = _ErrorRecorder(theirs)
    errors: list[bool] = []
    token = _ERRORS.set(errors)
    try:
        output = await call
    finally:
        _ERRORS.reset(token)
    if any(errors):
        blocks = output if isinstance(output, list) else [output]
        text = "\n".join(each["text"] for each in blocks if "text" in each)
        raise InDoubt(text or "The server reported an error.")
    return output
