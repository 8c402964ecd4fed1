"""Function tools, with each attempt logged before the tool runs."""

import asyncio
import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper, ToolTimeoutError
from agents.tool_context import ToolContext

from ledger import Effect, NotApplied, Outcome, Status, Tool
from ledger.adapters.bridge import adopt
from ledger.adapters.bridge.calls import VERDICT_ERRORS, FrameworkCall, provider_id
from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.bridge.mcp_tools import note_server
from ledger.adapters.bridge.senders import ContextGone
from ledger.adapters.openai_agents import internals
from ledger.adapters.openai_agents.guardrails import OnBlock, watched
from ledger.adapters.openai_agents.mcp import is_disconnected, server_of, unless_error
from ledger.controls import ControlCall

_WITHHELD = "[not logged here, because the tool has output guardrails]"


class _BadArguments(NotApplied):
    """The SDK refused the arguments, so it never entered the tool's function."""


def is_nested(conversation: Conversation) -> bool:
    """Whether this is an agent inside one of the run's tools, with a conversation of its own."""
    return conversation.delegation is not None


def logged(
    conversation: Conversation,
    tool: FunctionTool,
    context: RunContextWrapper[Any],
    on_block: OnBlock,
) -> FunctionTool:
    """A copy of the tool that goes through the ledger. `context` is that of the current turn."""
    # By default the SDK turns an exception into text, which the ledger would take for success.
    raising = internals.make_raise(copy.copy(tool))
    schema = tool.params_json_schema
    is_agent = internals.is_agent_as_tool(tool)

    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        # Around the ledger's call, a timeout would be a cancellation, which lets a write finish.
        limit = asyncio.timeout(tool.timeout_seconds)
        try:
            async with limit:
                return await unless_error(tool, raising.on_invoke_tool(ctx, arguments))
        except TimeoutError as error:
            if limit.expired():
                raise ToolTimeoutError(ctx.tool_name, tool.timeout_seconds or 0) from error
            raise
        except ModelBehaviorError as error:
            if internals.is_bad_arguments(error, ctx.tool_name):
                raise _BadArguments(str(error)) from error
            raise

    async def send(turn: RunContextWrapper[Any], effect: Effect) -> Any:
        if is_disconnected(tool):
            raise ContextGone("The MCP server of its turn is no longer connected.")
        arguments = json.dumps(effect.args)
        id = provider_id(effect) or effect.id
        if isinstance(turn, ToolContext):
            ctx = copy.copy(turn)
        else:
            ctx = ToolContext(
                turn.context,
                turn.usage,
                tool_name=tool.name,
                tool_call_id=id,
                tool_arguments=arguments,
            )
        return keep(await invoke(ctx, arguments))

    def keep(result: Any) -> Any:
        """The result to log. Output guardrails have not seen it yet, and a notice may quote it."""
        return _WITHHELD if tool.tool_output_guardrails and not declared.undoable else result

    name, run = tool.qualified_name, conversation.run.name
    declared = adopt(conversation.ledger, name, schema)
    conversation.offer(declared, partial(send, context))
    note_server(declared, run, server := server_of(tool))

    async def on_invoke_tool(ctx: ToolContext[Any], arguments: str) -> Any:
        # An agent that paused for approval is invoked again under the same id, and must go on.
        id = None if is_agent or is_nested(conversation) else ctx.tool_call_id
        running = partial(invoke, ctx, arguments)
        call = FrameworkCall(
            declared, arguments or None, running, schema, keep, send=partial(send, ctx)
        )
        answer = await conversation.call(call, id, server, asked_as=ctx.tool_call_id)
        error = answer.raised
        if isinstance(error, _BadArguments):
            error = cast(Exception, error.__cause__)
        if answer.fresh:
            return answer.value
        if error is None or isinstance(error, VERDICT_ERRORS):
            internals.mark_as_not_output(ctx)
            return answer.text
        if isinstance(error, ToolTimeoutError) and error.tool_name == ctx.tool_name:
            text = await _timeout_text(tool, ctx, error)
        else:
            text = await internals.error_text(tool, ctx, error)
        if text is None:
            raise error
        # The exception's own words are left to the tool's error function, which may hide them.
        status = answer.outcome.status
        if status == Status.FAILED:
            return text
        internals.mark_as_not_output(ctx)
        return f"{text}\n{Outcome(status)}"

    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool, wrapped.timeout_seconds = on_invoke_tool, None
    wrapped.tool_input_guardrails = watched(tool.tool_input_guardrails, on_block)
    wrapped.tool_output_guardrails = watched(tool.tool_output_guardrails, on_block)
    if callable(tool.needs_approval):
        # The SDK also asks a person if validation would change what the rule saw, but it can
        # tell that only of the original tool.
        wrapped.needs_approval = partial(internals.needs_approval, tool)
    return wrapped


async def _timeout_text(
    tool: FunctionTool, ctx: ToolContext[Any], error: ToolTimeoutError
) -> str | None:
    """What the tool's settings tell the model of a timeout, or None if it is to be raised."""
    if tool.timeout_behavior == "raise_exception":
        return None
    if tool.timeout_error_function is None:
        internals.mark_as_not_output(ctx)
        return str(error)
    text = tool.timeout_error_function(ctx, error)
    return await text if inspect.isawaitable(text) else text


def offered(conversation: Conversation, tool: Tool) -> FunctionTool:
    """One of a ledger's own tools, for the model."""

    async def on_invoke_tool(ctx: ToolContext[Any], arguments: str) -> str:
        id = None if is_nested(conversation) else ctx.tool_call_id
        return (await conversation.call(FrameworkCall(tool, arguments or None), id)).text

    return FunctionTool(
        tool.name, tool.description, tool.schema, on_invoke_tool, strict_json_schema=False
    )


def control(kind: type[ControlCall], steer: Callable[[AskedCall], Awaitable[str]]) -> FunctionTool:
    async def on_invoke_tool(ctx: ToolContext[Any], arguments: str) -> str:
        return await steer(AskedCall(ctx.tool_call_id, kind.name, arguments))

    return FunctionTool(kind.name, kind.description(), kind.parameters(), on_invoke_tool)
