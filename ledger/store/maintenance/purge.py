"""Deleting old runs whole, once nothing about them is left to do or to decide."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

import sqlalchemy as sa

from ledger.log.lifecycle import Status
from ledger.log.pauses import pause_of
from ledger.log.replay import Replay
from ledger.store import claims, restores, schema
from ledger.store.audit import as_it_stands
from ledger.store.journal import Journal
from ledger.store.leases import Leases
from ledger.store.maintenance import overtaking
from ledger.store.maintenance.families import Families
from ledger.store.store import Store

logger = logging.getLogger("ledger")

ACTOR = "purge"


@dataclass
class Purge:
    """What `Ledger.purge()` deleted, or in a dry run would delete.

    Attributes:
        runs: Their names.
        events: How many events they had.
        kept: Each run that is old enough but stays, with the reason.
    """

    runs: list[str] = field(default_factory=list)
    events: int = 0
    kept: dict[str, str] = field(default_factory=dict)


def purge(
    store: Store, leases: Leases, old: Sequence[int], once: claims.Once, paused: bool, dry_run: bool
) -> Purge:
    """`old` are the runs that qualify by age and tags. A family goes only if all of it does."""
    claims.check_choice(once)
    if not dry_run:
        restores.detect(store)  # A purge would hide that there was a restore.
    done, qualifying = Purge(), set(old)
    for family in Families(store).of(old):
        replays = [Journal.loaded(store, run).replay for run in family]
        obstacles = (_obstacle(store, each, qualifying, leases, paused) for each in replays)
        reason = next(filter(None, obstacles), None)
        if not (reason or dry_run or _delete(store, replays, once)):
            reason = "It changed just now."
        if reason:
            done.kept |= {each.name: reason for each in replays if each.run in qualifying}
        else:
            done.runs += [each.name for each in replays]
            done.events += sum(len(each.entries) for each in replays)
    if not dry_run:
        logger.info("Purged %d runs, with %d events.", len(done.runs), done.events)
    return done


def _obstacle(
    store: Store, replay: Replay, qualifying: Collection[int], leases: Leases, paused: bool
) -> str | None:
    if replay.run not in qualifying:
        return f"It goes only together with {replay.name!r}, which is newer or has other tags."
    if replay.profile.on_hold:
        return f"Run {replay.name!r} is on hold."
    if leases.has_writer(replay):
        return f"Run {replay.name!r} has a live writer."
    if replay.profile.fork_at is not None and not (replay.profile.abandoned or paused):
        return (
            f"Fork {replay.name!r} has been neither adopted nor dropped. To leave what it did as "
            "it is, purge with paused=True (--paused)."
        )
    for record in replay.effects.by_id.values():
        if record.unresolved or record.pending or record.status == Status.STAGED:
            state = as_it_stands(record, leases).status + " and flagged" * record.flagged
            return f"Effect {record.id} of run {replay.name!r} is {state}."
    if not paused and (pause := pause_of(replay, partial(store.entries, replay.run, lean=False))):
        return (
            f"Run {replay.name!r} {pause}. If it is abandoned, purge with paused=True (--paused)."
        )
    return None


def _delete(store: Store, replays: Sequence[Replay], once: claims.Once) -> bool:
    runs = {each.run for each in replays}
    family = schema.runs.c.id.in_(runs)
    spent: list[claims.PurgedClaim] = []
    for each in replays:
        records = each.effects.by_id.values()
        overtaking.mark_those_under(store, each, records, ACTOR, spare=runs)
        spent += () if once == "forget" else claims.left_by(records)

    def write(connection: sa.Connection) -> None:
        claims.keep(store, connection, spent)
        connection.execute(schema.runs.delete().where(family))

    # After a lost commit reply the write is repeated, and finds the runs gone already.
    is_deleted = store.write_if_unchanged(replays, write)
    return is_deleted or not store.fetch(schema.runs.select().where(family))
