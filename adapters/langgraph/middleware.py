"""`LedgerMiddleware`: an agent's tool calls, through its thread's run."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from ledger import CallMismatch, InvalidTool, InvalidValue, NotAllowed, Tool
from ledger.adapters.bridge import Declared
from ledger.adapters.bridge.options import USUAL_CONTROLS, choose_controls, name_clash
from ledger.adapters.langgraph import deliveries, hosted, pauses
from ledger.adapters.langgraph.calls import GraphCall, ToolReply, message_for, messages_of
from ledger.adapters.langgraph.internals import leads_to_another_middleware
from ledger.adapters.langgraph.offload import in_thread, on_callers_loop
from ledger.adapters.langgraph.place import enter_node
from ledger.adapters.langgraph.saver import LedgerSaver, thread_of
from ledger.adapters.langgraph.steering import Steering
from ledger.adapters.langgraph.threads import Thread
from ledger.adapters.langgraph.tools import StandIn, adopt
from ledger.controls import asteer, steer


class LedgerMiddleware(AgentMiddleware[Any, Any]):
    """Logs each tool call, and gives the model its controls and the ledger's notices.

    It goes last in `create_agent(middleware=...)`, so that it sees calls as they are really made.
    A `ToolNode` takes its `tools`, `wrap_tool_call` and `awrap_tool_call`, and `before_model` is
    then a node on each way into the model.

    Args:
        saver: The graph's checkpointer.
        tools: Tools to add to the agent: a ledger's own, or LangChain's.
        controls: Which of "checkpoint", "backtrack" and "commit" the model is offered.
    """

    def __init__(
        self,
        saver: LedgerSaver,
        *,
        tools: Iterable[Tool | BaseTool] = (),
        controls: Iterable[str] = USUAL_CONTROLS,
    ) -> None:
        if not isinstance(saver, LedgerSaver):
            raise InvalidValue(f"LedgerMiddleware takes the graph's LedgerSaver, not {saver!r}.")
        self._saver = saver
        self._controls = choose_controls(controls)
        offered = self._controls.values()
        self.tools = [
            *map(self._offer, tools),
            *(StandIn.of(each.name, each.description(), each.parameters()) for each in offered),
        ]

    def _offer(self, tool: Tool | BaseTool) -> BaseTool:
        if isinstance(tool, BaseTool):
            adopt(self._saver.ledger, tool)
            return tool
        if not isinstance(tool, Tool) or isinstance(tool, Declared):
            raise InvalidTool(
                f"{tool!r} is not a tool to offer. Pass a LangChain tool or one made with the "
                "ledger's @tool. Declarations go in Ledger(tools=...)."
            )
        self._saver.ledger.register(tool)
        return StandIn.of(tool.name, tool.description, tool.schema, tool)

    def _adopt(self, thread: Thread, tools: Iterable[object]) -> None:
        for each in tools:
            if isinstance(each, StandIn) or not isinstance(each, BaseTool):
                continue
            if each.name in self._controls:
                raise name_clash(each.name)
            if thread.adopted.get(each.name) is not each:
                adopt(thread.ledger, each)
                thread.adopted[each.name] = each

    # The model's turn.

    def before_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        with enter_node(self._saver, get_config(), runtime.execution_info) as place:
            steering = Steering(place, messages_of(state))
            if "backtrack" in self._controls:
                steering.set_start_checkpoint()
            return {"messages": update} if (update := steering.update()) else None

    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await in_thread(self.before_model, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self._saver._threads.using(thread_of(get_config())) as thread:
            self._adopt(thread, request.tools)
            self._resume_at_model(thread, request)
            response = handler(
                self._with_recap(request) if _may_lack_calls(thread, request) else request
            )
            if found := hosted.calls_in(response.result):
                self._log_hosted(request, found)
            return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._saver._threads.using(thread_of(get_config())) as thread:
            self._adopt(thread, request.tools)
            if thread.may_have_inherited:
                await in_thread(self._resume_at_model, thread, request)
            if _may_lack_calls(thread, request):
                request = await in_thread(self._with_recap, request)
            response = await handler(request)
            if found := hosted.calls_in(response.result):
                await in_thread(self._log_hosted, request, found)
            return response

    def _log_hosted(self, request: ModelRequest[Any], found: list[hosted.Found]) -> None:
        with enter_node(self._saver, get_config(), request.runtime.execution_info) as place:
            pass  # The calls run the application's hooks, so the thread must not stay locked.
        hosted.log(place, found)

    def _resume_at_model(self, thread: Thread, request: ModelRequest[Any]) -> None:
        if thread.may_have_inherited:
            tools = [each for each in request.tools if isinstance(each, BaseTool)]
            context = deliveries.context_of(request.runtime, get_config(), request.state, tools)
            self._resume(thread, context)

    def _resume(self, thread: Thread, context: deliveries.Context) -> None:
        with enter_node(self._saver, context.config, context.execution_info) as place:
            is_due, run = deliveries.resume(place, context), thread.run
        if is_due:  # This runs the agent's tools, so the thread must not be locked.
            on_callers_loop(run.recover, run.arecover, insist=False)

    def _with_recap(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        with enter_node(self._saver, get_config(), request.runtime.execution_info) as place:
            messages = Steering(place, request.messages).to_send()
        return request if messages == request.messages else request.override(messages=messages)

    # The tools' turn.

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolReply]
    ) -> ToolReply:
        _check_is_last(handler)
        if request.tool is None:  # LangGraph tells the model which tools there are.
            return handler(request)
        with self._saver._threads.using(thread_of(request.runtime.config)) as thread:
            if not isinstance(call := self._begin(thread, request), GraphCall):
                return call

            def invoke() -> Any:
                with call.entering():
                    call.reply = handler(request)
                return call.keep()

            send = deliveries.sender(request.tool, request.runtime, is_async=False)
            with call.holding_the_turn():
                while True:
                    try:
                        answer = call.using(invoke, send).make(
                            call.run, call.id, call.place_in_reply
                        )
                    except CallMismatch:
                        call.take_next_id()
                    else:
                        if not (paused := pauses.earlier_pause(answer)):
                            return call.conclude(answer)
                        call.go_on_from(paused)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolReply]]
    ) -> ToolReply:
        _check_is_last(handler)
        if request.tool is None:
            return await handler(request)
        with self._saver._threads.using(thread_of(request.runtime.config)) as thread:
            if not isinstance(call := await in_thread(self._begin, thread, request), GraphCall):
                return call

            async def invoke() -> Any:
                with call.entering():
                    call.reply = await handler(request)
                return await in_thread(call.keep)

            send = deliveries.sender(request.tool, request.runtime, is_async=True)
            with call.holding_the_turn():
                while True:
                    try:
                        answer = await call.using(invoke, send).amake(
                            call.run, call.id, call.place_in_reply
                        )
                    except CallMismatch:
                        call.take_next_id()
                    else:
                        if not (paused := pauses.earlier_pause(answer)):
                            return await in_thread(call.conclude, answer)
                        await in_thread(call.go_on_from, paused)

    def _begin(self, thread: Thread, request: ToolCallRequest) -> GraphCall | ToolMessage:
        """Get a call ready, or carry it out if it is a control."""
        runtime, tool, asked = request.runtime, request.tool, request.tool_call
        assert tool is not None
        self._adopt(thread, [*runtime.tools, tool])
        if thread.may_have_inherited:
            self._resume(thread, runtime)
        with enter_node(self._saver, runtime.config, runtime.execution_info) as place:
            steering = Steering(place, messages := messages_of(request.state))
            if "checkpoint" in self._controls:
                steering.set_checkpoints_of_turn(asked)
            if not isinstance(tool, StandIn) or tool.own:
                return GraphCall(place, asked, tool, messages)
            result, run = steering.steer(asked), thread.run
        if result is None:  # A commit runs the agent's tools, so the thread must not be locked.
            result = on_callers_loop(steer, asteer, run, tool.name, asked["args"])
        return message_for(asked, result.text, is_error=result.is_error)


def _may_lack_calls(thread: Thread, request: ModelRequest[Any]) -> bool:
    """An erasure or an earlier middleware may have taken messages since `before_model` ran."""
    sent = {each.id for each in request.messages}
    return thread.history.has_gaps or any(e.id not in sent for e in messages_of(request.state))


def _check_is_last(handler: object) -> None:
    if leads_to_another_middleware(handler):
        raise NotAllowed(
            "A middleware after LedgerMiddleware could repeat, change or skip a call without the "
            "log knowing. Put LedgerMiddleware last in create_agent(middleware=...)."
        )
