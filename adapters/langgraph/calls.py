"""One call of a LangChain tool, with its result translated for the ledger and back again."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command

from ledger import Effect, InDoubt, NotApplied, Outcome, Status
from ledger.adapters.bridge import Declared, current_effect
from ledger.adapters.bridge.calls import VERDICT_ERRORS, CallResult, FrameworkCall
from ledger.adapters.bridge.replies import Asked, PlaceInReply
from ledger.adapters.bridge.senders import Send
from ledger.adapters.langgraph import ids, pauses, tools
from ledger.adapters.langgraph.events import ToolReturned
from ledger.adapters.langgraph.ids import CallId
from ledger.adapters.langgraph.place import Place
from ledger.adapters.langgraph.threads import Thread
from ledger.adapters.langgraph.values import ERASED, ValueBatch

ToolReply = ToolMessage | Command[Any]


class _Listener(BaseCallbackHandler):
    """Sees a tool's exception before `handle_tool_errors` makes text of it, and its subgraphs."""

    run_inline = True

    def __init__(self, call: str | None) -> None:
        self.call = call
        self.error: BaseException | None = None
        self.finished: list[str] = []
        """The nodes that have finished inside the tool, and may have acted."""
        self._nodes: dict[UUID, str] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in details.get("tags") or ())
        if is_node and pauses.may_act(name := details.get("name") or ""):
            self._nodes[run_id] = name

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        if (name := self._nodes.pop(run_id, None)) and name not in self.finished:
            self.finished.append(name)

    def on_tool_error(self, error: BaseException, **details: Any) -> None:
        if details.get("tool_call_id") == self.call:
            self.error = error


_LISTENER = ContextVar[BaseCallbackHandler | None]("ledger_langgraph_errors", default=None)
register_configure_hook(_LISTENER, inheritable=True)


def messages_of(state: Any) -> list[AnyMessage]:
    if isinstance(state, list):
        return state
    return state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", [])


def asked_in(messages: list[AnyMessage], call: ToolCall) -> tuple[int, AIMessage | None]:
    """The model's reply that made this call, after its index. It is None if no reply did."""
    for index in reversed(range(len(messages))):
        if isinstance(reply := messages[index], AIMessage):
            return index, reply if any(e["id"] == call["id"] for e in reply.tool_calls) else None
    return 0, None


def ids_of(place: Place, reply: AnyMessage | None, call: ToolCall) -> tuple[CallId, str]:
    """A call's id, which is the same after any resume, and the one that format 1 gave it."""
    step, node = place.point.step, place.node
    return ids.of(step, node, reply, call, own=place.own), ids.of_format_1(step, node, reply, call)


def _made_before(thread: Thread, id: CallId, old: str) -> str | None:
    """The id under which this very call has its effect already, where that is not `id`."""

    def is_same(logged: str | None) -> bool:
        if logged == old or not thread.history.has_gaps:
            return logged == old
        # After an erasure, the reply that asked may be gone, or the node may be rerunning an
        # earlier reply. So the id cannot be compared whole.
        other = CallId.parse(logged)
        is_alike = (other.maker, other.asked) == (id.maker, id.asked)
        return is_alike and (other.reply == id.reply if id.reply else other.step == id.step)

    found = [effect for effect, (logged, _) in thread.made.items() if is_same(logged)]
    effects = (thread.ledger.effect(each) for each in reversed(found))
    return next((each.call_id for each in effects if not each.abandoned), None)


def message_for(call: ToolCall, text: str, *, is_error: bool = False) -> ToolMessage:
    status = "error" if is_error else "success"
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


class GraphCall:
    def __init__(
        self, place: Place, call: ToolCall, graph_tool: BaseTool, messages: list[AnyMessage]
    ) -> None:
        self.place, self.call, self._graph_tool = place, call, graph_tool
        self.run, self.tool = place.thread.run, place.thread.ledger.tools[graph_tool.name]
        _, reply = asked_in(messages, call)
        self._id, old = ids_of(place, reply, call)
        before = takewhile(lambda each: each["id"] != call["id"], reply.tool_calls if reply else ())
        earlier = [Asked(str(ids_of(place, reply, each)[0]), each["name"]) for each in before]
        name = f"{self._id.step} {reply and reply.id}"
        self.place_in_reply = PlaceInReply(self.run, name, str(self._id), earlier)
        self.id = _made_before(place.thread, self._id, old) or str(self._id)
        self.reply: Any = None
        self._is_handled = False
        self._paused_after: list[str] = []

    def take_next_id(self) -> None:
        """This id is used up: by other arguments, which a person has edited, or by a pause."""
        if self.id == str(self._id):
            self._id = self._id._replace(edits=self._id.edits + 1)
        self.id = str(self._id)

    def go_on_from(self, paused: Effect) -> None:
        """The rest of a call that was paused part way is a call of its own."""
        self.run.hand_over(paused)
        self.take_next_id()

    def using(self, invoke: Callable[[], Any], send: Send) -> FrameworkCall:
        """The call to make. A tool's own interrupt is not applied, as LangGraph reruns the tool."""
        ours = invoke if isinstance(self.tool, Declared) else None
        args, schema = self.call["args"], tools.schema_of(self._graph_tool)
        return FrameworkCall(self.tool, args, ours, schema, not_applied=(GraphBubbleUp,), send=send)

    def holding_the_turn(self) -> AbstractContextManager[None]:
        return nullcontext() if self.tool.read_only else self.place.thread.turns.writing()

    @contextmanager
    def entering(self) -> Iterator[None]:
        """Surrounds the framework's handler, whose reply goes in `reply`. Raises if that failed."""
        self.reply, self._is_handled = None, False
        token = _LISTENER.set(listener := _Listener(self.call["id"]))
        try:
            yield
        except ParentCommand as handoff:  # It has finished, and says where the graph goes next.
            self.reply = handoff
        except GraphBubbleUp as pause:
            self._paused_after = listener.finished
            if listener.finished and pauses.can_split(self.tool):
                self.reply = pause
                raise pauses.verdict(listener.finished) from pause
            raise
        except Exception as error:
            if self._has_bad_arguments():
                self.reply = error
                raise NotApplied(f"Bad arguments. {error}") from error
            raise
        finally:
            _LISTENER.reset(token)
        if failure := tools.error_in(self.reply):
            self._is_handled = True
            if self._has_bad_arguments():
                raise NotApplied(failure.text)
            raise listener.error if isinstance(listener.error, Exception) else InDoubt(failure.text)

    def _has_bad_arguments(self) -> bool:
        return bool(tools.bad_arguments(self._graph_tool, self.call["args"]))

    def keep(self) -> Any:
        """Return the result for the log. A reply that this would not rebuild is logged first."""
        raised = isinstance(self.reply, ParentCommand)
        reply = self.reply.args[0] if raised else self.reply
        result = tools.result_of(reply)
        if reply != message_for(self.call, _text_of(result)):
            thread = self.place.thread
            key = self.id if self.tool.read_only else current_effect().id
            with thread.lock:
                batch = ValueBatch(thread.history.values, self.place.serde)
                try:
                    ref = batch.store(reply)
                except TypeError:  # The tool has worked. LangGraph reports what it cannot save.
                    return result
                kept = ToolReturned(key=key, reply=ref, raised=raised, numbers=batch.count)
                thread.log(*batch.events, kept)
        return result

    def conclude(self, answer: CallResult) -> ToolReply:
        """Return or raise what the graph would have had from the tool, plus what the log knows."""
        outcome, thread = answer.outcome, self.place.thread
        effect = None if outcome.status == Status.REFUSED else outcome.effect
        if effect:
            with thread.lock:
                thread.made[effect.id] = effect.call_id, effect.tool
        error = self.reply if answer.raised and isinstance(self.reply, Exception) else answer.raised
        if error and not (self._is_handled or isinstance(error, VERDICT_ERRORS)):
            if effect and self._paused_after:
                if outcome.status == Status.FAILED:
                    pauses.log_beside(thread.ledger, self.run, effect, self._paused_after)
            elif effect and outcome.status != Status.FAILED:
                # Whoever catches this will not tell the model that it may have happened.
                self.run.hand_over(effect, lost=True)
            raise error
        if effect:
            with thread.lock:
                thread.answered.setdefault(self.place.point.saved.id, []).append(effect)
        if outcome.status == Status.APPLIED and not answer.fresh:
            return self._replay(outcome)
        if answer.fresh and isinstance(self.reply, ParentCommand):
            raise self.reply
        if self._is_handled and outcome.status != Status.FAILED:
            _append(tools.messages_in(self.reply)[-1], str(Outcome(outcome.status)))
        if answer.fresh or self._is_handled:
            return cast(ToolReply, self.reply)
        return message_for(self.call, answer.text, is_error=answer.is_error)

    def _replay(self, outcome: Outcome) -> ToolReply:
        with self.place.thread.lock:
            history = self.place.thread.history
            kept = history.returned(outcome.effect.id if outcome.effect else self.id)
            reply = history.values.load(kept.reply, self.place.serde) if kept else ERASED
        if reply is ERASED:
            is_plain = outcome.result is not None and outcome.error is None
            return message_for(self.call, _text_of(outcome.result) if is_plain else str(outcome))
        if kept and kept.raised:
            raise ParentCommand(reply)
        return cast(ToolReply, reply)


def _text_of(result: Any) -> str:
    if isinstance(result, str):
        return result
    return json.dumps(result, ensure_ascii=False, default=str)


def _append(message: ToolMessage, text: str) -> None:
    if isinstance(message.content, str):
        message.content += f"\n{text}"
    else:
        message.content = [*message.content, {"type": "text", "text": text}]
