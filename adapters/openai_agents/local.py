"""The SDK's other tools that act on this machine: shells, the patch editor and custom tools."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any, cast

from agents import ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool, ShellTool
from agents import Tool as AgentTool
from agents.editor import ApplyPatchOperation

from ledger import CallFailed, InvalidTool
from ledger.adapters.bridge import adopt
from ledger.adapters.bridge.calls import VERDICT_ERRORS, FrameworkCall
from ledger.adapters.bridge.conversation import Conversation
from ledger.adapters.openai_agents.tools import is_nested


def logged(conversation: Conversation, tool: AgentTool) -> AgentTool:
    """A copy that goes through the ledger. A hosted tool runs at the provider, out of reach."""

    async def call(
        id: str | None, args: dict[str, Any], function: Callable[..., Any], *given: Any
    ) -> Any:
        async def invoke() -> Any:
            value = function(*given)
            return await value if inspect.isawaitable(value) else value

        id = None if is_nested(conversation) else id
        answer = await conversation.call(FrameworkCall(declared, args, invoke), id)
        if answer.fresh:
            return answer.value
        if not answer.is_error:
            return answer.text
        if not isinstance(tool, LocalShellTool):
            raise CallFailed(answer.outcome) from answer.raised  # The SDK tells the model.
        # Whatever a local shell raises ends the run, so only its own errors may.
        error = answer.raised
        if error is None or isinstance(error, VERDICT_ERRORS):
            return answer.text
        raise error

    wrapped: Any = copy.copy(tool)
    match tool:
        case ShellTool(executor=run) if run is not None:
            wrapped.executor = lambda request: call(
                request.data.call_id, asdict(request.data.action), run, request
            )
        case LocalShellTool(executor=run_local):
            wrapped.executor = lambda request: call(
                request.data.call_id, request.data.action.to_dict(), run_local, request
            )
        case CustomTool(on_invoke_tool=on_invoke):
            wrapped.on_invoke_tool = lambda ctx, text: call(
                ctx.tool_call_id, {"input": text}, on_invoke, ctx, text
            )
        case ApplyPatchTool(editor=editor):
            # One call may hold several operations, so its id names none of them.
            wrapped.editor = SimpleNamespace(
                create_file=lambda op: call(None, _args(op), editor.create_file, op),
                update_file=lambda op: call(None, _args(op), editor.update_file, op),
                delete_file=lambda op: call(None, _args(op), editor.delete_file, op),
            )
        case ComputerTool():
            raise InvalidTool(
                "The ledger cannot log what a ComputerTool does. Give it to an agent of its own, "
                "and offer that with as_tool(), whose call is logged as one effect."
            )
        case _:
            return tool
    declared = adopt(conversation.ledger, tool.name)
    if declared.waits:
        raise InvalidTool(
            f"Only a function tool can be sent later. Declare {tool.name} without outbox= or "
            "approval=."
        )
    return cast(AgentTool, wrapped)


def _args(operation: ApplyPatchOperation) -> dict[str, Any]:
    return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
