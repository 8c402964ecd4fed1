"""The capability, and the copy of it that follows one run of an agent."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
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
from pydantic_ai.messages import ModelRequest, SystemPromptPart, repair_messages
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from ledger import Ledger, NotAllowed, Run, Tool
from ledger.adapters.bridge.conversation import AskedCall, Conversation, conversation_for
from ledger.adapters.bridge.delegation import delegating
from ledger.adapters.bridge.observed import ObservedCall, log_observed
from ledger.adapters.bridge.options import (
    USUAL_CONTROLS,
    check_arguments,
    choose_controls,
    register_own,
)
from ledger.adapters.bridge.waiting import WAIT_SECONDS, check_wait
from ledger.adapters.pydantic_ai.history import MessageHistory
from ledger.adapters.pydantic_ai.hosted import hosted_calls
from ledger.adapters.pydantic_ai.toolset import CallArguments, LedgerToolset, as_data
from ledger.adapters.pydantic_ai.verdicts import Verdicts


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
        wait: Seconds for which a message waits for the one before it, before `RunBusy`.
    """

    def __init__(
        self,
        ledger: Ledger,
        run: str | Run | None = None,
        *,
        tools: Iterable[Tool] = (),
        controls: Iterable[str] = USUAL_CONTROLS,
        wait: float = WAIT_SECONDS,
    ) -> None:
        check_arguments(ledger, "" if run is None else run)
        self._tools, self._wait = register_own(ledger, tools), check_wait(wait)
        self._ledger, self._run, self._controls = ledger, run, choose_controls(controls)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        run = (ctx.conversation_id or "") if self._run is None else self._run
        conversation, is_outer = conversation_for(self._ledger, run, self._controls, self._wait)
        return (_LoggedCalls if is_outer else _LoggedRun)(conversation, self._tools)


class _LoggedCalls(_Innermost):
    """Logs one run's calls. This is all that an agent gets inside a tool of the same run."""

    def __init__(self, conversation: Conversation, tools: list[Tool]) -> None:
        self._conversation = conversation
        self._own = {each.name: each for each in tools}
        self._arguments = CallArguments()
        self._verdicts = Verdicts()
        self._hosted: dict[str, ObservedCall] = {}
        self._is_running = True

    # The run.

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            return await handler()
        except Exception as error:
            if self._verdicts.blocks(error):
                await self._block(error)
            raise
        finally:
            self._is_running = False
            with anyio.CancelScope(shield=True):
                await self._log_hosted()

    async def on_run_error(
        self, ctx: RunContext[Any], *, error: BaseException
    ) -> AgentRunResult[Any]:
        self._verdicts.run_failed()
        if self._verdicts.blocks(error):  # Another capability may yet make up a result.
            await self._block(error)
        raise error

    async def _block(self, error: BaseException) -> None:
        if self._conversation.is_open:
            await self._conversation.block(f"Its turn was blocked by {type(error).__name__}.")

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        # An output function may hand the conversation to another agent.
        with self._verdicts.judging_output(), delegating(self._conversation):
            return await handler(output)

    async def on_output_process_error(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, error: Exception
    ) -> Any:
        if output_context.has_function:
            self._verdicts.function_failed(error)
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        self._verdicts.replied()
        self._hosted.update(hosted_calls(response))  # A hook may yet reject the response.
        return response

    async def _log_hosted(self) -> None:
        conversation = self._conversation
        while self._hosted and conversation.is_open:
            call = self._hosted.pop(id := next(iter(self._hosted)))
            await log_observed(conversation.ledger, conversation.run, call, id)

    # The tools.

    def _offered(self) -> list[tuple[str, str, dict[str, Any]]]:
        return [(each.name, each.description, each.schema) for each in self._own.values()]

    def get_toolset(self) -> AbstractToolset[Any]:
        offered = self._offered()
        return FunctionToolset([AgentTool.from_schema(_refuse_renamed, *each) for each in offered])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> LedgerToolset:
        return LedgerToolset(
            toolset,
            self._conversation,
            self._own,
            self._arguments,
            self._before_call,
            lambda: self._is_running,
            steer=None,
        )

    async def _before_call(self, ctx: RunContext[Any]) -> None:
        await self._log_hosted()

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


class _LoggedRun(_LoggedCalls):
    """Also keeps the history, and offers the controls."""

    def __init__(self, conversation: Conversation, tools: list[Tool]) -> None:
        super().__init__(conversation, tools)
        self._history = MessageHistory(conversation)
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
            result = await super().wrap_run(ctx, handler=handler)
            if self._has_replied and not self._rewound:
                await self._history.save(result.all_messages())
                self._conversation.saved()
                await self._conversation.take_over_turn()
            return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            await self._conversation.aclose(error)

    async def on_run_error(
        self, ctx: RunContext[Any], *, error: BaseException
    ) -> AgentRunResult[Any]:
        # If another capability makes up a result, the work is still unfinished.
        self._has_replied = False
        return await super().on_run_error(ctx, error=error)

    # The history.

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode):
            await self._conversation.open()
            messages = await self._history.begin(ctx.messages)
            if self._conversation.was_erased:
                messages = await _with_system_prompt(ctx, messages)
            if (results := node.deferred_tool_results) is not None:
                deferred = {*results.approvals, *results.calls}
                messages = self._history.with_erased_results(messages, deferred)
            if node.user_prompt is not None:
                await self._conversation.prompted()
                if node.deferred_tool_results is None and not _is_answered(messages):
                    # Calls that a kill left unanswered are not made. A notice says what came of
                    # those that had begun.
                    messages = repair_messages(self._history.with_erased_results(messages))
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
        return await super().after_model_request(
            ctx, request_context=request_context, response=response
        )

    async def _save_reply(self, ctx: RunContext[Any]) -> None:
        """A streamed final reply has no node, so each of its parallel calls comes here too."""
        async with self._saving:
            reply = next(m for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
            if reply is not self._reply:
                await self._history.save(ctx.messages, with_edits=False)  # Another save follows.
                self._reply, self._has_replied = reply, True
                self._hosted.update(hosted_calls(reply))  # A kill may have come in between.
                await self._log_hosted()
            await self._conversation.take_over_turn()

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        if self._rewound:
            messages, self._rewound = await self._history.load(), False
        else:
            messages = await self._history.save_request(messages)
            self._conversation.saved()
        await self._conversation.take_over_turn()
        if isinstance(messages[-1], ModelResponse) and messages[-1].state == "suspended":
            return messages  # The provider is still in the middle of that turn.
        return await self._history.with_notice(messages)

    # The tools.

    def _offered(self) -> list[tuple[str, str, dict[str, Any]]]:
        controls = self._conversation.controls.values()
        return [(e.name, e.description(), e.parameters()) for e in controls] + super()._offered()

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> LedgerToolset:
        return replace(super().get_wrapper_toolset(toolset), steer=self._steer)

    async def _before_call(self, ctx: RunContext[Any]) -> None:
        await self._save_reply(ctx)

    async def _steer(self, call: AskedCall) -> str:
        result = await self._conversation.steer(call)
        if result.is_error:
            raise ToolFailed(result.text)
        self._rewound = self._rewound or result.report is not None
        return result.text


async def _with_system_prompt(
    ctx: RunContext[Any], messages: list[ModelMessage]
) -> list[ModelMessage]:
    """It shares a request with the first prompt, and the framework adds it to no later one."""
    parts = (part for each in messages for part in each.parts)
    if not (messages and ctx.agent) or any(isinstance(each, SystemPromptPart) for each in parts):
        return messages
    prompt = await ctx.agent.system_prompt_parts(
        deps=ctx.deps,
        model=ctx.model if isinstance(ctx.model, Model) else None,
        message_history=messages,
        prompt=ctx.prompt,
        usage=ctx.usage,
    )
    return [ModelRequest(prompt), *messages] if prompt else messages


def _is_answered(messages: list[ModelMessage]) -> bool:
    return all(isinstance(each, ModelResponse) and not each.tool_calls for each in messages[-1:])


def _refuse_renamed(**args: Any) -> None:
    """`LedgerToolset` answers these calls, unless something beneath it has renamed the tool."""
    raise NotAllowed("The tools of a LedgerCapability cannot be renamed or prefixed.")
