"""The ledger's tools as LangChain sees them, and LangChain's tools as the ledger does."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command
from pydantic import ValidationError

from ledger import Ledger, NotAllowed, Tool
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


def adopt(ledger: Ledger, tool: BaseTool) -> None:
    bridge.adopt(ledger, tool.name, schema_of(tool))


def bad_arguments(tool: BaseTool, args: Mapping[str, Any]) -> str:
    """What is wrong with the model's arguments, if the tool's code cannot be entered with them."""
    if validate := getattr(tool.args_schema, "model_validate", None):
        try:
            validate(args)
        except ValidationError as error:
            wrong = (each for each in error.errors() if each["loc"] and each["loc"][0] in tool.args)
            return " ".join(f"{each['loc'][0]}: {each['msg']}." for each in wrong)
    return ""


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
