"""`run.call`: from a tool and its arguments to an outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ledger.engine.attempts.attempt import Sender, mint_key
from ledger.engine.attempts.outbox import deliver
from ledger.engine.attempts.settle import backoff, pursue, settle_elsewhere
from ledger.engine.attempts.verdicts import describe, store_result
from ledger.engine.branches.undo import unwind
from ledger.engine.calls import guard
from ledger.engine.destinations import Found, NoTool, find_tool, locate
from ledger.engine.session import Session, register
from ledger.engine.telemetry import Attributes
from ledger.engine.writer import check_not_abandoned
from ledger.errors import (
    CallMismatch,
    InDoubt,
    InvalidTool,
    NotApplied,
    RunClosed,
    StoreError,
    UnknownEffect,
)
from ledger.flow import Flow, HandOver, Reply, Sleep
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.codec import digest_of
from ledger.log.effect import Effect, EffectResources, Outcome
from ledger.log.events import Entry
from ledger.log.lifecycle import LANDED, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store import audit
from ledger.store.journal import Batch
from ledger.tool.arguments import BadArguments, Hook, ValidArguments, as_json
from ledger.tool.declare import Tool


class Call:
    def __init__(
        self,
        session: Session,
        tool: Tool | str,
        args: object,
        *,
        call_id: str | None,
        again: bool,
        handler: Callable[..., Any] | None,
        sources: tuple[tuple[int, int], ...] = (),
    ) -> None:
        """`sources` are the events that the arguments were copied from."""
        self.session, self.again, self._sources = session, bool(again), sources
        self.call_id = call_id if call_id is None else codec.check_text(call_id, "call_id")
        tools = session.services.tools
        if not isinstance(tool, str):
            register(tools, tool)
        self.name = tool[: codec.MAX_NAME_CHARS] if isinstance(tool, str) else tool.name
        self.tool = tools.get(self.name)
        self.hook = _hook_for(self.tool, handler) if self.tool else None

        self.given: Any = None
        self.args: Any = None
        self.problem: str | None = None
        try:
            if self.tool and isinstance(args, ValidArguments):
                self.args, self.given = self.tool.validate(args).values, args._given
            else:
                self.args = self.given = as_json({} if args is None else args)
                if self.tool:
                    self.args = self.tool._arguments.normalise(self.given)
        except BadArguments as error:
            self.problem = f"Bad arguments for {self.name}. {error}"
        if self.tool is None:
            if redactor := session.services.store.redactor:
                self.name = redactor.text(self.name)
            known = ", ".join(sorted(tools)) or "none"
            self.problem = f"There is no tool {codec.quote(self.name)}. The tools are: {known}."

        self.logged, unredacted = self.args, self.given
        needed = self.tool and self.tool._rereads_arguments and not self.problem
        if (redactor := session.services.store.redactor) and not needed:
            self.logged, self.given = redactor.value(self.args), redactor.value(self.given)

        # A default may be new each time, so a replay is also known by what was given. But the
        # hook may know a secret only once it is validated, and a digest would give it away.
        may_tell = self.logged != self.args and self.given == unredacted
        differs = self.given != self.logged and not may_tell
        self.asked = digest_of(self.given) if call_id and differs else None

        self._origin = session.look(lambda replay: (replay.head, len(replay.backtracks)))
        self._destination: str | None = None
        self._effect: str | None = None
        self._answer: c.Answered | None = None
        self._in_the_way: tuple[guard.Objection, Record] | None = None
        self._tried: set[str] = set()
        """Other runs' doubts that it has tried to settle."""
        self._twin: guard.Objection | None = None

    def make(self) -> Flow[Outcome]:
        about = {"tool": self.name if self.tool else None}
        return self.session.traced("call", self._make(), about, _attributes_of)

    def _make(self) -> Flow[Outcome]:
        self.session.authorise()
        try:
            outcome = None
            while outcome is None:  # A parallel call may take the call id first.
                outcome = yield from self._dispatch()
                yield from self._clear_the_way()
            yield HandOver()
        except GeneratorExit:
            raise
        except BaseException:
            self._log_missed()
            raise
        return outcome

    def _dispatch(self) -> Flow[Outcome | None]:
        self._named = earlier = self.session.look(self._earlier)
        if earlier and earlier.effect:
            return (yield from self._repeat(earlier.effect))
        if earlier and isinstance(answer := c.decode(earlier), c.Answered):
            self._check_same(answer, earlier.offset)
            if answer.status == Status.APPLIED or (
                answer.status == Status.REFUSED and not self.again
            ):
                return self._outcome_of(answer)
        if self.problem or self.tool is None:
            return self._fail(self.problem)
        if self.tool.read_only:
            return (yield from self._read(self.tool))
        return (yield from self._write(self.tool))

    def _clear_the_way(self) -> Flow[None]:
        if self._in_the_way is None:
            return
        (doubt, record), self._in_the_way = self._in_the_way, None
        self._tried.add(doubt.effect)
        other = yield from settle_elsewhere(self.session, doubt)
        if other and other.status in LANDED and guard.is_same_call(record, other):
            reason = (
                f"Effect {other.id} ({other.call.tool}) of another run had the same arguments, "
                "and did happen. Call again if you want another."
            )
            self._twin = guard.Objection(doubt.run, other.id, reason)

    # Call ids.

    def _earlier(self, replay: Replay) -> Entry | None:
        if self.call_id is None:
            return None
        for record in replay.effects.outlined:
            if record.call.call_id == self.call_id and record.id in replay.branch.effects:
                return replay.entries[record.offset]
        return replay.branch.calls.get(self.call_id)

    def _check_same(self, earlier: c.Called | c.Answered, offset: int) -> None:
        tool, args = earlier.tool, earlier.args
        same = args in (self.logged, self.given) or earlier.asked == digest_of(self.given)
        if tool != self.name or not same:
            raise CallMismatch(
                f"Call id {self.call_id!r} already names {tool}({codec.quote(args)}) at offset "
                f"{offset} of run {self.session.replay.name!r}, so it cannot name "
                f"{self.name}({codec.quote(self.logged)}). Give each call its own id. If a model "
                "provider reuses its ids, add the turn."
            )

    def _place_instead_of(self, there: str | None) -> Flow[str | None]:
        """Where the tool acts now, if that is known to be somewhere else."""
        with suppress(NoTool):
            if self.tool and there:
                _, here = yield from locate(self.session, self.tool)
                return None if here == there else here
        return None

    def _repeat_elsewhere(self, there: str | None, here: str) -> Outcome:
        """What was done in staging must not pass for done in production."""
        outcome = self._finish(replayed=True)
        said = (
            f"Call id {self.call_id!r} names a call at {there!r}, but here {self.name} acts on "
            f"{here!r}. Use another run. If that system has moved, give the tool its old name as "
            "destination=."
        )
        if outcome.status in LANDED:
            raise CallMismatch(said)
        return replace(outcome, error=said, transient=False)

    def _repeat(self, id: str) -> Flow[Outcome | None]:
        session, record = self.session, self.session.record(id)
        if not (record.outlined and record.call.tool == self.name):
            self._check_same(record.call, record.offset)
        self._effect = id
        session.journal.refresh()
        yield from session.wait_for_attempt(id)
        if here := (yield from self._place_instead_of(record.call.destination)):
            return self._repeat_elsewhere(record.call.destination, here)

        def may_retry(batch: Batch, found: Found) -> bool:
            now = batch.record(id)
            # A rejection stands until a person says otherwise.
            if now.status != Status.FAILED or now.unwanted or now.needs_approval or now.unreadable:
                return False
            return self._passes(batch, now, found, call_id=None)

        def requeue(batch: Batch, found: Found) -> bool:
            if allowed := may_retry(batch, found):
                batch.add_to(id, c.Retried(heard=True))
            return allowed

        record, tool = session.record(id), self.tool
        if record.status == Status.FAILED and tool and not (self.problem or record.erased):
            try:
                found = yield from find_tool(session, record)
            except NoTool as error:
                return replace(self._finish(replayed=True), error=str(error), transient=False)
            if not record.delivery:
                yield from self._send(found, record, lambda batch: may_retry(batch, found))
            elif session.write(lambda batch: requeue(batch, found)):
                yield from deliver(session)
            return None if self._in_the_way else self._finish(replayed=False)
        return self._finish(replayed=True)

    # Calls that make no effect.

    def _read(self, tool: Tool) -> Flow[Outcome]:
        session = self.session
        yield from session.load_deps()
        assert self.hook is not None
        record = self._draft(c.Called(tool=self.name, args=self.args, call_id=self.call_id))
        for tries in range(1, tool.attempts + 1):
            step, resources = session.bind(tool, self.hook, record)
            reply: Reply = yield step
            error = reply.error
            if not (isinstance(error, NotApplied) and error.retry):
                break
            if tries == tool.attempts or error.after > session.patience:
                break
            yield Sleep(max(error.after, backoff(session, tries)))
        if error is not None:
            session.services.log_failure(logging.INFO, f"{tool.name} raised.", error)
            transient = isinstance(error, TimeoutError | ConnectionError | InDoubt) or (
                isinstance(error, NotApplied) and bool(error.retry)
            )
            return self._log_answer(Status.FAILED, describe(error, resources), transient=transient)
        result, problem = store_result(reply.value, resources)
        status = Status.FAILED if problem else Status.APPLIED
        return self._log_answer(status, problem, result, resources)

    def _fail(self, error: str | None) -> Outcome:
        return self._log_answer(Status.FAILED, error)

    def _log_answer(
        self,
        status: Status,
        error: str | None,
        result: c.Stored | None = None,
        resources: EffectResources | None = None,
        *,
        transient: bool = False,
    ) -> Outcome:
        def decide(batch: Batch) -> c.Answered:
            blobs = batch.add_blobs(resources.blobs) if resources else ()
            return self._answer_in(
                batch, status, error, self.call_id, result=result, blobs=blobs, transient=transient
            )

        return self._outcome_of(self.session.write(decide))

    def _answer_in(
        self, batch: Batch, status: Status, error: str | None, call_id: str | None, **more: Any
    ) -> c.Answered:
        answer = c.Answered(
            tool=self.name,
            args=self.logged,
            sources=self._sources,
            call_id=call_id,
            asked=self.asked,
            status=status.value,
            error=error,
            **more,
        )
        if redactor := batch.journal.store.redactor:  # The caller gets what a replay would.
            answer = redactor.content(answer)
        if self._is_stale(batch.replay):  # It belongs to the branch on which it was made.
            batch.add(answer, parent=self._origin[0], aside=True)
        else:
            batch.add(answer)
        return answer

    def _outcome_of(self, answer: c.Answered) -> Outcome:
        session, earlier = self.session, None
        if answer.earlier:
            run, id = answer.earlier
            if run == session.journal.run:
                earlier = session.journal.effect(session.record(id))
            else:
                with suppress(UnknownEffect):  # Its run may have been purged.
                    earlier = audit.effect(session.services.store, session.services.leases, id, run)
        result = session.journal.resources().load(answer.result)
        return Outcome(Status(answer.status), result, answer.error, earlier, answer.transient)

    def _is_stale(self, replay: Replay) -> bool:
        return len(replay.backtracks) != self._origin[1]

    # Writes.

    def _draft(self, called: c.Called) -> Record:
        id = self.session.services.store.mint(6)
        while id in self.session.replay.effects.by_id:
            id = self.session.services.store.mint(6)
        offset = len(self.session.replay.entries)
        record = Record(id, offset, called, targets=called.targets)
        record.key, record.undo_key = called.key, called.undo_key
        return record

    def _provisional(self) -> Effect:
        called = c.Called(
            tool=self.name, destination=self._destination, args=self.args, call_id=self.call_id
        )
        return self.session.journal.effect(self._draft(called))

    def targets(self, tool: Tool) -> tuple[str, ...]:
        return tool._targets(self.args, self._provisional)

    def _redact(self, targets: tuple[str, ...]) -> tuple[str, ...]:
        redactor = self.session.services.store.redactor
        return tuple(dict.fromkeys(map(redactor.text, targets))) if redactor else targets

    def _write(self, tool: Tool) -> Flow[Outcome | None]:
        session = self.session
        try:
            found = yield from locate(session, tool)
            self._destination = found.destination
            targets = self.targets(tool)
            approval = tool._needs_approval(self.args, self._provisional)
        except BadArguments as error:
            return self._fail(f"Bad arguments for {self.name}. {error}")
        except NoTool as error:
            return self._log_answer(Status.FAILED, str(error), transient=True)
        redacted = self.logged is not self.args and self.logged != self.args
        hidden = redacted and not tool.once  # `once` must tell one target from another for good.
        logged = self._redact(targets) if hidden else targets
        called = c.Called(
            tool=self.name,
            destination=found.destination,
            args=self.logged,
            redacted=redacted,
            sources=self._sources,
            call_id=self.call_id,
            asked=self.asked,
            key=mint_key(session),
            undo_key=mint_key(session),
            targets=logged,
            blurred=tuple(each for each in logged if each not in targets),
            scope=None if targets else tool._scope(self.logged if hidden else self.args),
            locks=(tool.lock,) if tool.lock else (),
            outbox=tool.outbox,
            approval=approval,
            undoable=tool.undoable,
            once=tool.once,
            again=self.again,
            heard=True,
        )
        record = self._draft(called)
        self._effect = record.id
        screened = record
        if session.services.store.redactor:  # An earlier effect may have either form of a target.
            screened = replace(record, targets=targets + self._redact(targets))

        def create(batch: Batch) -> bool:
            self._answer = None
            if self._is_stale(batch.replay):
                error = "The run backtracked while this call was waiting its turn."
                self._answer = self._answer_in(batch, Status.DISCARDED, error, None)
                return False
            if self._earlier(batch.replay) != self._named:
                return False
            if not self._passes(batch, screened, found, self.call_id):
                return False
            if waits := called.outbox or called.approval:
                batch.add_to(record.id, called)
            return not waits

        yield from self._send(found, record, create)
        if self._answer is None and record.id not in session.replay.effects.by_id:
            return None
        return self._finish(replayed=False)

    def _passes(self, batch: Batch, record: Record, found: Found, call_id: str | None) -> bool:
        """Whether the effect may go ahead. If not, this drafts the refusal."""
        replay, self._answer, self._in_the_way = batch.replay, None, None
        check_not_abandoned(replay)
        if replay.profile.on_hold:
            error = "The run is on hold. A person must release it before it can act."
            self._answer = self._answer_in(batch, Status.REFUSED, error, None)
        elif objection := self._twin or guard.screen(batch, record, found, again=self.again):
            run, id, error, may_settle = objection
            if may_settle and id not in self._tried:
                self._in_the_way = (objection, record)
                return False
            self._answer = self._answer_in(batch, Status.REFUSED, error, call_id, earlier=(run, id))
            if run == replay.run:
                batch.add_to(id, c.Told())
        return self._answer is None

    def _send(self, found: Found, record: Record, admit: Callable[[Batch], bool]) -> Flow[None]:
        sender = Sender(self.session, found, for_caller=True, handler=self.hook, args=self.args)
        if (yield from sender.attempt(record, admit)):
            # The outcome so far is logged. If the run was lost meanwhile, that is the answer.
            with suppress(RunClosed):
                if self.session.record(record.id).status != Status.APPLIED:
                    yield from pursue(sender, record.id)
                if self.session.record(record.id).to_undo:  # A backtrack has passed it by.
                    yield from unwind(self.session)
        elif (behind := sender.turn.behind) and record.id not in self.session.replay.effects.by_id:
            error = (
                f"Effect {behind.record.id} ({behind.record.call.tool}) of another run holds the "
                "same target, and may be waiting for this call. Call it afterwards."
            )
            self._answer = self.session.write(
                lambda batch: self._answer_in(batch, Status.FAILED, error, None, transient=True)
            )

    def _finish(self, *, replayed: bool) -> Outcome:
        if self._answer is not None:
            return self._outcome_of(self._answer)
        session, id = self.session, self._effect
        assert id is not None

        def is_untold(replay: Replay) -> bool:
            record = replay.effects.by_id[id]
            unsure = record.unheard or (replayed and id in replay.unfollowed)
            return unsure or record.told != record.standing

        def tell(batch: Batch) -> Record:
            if is_untold(batch.replay):
                batch.add_to(id, c.Told(heard=not replayed))
            return batch.record(id)

        record = session.record(id)
        if session.look(is_untold):
            with suppress(RunClosed):
                record = session.write(tell)
        effect = session.journal.effect(record)
        transient = record.status == Status.FAILED and record.transient
        return Outcome(effect.status, codec.clone(effect.result), effect.error, effect, transient)

    def _log_missed(self) -> None:
        """The caller gets an exception and no outcome, so it must not be taken to know."""
        if (id := self._effect) in self.session.replay.effects.by_id and id is not None:
            with suppress(StoreError):
                self.session.write_evidence(lambda batch: batch.add_to(id, c.Missed()))


def _attributes_of(outcome: Outcome) -> Attributes:
    return {"status": outcome.status.value, "effect": outcome.effect.id if outcome.effect else None}


def _hook_for(tool: Tool, handler: Callable[..., Any] | None) -> Hook:
    if handler is not None:
        return Hook(handler, f"The handler of {tool.name}", tool._arguments.names)
    if "call" not in tool._hooks:
        raise InvalidTool(f"{tool.name} has no handler of its own. Pass run.call a handler=.")
    return tool._hooks["call"]
