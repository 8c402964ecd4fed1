"""A run that holds a framework's conversation: its turns, its calls and its controls.

Providers refuse a call without its result, so a branch may be cut only between turns. A
checkpoint therefore goes just before the reply that asks for it, and a backtrack must be the only
call of its reply. Where the conversation stands is a fold over the branch, so it survives a kill.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import uuid4

import anyio

from ledger import (
    Effect,
    EffectMovedOn,
    InvalidValue,
    Ledger,
    Outcome,
    Run,
    RunClosed,
    Status,
    StoreError,
    TypedEvent,
    UnknownRun,
)
from ledger.adapters.bridge import gaps, recent, waiting
from ledger.adapters.bridge.calls import CallResult, FrameworkCall, call_id
from ledger.adapters.bridge.declared import Declared, adopt, current_effect, release
from ledger.adapters.bridge.delegation import Delegation, delegating, delegations
from ledger.adapters.bridge.mcp_tools import calling
from ledger.adapters.bridge.options import Controls
from ledger.adapters.bridge.replies import Asked, PlaceInReply
from ledger.adapters.bridge.senders import Send, Sender, may_be_sent
from ledger.controls import (
    START,
    Args,
    BacktrackCall,
    CheckpointCall,
    ControlResult,
    asteer,
    label_set_by,
    labels_since,
    parse_call,
)
from ledger.log.lifecycle import NEVER_QUEUED, NOT_MADE, ON_ITS_WAY

CALLS_END_SECONDS = 60
"""The longest wait for calls that the framework has left running when it ended their turn."""


class AskedCall(NamedTuple):
    """One tool call in a model's reply."""

    id: str
    tool: str
    args: Args


class Prompted(TypedEvent, kind="ledger.conversation.prompted", version=2):
    """A user's message follows. It begins a task, and the model cannot go back past it."""

    turn: int | None = None
    """How many replies on the branch have asked for calls. Version 1 leaves them to be counted."""
    after_erasure: bool = True
    after_notice: bool = True
    """Whether the run may have had one by now, which spares later turns a search of the log."""


class CallsAsked(TypedEvent, kind="ledger.conversation.replied", version=2):
    """The model has asked for these calls: the id and the tool of each."""

    calls: list[tuple[str, str]]
    turn: int | None = None


_MARKS: dict[str, type[Prompted | CallsAsked]] = {
    str(each.__kind__): each for each in (Prompted, CallsAsked)
}


class _Position(NamedTuple):
    turn: int = 0
    calls: Sequence[tuple[str, str]] = ()
    task_is_new: bool = True

    def after(self, event: TypedEvent) -> "_Position":
        if isinstance(event, CallsAsked):
            return _Position(self.turn + 1, event.calls, task_is_new=False)
        return self._replace(task_is_new=True)


def conversation_for(
    ledger: Ledger, run: str | Run, controls: Controls, wait: float
) -> tuple["Conversation", bool]:
    """The conversation for an agent, and whether that is an outer agent's, whose tool runs it.

    Such an agent would wait for ever for its turn. Its calls go into the outer agent's run.
    """
    name = run.name if isinstance(run, Run) else run
    for outer in (each.conversation for each in delegations()):
        if isinstance(outer, Conversation) and outer.ledger is ledger and outer.run.name == name:
            if outer.is_open:
                return outer, True
            # A delivery delegates after its turn, and whoever is sending it holds the run.
            run = f"{name}/{current_effect().id}"
    return Conversation(ledger, run, controls, wait), False


class Conversation:
    """What an adapter does with a run, whatever the format of the framework's messages.

    Given a name, it opens the run, after up to `wait` seconds in line, and closes it.
    A `Run` stays its owner's to close.
    """

    def __init__(self, ledger: Ledger, run: str | Run, controls: Controls, wait: float) -> None:
        self.ledger, self.controls = ledger, controls
        self.run = run if isinstance(run, Run) else waiting.unopened_run(ledger, run, wait)
        self._wait = wait
        self._owns_run = self.run is not run
        self.is_open = self._must_recover = False
        self.was_erased = False
        """Whether the run has erased events. This cannot change while the run is open."""
        self._opened_at = 0
        self._reply = uuid4().hex
        """Names the model's last reply. Its number will not do: a new branch has it again."""
        self._unsaved: dict[str, Effect] = {}
        self._calls: dict[asyncio.Future[None], tuple[FrameworkCall, asyncio.Task[Any] | None]] = {}
        self.is_blocked = False
        """A guardrail has blocked the turn, so no more calls are made until this is cleared."""
        self._offered: dict[Declared, Send] = {}
        self._taken_over: set[Declared] = set()

    async def open(self) -> None:
        if self.is_open:
            return
        if self._owns_run:
            await waiting.open_in_turn(self.ledger, self.run, self._wait, self._register_tools)
        else:
            await self._register_tools()
            await self.run
        self._opened_at = self.run.head
        self.was_erased = self._has_logged("erased", lambda prompt: prompt.after_erasure)
        self.is_open = True

    def _has_logged(self, kind: str, may_have: Callable[[Prompted], bool]) -> bool:
        last = recent.last_logged(self.run, str(Prompted.__kind__))
        if last and not last.erased and not may_have(Prompted.from_event(last)):
            return bool(self.run.view.events(last.offset, kinds=[kind]))
        return recent.last_logged(self.run, kind) is not None

    @property
    def has_had_notice(self) -> bool:
        return self._has_logged("notified", lambda prompt: prompt.after_notice)

    async def _register_tools(self) -> None:
        """Opening recovers effects, and an undeclared tool is unknown until the agent runs."""
        with suppress(UnknownRun):
            for effect in await self.ledger.aeffects(self.run.name, status=ON_ITS_WAY):
                self._must_recover = True
                if effect.tool not in self.ledger.tools:
                    adopt(self.ledger, effect.tool)

    def offer(self, tool: Declared, send: Send) -> None:
        """Note how the agent would now send a call of this tool, for `take_over_turn`."""
        if tool not in self._taken_over:
            self._offered[tool] = self._delegated(send)

    @property
    def has_offers(self) -> bool:
        return bool(self._offered)

    async def take_over_turn(self) -> None:
        """Give the agent's context to the calls of this turn that have lost theirs to a restart.

        Call it only when any new message of the user's is logged, since that begins a new turn.
        """
        offered, self._offered = self._offered, {}
        if not offered:
            return
        self._taken_over.update(offered)
        start, is_due = self._prompted_at(), False
        if not self.run.view.events(start, kinds=["called"]):
            return
        for effect in await self.run.aeffects():
            tool = next((each for each in offered if each.name == effect.tool), None)
            if tool and effect.offset > start and may_be_sent(effect):
                is_due |= effect.status in ON_ITS_WAY and not tool.senders.find(effect)
                tool.senders.keep(effect, Sender(offered[tool]))
        if is_due:
            await self.run.arecover()

    async def tools_are_ready(self) -> None:
        """Recover again, since opening the run could not yet tell where the agent's tools act."""
        await self.open()
        if self._must_recover:
            self._must_recover = False
            await self.run.arecover()

    async def aclose(self, error: BaseException | None) -> None:
        """Close, once the calls that are still running have ended. A disconnect cannot stop it."""
        for _, task in list(self._calls.values()):
            # A write that has been entered gets `finish_seconds` before this reaches it.
            if task and task.get_loop() is asyncio.get_running_loop() and not task.cancelling():
                task.cancel()
        with anyio.CancelScope(shield=True):
            try:
                await self.calls_ended()
            finally:
                await asyncio.shield(asyncio.to_thread(self.close, error))

    def close(self, error: BaseException | None) -> None:
        try:
            with suppress(RunClosed, *([StoreError] if error else [])):
                self.give_up_on_results()
                if self.is_open:
                    release(self.run, self._opened_at)
        finally:
            self.is_open = False
            if self._owns_run:
                self.run.__exit__(type(error) if error else None, error, None)

    # Turns.

    def _position(self, *, with_calls: bool = True) -> _Position:
        """The branch's last mark says it. If that has too little, the whole branch is counted."""
        last = recent.back_to(self.run, _MARKS)[-1]
        is_mark = last.kind in _MARKS and not last.erased
        mark = _MARKS[last.kind].from_event(last) if is_mark else None
        if isinstance(mark, CallsAsked) and mark.turn is not None:
            return _Position(mark.turn, mark.calls, task_is_new=False)
        if mark and mark.turn is not None and not with_calls:
            return _Position(mark.turn)
        position = self.run.fold((Prompted, CallsAsked), _Position.after, _Position())
        # An erased turn still counts. Otherwise later calls would take the ids of earlier ones.
        path = gaps.path_of(self.run) if self.was_erased else ()
        erased = sum(each.erased and each.kind == CallsAsked.__kind__ for each in path)
        return position._replace(turn=position.turn + erased)

    def _prompted_at(self) -> int:
        """The offset of the user's latest message, on whichever branch."""
        prompt = recent.last_logged(self.run, str(Prompted.__kind__))
        return prompt.offset if prompt else 0

    async def prompted(self) -> None:
        """Call this before logging a user's message."""
        turn = self._position(with_calls=False).turn
        await self.run.alog(
            Prompted(turn=turn, after_erasure=self.was_erased, after_notice=self.has_had_notice)
        )

    async def replied(self, calls: Sequence[AskedCall]) -> None:
        """Call this before logging a model's reply, and before making any of its calls."""
        if not calls:
            return
        self._reply = uuid4().hex
        position = self._position(with_calls=False)
        if position.task_is_new:
            await self.run.acheckpoint(START)
        for each in calls:
            if each.tool in self.controls and (label := label_set_by(each.tool, each.args)):
                await self.run.acheckpoint(label)
        asked = [(each.id, each.tool) for each in calls]
        await self.run.alog(CallsAsked(calls=asked, turn=position.turn + 1))

    # Calls.

    async def call(
        self,
        call: FrameworkCall,
        id: str | None,
        mcp: str | None = None,
        *,
        asked_as: str | None = None,
    ) -> CallResult:
        """Make a call in the current turn. Without an `id`, it is never answered from the log.

        `mcp` is the destination of the MCP server that it goes to, if any. `asked_as` is the
        model's id for it, if that is not `id`.
        """
        await self.open()
        if self.is_blocked:
            return CallResult(Outcome(Status.REFUSED, error="A guardrail has blocked this turn."))
        turn, calls, _ = self._position()
        asked = [Asked(call_id(turn, each), tool) for each, tool in calls]
        own, ids = call_id(turn, asked_as or id or ""), [each.call_id for each in asked]
        is_asked = own in ids and self.delegation is None
        place = (
            PlaceInReply(self.run, self._reply, own, asked[: ids.index(own)]) if is_asked else None
        )
        ended = asyncio.get_running_loop().create_future()
        self._calls[ended] = call, asyncio.current_task()
        call.send = call.send and self._delegated(call.send)
        try:
            with calling(call.tool, mcp), delegating(self):
                answer = await call.amake(
                    self.run, None if id is None else call_id(turn, id), place
                )
        finally:
            del self._calls[ended]
            ended.set_result(None)
        outcome = answer.outcome
        for each in delegations():
            each.outcomes.append(outcome)
        if id is not None and outcome.effect and (outcome.status not in NOT_MADE or answer.raised):
            self._unsaved[id] = outcome.effect
        return answer

    def _delegated(self, send: Send) -> Send:
        async def inside(effect: Effect) -> Any:
            with delegating(self):
                return await send(effect)

        return inside

    @property
    def delegation(self) -> Delegation | None:
        """The innermost of this conversation's delegations that the current code is inside."""
        return next((each for each in delegations() if each.conversation is self), None)

    async def calls_ended(self, *, only_staging: bool = False) -> None:
        """Wait for calls that outlive their turn, as one does whose parallel sibling has raised."""
        loop = asyncio.get_running_loop()
        if running := [
            ended
            for ended, (call, _) in self._calls.copy().items()
            if ended.get_loop() is loop and (call.may_wait or not only_staging)
        ]:
            await asyncio.wait(running, timeout=CALLS_END_SECONDS)

    async def block(self, reason: str, *, since: int = 0) -> None:
        """Discard what this turn has left to be sent, or a subagent of it, if that is the caller.

        The turn began with the user's latest message, or at the offset `since` if that is later.
        """
        if inner := self.delegation:
            effects = [e.effect for e in inner.outcomes if e.effect and e.status in NEVER_QUEUED]
            ids = {each.id for each in effects}
            await self._discard(lambda effect: effect.id in ids, reason)
            return
        self.is_blocked = True
        await self.calls_ended(only_staging=True)
        start = max(since, self._prompted_at())
        await self._discard(lambda effect: effect.offset > start, reason)

    async def _discard(self, is_chosen: Callable[[Effect], bool], reason: str) -> None:
        def discard() -> None:
            for effect in reversed(self.run.effects):  # Or one would fail for lack of another.
                if effect.status in NEVER_QUEUED and is_chosen(effect):
                    with suppress(EffectMovedOn):  # A person has just decided on it.
                        self.ledger.discard(effect, evidence=reason, by="guardrail")

        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.to_thread(discard))

    def saved(self, ids: Iterable[str] | None = None) -> None:
        """Record that the results of these calls, or of all calls, are in the logged history."""
        for id in list(self._unsaved) if ids is None else ids:
            self._unsaved.pop(id, None)

    def give_up_on_results(self, ids: Iterable[str] | None = None) -> None:
        """Log these results, or all unsaved ones, as lost. A notice will then tell the model."""
        for id in list(self._unsaved) if ids is None else ids:
            if effect := self._unsaved.pop(id, None):
                self.run.hand_over(effect, lost=True)

    # Controls.

    async def steer(
        self, call: AskedCall, *, leaving: Callable[[], Awaitable[object]] | None = None
    ) -> ControlResult:
        """Answer a call of a control. With a `report`, the history must be read again.

        `leaving` is awaited just before a backtrack, while the head is on the old branch.
        """
        try:
            calls = self._position().calls
            if (call.id, call.tool) not in calls:
                raise InvalidValue(f"Call {call.tool} directly, not through another tool.")
            control = parse_call(call.tool, call.args, calls_in_reply=len(calls))
            if isinstance(control, CheckpointCall):
                return control.result()  # `replied` has set it already.
            if isinstance(control, BacktrackCall):
                control.check_target(labels_since(self.run, self.run.checkpoints[START]))
        except InvalidValue as mistake:
            return ControlResult(str(mistake), is_error=True)
        if leaving is not None and isinstance(control, BacktrackCall):
            await leaving()
        return await asteer(self.run, call.tool, call.args)
