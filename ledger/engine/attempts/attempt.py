"""One attempt at an effect or its undo: begin it, enter the tool, and finish it.

`Sender.enter` is the only place where a write tool or an undo is entered. A kill before `begin`
has logged the attempt leaves nothing, in the log or the world. A kill between that and `finish`
leaves a live attempt whose holder is gone, which the next process to look logs as a doubt.
"""

from __future__ import annotations  # Or each call would evaluate its inner functions' types.

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar

from ledger.engine.attempts.verdicts import conclude, describe, verdict_of
from ledger.engine.calls.turns import NoTurn, Turn
from ledger.engine.destinations import LocatedTool
from ledger.engine.session import Session
from ledger.errors import InvalidValue, NotApplied, PartlyApplied, StoreError
from ledger.flow import Flow, Invoke, Returned
from ledger.log import contents as c
from ledger.log.effect import EffectResources
from ledger.log.lifecycle import NEEDS_PREPARING, Status
from ledger.log.records import Record
from ledger.store.journal import Batch
from ledger.tool.hooks import Hook

logger = logging.getLogger("ledger")

T = TypeVar("T")


@dataclass(frozen=True)
class Begun:
    """An attempt that is logged and not yet finished, with the tool or undo ready to enter."""

    record: Record
    invoke: Invoke
    resources: EffectResources


@dataclass(frozen=True)
class NotYet:
    """Something slow has to be done `first`, outside the transaction. Then all is decided again."""

    first: Callable[[], Flow[NoTurn | None]]


class NoAttempt:
    """No attempt is to be made now. The effect's own status says why."""


@dataclass(frozen=True)
class _Prepared:
    resources: EffectResources
    saved: c.Stored | None
    error: str | None


class Sender:
    """Makes the attempts at one effect, or at its undo, for one call or one recovery.

    Put a `with sender:` around each attempt, from `begin` to `finish`. However the block ends,
    the attempt's targets become free again.
    """

    def __init__(
        self,
        session: Session,
        located: LocatedTool,
        record: Record,
        *,
        undoing: bool = False,
        for_caller: bool = False,
        handler: Hook | None = None,
        args: Any = None,
    ) -> None:
        """The `record` of a new effect is logged with its first attempt.

        `args` are the caller's own, for a call that is logged with redacted ones.
        """
        self.session, self.located, self.id, self.tool = session, located, record.id, located.tool
        self.undoing, self.for_caller = undoing, for_caller
        # What was discarded never ran, so to redo that is to call the tool.
        original = None if undoing else session.original(record)
        is_redo = original is not None and original.status != Status.DISCARDED
        own = self.tool._hooks.get("undo") if undoing else self.tool._hook_to_send(is_redo=is_redo)
        self.hook = handler or own
        if self.hook and self.tool._derived and not undoing:
            self.hook = self.tool._derived.around(self.hook)
        self.tries = 0
        self._draft, self._args = record, args
        self._leases, self._turn = session.services.leases, Turn(session, located.destination)
        self._is_attempting = False
        self._prepared: _Prepared | None = None
        self._new_key: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop_attempting()
        if kind is not None:
            self._turn.give_back_later()
        self._turn.release()

    def begin(self, decide: Callable[[Batch], T | NotYet]) -> Flow[T | NoTurn]:
        """Run `decide` in a transaction until it says something other than `NotYet`.

        To make an attempt, it goes through `wait_for_turn`, `prepare` and `log_attempt`.
        """

        def decide_afresh(batch: Batch) -> T | NotYet:
            self._turn.release()  # The journal stays locked until the attempt holds the targets.
            return decide(batch)

        yield from self.session.load_deps()
        while True:
            self._leases.keep()
            self._leases.start_attempt(self.id)  # Before it is logged, or it would look orphaned.
            self._is_attempting = True
            decided = self.session.write(decide_afresh)
            if isinstance(decided, Begun):
                self._turn.begin()
            if not isinstance(decided, NotYet):
                return decided
            self._stop_attempting()
            if gave_up := (yield from decided.first()):
                return gave_up

    def wait_for_turn(self, batch: Batch) -> NotYet | None:
        """Hold the decision back while another attempt is on the same targets."""
        if self._turn.is_free(batch.replay, record := self._record(batch)):
            return None
        return NotYet(partial(self._turn.wait, record, for_caller=self.for_caller))

    def prepare(self, batch: Batch) -> NotYet | NoAttempt | None:
        """Hold the decision back until the tool's `.prepare` has seen the targets as they are."""
        if not self._must_prepare(record := self._record(batch)):
            return None
        if self._prepared is None or self._turn.is_stale(batch.replay, record):
            self._prepared = None  # This decision may be made again, and must not find it fresh.
            keyed = replace(record, key=self._key(record))
            self._turn.reserve(batch.replay, keyed)
            return NotYet(partial(self._run_prepare, keyed))
        if self._prepared.error is None:
            return None
        if self._is_new(batch):
            batch.add_to(self.id, record.call)
        batch.add_to(self.id, c.PrepareFailed(reason=self._prepared.error, heard=self.for_caller))
        return NoAttempt()

    def log_attempt(self, batch: Batch) -> Begun:
        """Take the turn on the targets, and draft the attempt."""
        record, is_new = self._record(batch), self._is_new(batch)
        prepared = self._prepared if self._must_prepare(record) else None
        blobs = batch.add_blobs(prepared.resources.blobs) if prepared else ()
        idempotent = self.tool.idempotent
        terms = (c.UndoAttempted if self.undoing else c.Attempted)(
            holder=self._leases.holder,
            key=self._key(record),
            lag=self.tool.lag,
            keyed=bool(idempotent),
            key_seconds=idempotent.total_seconds() if isinstance(idempotent, timedelta) else None,
            saved=prepared.saved if prepared else None,
            turn=self._turn.take(batch, record),
            destination=None if record.call.destination else self.located.destination,
            blobs=() if is_new else blobs,
            heard=self.for_caller and not is_new,
        )
        event = record.call.but(first=terms, blobs=blobs) if is_new else terms
        record = batch.add_to(self.id, event, len(record.attempts) + 1)
        assert self.hook is not None
        # The hook is bound before the commit. If that fails, no attempt is left to explain.
        earlier = prepared.resources if prepared else None
        invoke, resources = self._bind(self.hook, record, earlier)
        invoke.finish_seconds = self.session.store.settings.finish_seconds
        return Begun(record, invoke, resources)

    def enter(self, begun: Begun) -> Flow[c.Verdict]:
        """Run the tool, or its undo, and say what that proves."""
        self.tries += 1
        self._new_key = None
        try:
            with self._turn.held(begun.record):
                returned: Returned = yield begun.invoke
        except GeneratorExit:
            raise
        except BaseException as interruption:
            self._finish_interrupted(begun, interruption)
            raise
        return self._verdict(begun, returned, heard=self.for_caller)

    def _verdict(self, begun: Begun, returned: Returned, *, heard: bool = False) -> c.Verdict:
        services, resources = self.session.services, begun.resources
        if returned.error is not None and not isinstance(returned.error, NotApplied):
            what = f"{self.tool.name} raised in effect {self.id}."
            services.log_failure(logging.INFO, what, returned.error)
        returned = services.failures.classify(self.tool, returned, resources, undoing=self.undoing)
        return verdict_of(returned, resources, heard=heard)

    def finish(self, begun: Begun, verdict: c.Verdict) -> None:
        """Log what came of the attempt."""

        def decide(batch: Batch) -> None:
            number = begun.record.attempts[-1].number
            conclude(batch, self.id, number, self.session.unless_fenced(verdict), begun.resources)

        try:
            self.session.write_evidence(decide)
        except StoreError as error:
            what = "The undo of effect" if self.undoing else "Effect"
            raise StoreError(
                f"{what} {self.id} ({self.tool.name}) ran, but its outcome could not be logged, "
                f"so it is in doubt. {error} Then run.recover(), or resuming the run, takes it up."
            ) from error

    def _finish_interrupted(self, begun: Begun, interruption: BaseException) -> None:
        def finish(verdict: c.Verdict) -> None:
            try:
                self.finish(begun, verdict)
            except StoreError as error:  # The interruption matters more to the caller.
                logger.warning("%s", error)

        def when_thread_ends(ended: Future[Returned]) -> None:
            try:
                finish(self._verdict(begun, ended.result()))
            finally:
                self._leases.stop_attempt(self.id)
                self._turn.give_back_later()

        if not begun.invoke.entered:
            finish(c.NothingHappened(error="It was cancelled before it began.", retry=True))
            return
        if begun.invoke.returned is not None:
            finish(self._verdict(begun, begun.invoke.returned))
            return
        if isinstance(told := interruption.__cause__, PartlyApplied):  # It says how far it got.
            finish(verdict_of(Returned(error=told), begun.resources))
            return
        thread = begun.invoke.thread
        finish(c.Doubted(error=describe(interruption, begun.resources), lingering=bool(thread)))
        if thread:
            # Until the thread ends, no check may take "not there yet" for "not applied".
            self._leases.start_attempt(self.id)
            thread.add_done_callback(when_thread_ends)

    def _stop_attempting(self) -> None:
        if self._is_attempting:
            self._is_attempting = False
            self._leases.stop_attempt(self.id)

    def _is_new(self, batch: Batch) -> bool:
        return self.id not in batch.replay.effects.by_id

    def _record(self, batch: Batch) -> Record:
        return self._draft if self._is_new(batch) else batch.record(self.id)

    def _key(self, record: Record) -> str:
        if not record.key_spent:
            return record.undo_key if self.undoing else record.key
        self._new_key = self._new_key or self.session.store.new_key()
        return self._new_key

    def _must_prepare(self, record: Record) -> bool:
        return "prepare" in self.tool._hooks and record.status in NEEDS_PREPARING

    def _run_prepare(self, record: Record) -> Flow[None]:
        invoke, resources = self._bind(self.tool._hooks["prepare"], record)
        returned: Returned = yield invoke
        saved = problem = None
        try:
            # An undo restores from this, so it must come back equal. Even None replaces what an
            # earlier attempt saved.
            saved = resources.store(returned.value, "saved", exact=True) or c.Stored()
        except InvalidValue as error:
            problem = f"What its prepare returned could not be stored: {error}"
        if returned.error is not None:
            problem = describe(returned.error, resources)
        self._prepared = _Prepared(resources, saved, problem)

    def _bind(
        self, hook: Hook, record: Record, earlier: EffectResources | None = None
    ) -> tuple[Invoke, EffectResources]:
        if record.call.redacted:
            record = replace(record, call=record.call.but(args=self._args))
        return self.session.bind(self.tool, hook, record, earlier)
