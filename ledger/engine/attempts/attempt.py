"""One attempt at an effect or its undo: log it, enter the tool, log what came of it.

This is the only place where a write tool or an undo is entered. A kill before the first
commit leaves nothing, in the log or the world. A kill after it leaves a live attempt whose
holder is gone, which the next party to look logs as a doubt.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum, auto
from functools import partial
from typing import Any

from ledger.engine.attempts.verdicts import conclude, describe, verdict_of
from ledger.engine.calls.turns import Turn
from ledger.engine.destinations import Found
from ledger.engine.session import Session
from ledger.errors import InvalidValue, NotApplied, StoreError
from ledger.flow import Flow, Invoke, Reply
from ledger.log import contents as c
from ledger.log.effect import EffectResources
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.store.journal import Batch
from ledger.tool.arguments import Hook

logger = logging.getLogger("ledger")


def mint_key(session: Session) -> str:
    """A version 4 UUID, which is the form of key that most destinations accept."""
    x = session.services.store.mint(16)
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-a{x[17:20]}-{x[20:]}"


class _Next(Enum):
    STOP = auto()
    WAIT = auto()
    PREPARE = auto()


@dataclass
class _Prepared:
    resources: EffectResources
    saved: c.Stored | None = None
    error: str | None = None


class Sender:
    """Makes the attempts of one effect, or of its undo, for one call or recovery."""

    def __init__(
        self,
        session: Session,
        found: Found,
        *,
        undoing: bool = False,
        for_caller: bool = False,
        handler: Hook | None = None,
        args: Any = None,
    ) -> None:
        """`args` are the caller's own, for a call that is logged with redacted ones."""
        self.session, self.undoing, self.for_caller = session, undoing, for_caller
        self.tool, self.destination = found
        self.hook = handler or self.tool._hooks.get("undo" if undoing else "call")
        self.tries, self._args = 0, args
        self._leases = session.services.leases
        self.turn = Turn(session, self.destination)
        self._prepared: _Prepared | None = None
        self._new_key: str | None = None

    def attempt(self, record: Record, admit: Callable[[Batch], bool]) -> Flow[bool]:
        """Make one attempt, once none overlaps it, and say whether it was made.

        `admit` runs in the transaction that logs the attempt, and has the last word. A record
        that is not in the log yet is logged with its attempt.
        """
        session, id = self.session, record.id
        yield from session.load_deps()
        try:
            while True:
                self._leases.keep()
                self._leases.start_attempt(id)  # Before it is logged, or it would look orphaned.
                try:
                    step = session.write(partial(self._begin, record, admit))
                    if isinstance(step, tuple):
                        self.turn.begin()
                        yield from self._enter(*step)
                        return True
                finally:
                    self._leases.stop_attempt(id)
                if step is _Next.STOP:
                    return False
                if step is _Next.PREPARE:
                    yield from self._prepare()
                elif not (yield from self.turn.wait(record, for_caller=self.for_caller)):
                    return False
        except BaseException:
            self.turn.give_back_later()
            raise
        finally:
            self.turn.release()

    def _begin(
        self, record: Record, admit: Callable[[Batch], bool], batch: Batch
    ) -> _Next | tuple[Record, Invoke, EffectResources]:
        if not self.turn.is_free(batch.replay, record):
            return _Next.WAIT
        if not admit(batch):
            return _Next.STOP
        is_new = record.id not in batch.replay.effects.by_id
        record = record if is_new else batch.record(record.id)
        key = self._key(record)

        prepared = None
        if "prepare" in self.tool._hooks and record.status in (Status.QUEUED, Status.FAILED):
            prepared = self._prepared
            if prepared is None or self.turn.is_stale(batch.replay, record):
                # It runs outside any transaction, so all this is decided again afterwards.
                self._prepared = None
                self.turn.reserve(batch.replay, replace(record, key=key))
                return _Next.PREPARE
            if prepared.error is not None:
                if is_new:
                    batch.add_to(record.id, record.call)
                batch.add_to(
                    record.id, c.PrepareFailed(reason=prepared.error, heard=self.for_caller)
                )
                return _Next.STOP

        blobs = batch.add_blobs(prepared.resources.blobs) if prepared else ()
        idempotent = self.tool.idempotent
        terms = (c.UndoAttempted if self.undoing else c.Attempted)(
            holder=self._leases.holder,
            key=key,
            lag=self.tool.lag,
            keyed=bool(idempotent),
            key_seconds=idempotent.total_seconds() if isinstance(idempotent, timedelta) else None,
            saved=prepared.saved if prepared else None,
            turn=self.turn.take(batch, record),
            destination=None if record.call.destination else self.destination,
            blobs=() if is_new else blobs,
            heard=self.for_caller and not is_new,
        )
        event = record.call.but(first=terms, blobs=blobs) if is_new else terms
        record = batch.add_to(record.id, event, len(record.attempts) + 1)
        assert self.hook is not None
        # Bound before the commit: if that fails, there must be no attempt left to explain.
        earlier = prepared.resources if prepared else None
        return record, *self._bind(self.hook, record, earlier)

    def _bind(
        self, hook: Hook, record: Record, earlier: EffectResources | None = None
    ) -> tuple[Invoke, EffectResources]:
        if record.call.redacted:
            record = replace(record, call=record.call.but(args=self._args))
        return self.session.bind(self.tool, hook, record, earlier)

    def _key(self, record: Record) -> str:
        if not record.key_spent:
            return record.undo_key if self.undoing else record.key
        self._new_key = self._new_key or mint_key(self.session)
        return self._new_key

    def _prepare(self) -> Flow[None]:
        draft = self.session.journal.preparing[self.turn]
        step, resources = self._bind(self.tool._hooks["prepare"], draft)
        prepared = _Prepared(resources)
        reply: Reply = yield step
        try:
            # An undo restores from this, so it must come back equal. Even None replaces what an
            # earlier attempt saved.
            prepared.saved = resources.store(reply.value, "saved", exact=True) or c.Stored()
        except InvalidValue as error:
            prepared.error = f"What its prepare returned could not be stored: {error}"
        if reply.error is not None:
            prepared.error = describe(reply.error, resources)
        self._prepared = prepared

    # The tool itself.

    def _enter(self, record: Record, step: Invoke, resources: EffectResources) -> Flow[None]:
        self.tries += 1
        self._new_key = None
        try:
            with self.turn.held(record):
                reply: Reply = yield step
        except GeneratorExit:
            raise
        except BaseException as interruption:
            self._interrupted(record, step, resources, interruption)
            raise
        if reply.error is not None and not isinstance(reply.error, NotApplied):
            what = f"{self.tool.name} raised in effect {record.id}."
            self.session.services.log_failure(logging.INFO, what, reply.error)
        self._log(record, verdict_of(reply, resources, heard=self.for_caller), resources)

    def _interrupted(
        self, record: Record, step: Invoke, resources: EffectResources, interruption: BaseException
    ) -> None:
        def report(thread: Future[Reply]) -> None:
            try:
                self._log(record, verdict_of(thread.result(), resources), resources)
            except StoreError as error:
                logger.warning("%s", error)
            finally:
                self._leases.stop_attempt(record.id)
                self.turn.give_back_later()

        verdict: c.Verdict = c.NothingHappened(
            error="It was cancelled before it began.", retry=True
        )
        if step.entered:
            verdict = c.Doubted(
                error=describe(interruption, resources), lingering=step.thread is not None
            )
        try:
            self._log(record, verdict)
        except StoreError as error:  # The interruption matters more to the caller.
            logger.warning("%s", error)
        if step.thread is not None:
            # Until the thread ends, no check may take "not there yet" for "not applied".
            self._leases.start_attempt(record.id)
            step.thread.add_done_callback(report)

    def _log(
        self, record: Record, verdict: c.Verdict, resources: EffectResources | None = None
    ) -> None:
        def decide(batch: Batch) -> None:
            marked = self.session.unless_fenced(verdict)
            conclude(batch, record.id, record.attempts[-1].number, marked, resources)

        try:
            self.session.write_evidence(decide)
        except StoreError as error:
            what = "The undo of effect" if self.undoing else "Effect"
            raise StoreError(
                f"{what} {record.id} ({self.tool.name}) ran, but its outcome could not be logged, "
                f"so it is in doubt. {error} Then run.recover(), or resuming the run, takes it up."
            ) from error
