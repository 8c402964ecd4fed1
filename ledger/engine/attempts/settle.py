"""Taking an effect, or its undo, as far as is safe: checks, retries and keyed resends."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from tenacity import RetryCallState, Retrying, wait_exponential

from ledger.engine.attempts.attempt import Sender
from ledger.engine.attempts.verdicts import conclude, verdict_of_check
from ledger.engine.branches.order import is_held_back, overtaken
from ledger.engine.calls import guard
from ledger.engine.destinations import Found, NoTool, find_tool, lacks_saved
from ledger.engine.session import Session
from ledger.errors import RunClosed, StoreError
from ledger.flow import Flow, Reply, Sleep
from ledger.log import contents as c
from ledger.log.events import MICROS
from ledger.log.lifecycle import DOUBTFUL, LANDED, UNDER_WAY, Evidence, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Batch
from ledger.tool.arguments import BadArguments

logger = logging.getLogger("ledger")


def backoff(session: Session, tries: int) -> float:
    """The pause after this many tries."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = tries
    return wait_exponential(session.services.store.settings.backoff_seconds, max=10)(state)


def stall(session: Session, id: str, reason: str | guard.Objection) -> None:
    """Say in the effect's `.error` why nothing is being done about it."""
    status = session.record(id).status
    if isinstance(reason, str):
        stalled = c.Stalled(reason=reason)
    else:
        stalled = c.Stalled(reason=reason.reason, other=reason.run or None)

    def decide(batch: Batch) -> None:
        if (record := batch.record(id)).status == status and record.error != stalled.reason:
            batch.add_to(id, stalled)

    session.write_evidence(decide)


def settle_elsewhere(session: Session, doubt: guard.Objection) -> Flow[Record | None]:
    """Try to settle another run's doubt that is in the way, and return how it then stands."""
    other = session.visit(doubt.run)
    if (record := other.replay.effects.by_id.get(doubt.effect)) is None:
        return None
    try:
        yield from find_tool(other, record)  # That this process lacks it is no news for that run.
        undoing = record.status == Status.UNDO_IN_DOUBT
        yield from resume(other, record.id, undoing=undoing, send=not record.unwanted)
    except NoTool:
        pass
    except (RunClosed, StoreError):
        raise
    except Exception as error:  # Another run's deps are not this caller's trouble.
        session.services.log_failure(
            logging.WARNING, f"Effect {record.id} could not be checked.", error
        )
    return other.record(record.id)


def resume(
    session: Session, id: str, *, undoing: bool = False, insist: bool = False, send: bool = True
) -> Flow[None]:
    """Pursue an effect that was logged earlier, if this process has its tool."""
    record = session.record(id)
    if record.unreadable or record.incomplete or session.replay.profile.on_hold:
        return
    try:
        found = yield from find_tool(session, record)
    except NoTool as error:
        stall(session, id, str(error))
        return
    sender, name = Sender(session, found, undoing=undoing), record.call.tool
    try:
        yield from session.traced(
            "undo" if undoing else "deliver" if record.status == Status.QUEUED else "check",
            pursue(sender, id, insist=insist, send=send),
            {"tool": name, "effect": id},
            lambda _: {"status": session.record(id).status.value},
        )
        if sender.hook is None and session.record(id).status == Status.QUEUED:
            stall(session, id, f"The tool {name!r} has no handler. Give it one, or discard this.")
    except BadArguments as error:
        stall(session, id, f"Its arguments no longer fit the tool {name!r}: {error}")


def pursue(sender: Sender, id: str, *, insist: bool = False, send: bool = True) -> Flow[None]:
    """Check and try until the effect rests, or its tries are used up.

    `insist` gives a failed undo one more try even if its failure was not transient. Without
    `send`, only the check is run.
    """
    session, tried = sender.session, set[str]()
    in_doubt = Status.UNDO_IN_DOUBT if sender.undoing else Status.IN_DOUBT
    while True:
        record = session.record(id)
        ended = len(record.attempts) - (record.status in UNDER_WAY)
        if record.status == in_doubt and not record.live:
            yield from _check(sender, record)
        if send and (yield from _try_again(sender, id, insist, tried)):
            continue
        if len(session.record(id).attempts) == ended:
            return
        # Another party, such as a worker, made an attempt. It is followed up like our own.
        sender.tries += 1
        if sender.tries > sender.tool.attempts or not (yield from session.wait_for_attempt(id)):
            return


def _try_again(sender: Sender, id: str, insist: bool, tried: set[str]) -> Flow[bool]:
    session = sender.session

    def is_due(replay: Replay) -> bool:
        return _is_due(sender, replay, replay.effects.by_id[id], insist and not sender.tries)

    if sender.tries >= sender.tool.attempts or not session.look(is_due):
        return False
    record = session.record(id)
    asked = (record.not_before - session.services.store.stamp()) / MICROS
    if asked > session.patience:
        return False
    if sender.tries or asked > 0:
        yield Sleep(max(asked, backoff(session, sender.tries)))
    admission = _Admission(sender, id, is_due)
    if (yield from sender.attempt(record, admission.admit)):
        return True
    obstacle = admission.obstacle
    if obstacle and obstacle.may_settle and obstacle.effect not in tried:
        tried.add(obstacle.effect)
        yield from settle_elsewhere(session, obstacle)
        return True
    if (behind := sender.turn.behind) and session.patience and not sender.for_caller:
        reason = f"It waits for effect {behind.record.id} of another run, on the same target."
        obstacle = guard.Objection(behind.run, behind.record.id, reason)
    if obstacle and session.record(id).status == record.status:
        stall(session, id, obstacle)
    return False


@dataclass
class _Admission:
    """The last word on an attempt, and what in another run stood in its way."""

    sender: Sender
    id: str
    is_due: Callable[[Replay], bool]
    obstacle: guard.Objection | None = None

    def admit(self, batch: Batch) -> bool:
        self.obstacle = None
        if not self.is_due(batch.replay):
            return False
        sender, record = self.sender, batch.record(self.id)
        if sender.undoing:
            self.obstacle = overtaken(sender.session, record, sender.destination)
        elif record.status == Status.FAILED:
            # While it stood as failed, the guard did not count it, and another call may have run.
            return not guard.screen(batch, record, Found(sender.tool, sender.destination))
        elif record.status == Status.QUEUED and guard.applies(record, sender.tool):
            self.obstacle = guard.doubt_elsewhere(batch, record, sender.destination)
        return self.obstacle is None


def _is_due(sender: Sender, replay: Replay, record: Record, insist: bool) -> bool:
    if sender.hook is None or record.live or record.acknowledged or replay.profile.on_hold:
        return False
    if lacks_saved(sender.tool, record):  # The restore may have come since its tool was found.
        return False
    if record.to_undo and is_held_back(sender.session, replay, record):
        return False
    if sender.undoing:
        if record.status == Status.UNDO_FAILED:
            return record.to_undo and (record.transient or insist)
        if record.status == Status.UNDO_IN_DOUBT:
            return record.to_undo and _key_holds(sender, record)
        return record.to_undo and record.status in LANDED
    if record.backed_up_as and (record.unwanted or replay.effects.outbox.first() is not record):
        return False  # It may never have been sent, so it keeps its place in the outbox.
    if record.status == Status.IN_DOUBT:
        # Resending an unwanted effect makes sure that it happens, so it must be undoable.
        return _key_holds(sender, record) and (sender.tool.undoable or not record.unwanted)
    if record.status == Status.FAILED:
        return sender.for_caller and record.transient and not (record.unwanted or record.delivery)
    return record.status == Status.QUEUED and replay.effects.outbox.first() is record


def _key_holds(sender: Sender, record: Record) -> bool:
    """Whether the destination will take a resend for the request that it may have had."""
    key = record.undo_key if sender.undoing else record.key
    tries = record.tries(undoing=sender.undoing)
    terms = [each.terms for each in tries if each.evidence == Evidence.UNKNOWN]
    today = sender.tool.idempotent
    if not (today and terms and all(each.keyed and each.key == key for each in terms)):
        return False
    lifetimes = [each.key_seconds for each in terms if each.key_seconds is not None]
    if isinstance(today, timedelta):
        lifetimes.append(today.total_seconds())
    if not lifetimes:
        return True
    # The resend must arrive, and not merely leave, while the key is remembered.
    seconds = min(lifetimes) - min(sender.tool.lag, min(lifetimes) / 10)
    first_sent = min(each.at for each in tries if each.terms.key == key)
    return sender.session.services.store.now() < first_sent + seconds * MICROS


def _check(sender: Sender, record: Record) -> Flow[None]:
    session, tool = sender.session, sender.tool
    hook = tool._hooks.get("check_undo" if sender.undoing else "check")
    doubts = [e for e in record.tries(undoing=sender.undoing) if e.evidence == Evidence.UNKNOWN]
    if hook is None or not doubts or lacks_saved(tool, record):
        return
    yield from session.load_deps()
    started = session.services.store.now()
    step, resources = session.bind(tool, hook, record)
    reply: Reply = yield step
    verdict = verdict_of_check(reply, resources, heard=sender.for_caller)
    if isinstance(verdict, c.Doubted):
        redactor = session.services.store.redactor
        said = (redactor.content(verdict) if redactor else verdict).error
        logger.warning("The check of effect %s (%s) failed: %r", record.id, tool.name, said)
        return
    if isinstance(verdict, c.NothingHappened) and not verdict.final:
        for doubt in doubts:
            lag = max(doubt.terms.lag, tool.lag)
            if doubt.accepted or (lag and started < (doubt.doubted_at or doubt.at) + lag * MICROS):
                return  # The request may yet land.

    def decide(batch: Batch) -> None:
        now = batch.record(record.id)
        unchanged = now.attempts == record.attempts and now.status in DOUBTFUL
        overruled = now.status in (
            Status.FAILED,
            Status.QUEUED,
            Status.DISCARDED,
            Status.UNDO_FAILED,
        )
        if unchanged or (overruled and isinstance(verdict, c.Happened)):
            conclude(batch, record.id, doubts[-1].number, session.unless_fenced(verdict), resources)

    session.write_evidence(decide)
