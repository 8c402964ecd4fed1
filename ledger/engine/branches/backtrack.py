"""`run.backtrack`: rewind the branch, undo what that abandons, and report."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ledger.engine.branches import notices
from ledger.engine.branches.rewind import Rewind, rewind
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.session import Session
from ledger.engine.telemetry import Attributes
from ledger.flow import Flow
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status
from ledger.store.journal import Batch

logger = logging.getLogger("ledger")


@dataclass(frozen=True)
class Report:
    """What a backtrack did.

    Attributes:
        target: The offset that the run went back to.
        undone: What this backtrack undid, last sent first.
        discarded: What it stopped from ever being sent.
        flagged: All that is flagged in the run and its abandoned children, by any backtrack.
        notice: What the model will be told by the next `run.context()`.
    """

    target: int
    undone: list[Effect]
    discarded: list[Effect]
    flagged: list[Effect]
    notice: str

    @property
    def clean(self) -> bool:
        return not self.flagged


def backtrack(
    session: Session,
    where: str | int,
    reason: str,
    keep: Sequence[str],
    first: Callable[[Batch], object],
) -> Flow[Report]:
    """`first` drafts the caller's own events, which are stored together with the rewind."""

    def decide(batch: Batch) -> Rewind:
        first(batch)
        return rewind(batch, where, reason, keep)

    # Log a doubt for each attempt whose process has died, so that none is waited for.
    session.doubt_orphans()
    # Move the head, and abandon what is left behind, in one transaction.
    rewound = session.write(decide)
    said = (session.replay.name, where, rewound.target, session.redact(reason))
    logger.info("Run %r backtracked to %r (offset %d): %r", *said)

    def count_flags(_: None) -> Attributes:
        return {"flagged": sum(len(e.replay.effects.flagged.records) for e in session.family())}

    # Undo it, last sent first. After a kill here, the next writer or a worker finishes that.
    about = {"target": rewound.target, "abandoned": len(rewound.abandoned)}
    yield from session.traced("backtrack", undo_unwanted(session), about, count_flags)
    return report_of(session, rewound)


def report_of(session: Session, rewound: Rewind) -> Report:
    changed = [
        journal.effect(now)
        for journal, before in rewound.abandoned
        if (now := journal.replay.effects.by_id[before.id]).status != before.status
    ]
    undone = [each for each in changed if each.status == Status.UNDONE]
    undone.sort(key=lambda each: each.history[-1].at)
    notice = session.look(lambda _: notices.compose(session))
    return Report(
        target=rewound.target,
        undone=undone,
        discarded=[each for each in changed if each.status == Status.DISCARDED],
        flagged=[
            member.journal.effect(record)
            for member in session.family()
            for record in member.look(lambda replay: list(replay.effects.flagged))
        ],
        notice=notice.text if notice else "",
    )
