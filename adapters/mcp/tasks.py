"""Keeping MCP's tasks out of a connection. One would be logged as done when only accepted."""

from ledger.adapters.mcp.wire import Json, object_at, without

_EXTENSION = "io.modelcontextprotocol/tasks"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


def capabilities_without_tasks(can: Json) -> Json:
    if _EXTENSION in (extensions := object_at(can, "extensions")):
        can = can | {"extensions": without(extensions, _EXTENSION)}
    return without(can, "tasks")


def params_without_tasks(params: Json) -> Json:
    """A host asks for one with `task`, or from 2026-07-28 allows one by its capabilities."""
    if can := object_at(meta := object_at(params, "_meta"), _CAPABILITIES):
        params = params | {"_meta": meta | {_CAPABILITIES: capabilities_without_tasks(can)}}
    return without(params, "task")
