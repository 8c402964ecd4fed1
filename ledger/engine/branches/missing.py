"""What a branch counts on, though a backtrack or an adoption has taken it back."""

from collections.abc import Iterator
from typing import NamedTuple

from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.lifecycle import TAKEN_BACK, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Journal


class Located(NamedTuple):
    journal: Journal
    record: Record


def missing(session: Session) -> list[Located]:
    """In the order of their calls. A branch that has been told of one no longer counts on it."""
    with session.journal.lock:
        replay = session.replay
        branch, changed = replay.branch, replay.effects.changed
        found = [Located(session.journal, each) for each in changed if each.id in branch.effects]
        subagents = (run for run in branch.children if run in replay.abandoned_children)
        for run in (each for each in subagents if each not in branch.settled_forks):
            found += _of_subagent(session.journal.relative(run))
        redone = redone_on_branch(replay)
        return sorted(
            (
                each
                for each in found
                if _was_lost(each.journal.replay, each.record)
                and each.record.id not in redone
                and branch.told_effects.get(each.record.id) != each.record.standing
            ),
            key=lambda each: each.record.history[0].at,
        )


def _of_subagent(journal: Journal) -> Iterator[Located]:
    with journal.lock:
        replay = journal.replay
        if replay.profile.fork_at is None:
            yield from (Located(journal, replay.effects.by_id[id]) for id in replay.branch.effects)


def redos_on_branch(replay: Replay) -> dict[str | None, Record]:
    """The last of each, by what it redoes."""
    return {e.call.redoes: e for e in replay.effects.redos if e.id in replay.branch.effects}


def redone_on_branch(replay: Replay) -> set[str | None]:
    """If a redo has been taken back in turn, it is the one that is missing."""
    redos = (each for each in replay.effects.redos if each.id in replay.branch.effects)
    return {each.call.redoes for each in redos if each.status != Status.FAILED}


def _was_lost(replay: Replay, record: Record) -> bool:
    """What someone undid or discarded on purpose is not to come back with its branch."""
    if not (record.status in TAKEN_BACK or record.was_undone):
        return False
    on_purpose = record.undo_requested or record.last(c.Discarded.kind)
    return (record.abandoned and not on_purpose) or is_displaced(replay, record)


def is_displaced(replay: Replay, record: Record) -> bool:
    """Whether it was only an adoption that asked for its undo, to get at a loser's under it."""
    return record.undo_requested and any(
        record.id in replay.adoption_of(fork).displaced
        for fork, entry in replay.branch.settled_forks.items()
        if entry.kind == c.Adopted.kind and entry.offset > record.last(c.UndoRequested.kind)
    )
