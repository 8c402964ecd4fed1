"""Settling a doubt by asking the tool's check."""

import logging

from ledger.engine.attempts.attempt import Sender
from ledger.engine.attempts.verdicts import conclude, verdict_of_check
from ledger.engine.destinations import lacks_saved
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.events import MICROS
from ledger.log.lifecycle import DOUBTFUL, FOUND_NOTHING, Evidence
from ledger.log.records import Attempt
from ledger.store.journal import Batch

logger = logging.getLogger("ledger")


def check(sender: Sender) -> Flow[None]:
    """Ask whether the effect, or its undo, happened, and log the answer if it is a sure one."""
    session, tool, record = sender.session, sender.tool, sender.session.record(sender.id)
    hook = tool._hooks.get("check_undo" if sender.undoing else "check")
    doubts = [e for e in record.tries(undoing=sender.undoing) if e.evidence == Evidence.UNKNOWN]
    if hook is None or not doubts or lacks_saved(tool, record):
        return
    yield from session.load_deps()
    asked_at = session.store.now()
    invoke, resources = session.bind(tool, hook, record)
    verdict = verdict_of_check((yield invoke), resources, heard=sender.for_caller)
    if isinstance(verdict, c.Doubted):
        redactor = session.store.redactor
        said = (redactor.content(verdict) if redactor else verdict).error
        logger.warning("The check of effect %s (%s) failed: %r", record.id, tool.name, said)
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
