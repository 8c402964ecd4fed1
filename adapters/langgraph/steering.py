"""The model's checkpoints and backtracks, and the notices that it is given.

A backtrack settles its effects when it is called, since the graph may end before the model has
another turn. The messages are cut back before that turn, between two whole turns.
"""

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from ledger.adapters.langgraph import calls, notices, recaps, travel
from ledger.adapters.langgraph.events import ModelCheckpoint, Rewinding
from ledger.adapters.langgraph.place import Place
from ledger.adapters.langgraph.values import ERASED, ValueBatch
from ledger.controls import (
    MISTAKES,
    START,
    BacktrackCall,
    CheckpointCall,
    ControlResult,
    label_set_by,
    parse_call,
)

_ACCEPTED = "The backtrack is accepted."
"""Stored threads hold these exact words, by which the next turn knows to cut the messages back."""
_CUT_SHORT = "This call was cut short. If it had begun, a notice says what came of it."


class Steering:
    """The controls and notices of one node. Use it only while the thread is locked."""

    def __init__(self, place: Place, messages: list[AnyMessage]) -> None:
        self._place, self._messages = place, messages
        self._thread, self._run = place.thread, place.thread.run
        # A label belongs to one task of one agent, so no backtrack drops what a user said since.
        self._scope = place.point.task if place.own else f"{place.point.step}|{place.graph}"

    def set_checkpoints_of_turn(self, call: ToolCall) -> None:
        """Log the checkpoints of this call's turn. Whichever of its calls comes first does so."""
        index, reply = calls.asked_in(self._messages, call)
        for each in reply.tool_calls if reply else ():
            if label := label_set_by(each["name"], each["args"]):
                self._set_checkpoint(label, self._causes(reply, each), self._messages[:index])

    def _causes(self, reply: AIMessage | None, call: ToolCall) -> list[str]:
        """The ids that the log may have for this call. New events use the first."""
        return [str(each) for each in calls.ids_of(self._place, reply, call)]

    def set_start_checkpoint(self) -> None:
        if not self._checkpoints_named(START):
            self._set_checkpoint(START, [""], self._messages)

    def _set_checkpoint(self, label: str, causes: list[str], messages: list[AnyMessage]) -> None:
        last = next(reversed(self._checkpoints_named(label)), None)
        if last and last.cause in causes and last.offset <= self._run.checkpoints.get(label, -1):
            return
        batch = ValueBatch(self._thread.history.values, self._place.serde)
        ref = batch.store(list(messages))
        checkpoint = ModelCheckpoint(
            scope=self._scope,
            label=label,
            cause=causes[0],
            offset=self._run.checkpoint(label),
            messages=ref,
            heard=self._place.point.saved.heard,
            numbers=batch.count,
        )
        self._thread.log(*batch.events, checkpoint)

    def _checkpoints_named(self, label: str) -> list[ModelCheckpoint]:
        return self._thread.history.model_checkpoints(self._scope).get(label, [])

    def _find(self, label: str) -> ModelCheckpoint:
        named = self._checkpoints_named(label)
        on_branch = self._run.checkpoints.get(label)
        return next((each for each in named if each.offset == on_branch), named[-1])

    def steer(self, call: ToolCall) -> ControlResult | None:
        """Answer a call of a control. None is for a commit that may go ahead."""
        _, reply = calls.asked_in(self._messages, call)
        try:
            count = len(reply.tool_calls) if reply else 1
            match control := parse_call(call["name"], call["args"], calls_in_reply=count):
                case CheckpointCall():
                    return control.result()  # `set_checkpoints_of_turn` has set it already.
                case BacktrackCall():
                    self._backtrack(control, self._causes(reply, call))
                    return ControlResult(_ACCEPTED)
        except MISTAKES as mistake:
            return ControlResult(str(mistake), is_error=True)
        return None

    def _backtrack(self, asked: BacktrackCall, causes: list[str]) -> None:
        asked.check_target(list(self._thread.history.model_checkpoints(self._scope)))
        checkpoint, last = self._find(asked.to), self._thread.history.rewinding
        if last and last.cause in causes:  # A crash lost the answer, and the call is made again.
            return
        self._run.backtrack(checkpoint.offset, reason=asked.reason, dry_run=True)
        is_named = self._run.checkpoints.get(checkpoint.label) == checkpoint.offset
        due = Rewinding(
            cause=causes[0],
            left=self._run.head,
            target=checkpoint.label if is_named else checkpoint.offset,
            reason=asked.reason,
            within=self._place.point.saved.ns,
            at={},
        )
        self._thread.log(due)
        travel.finish(self._thread, redo=asked.redo)

    def update(self) -> list[BaseMessage]:
        """What to add to the messages before the model's turn."""
        history, messages = self._thread.history, self._messages
        heard = self._place.point.saved.heard
        if checkpoint := self._rewound_to():
            kept = history.values.load(checkpoint.messages, self._place.serde)
            messages, heard = [] if kept is ERASED else kept, checkpoint.heard
        repaired = _with_all_calls_answered(
            _without_orphan_results(messages) if history.has_gaps else messages
        )

        # A notice that was taken just before a crash is in the run, and not counted as heard.
        heard = min(heard, len(notices.read(self._run)))
        self._run.take_notice()
        news = notices.as_messages(self._run, heard)
        if missed := recaps.due(self._place, [*messages, *news]):
            self._log_recap(missed, heard)
            news = notices.as_messages(self._run, heard)
        if self._place.own:
            self._thread.told[self._place.point.saved.id] = len(notices.read(self._run))
        # If the thread has no effects or notes, the model need not hear of time travel.
        if news and not (checkpoint or self._run.notes or self._run.effects):
            news = []

        old = notices.replaced([*messages, *news]) if any(map(notices.recapped, news)) else set()
        news = [each for each in news if each.id not in old]
        if checkpoint or repaired != messages:
            rest = (each for each in repaired if each.id not in old)
            return [RemoveMessage(REMOVE_ALL_MESSAGES), *rest, *news]
        return [*(RemoveMessage(e.id) for e in messages if e.id and e.id in old), *news]

    def to_send(self) -> list[AnyMessage]:
        """A request that lacks calls, with a recap. The state gets that before the next turn."""
        messages = self._messages
        if self._thread.history.has_gaps:
            messages = _with_all_calls_answered(_without_orphan_results(messages), even_last=True)
        if not (missed := recaps.due(self._place, self._messages)):
            return messages
        heard = min(self._place.point.saved.heard, len(notices.read(self._run)))
        self._run.take_notice()
        self._log_recap(missed, heard)
        return [*messages, *notices.as_messages(self._run, heard)]

    def _log_recap(self, through: str, heard: int) -> None:
        """The graphs around this one must still get the notices that they have not heard."""
        history, point = self._thread.history, self._place.point
        outer = (history.point(*each) for each in point.parents.items())
        notices.recap(self._run, through, min([heard, *(e.saved.heard for e in outer if e)]))

    def _rewound_to(self) -> ModelCheckpoint | None:
        """Where the model's last reply went back to, unless it has been given a new task since."""
        accepted = set[str | None]()
        for message in reversed(self._messages):
            if isinstance(message, ToolMessage) and message.content == _ACCEPTED:
                accepted.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                for call in message.tool_calls:
                    if call["name"] == BacktrackCall.name and call["id"] in accepted:
                        label = BacktrackCall.parse(call["args"]).to
                        return self._find(label) if self._checkpoints_named(label) else None
                break
        return None


def _with_all_calls_answered(
    messages: list[AnyMessage], *, even_last: bool = False
) -> list[AnyMessage]:
    """Answer the calls that a new input has cut short. Providers refuse a call with no result."""
    backwards: list[AnyMessage] = []
    answered, has_moved_on = set[str | None](), even_last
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


def _without_orphan_results(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Leave out the results of calls that were erased. Providers refuse those too."""
    kept: list[AnyMessage] = []
    unanswered: list[str | None] = []
    for message in messages:
        if isinstance(message, AIMessage):
            unanswered = [each["id"] for each in message.tool_calls]
        elif isinstance(message, ToolMessage):
            if message.tool_call_id not in unanswered:
                continue
            unanswered.remove(message.tool_call_id)
        kept.append(message)
    return kept
