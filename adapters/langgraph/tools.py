"""The ledger's tools as LangChain sees them, and LangChain's tools as the ledger does."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command
from pydantic import ValidationError

from ledger import Effect, InDoubt, Ledger, NotAllowed, NotApplied, Tool
from ledger.adapters import bridge


class StandIn(StructuredTool):
    """What a model is shown of a control, or of a ledger's own tool. The middleware runs those."""

    own: Any = None

    @classmethod
    def of(
        cls, name: str, description: str, schema: Mapping[str, Any], own: Tool | None = None
    ) -> "StandIn":
        def refuse(**_: Any) -> None:
            raise NotAllowed(
                f"{name} runs only through LedgerMiddleware. Give the ToolNode its "
                "wrap_tool_call and awrap_tool_call."
            )

        return cls(
            name=name, description=description, args_schema=dict(schema), func=refuse, own=own
        )


def schema_of(tool: BaseTool) -> dict[str, Any]:
    """The arguments that the model gives."""
    schema = tool.tool_call_schema
    is_open = isinstance(schema, dict) and schema.get("additionalProperties")
    return {"properties": tool.args, "additionalProperties": is_open}


def adopt(ledger: Ledger, tool: BaseTool, run: str | None = None) -> None:
    """Let the ledger send a call of this tool later, when no step of the graph is there for it."""

    def call_of(effect: Effect) -> dict[str, Any]:
        if errors := _errors(tool, effect.args):
            names = ", ".join(sorted({str(each[0]) for each in errors if each}))
            raise NotApplied(
                f"{tool.name} cannot be called from its logged arguments ({names}). If it needs "
                "the graph's state or runtime, declare it with send=."
            )
        return {"type": "tool_call", "name": tool.name, "args": effect.args, "id": effect.id}

    def send(effect: Effect) -> Any:
        return _delivered(tool.invoke(call_of(effect)))

    async def asend(effect: Effect) -> Any:
        return _delivered(await tool.ainvoke(call_of(effect)))

    bridge.adopt(ledger, tool.name, schema_of(tool))


def _delivered(reply: Any) -> Any:
    if failure := error_in(reply):
        raise InDoubt(failure.text)
    return result_of(reply)


def has_bad_arguments(tool: BaseTool, args: Mapping[str, Any]) -> bool:
    """Whether the model's arguments are such that the tool's code cannot have been entered."""
    return any(each and each[0] in tool.args for each in _errors(tool, args))


def _errors(tool: BaseTool, args: Mapping[str, Any]) -> list[tuple[int | str, ...]]:
    if validate := getattr(tool.args_schema, "model_validate", None):
        try:
            validate(args)
        except ValidationError as error:
            return [e["loc"] for e in error.errors() if e["loc"] != ("tool_call_id",)]
    return []


def messages_in(reply: Any) -> list[ToolMessage]:
    """A tool replies with a message, a `Command` that holds one, or a list of those."""
    if isinstance(reply, Command):
        return messages_in(reply.update)
    if isinstance(reply, dict):
        return messages_in(reply.get("messages"))
    if isinstance(reply, list):
        return [message for each in reply for message in messages_in(each)]
    return [reply] if isinstance(reply, ToolMessage) else []


def error_in(reply: Any) -> ToolMessage | None:
    return next((each for each in messages_in(reply)[-1:] if each.status == "error"), None)


def result_of(reply: Any) -> Any:
    """The result for the log and for hooks. LangChain has turned a dict or a list into JSON."""
    if not (messages := messages_in(reply)):
        return None
    content = messages[-1].content
    if isinstance(content, str) and content.startswith(("{", "[")):
        try:
            data = json.loads(content)
            if json.dumps(data, ensure_ascii=False, allow_nan=False) == content:
                return data
        except (ValueError, RecursionError):
            pass
    return content
