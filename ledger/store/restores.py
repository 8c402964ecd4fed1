"""After a restore: whatever the backup has as still to do may have been done, so it is in doubt."""

import logging

import sqlalchemy as sa

from ledger.log import contents as c
from ledger.log.lifecycle import DOUBTFUL, UNDER_WAY, Status
from ledger.store import schema
from ledger.store.journal import Batch, Journal
from ledger.store.store import Store

logger = logging.getLogger("ledger")

ACTOR = "restore"
PENDING = (
    "was restored from a backup, so what it has as unsent may have been sent. "
    "Run `ledger restored` first."
)


def is_pending(store: Store) -> bool:
    return schema.store.name in store.tables and store.database.run(store.side_file.shows_restore)


def detect(store: Store) -> None:
    """Deal with a restore, if this machine can tell that there was one."""
    if not is_pending(store):
        return
    if store.database.read_only:
        logger.warning("%s %s", store.database.name, PENDING)
    else:
        doubts = doubt_what_was_due(store, ACTOR)
        logger.warning(
            "%s was restored from a backup. What it had as still to be sent or undone is now in "
            "doubt (%d in all). Effects made since the backup are not in it.",
            store.database.name,
            doubts,
        )


def doubt_what_was_due(store: Store, actor: str) -> int:
    """Returns the number of new doubts. Killed half way, it is safe to do again."""
    presumed = c.Restored(cancellations=store.database.run(store.side_file.shows_lost_discard))

    def decide(batch: Batch) -> int:
        records = batch.replay.effects.by_id.values()
        for record in records:
            if record.status in DOUBTFUL or record.status in UNDER_WAY:
                batch.add_to(record.id, c.Restored())
        due = [record for record in records if record.is_due]
        for record in due:
            batch.add_to(record.id, presumed, len(record.attempts) + 1)
        return len(due)

    effects, doubts = schema.effects.c, 0
    held = [Status.STAGED.value, Status.FAILED.value]  # A staged one may have been blocked.
    is_open = effects.unresolved | effects.pending | effects.status.in_(held)
    for (run,) in store.fetch(sa.select(effects.run).where(is_open).distinct().order_by("run")):
        doubts += Journal.loaded(store, run).write(actor, decide)
    store.side_file.void_notes(store.now())
    return doubts
