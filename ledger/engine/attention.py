"""Calling `on_attention` for each thing that starts to need a person.

What is due is read off the log, and is marked there only once the function has returned. So a kill
or a failure of the function loses nothing, and at worst has it called again.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ledger.engine.session import Session
from ledger.flow import Flow, Invoke, Returned, is_async
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.events import MICROS
from ledger.log.lifecycle import DOUBTFUL, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Batch

Kind = Literal["doubt", "approval", "failed_undo", "stuck_delivery", "flag", "question"]

LAGS_TO_SETTLE = 3
"""A check can say "not applied" only after its tool's lag. It gets this many to have done so."""


@dataclass(frozen=True)
class Attention:
    """Something that needs a person. `str()` gives it in a line, without arguments.

    Attributes:
        id: The same if it is reported twice, so that a notifier can drop the repeat.
        effect: What it is about, unless it is a `question`.
    """

    id: str
    kind: Kind
    run: str
    tags: dict[str, str]
    effect: Effect | None = None
    question: str | None = None

    def __str__(self) -> str:
        about = f": effect {self.effect.id} ({self.effect.tool})" if self.effect else ""
        return f"{self.kind.replace('_', ' ').capitalize()} in run {self.run!r}{about}"


def alert(session: Session, *, again: bool = False) -> Flow[bool]:
    """Says whether nothing is left to report. Without `again`, what has failed is left to later."""
    if (function := session.services.on_attention) is None:
        return True
    is_done = True
    for member in session.family():
        question = member.replay.profile.question
        for attention, record in member.look(partial(_due, member)):
            if (record and _may_settle(member, record)) or (
                attention.id in session.alerted and not again
            ):
                is_done = False
                continue
            session.alerted.add(attention.id)
            returned: Returned = yield Invoke(partial(function, attention), is_async(function))
            if returned.error is None:
                member.write_evidence(partial(_mark, record, question))
            else:
                what = f"on_attention failed, and will be called again. {attention}."
                session.services.log_failure(logging.WARNING, what, returned.error)
                is_done = False
    return is_done


def _due(session: Session, replay: Replay) -> list[tuple[Attention, Record | None]]:
    def found() -> Iterator[tuple[Attention, Record | None]]:
        profile, name = replay.profile, replay.name
        for each in replay.effects.unalerted:
            id = f"{each.id}:{each.status}:{each.episode}"
            effect = session.journal.effect(each)
            yield Attention(id, _kind_of(each), name, dict(profile.tags), effect), each
        if profile.question and not profile.question_alerted:
            id = f"{replay.run}:{profile.question}"
            yield Attention(id, "question", name, dict(profile.tags), None, replay.question), None

    return list(found())


def _kind_of(record: Record) -> Kind:
    if record.status in DOUBTFUL:
        return "doubt"
    if record.status == Status.AWAITING_APPROVAL:
        return "approval"
    if record.in_outbox:
        return "stuck_delivery"
    is_of_undo = record.status == Status.UNDO_FAILED or (record.to_undo and record.call.undoable)
    return "failed_undo" if is_of_undo else "flag"


def _may_settle(session: Session, record: Record) -> bool:
    tool = session.services.tools.get(record.call.tool)
    role = "check" if record.status == Status.IN_DOUBT else "check_undo"
    if not (record.status in DOUBTFUL and tool and role in tool._hooks and record.attempts):
        return False
    since = record.attempts[-1].doubted_at or record.attempts[-1].at
    return session.store.stamp() < since + LAGS_TO_SETTLE * tool.lag * MICROS


def _mark(record: Record | None, question: int | None, batch: Batch) -> None:
    """The function itself may have decided the matter."""
    if record is None:
        if question and batch.replay.profile.question == question:
            batch.add(c.QuestionAlerted())
        return
    now = batch.record(record.id)
    if (now.status, now.episode) == (record.status, record.episode):
        batch.add_to(record.id, c.Alerted())
