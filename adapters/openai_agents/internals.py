"""All that this adapter uses of the SDK beyond its public interface, checked on import."""

import inspect
import json
import weakref
from typing import Any

from ledger.extras import private_names, require

require("agents", "openai-agents")

with private_names("openai-agents", oldest="0.28", newest="0.30"):
    from agents import Agent, FunctionTool, Handoff, RunContextWrapper, ToolOriginType
    from agents.tool import (
        get_function_tool_origin,
        maybe_invoke_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.util._approvals import evaluate_function_tool_approval

    # Each of these raises if an attribute is gone, or a function no longer takes our arguments.
    _ = FunctionTool._mcp_server_ref, Handoff._agent_ref
    inspect.signature(get_function_tool_origin).bind("tool")
    inspect.signature(set_function_tool_failure_error_function).bind("tool", None)
    inspect.signature(evaluate_function_tool_approval).bind("tool", "context", "arguments", "id")
    inspect.signature(maybe_invoke_function_tool_failure_error_function).bind(
        function_tool=None, context=None, error=None
    )


def mcp_server_of(tool: FunctionTool) -> Any:
    """The SDK's object for the MCP server that serves this tool, or None."""
    return tool._mcp_server_ref and tool._mcp_server_ref()


def target_of(handoff: Handoff[Any, Any]) -> object:
    """The agent to which a handoff leads, if the SDK knows that in advance."""
    return handoff._agent_ref and handoff._agent_ref()


def set_target(handoff: Handoff[Any, Any], agent: Agent[Any]) -> None:
    handoff._agent_ref = weakref.ref(agent)


def is_agent_as_tool(tool: FunctionTool) -> bool:
    origin = get_function_tool_origin(tool)
    return origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL


def make_raise(tool: FunctionTool) -> FunctionTool:
    """Stop the SDK from turning this tool's exceptions into text."""
    return set_function_tool_failure_error_function(tool, None)


async def error_text(
    tool: FunctionTool, ctx: RunContextWrapper[Any], error: Exception
) -> str | None:
    """What the tool's error function tells the model, or None if the error is to be raised."""
    return await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=ctx, error=error
    )


def mark_as_not_output(ctx: RunContextWrapper[Any]) -> None:
    """The answer to this call is the ledger's text, which need not fit the tool's output type."""
    vars(ctx)["_function_tool_default_failure_handled"] = True


def is_bad_arguments(error: Exception, tool_name: str) -> bool:
    """Whether the SDK refused the arguments. Only the error's text says so."""
    return str(error).partition(":")[0] == f"Invalid JSON input for tool {tool_name}"


async def needs_approval(
    tool: FunctionTool, ctx: RunContextWrapper[Any], args: dict[str, Any], id: str
) -> bool:
    """Whether the SDK would ask a person. An outcome that is new to us counts as yes."""
    decision = await evaluate_function_tool_approval(tool, ctx, json.dumps(args), id)
    return decision.outcome != "invoke"
