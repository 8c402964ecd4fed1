"""A run that holds a framework's conversation: its turns, its calls and its controls.

Providers refuse a call without its result, so a branch may be cut only between turns. A
checkpoint therefore goes just before the reply that asks for it, and a backtrack must be the only
call of its reply. Where the conversation stands is a fold over the branch, so it survives a kill.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ledger import Effect, InvalidValue, Ledger, Run, RunClosed, StoreError, TypedEvent, UnknownRun
from ledger.adapters.bridge import gaps
from ledger.adapters.bridge.calls import CallResult, FrameworkCall, call_id
from ledger.adapters.bridge.declared import Declared, adopt, release
from ledger.adapters.bridge.mcp_tools import calling
from ledger.adapters.bridge.options import Controls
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
from ledger.log.lifecycle import NOT_MADE, ON_ITS_WAY


class AskedCall(NamedTuple):
    """One tool call in a model's reply."""

    id: str
    tool: str
    args: Args


class Prompted(TypedEvent, kind="ledger.conversation.prompted"):
    """A user's message follows. It begins a task, and the model cannot go back past it."""


class CallsAsked(TypedEvent, kind="ledger.conversation.replied"):
    """The model has asked for these calls: the id and the tool of each."""

    calls: list[tuple[str, str]]


class _Position(NamedTuple):
    turn: int = 0
    calls: Sequence[tuple[str, str]] = ()
    task_is_new: bool = True

    def after(self, event: TypedEvent) -> "_Position":
        if isinstance(event, CallsAsked):
            return _Position(self.turn + 1, event.calls, task_is_new=False)
        return self._replace(task_is_new=True)


class Conversation:
    """What an adapter does with a run, whatever the format of the framework's messages.

    Given a name, it opens and closes the run. A `Run` stays its owner's to close.
    """

    def __init__(self, ledger: Ledger, run: str | Run, controls: Controls) -> None:
        self.ledger, self.controls = ledger, controls
        self.run = run if isinstance(run, Run) else ledger.arun(run)
        self._owns_run = self.run is not run
        self.is_open = self._must_recover = False
        self.was_erased = False
        """Whether the run has erased events. This cannot change while the run is open."""
        self._erased_turns = 0
        self._unsaved: dict[str, Effect] = {}
        self._offered: dict[Declared, Send] = {}
        self._taken_over: set[Declared] = set()

    async def open(self) -> None:
        if self.is_open:
            return
        # Opening recovers unfinished effects, and needs their tools. An undeclared one is not
        # registered until the agent runs, so it is registered here.
        with suppress(UnknownRun):
            for effect in await self.ledger.aeffects(self.run.name, status=ON_ITS_WAY):
                self._must_recover = True
                if effect.tool not in self.ledger.tools:
                    adopt(self.ledger, effect.tool)
        await self.run
        self.was_erased = bool(self.run.view.events(kinds=["erased"]))
        await self._count_erased_turns()
        self.is_open = True

    async def _count_erased_turns(self) -> None:
        if self.was_erased:
            path = await asyncio.to_thread(gaps.path_of, self.run)
            self._erased_turns = sum(e.erased and e.kind == CallsAsked.__kind__ for e in path)

    async def context(self, *, notify: bool = False) -> list[Any]:
        """The run's context, with `gaps.GAP` for each erased message, and their calls listed."""
        await self.open()
        context = await self.run.acontext(notify=notify)
        if self.was_erased:
            return await asyncio.to_thread(gaps.with_gaps, self.run, context)
        return context

    def offer(self, tool: Declared, send: Send) -> None:
        """Note how the agent would now send a call of this tool, for `take_over_turn`."""
        if tool not in self._taken_over:
            self._offered[tool] = send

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
        prompts = self.run.view.events(kinds=[Prompted.__kind__])
        start, is_due = prompts[-1].offset if prompts else 0, False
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

    def close(self, error: BaseException | None) -> None:
        effects: list[Effect] = []
        try:
            with suppress(RunClosed, *([StoreError] if error else [])):
                self.give_up_on_results()
                effects = self.run.effects if self.is_open else []
        finally:
            self.is_open = False
            release(self.ledger, effects)
            if self._owns_run:
                self.run.__exit__(type(error) if error else None, error, None)

    # Turns.

    def _position(self) -> _Position:
        position = self.run.fold((Prompted, CallsAsked), _Position.after, _Position())
        # An erased turn still counts. Otherwise later calls would take the ids of earlier ones.
        return position._replace(turn=position.turn + self._erased_turns)

    async def prompted(self) -> None:
        """Call this before logging a user's message."""
        await self.run.alog(Prompted())

    async def replied(self, calls: Sequence[AskedCall]) -> None:
        """Call this before logging a model's reply, and before making any of its calls."""
        if not calls:
            return
        await self._count_erased_turns()  # A backtrack may have left some behind.
        if self._position().task_is_new:
            await self.run.acheckpoint(START)
        for each in calls:
            if each.tool in self.controls and (label := label_set_by(each.tool, each.args)):
                await self.run.acheckpoint(label)
        await self.run.alog(CallsAsked(calls=[(each.id, each.tool) for each in calls]))

    # Calls.

    async def call(self, call: FrameworkCall, id: str | None, mcp: str | None = None) -> CallResult:
        """Make a call in the current turn. Without an `id`, it is never answered from the log.

        `mcp` is the destination of the MCP server that it goes to, if any.
        """
        await self.open()
        turn = self._position().turn
        with calling(call.tool, mcp):
            answer = await call.amake(self.run, None if id is None else call_id(turn, id))
        outcome = answer.outcome
        if id is not None and outcome.effect and outcome.status not in NOT_MADE:
            self._unsaved[id] = outcome.effect
        return answer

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
