"""One call of a model's, through the ledger and into the framework's tool."""

import asyncio
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from ledger import (
    Effect,
    InDoubt,
    LedgerError,
    NotApplied,
    Outcome,
    PartlyApplied,
    Run,
    Status,
    Tool,
)
from ledger.adapters.bridge.declared import Declared, Errors, entered
from ledger.adapters.bridge.replies import PlaceInReply
from ledger.adapters.bridge.senders import Send, Sender
from ledger.controls import Args
from ledger.log.lifecycle import CLEAR_CUT, GOING_WELL

VERDICT_ERRORS = (NotApplied, PartlyApplied, InDoubt)
"""A tool raises these to tell the ledger what it did, so they never reach the framework."""


def call_id(turn: int | str, id: str) -> str:
    """Name a call on its branch.

    Providers reuse their ids from turn to turn, so `turn` must tell the model's replies apart
    and be the same after a resume: the reply's place in the history, or an id stored with it.
    """
    return f"{turn}:{id}"


def provider_id(effect: Effect) -> str:
    """The provider's id for an effect's call, which `call_id` was given."""
    return (effect.call_id or "").partition(":")[2]


@dataclass(frozen=True)
class CallResult:
    """What to give the framework for a call: `value` if it is `fresh`, and otherwise `text`.

    Attributes:
        fresh: The tool ran just now and returned `value`, which is the framework's own object.
        raised: What the tool raised just now, unless it then turned out to have worked.
    """

    outcome: Outcome
    fresh: bool = False
    value: Any = None
    raised: Exception | None = None

    @property
    def text(self) -> str:
        """The outcome in words for the model."""
        return str(self.outcome)

    @property
    def is_error(self) -> bool:
        return self.outcome.status not in GOING_WELL


@dataclass
class FrameworkCall:
    """A call to make through a run. If it was made before, its logged outcome is the answer.

    Attributes:
        invoke: Runs the framework's tool, and is async for `amake`. A ledger's own tool has none.
        schema: The framework's schema for the tool, which knows the defaults of its arguments.
        keep: Turns what `invoke` returns into the JSON data for the log. If that stands for an
            error, it raises as a tool would.
        not_applied: The framework's exceptions that mean that the tool did nothing.
        send: Runs the tool later in this call's context, as for a delivery from the outbox. It is
            used for this call's effect only.
    """

    tool: Tool
    args: Args
    invoke: Callable[[], Any] | None = None
    schema: Mapping[str, Any] | None = None
    keep: Callable[[Any], Any] | None = None
    not_applied: Errors = ()
    send: Send | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tool, Declared):
            self.args = self.tool.with_defaults(self.args, self.schema or {})
        # The log holds only JSON, so what the tool itself returned or raised is kept here.
        self._returned: list[Any] = []
        self._raised: Exception | None = None
        self._outcome: Outcome | None = None

    @property
    def may_wait(self) -> bool:
        """Whether it may be staged, or left for a person's approval."""
        return (
            self.tool.waits
            if isinstance(self.tool, Declared)
            else self.tool.outbox or self.tool.may_need_approval
        )

    def make(self, run: Run, call_id: str | None, place: PlaceInReply | None = None) -> CallResult:
        def handler(effect: Effect) -> Any:
            with self._attempt(effect) as invoke:
                return self._record(invoke())

        with self._making(run, call_id, place):
            for seconds in self._pauses(place):
                time.sleep(seconds)
            self._outcome = self._refusal(place) or run.call(
                self.tool, self.args, **self._options(call_id, handler, place)
            )
        return self._result(self._outcome)

    async def amake(
        self, run: Run, call_id: str | None, place: PlaceInReply | None = None
    ) -> CallResult:
        async def handler(effect: Effect) -> Any:
            with self._attempt(effect) as invoke:
                return self._record(await invoke())

        with self._making(run, call_id, place):
            for seconds in self._pauses(place):
                await asyncio.sleep(seconds)
            self._outcome = self._refusal(place) or await run.acall(
                self.tool, self.args, **self._options(call_id, handler, place)
            )
        return self._result(self._outcome)

    def _pauses(self, place: PlaceInReply | None) -> Iterable[float]:
        return place.pauses() if place and self.may_wait and self.tool.ordered else ()

    def _refusal(self, place: PlaceInReply | None) -> Outcome | None:
        return place.refusal() if place and self.may_wait and self.tool.ordered else None

    def _options(
        self, call_id: str | None, handler: Callable[..., Any], place: PlaceInReply | None
    ) -> dict[str, Any]:
        decided_at = place.decided_at if place else None
        return {"call_id": call_id, "handler": self.invoke and handler, "decided_at": decided_at}

    @contextmanager
    def _making(self, run: Run, call_id: str | None, place: PlaceInReply | None) -> Iterator[None]:
        making = place.making() if place else nullcontext(list[Outcome]())
        with making as ended, self._leaving_sender(run, call_id):
            yield
            ended += filter(None, [self._outcome])

    @contextmanager
    def _leaving_sender(self, run: Run, call_id: str | None) -> Iterator[None]:
        if self.send is None or not isinstance(self.tool, Declared) or self.tool.read_only:
            yield
            return
        senders, sender, self._outcome = self.tool.senders, Sender(self.send), None
        with senders.during(run.name, call_id, sender):
            try:
                yield
            except CancelledError:  # The call may have been logged all the same.
                with suppress(LedgerError):
                    offset = None if call_id is None else run.view.find_call(call_id)
                    self._outcome = None if offset is None else run.view.outcome(offset)
                raise
            finally:
                # A refusal comes with the effect of an earlier call.
                if (made := self._outcome) and made.effect and made.status != Status.REFUSED:
                    senders.keep(made.effect, sender)

    @contextmanager
    def _attempt(self, effect: Effect) -> Iterator[Callable[[], Any]]:
        assert self.invoke is not None
        self._returned, self._raised = [], None
        with entered(effect, self.not_applied):
            try:
                yield self.invoke
            except Exception as error:
                self._raised = error
                raise

    def _record(self, value: Any) -> Any:
        kept = self.keep(value) if self.keep else value
        self._returned = [value]
        return kept

    def _result(self, outcome: Outcome) -> CallResult:
        # A read whose result the log cannot hold counts as failed, but the agent can still use it.
        if self._returned and outcome.status in CLEAR_CUT:
            return CallResult(outcome, fresh=True, value=self._returned[0])
        raised = None if outcome.status == Status.APPLIED else self._raised
        return CallResult(outcome, raised=raised)
