"""A process's tools, by the names that the log knows them by."""

from ledger.errors import InvalidTool
from ledger.tool.declare import Tool


def register(tools: dict[str, Tool], tool: Tool) -> None:
    if not isinstance(tool, Tool):
        raise InvalidTool(f"{tool!r} is not a tool. Decorate it with @tool.")
    if tools.setdefault(tool.name, tool) is not tool:
        raise InvalidTool(
            f"Two different tools are named {tool.name!r}, and the log knows a tool by its name. "
            "Give one of them another name=."
        )
