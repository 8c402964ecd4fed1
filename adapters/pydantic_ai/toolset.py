"""The agent's tools, with each call sent through the ledger.

This is a toolset and not a tool hook, so that it lies beneath every hook. A call that a hook
refuses is never staged, and one that a hook changes is logged as it ran.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ToolReturn
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_jsonable_python

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, Status, Tool
from ledger.adapters.bridge import adopt
from ledger.adapters.bridge.calls import VERDICT_ERRORS, CallResult, FrameworkCall, provider_id
from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.bridge.delegation import delegations
from ledger.adapters.bridge.mcp_tools import note_server
from ledger.adapters.bridge.senders import ContextGone
from ledger.adapters.pydantic_ai.internals import original_of
from ledger.adapters.upstream.destination import server_at
from ledger.controls import Args
from ledger.log.lifecycle import MAY_STAND

_APPROVED = " approved"
"""An approved call has an id of its own, since whoever approves may change its arguments."""

_FRAMEWORKS_OWN = ("tool-search", "capability-load")
"""These kinds of tool change only what the agent is offered."""


@dataclass
class CallArguments:
    """Each call's arguments as the model gave them. Validation may add to them or mask them."""

    given: dict[str, Args] = field(default_factory=dict)
    validated: dict[str, Any] = field(default_factory=dict)

    def for_the_log(self, id: str, args: Mapping[str, Any]) -> Args:
        is_unchanged = id in self.given and self.validated.get(id) == as_data(args)
        return (self.given[id] or {}) if is_unchanged else as_data(args)


def as_data(args: Mapping[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = to_jsonable_python(args, bytes_mode="base64", fallback=repr)
    return data


@dataclass
class LedgerToolset(WrapperToolset[Any]):
    conversation: Conversation
    own: Mapping[str, Tool]
    arguments: CallArguments
    before_call: Callable[[RunContext[Any]], Awaitable[None]]
    is_running: Callable[[], bool]
    steer: Callable[[AskedCall], Awaitable[str]] | None
    """None for an agent inside another's tool, whose replies are not in the run."""

    def _is_the_agents(self, name: str, tool: ToolsetTool[Any]) -> bool:
        return not (
            name in self.own
            or (self.steer and name in self.conversation.controls)
            or tool.tool_def.tool_kind in _FRAMEWORKS_OWN
        )

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        ledger, run = self.conversation.ledger, self.conversation.run.name
        for name, tool in tools.items():
            if self._is_the_agents(name, tool):
                declared = adopt(ledger, name, tool.tool_def.parameters_json_schema)
                if self.steer:
                    self.conversation.offer(declared, partial(self._send, name, ctx, tool))
                note_server(declared, run, _server_of(tool))
        if self.steer:
            await self.conversation.tools_are_ready()
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        await self.before_call(ctx)
        id, conversation = ctx.tool_call_id or "", self.conversation
        invoke = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        if name in self.own:
            own = FrameworkCall(self.own[name], tool_args)
            return _pass_on(await conversation.call(own, self.steer and id))
        if self.steer and name in conversation.controls:
            return await self.steer(AskedCall(id, name, tool_args))
        if not self._is_the_agents(name, tool):
            return await invoke()

        declared, args = adopt(conversation.ledger, name), self.arguments.for_the_log(id, tool_args)
        if ctx.tool_call_approved:
            id += _APPROVED
        schema, pauses = tool.tool_def.parameters_json_schema, (ApprovalRequired,)
        send = partial(self._send, name, ctx, tool)
        call = FrameworkCall(
            declared, args, partial(_judged, invoke, ctx), schema, _result, pauses, send
        )
        answer = await conversation.call(
            call, self.steer and id, _server_of(tool), asked_as=ctx.tool_call_id
        )
        error = answer.raised
        if isinstance(error, _Paused):
            raise error.__cause__ or error
        if isinstance(error, _Unfinished) and isinstance(error.__cause__, Exception):
            error = error.__cause__
        if error is None or isinstance(error, VERDICT_ERRORS):
            return _pass_on(answer)
        if isinstance(error, ModelRetry | ToolFailed) and answer.outcome.status != Status.FAILED:
            # The model must hear that it may have worked.
            kind = ModelRetry if isinstance(error, ModelRetry) else ToolFailed
            raise kind(answer.text) from error
        await asyncio.to_thread(conversation.give_up_on_results, [id])
        raise error

    async def _send(
        self, name: str, ctx: RunContext[Any], tool: ToolsetTool[Any], effect: Effect
    ) -> Any:
        """Run a tool outside its call, as for a delivery from the outbox."""
        if self.is_running():
            return await _deliver(self.wrapped, name, ctx, tool, effect)
        # The agent's run is over, and has closed its toolsets.
        async with AsyncExitStack() as stack:
            try:
                toolset = await self.wrapped.for_run(ctx)
                await stack.enter_async_context(toolset)
                toolset = await toolset.for_run_step(ctx)
                tool = (await toolset.get_tools(ctx))[name]
            except Exception as error:
                raise ContextGone(
                    f"Its turn's toolsets do not give {name} now: {error!r}."
                ) from error
            return await _deliver(toolset, name, ctx, tool, effect)


class _Paused(PartlyApplied):
    """A subagent has acted, and then the tool has paused for approval."""


class _Unfinished(InDoubt):
    """The tool's work may go on, whatever `not_applied` says of the framework's exception."""


async def _judged(invoke: Callable[[], Awaitable[Any]], ctx: RunContext[Any]) -> Any:
    """Run a tool, and say what the framework's own exceptions prove."""
    requests, calls = ctx.usage.requests, ctx.usage.tool_calls
    try:
        return await invoke()
    except CallDeferred as deferred:
        raise _Unfinished("It has deferred its result.") from deferred
    except ModelRetry as retry:
        if isinstance(retry.__context__, TimeoutError):
            raise _Unfinished(retry.message) from retry
        raise
    except ApprovalRequired as pause:
        outcomes = delegations()[0].outcomes
        has_acted = any(each.effect and each.status in MAY_STAND for each in outcomes)
        # Of a subagent that has no capability, only the usage that it shares is known.
        has_called = ctx.usage.requests > requests and ctx.usage.tool_calls > calls
        if has_acted or (has_called and not outcomes):
            raise _Paused(reason="Its subagent acted, and then paused for approval.") from pause
        raise


def _server_of(tool: ToolsetTool[Any]) -> str | None:
    """The destination of a tool of an `MCPToolset`, whose library may not be installed."""
    leaves: list[Any] = []
    original_of(tool).toolset.apply(leaves.append)
    client = getattr(leaves[0], "client", None) if len(leaves) == 1 else None
    return server_at(getattr(client, "transport", None))


async def _deliver(
    toolset: AbstractToolset[Any],
    name: str,
    ctx: RunContext[Any],
    tool: ToolsetTool[Any],
    effect: Effect,
) -> Any:
    try:
        args = tool.args_validator.validate_json(
            json.dumps(effect.args), context=ctx.validation_context
        )
    except ValidationError as error:
        raise NotApplied(f"Its arguments no longer fit the tool. {error}") from error
    id = provider_id(effect)
    ctx = replace(
        ctx,
        tool_name=name,
        tool_call_id=id.removesuffix(_APPROVED),
        tool_call_approved=id.endswith(_APPROVED),
    )
    try:
        return _result(await _judged(partial(toolset.call_tool, name, args, ctx, tool), ctx))
    except ApprovalRequired as error:
        raise NotApplied(
            "It asked for approval as it was being sent. Give the tool requires_approval=True, "
            "or declare it with approval=."
        ) from error


def _result(value: Any) -> Any:
    return value.return_value if isinstance(value, ToolReturn) else value


def _pass_on(answer: CallResult) -> Any:
    if answer.fresh:
        return answer.value
    if answer.is_error:
        raise ToolFailed(answer.text)
    outcome = answer.outcome
    has_result = outcome.status == Status.APPLIED and outcome.result is not None
    return outcome.result if has_result else answer.text
