"""The model's checkpoints and backtracks, and the notices that it is given.

A backtrack is only accepted when it is called. It is made before the model's next turn, when the
calls beside it have ended, and there the messages are cut back between two whole turns.
"""

import json
from hashlib import sha256

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from ledger import BehindBarrier, InvalidValue
from ledger.adapters.bridge import Steered
from ledger.adapters.bridge.controls import Backtrack, Checkpoint
from ledger.adapters.langgraph import calls, travel
from ledger.adapters.langgraph.events import Marked, Rewinding
from ledger.adapters.langgraph.place import Place
from ledger.adapters.langgraph.values import ERASED, Draft

START = "start"
_ACCEPTED = "The backtrack is accepted."


class Steering:
    """Use it while the thread is locked."""

    def __init__(self, place: Place, messages: list[AnyMessage], serde: SerializerProtocol) -> None:
        self._place, self._messages, self._serde = place, messages, serde
        self._thread, self._run = place.thread, place.thread.run
        # A label belongs to one task of one agent, so no backtrack drops what a user said since.
        self._scope = place.point.task if place.own else f"{place.point.step}|{place.graph}"

    def mark_turn(self, call: ToolCall) -> None:
        """Log the checkpoints of this call's turn. Whichever of its calls comes first does so."""
        index = calls.asked_in(self._messages, call)
        if index is not None and isinstance(reply := self._messages[index], AIMessage):
            for each in reply.tool_calls:
                if each["name"] == Checkpoint.name and not self.checkpoint(each).is_error:
                    label = Checkpoint.parse(each["args"]).label
                    self._mark(label, calls.id_of(self._place, reply, each), self._messages[:index])

    def mark_start(self) -> None:
        if not self._marks(START):
            self._mark(START, "", self._messages)

    def _mark(self, label: str, cause: str, messages: list[AnyMessage]) -> None:
        on_branch = self._run.checkpoints.get(label, -1)
        if any(
            each.cause == cause and each.offset <= on_branch for each in self._marks(label)[-1:]
        ):
            return
        draft = Draft(self._thread.history.values, self._serde)
        ref = draft.store(list(messages))
        marked = Marked(
            scope=self._scope,
            label=label,
            cause=cause,
            offset=self._run.checkpoint(label),
            messages=ref,
            heard=self._place.point.saved.heard,
            numbers=draft.count,
        )
        self._thread.log(*draft.events, marked)

    def _marks(self, label: str) -> list[Marked]:
        return self._thread.history.marks.get((self._scope, label), [])

    def _find(self, label: str) -> Marked:
        if not (marks := self._marks(label)):
            known = [each for scope, each in self._thread.history.marks if scope == self._scope]
            labels = ", ".join(json.dumps(each, ensure_ascii=False) for each in known) or "none"
            raise InvalidValue(f"This task has no such checkpoint. It has: {labels}.")
        on_branch = self._run.checkpoints.get(label)
        return next((each for each in marks if each.offset == on_branch), marks[-1])

    def checkpoint(self, call: ToolCall) -> Steered:
        try:
            return Checkpoint.parse(call["args"]).done()
        except InvalidValue as mistake:
            return Steered(str(mistake), is_error=True)

    def backtrack(self, call: ToolCall) -> Steered:
        try:
            asked = Backtrack.parse(call["args"])
            self._run.backtrack(self._find(asked.to).offset, reason=asked.reason, dry_run=True)
        except (InvalidValue, BehindBarrier) as mistake:
            return Steered(str(mistake), is_error=True)
        return Steered(_ACCEPTED)

    def update(self) -> list[BaseMessage]:
        """What to add to the messages before the model's turn."""
        update: list[BaseMessage] = []
        heard = self._place.point.saved.heard
        if mark := self._rewind():
            kept = self._thread.history.values.load(mark.messages, self._serde)
            update = [RemoveMessage(REMOVE_ALL_MESSAGES), *([] if kept is ERASED else kept)]
            heard = mark.heard
        # The run has no messages of its own, so its context is the notices of this branch. One
        # that was taken just before a crash is there too, and not counted as heard.
        heard = min(heard, len(self._run.context(notify=False)))
        notices = [str(each["content"]) for each in self._run.context()]
        if self._place.own:
            self._thread.told[self._place.point.saved.id] = len(notices)
        # Time travel in a thread that has only ever read needs no words.
        if notices[heard:] and (mark or self._run.notes or self._run.effects):
            update += [_notice(index, notices[index]) for index in range(heard, len(notices))]
        return update

    def _rewind(self) -> Marked | None:
        if not (accepted := self._accepted()):
            return None
        reply, call = accepted
        asked, cause = Backtrack.parse(call["args"]), calls.id_of(self._place, reply, call)
        if not self._marks(asked.to):  # A person has given the agent a new task since.
            return None
        mark, last = self._find(asked.to), self._thread.history.rewinding
        if last is None or last.cause != cause:
            is_named = self._run.checkpoints.get(mark.label) == mark.offset
            due = Rewinding(
                cause=cause,
                left=self._run.head,
                target=mark.label if is_named else mark.offset,
                reason=asked.reason,
                within=self._place.point.saved.ns,
                at={},
            )
            self._thread.log(due)
            travel.finish(self._thread)
        return mark

    def _accepted(self) -> tuple[AIMessage, ToolCall] | None:
        accepted = set[str | None]()
        for message in reversed(self._messages):
            if isinstance(message, ToolMessage) and message.content == _ACCEPTED:
                accepted.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                found = (c for c in message.tool_calls if c["name"] == Backtrack.name)
                return next(((message, c) for c in found if c["id"] in accepted), None)
        return None


def _notice(index: int, text: str) -> HumanMessage:
    """Its id is its own, so an agent and a subagent that share their messages add it once."""
    digest = sha256(f"{index}:{text}".encode(errors="surrogatepass")).hexdigest()[:16]
    return HumanMessage(text, id=f"ledger-notice-{digest}")
