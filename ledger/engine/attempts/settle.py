"""Taking a logged effect, or its undo, as far as is safe: check it, try again, or say why not."""

import logging
from datetime import timedelta
from functools import partial

from ledger.engine.attempts.attempt import Begun, NoAttempt, NotYet, Sender
from ledger.engine.attempts.verdicts import conclude, verdict_of_check
from ledger.engine.branches.order import is_held_back, overtaken
from ledger.engine.calls import guard
from ledger.engine.calls.guard import Objection
from ledger.engine.calls.turns import NoTurn
from ledger.engine.destinations import NoTool, find_tool, is_too_late, lacks_saved
from ledger.engine.session import Session
from ledger.errors import InDoubt, RunClosed, StoreError
from ledger.flow import Flow, Sleep, for_another
from ledger.log import contents as c
from ledger.log.events import MICROS
from ledger.log.lifecycle import DOUBTFUL, FOUND_NOTHING, LANDED, UNDER_WAY, Evidence, Status
from ledger.log.records import Attempt, Record
from ledger.log.replay import Replay
from ledger.log.waiting import may_go
from ledger.store.journal import Batch
from ledger.tool.arguments import BadArguments
from ledger.tool.declare import Tool

logger = logging.getLogger("ledger")


def settle(
    session: Session, id: str, *, undoing: bool = False, insist: bool = False, send: bool = True
) -> Flow[None]:
    """Find the tool of an effect that was logged earlier, and follow the effect up with it."""
    record = session.record(id)
    if record.unreadable or record.incomplete or session.replay.profile.on_hold:
        return
    try:
        located = yield from find_tool(session, record)
    except NoTool as error:
        stall(session, id, str(error))
        return
    sender, name = Sender(session, located, record, undoing=undoing), record.call.tool
    try:
        yield from session.traced(
            "undo" if undoing else "deliver" if record.status == Status.QUEUED else "check",
            follow_up(sender, insist=insist, send=send),
            {"tool": name, "effect": id},
            lambda _: {"status": session.record(id).status.value},
        )
        if sender.hook is None and session.record(id).status == Status.QUEUED:
            stall(session, id, f"The tool {name!r} has no handler. Give it one, or discard this.")
    except BadArguments as error:
        stall(session, id, f"Its arguments no longer fit the tool {name!r}: {error}")


def follow_up(sender: Sender, *, insist: bool = False, send: bool = True) -> Flow[None]:
    """Check and try until nothing more is due, or the tool's tries are used up.

    Without `send`, only the check is run. For `insist`, see `is_due`.
    """
    session, id, elsewhere = sender.session, sender.id, OtherRuns(sender.session)
    in_doubt = Status.UNDO_IN_DOUBT if sender.undoing else Status.IN_DOUBT
    for _ in range(2 * sender.tool.attempts + 1):  # Our tries, as many of others', a last check.
        record = session.record(id)
        ended = len(record.attempts) - (record.status in UNDER_WAY)
        if record.status == in_doubt and not record.live:
            yield from _check(sender)
        if send and (yield from _back_off(sender, insist)):
            yield from _attempt(sender, insist, elsewhere)
        if len(session.record(id).attempts) == ended:
            return
        # The new attempt may be a worker's. It is waited for, and followed up like our own.
        if session.record(id).status in UNDER_WAY and not (yield from session.wait_for_attempt(id)):
            return


def _back_off(sender: Sender, insist: bool) -> Flow[bool]:
    """Pause before the next try. Returns False if none is to be made now."""
    session = sender.session
    if sender.tries >= sender.tool.attempts:
        return False
    if not session.look(partial(is_due, sender, insist=insist)):
        return False
    asked = (session.record(sender.id).not_before - session.store.stamp()) / MICROS
    if asked > session.patience:
        return False
    if sender.tries or asked > 0:
        yield Sleep(max(asked, session.backoff(sender.tries)))
    return True


def _attempt(sender: Sender, insist: bool, elsewhere: "OtherRuns") -> Flow[None]:
    """The same phases as in a call, for a delivery, a retry or an undo."""
    session, status = sender.session, sender.session.record(sender.id).status

    def decide(batch: Batch) -> Begun | NotYet | NoAttempt | Objection:
        return (
            sender.wait_for_turn(batch)
            or _obstacle(sender, batch, insist)
            or sender.prepare(batch)
            or sender.log_attempt(batch)
        )

    with sender:
        decided = yield from sender.begin(decide)
        if isinstance(decided, Begun):
            sender.finish(decided, (yield from sender.enter(decided)))
            return
    if isinstance(decided, Objection) and elsewhere.can_settle(decided):
        yield from elsewhere.settle(decided)
        return (yield from _attempt(sender, insist, elsewhere))
    if isinstance(decided, NoTurn) and decided.behind and session.patience:
        run, other = decided.behind.run, decided.behind.record.id
        reason = f"It waits for effect {other} of another run, on the same target."
        decided = NoAttempt() if sender.for_caller else Objection(run, other, reason)
    if isinstance(decided, Objection) and session.record(sender.id).status == status:
        stall(session, sender.id, decided)


def _obstacle(sender: Sender, batch: Batch, insist: bool) -> NoAttempt | Objection | None:
    if not is_due(sender, batch.replay, insist=insist):
        return NoAttempt()
    record, destination = batch.record(sender.id), sender.located.destination
    if sender.undoing and is_too_late(sender.session, record):
        batch.add_to(record.id, c.UndoExpired())
        return NoAttempt()
    if sender.undoing:
        return overtaken(sender.session, record, destination)
    if record.status == Status.FAILED and guard.screen(batch, record, sender.located):
        return NoAttempt()  # The guard ignored it while it had failed, and let another call by.
    if record.status == Status.QUEUED and guard.applies(record, sender.tool):
        own = guard.doubt_in_run(batch, record, sender.tool)
        return own or guard.doubt_elsewhere(batch, record, destination)
    return None


class OtherRuns:
    """Settles the doubts of other runs that are in the way, since those may never come back."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tried: set[str] = set()
        self.settled: list[tuple[int, Record]] = []
        """Each effect that it tried to settle, with its run, as it stood afterwards."""

    def can_settle(self, objection: Objection) -> bool:
        """Each doubt gets one try. After that, the objection stands."""
        return objection.may_settle and objection.effect not in self._tried

    def settle(self, objection: Objection) -> Flow[None]:
        run, id = objection.run, objection.effect
        self._tried.add(id)
        other = self._session.visit(run)
        if (record := other.replay.effects.by_id.get(id)) is None:
            return
        try:
            yield from for_another(find_tool(other, record))  # A missing tool is not logged there.
            undoing = record.status == Status.UNDO_IN_DOUBT
            yield from for_another(settle(other, id, undoing=undoing, send=not record.unwanted))
        except NoTool:
            pass
        except (RunClosed, StoreError):
            raise
        except Exception as error:  # Another run's deps must not fail this caller.
            what = f"Effect {id} could not be checked."
            self._session.services.log_failure(logging.WARNING, what, error)
        self.settled.append((run, other.record(id)))


def stall(session: Session, id: str, reason: str | Objection) -> None:
    """Say in the effect's `.error` why nothing is being done about it."""
    status = session.record(id).status
    if isinstance(reason, str):
        stalled = c.Stalled(reason=reason)
    else:
        is_another = reason.run and reason.run != session.journal.run
        stalled = c.Stalled(reason=reason.reason, other=reason.run if is_another else None)

    def decide(batch: Batch) -> None:
        if (record := batch.record(id)).status == status and record.error != stalled.reason:
            batch.add_to(id, stalled)

    session.write_evidence(decide)


def _check(sender: Sender) -> Flow[None]:
    """Ask whether the effect, or its undo, happened, and log the answer if it is a sure one."""
    session, tool, record = sender.session, sender.tool, sender.session.record(sender.id)
    hook = tool._hooks.get("check_undo" if sender.undoing else "check")
    doubts = [e for e in record.tries(undoing=sender.undoing) if e.evidence == Evidence.UNKNOWN]
    if hook is None or not doubts or lacks_saved(tool, record):
        return
    yield from session.load_deps()
    asked_at = session.store.now()
    invoke, resources = session.bind(tool, hook, record)
    returned = yield invoke
    verdict = verdict_of_check(returned, resources, heard=sender.for_caller)
    if isinstance(verdict, c.Doubted):
        redactor = session.store.redactor
        said = (redactor.content(verdict) if redactor else verdict).error
        # A check that says it cannot tell has worked, and the doubt is listed already.
        level = logging.INFO if isinstance(returned.error, InDoubt) else logging.WARNING
        logger.log(level, "The check of effect %s (%s) failed: %r", record.id, tool.name, said)
        return
    is_not_there_yet = isinstance(verdict, c.NothingHappened) and not verdict.final
    if is_not_there_yet and any(_may_still_land(each, tool.lag, asked_at) for each in doubts):
        return

    def decide(batch: Batch) -> None:
        now = batch.record(record.id)
        unchanged = now.attempts == record.attempts and now.status in DOUBTFUL
        # If someone has since said that nothing happened, proof that it did still counts.
        if unchanged or (now.status in FOUND_NOTHING and isinstance(verdict, c.Happened)):
            conclude(batch, record.id, doubts[-1].number, session.unless_fenced(verdict), resources)

    session.write_evidence(decide)


def _may_still_land(doubt: Attempt, lag: float, now: int) -> bool:
    lag = max(doubt.terms.lag, lag)
    return doubt.accepted or bool(lag and now < (doubt.doubted_at or doubt.at) + lag * MICROS)


def is_due(sender: Sender, replay: Replay, *, insist: bool) -> bool:
    """With `insist`, a failed undo is due once more, even if its failure was not transient."""
    record = replay.effects.by_id[sender.id]
    if sender.hook is None or record.live or record.acknowledged or replay.profile.on_hold:
        return False
    if lacks_saved(sender.tool, record):  # The restore may have come since its tool was found.
        return False
    if record.to_undo and is_held_back(sender.session, replay, record):
        return False
    if sender.undoing:
        if record.expired:
            return False
        if record.status == Status.UNDO_FAILED:
            return record.to_undo and (record.transient or (insist and not sender.tries))
        if record.status == Status.UNDO_IN_DOUBT:
            return record.to_undo and key_holds(sender.session, sender.tool, record, undoing=True)
        return record.to_undo and record.status in LANDED
    if record.backed_up_as and (
        record.unwanted or not (record.in_outbox and _may_go(sender, record))
    ):
        return False  # It may never have been sent, so it keeps its place in the outbox.
    if record.status == Status.IN_DOUBT:
        # Resending an unwanted effect makes sure that it happens, so it must be undoable.
        undoable = sender.tool.undoable and not is_too_late(sender.session, record)
        is_safe = key_holds(sender.session, sender.tool, record, undoing=False)
        return is_safe and (undoable or not record.unwanted)
    if record.status == Status.FAILED:
        return sender.for_caller and record.transient and not (record.unwanted or record.delivery)
    return record.status == Status.QUEUED and record.in_outbox and _may_go(sender, record)


def _may_go(sender: Sender, record: Record) -> bool:
    return may_go(sender.session.replay.effects, record, sender.session.calling.copy())


def key_holds(session: Session, tool: Tool, record: Record, *, undoing: bool) -> bool:
    """Whether the destination will take a resend for the request that it may have had."""
    key = record.undo_key if undoing else record.key
    tries = record.tries(undoing=undoing)
    terms = [each.terms for each in tries if each.evidence == Evidence.UNKNOWN]
    today = tool.idempotent
    if not (today and terms and all(each.keyed and each.key == key for each in terms)):
        return False
    lifetimes = [each.key_seconds for each in terms if each.key_seconds is not None]
    if isinstance(today, timedelta):
        lifetimes.append(today.total_seconds())
    if not lifetimes:
        return True
    # The resend must arrive, and not merely leave, while the key is remembered.
    seconds = min(lifetimes) - min(tool.lag, min(lifetimes) / 10)
    first_sent = min(each.at for each in tries if each.terms.key == key)
    return session.store.now() < first_sent + seconds * MICROS
