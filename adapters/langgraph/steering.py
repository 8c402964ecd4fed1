"""The model's checkpoints and backtracks, and the notices that it is given.

A backtrack settles its effects when it is called, since the graph may end before the model has
another turn. The messages are cut back before that turn, between two whole turns.
"""

from contextlib import suppress
from hashlib import sha256
from typing import cast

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
from ledger.adapters.bridge.task import START, check_alone, check_in_task, checkpoint_of
from ledger.adapters.langgraph import calls, travel
from ledger.adapters.langgraph.events import Marked, Rewinding
from ledger.adapters.langgraph.place import Place
from ledger.adapters.langgraph.values import ERASED, Draft

_ACCEPTED = "The backtrack is accepted."
_CUT_SHORT = "This call was cut short. If it had begun, a notice says what came of it."


class Steering:
    """Use it while the thread is locked."""

    def __init__(self, place: Place, messages: list[AnyMessage], serde: SerializerProtocol) -> None:
        self._place, self._messages, self._serde = place, messages, serde
        self._thread, self._run = place.thread, place.thread.run
        # A label belongs to one task of one agent, so no backtrack drops what a user said since.
        self._scope = place.point.task if place.own else f"{place.point.step}|{place.graph}"

    def mark_turn(self, call: ToolCall) -> None:
        """Log the checkpoints of this call's turn. Whichever of its calls comes first does so."""
        index, reply = self._turn_of(call)
        for each in reply.tool_calls if reply else ():
            if each["name"] == Checkpoint.name:
                with suppress(InvalidValue):  # The call's answer will say what is wrong.
                    label = checkpoint_of(each["args"]).label
                    self._mark(label, calls.id_of(self._place, reply, each), self._messages[:index])

    def _turn_of(self, call: ToolCall) -> tuple[int, AIMessage | None]:
        index = calls.asked_in(self._messages, call)
        return (0, None) if index is None else (index, cast(AIMessage, self._messages[index]))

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
        known = [each for scope, each in self._thread.history.marks if scope == self._scope]
        check_in_task(label, known)
        marks = self._marks(label)
        on_branch = self._run.checkpoints.get(label)
        return next((each for each in marks if each.offset == on_branch), marks[-1])

    def steer(self, call: ToolCall) -> Steered | None:
        """Answer a call of a control. None is for a commit that may go ahead."""
        _, reply = self._turn_of(call)
        try:
            if call["name"] == Checkpoint.name:
                return checkpoint_of(call["args"]).done()
            check_alone(call["name"], len(reply.tool_calls) if reply else 1)
            if call["name"] != Backtrack.name:
                return None
            self._backtrack(Backtrack.parse(call["args"]), calls.id_of(self._place, reply, call))
        except (InvalidValue, BehindBarrier) as mistake:
            return Steered(str(mistake), is_error=True)
        return Steered(_ACCEPTED)

    def _backtrack(self, asked: Backtrack, cause: str) -> None:
        mark, last = self._find(asked.to), self._thread.history.rewinding
        if last and last.cause == cause:  # A crash lost the answer, and the call is made again.
            return
        self._run.backtrack(mark.offset, reason=asked.reason, dry_run=True)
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

    def update(self) -> list[BaseMessage]:
        """What to add to the messages before the model's turn."""
        update: list[BaseMessage] = []
        heard = self._place.point.saved.heard
        if mark := self._rewound_to():
            kept = self._thread.history.values.load(mark.messages, self._serde)
            update = [RemoveMessage(REMOVE_ALL_MESSAGES), *_whole([] if kept is ERASED else kept)]
            heard = mark.heard
        elif len(whole := _whole(self._messages)) > len(self._messages):
            update = [RemoveMessage(REMOVE_ALL_MESSAGES), *whole]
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

    def _rewound_to(self) -> Marked | None:
        """Where the model's last reply went back to, unless it has been given a new task since."""
        accepted = set[str | None]()
        for message in reversed(self._messages):
            if isinstance(message, ToolMessage) and message.content == _ACCEPTED:
                accepted.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                for call in message.tool_calls:
                    if call["name"] == Backtrack.name and call["id"] in accepted:
                        label = Backtrack.parse(call["args"]).to
                        return self._find(label) if self._marks(label) else None
                break
        return None


def _whole(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Answer the calls that a new input has cut short. Providers refuse a call with no result."""
    backwards: list[AnyMessage] = []
    answered, has_moved_on = set[str | None](), False
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        else:
            for call in getattr(message, "tool_calls", ()):
                if has_moved_on and call["id"] not in answered:
                    backwards.append(calls.message_for(call, _CUT_SHORT, is_error=True))
                answered.discard(call["id"])  # An earlier reply may have used the same id.
            has_moved_on = True
        backwards.append(message)
    return backwards[::-1]


def _notice(index: int, text: str) -> HumanMessage:
    """Its id is its own, so an agent and a subagent that share their messages add it once."""
    digest = sha256(f"{index}:{text}".encode(errors="surrogatepass")).hexdigest()[:16]
    return HumanMessage(text, id=f"ledger-notice-{digest}")
