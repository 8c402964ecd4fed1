"""The capability, and the copy of it that follows one run of an agent."""

import asyncio
from collections.abc import Iterable
from typing import Any

import anyio
from pydantic_ai import (
    AgentRunResult,
    CallToolsNode,
    ModelMessage,
    ModelResponse,
    RunContext,
    ToolCallPart,
    UserPromptNode,
)
from pydantic_ai import Tool as AgentTool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import repair_messages
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from ledger import Ledger, NotAllowed, Run, Tool
from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.bridge.options import (
    USUAL_CONTROLS,
    check_arguments,
    choose_controls,
    register_own,
)
from ledger.adapters.pydantic_ai.history import MessageHistory
from ledger.adapters.pydantic_ai.toolset import CallArguments, LedgerToolset, as_data


class _Innermost(AbstractCapability[Any]):
    """Runs after all other capabilities, so that the log has what the model was really sent."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None


class LedgerCapability(_Innermost):
    """Keeps an agent's history and tool calls in a ledger, and lets its model backtrack.

    The log supplies the history, so an agent that is run without a prompt resumes. Nothing
    staged is sent until the run is committed.

    Args:
        run: A run's name, or an open `Run`. The default is the agent's `conversation_id`.
        tools: A ledger's own tools to offer beside the agent's, such as a `Workspace`'s.
        controls: Which of "checkpoint", "backtrack" and "commit" the model is offered.
    """

    def __init__(
        self,
        ledger: Ledger,
        run: str | Run | None = None,
        *,
        tools: Iterable[Tool] = (),
        controls: Iterable[str] = USUAL_CONTROLS,
    ) -> None:
        check_arguments(ledger, "" if run is None else run)
        self._tools = register_own(ledger, tools)
        self._ledger, self._run, self._controls = ledger, run, choose_controls(controls)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        run = (ctx.conversation_id or "") if self._run is None else self._run
        return _RunCapability(Conversation(self._ledger, run, self._controls), self._tools)


class _RunCapability(_Innermost):
    def __init__(self, conversation: Conversation, tools: list[Tool]) -> None:
        self._conversation, self._history = conversation, MessageHistory(conversation)
        self._own = {each.name: each for each in tools}
        self._arguments = CallArguments()
        self._saving = asyncio.Lock()
        self._reply: ModelResponse | None = None
        self._has_replied = False
        self._rewound = False
        """True while the framework still holds an abandoned branch, which must not be logged."""

    # The run.

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        error: BaseException | None = None
        try:
            result = await handler()
            if self._has_replied and not self._rewound:
                await self._history.save(result.all_messages())
                self._conversation.saved()
                await self._conversation.take_over_turn()
            return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.to_thread(self._conversation.close, error)

    async def on_run_error(
        self, ctx: RunContext[Any], *, error: BaseException
    ) -> AgentRunResult[Any]:
        # If another capability makes up a result, the work is still unfinished.
        self._has_replied = False
        raise error

    # The history.

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode):
            await self._conversation.open()
            messages = await self._history.begin(ctx.messages)
            if node.deferred_tool_results is not None:
                messages = self._history.ready_for(messages, node.deferred_tool_results)
            if node.user_prompt is not None:
                await self._conversation.prompted()
                if node.deferred_tool_results is None:
                    # Calls that a kill left unanswered are not made. A notice says what came of
                    # those that had begun.
                    messages = repair_messages(messages)
            ctx.messages[:] = messages
        elif isinstance(node, CallToolsNode):
            await self._save_reply(ctx)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(node, UserPromptNode):
            self._history.tidied(ctx.messages)
        return result

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        self._has_replied = True
        return response

    async def _save_reply(self, ctx: RunContext[Any]) -> None:
        """A streamed final reply has no node, so each of its parallel calls comes here too."""
        async with self._saving:
            reply = next(m for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
            if reply is not self._reply:
                await self._history.save(ctx.messages)
                self._reply, self._has_replied = reply, True
            await self._conversation.take_over_turn()

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        if self._rewound:
            messages, self._rewound = await self._history.load(), False
        else:
            messages = self._history.without_old_notices(messages)
            await self._history.save(messages)
            self._conversation.saved()
        await self._conversation.take_over_turn()
        if isinstance(messages[-1], ModelResponse) and messages[-1].state == "suspended":
            return messages  # The provider is still in the middle of that turn.
        return await self._history.with_notice(messages)

    # The tools.

    def get_toolset(self) -> AbstractToolset[Any]:
        controls = self._conversation.controls.values()
        offered = [(each.name, each.description(), each.parameters()) for each in controls]
        offered += [(each.name, each.description, each.schema) for each in self._own.values()]
        return FunctionToolset([AgentTool.from_schema(_refuse_renamed, *each) for each in offered])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return LedgerToolset(
            toolset, self._conversation, self._own, self._arguments, self._save_reply, self._steer
        )

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any
    ) -> Any:
        self._arguments.given[call.tool_call_id] = args
        return args

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any
    ) -> Any:
        self._arguments.validated[call.tool_call_id] = as_data(args)
        return args

    async def _steer(self, call: AskedCall) -> str:
        result = await self._conversation.steer(call)
        if result.is_error:
            raise ToolFailed(result.text)
        self._rewound = self._rewound or result.report is not None
        return result.text


def _refuse_renamed(**args: Any) -> None:
    """`LedgerToolset` answers these calls, unless something beneath it has renamed the tool."""
    raise NotAllowed("The tools of a LedgerCapability cannot be renamed or prefixed.")
