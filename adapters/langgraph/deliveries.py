"""Running a tool after its step is over, with the config, context and state of its own call."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

from ledger import Effect, InDoubt, NotApplied
from ledger.adapters.bridge import Declared
from ledger.adapters.bridge.senders import Send, Sender
from ledger.adapters.langgraph import internals, tools
from ledger.adapters.langgraph.ids import CallId
from ledger.adapters.langgraph.offload import caller_is_async
from ledger.adapters.langgraph.place import Place
from ledger.log.lifecycle import ON_ITS_WAY

Context = ToolRuntime[Any, Any]


def sender(tool: BaseTool, context: Context, *, is_async: bool) -> Send:
    def prepare(effect: Effect) -> tuple[ToolCall, RunnableConfig]:
        if problem := tools.bad_arguments(tool, effect.args):
            raise NotApplied(f"Bad arguments. {problem}")
        id, config = CallId.parse(effect.call_id).asked, internals.detached(context.config)
        call = ToolCall(type="tool_call", name=tool.name, args=effect.args, id=id)
        runtime = replace(context, config=config, tool_call_id=id, stream_writer=lambda _: None)
        return internals.with_injected(tool, call, runtime), config

    def send(effect: Effect) -> Any:
        return _result(tool.invoke(*prepare(effect)))

    async def asend(effect: Effect) -> Any:
        return _result(await tool.ainvoke(*prepare(effect)))

    return asend if is_async else send


def _result(reply: Any) -> Any:
    if failure := tools.error_in(reply):
        raise InDoubt(failure.text)
    return tools.result_of(reply)


def context_of(
    runtime: Runtime[Any], config: RunnableConfig, state: Any, offered: list[BaseTool]
) -> Context:
    """What a tool would be given, if it were called from the model's step."""
    return ToolRuntime(
        state=state,
        context=runtime.context,
        config=config,
        stream_writer=runtime.stream_writer,
        tool_call_id=None,
        store=runtime.store,
        tools=offered,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )


def resume(place: Place, context: Context) -> bool:
    """Give a resumed turn's context to its earlier calls, which lost theirs with their process.

    Returns whether one of them is due to be sent.
    """
    thread, is_due = place.thread, False
    offered = {each.name: each for each in context.tools if not isinstance(each, tools.StandIn)}
    for effect in list(thread.inherited) if place.own else ():
        made_at = thread.history.find(CallId.parse(effect.call_id).step)
        tool = thread.ledger.tools.get(effect.tool)
        if made_at is None or made_at.task != place.point.task:
            if made_at is None or made_at.saved.ns == place.point.saved.ns:
                thread.inherited.remove(effect)  # Its turn is over.
        elif isinstance(tool, Declared) and effect.tool in offered:
            thread.inherited.remove(effect)
            is_due |= effect.status in ON_ITS_WAY and not tool.senders.find(effect)
            send = sender(offered[effect.tool], context, is_async=caller_is_async())
            tool.senders.keep(effect, Sender(send))
    return is_due
