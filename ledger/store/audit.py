"""Reading across runs. The derived tables say where to look; what is shown comes from the log."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, groupby
from typing import Any, TypedDict

import sqlalchemy as sa

from ledger.errors import InvalidValue, UnknownEffect, UnknownRun
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.effect import Effect, snapshot
from ledger.log.events import MICROS, Entry, to_micros
from ledger.log.evolve import evolve
from ledger.log.lifecycle import UNDER_WAY, Status
from ledger.log.records import Record
from ledger.log.replay import name_of
from ledger.log.targets import overlap
from ledger.log.waiting import counts_on
from ledger.store import schema
from ledger.store.journal import Batch
from ledger.store.leases import Leases
from ledger.store.store import ENTRY, PAGE, Query, Store

_runs, _effects, _events = schema.runs.c, schema.effects.c, schema.events.c
RUN_ORDER = (_runs.started_at, _runs.id)
PLACE = _effects["run", "id", "offset", "last_offset"]
"""Where in the log an effect's events are."""
_OF_EFFECTS = (
    sa.select(*ENTRY)
    .where(
        _events.run == sa.bindparam("run"),
        _events.offset.between(sa.bindparam("first"), sa.bindparam("last")),
        _events.effect.in_(sa.bindparam("ids", expanding=True)),
    )
    .order_by(_events.offset)
)
RUNS_AT_ONCE = 100
OVERDUE_SECONDS = 300

ORPHANED = "Its process ended, or lost the store, before the outcome was logged."

Conditions = Sequence[sa.ColumnElement[bool]]


class Filters(TypedDict, total=False):
    tags: Mapping[str, str] | None
    status: str | Iterable[str] | None
    tool: str | None
    destination: str | None
    target: str | None
    since: datetime | None
    until: datetime | None
    unresolved: bool


def check_tags(tags: Mapping[str, str] | None) -> dict[str, str]:
    if tags is not None and not isinstance(tags, Mapping):
        raise InvalidValue(f"Tags are a dict such as {{'customer': '7'}}, not {tags!r}.")
    return {
        codec.check_name(key, "A tag's name"): codec.check_name(value, f"The tag {key!r}")
        for key, value in (tags or {}).items()
    }


def run_id(store: Store, name: str) -> int:
    if (found := store.find_run(codec.check_name(name, "A run's name"))) is not None:
        return found
    newest = sa.select(_runs.id, _runs.name).order_by(_runs.started_at.desc()).limit(1000)
    names = [name_of(*row) for row in store.fetch(newest)]
    near = difflib.get_close_matches(name, names, n=5) or names[:5]
    hint = f"Did you mean {', '.join(map(repr, near))}?" if near else "It has no runs yet."
    raise UnknownRun(f"There is no run {name!r} in {store.database.name}. {hint}")


def tagged(
    tags: Mapping[str, str] | None, run: sa.Column[int] = _runs.id
) -> list[sa.ColumnElement[bool]]:
    tag = schema.tags.c
    return [
        run.in_(sa.select(tag.run).where(tag.key == key, tag.value == value).correlate(None))
        for key, value in check_tags(tags).items()
    ]


def choose(store: Store, names: Iterable[str] | None, tags: Mapping[str, str] | None) -> list[int]:
    """The ids of the runs that have all these tags, among those named if any are."""
    query = sa.select(_runs.id).where(*tagged(tags)).order_by(*RUN_ORDER)
    named = {run_id(store, name) for name in codec.one_or_several(names)}
    return [row.id for row in store.fetch(query) if names is None or row.id in named]


def by_runs(store: Store, query: Query, which: Conditions) -> Iterator[Sequence[Any]]:
    """The query's rows for a few runs at a time, read when asked for. Only ids are gathered."""
    # Asked to sort them, SQLite would walk the index of all runs in order to find a few.
    found = sorted(map(tuple, store.fetch(sa.select(*RUN_ORDER).where(*which))))
    return of_runs(store, query, [id for _, id in found])


def of_runs(store: Store, query: Query, ids: Sequence[int]) -> Iterator[Sequence[Any]]:
    query = query.where(_runs.id.in_(sa.bindparam("ids", expanding=True)))
    for start in range(0, len(ids), RUNS_AT_ONCE):
        yield store.fetch(query, ids=ids[start : start + RUNS_AT_ONCE])


def effects(
    store: Store,
    leases: Leases,
    run: str | None,
    among: Sequence[int] | None = None,
    /,
    *,
    tags: Mapping[str, str] | None = None,
    status: str | Iterable[str] | None = None,
    tool: str | None = None,
    destination: str | None = None,
    target: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    unresolved: bool = False,
) -> Iterator[Effect]:
    """`among` has the ids of the only runs to look in."""
    which = tagged(tags, _effects.run)
    among = among if run is None else [run_id(store, run)]
    which += [] if among is None else [_effects.run.in_(among)]
    conditions: list[sa.ColumnElement[bool]] = []
    statuses = check_statuses(status)
    after, before = moment(since, "since") or 0, moment(until, "until")
    tool = tool if tool is None else codec.check_name(tool, "A tool's name")
    place = destination and codec.check_text(destination, "A destination")
    targets = None if target is None else [codec.check_text(target, "A target")]

    def matches(record: Record) -> bool:
        return (
            record.status in statuses
            and tool in (None, record.call.tool)
            and place in (None, record.call.destination)
            and (targets is None or overlap(targets, record.targets))
            and any(
                after <= (at := to_micros(each.at)) and (before is None or at < before)
                for each in reversed(record.history)
            )
        )

    def listing() -> Iterator[Effect]:
        for row, records in _select(store, conditions, which):
            stuck: list[Record] = []
            for record in (as_it_stands(each, leases) for each in records):
                is_behind = record.status == Status.QUEUED and any(
                    counts_on(record, e) for e in stuck
                )
                waits = is_behind or (row.on_hold and record.pending) or _is_overdue(store, record)
                wanted = not unresolved or record.unresolved or waits
                if (
                    unresolved
                    and (record.is_open or record.fell_short)
                    and (record.unresolved or is_behind)
                ):
                    stuck.append(record)
                if wanted and matches(record):
                    yield snapshot(record, name_of(row.run, row.name), store.resources(row.run))

    if unresolved:  # What holds a delivery back must be read too, whatever the other filters say.
        conditions.append(sa.literal_column(f"({schema.UNSETTLED.text})"))
    else:
        # An attempt that the table has as under way may turn out to be an orphan, in doubt.
        conditions.append(_effects.status.in_([*statuses, *UNDER_WAY]))
        conditions.append(_effects.changed_at >= after)
        conditions += [_effects.tool == tool] if tool else []
    return listing()


def _is_overdue(store: Store, record: Record) -> bool:
    """Whether it has been queued for so long that no worker or writer can be sending it."""
    if record.status != Status.QUEUED:
        return False
    return store.stamp() - to_micros(record.history[-1].at) > OVERDUE_SECONDS * MICROS


def moment(given: datetime | None, name: str) -> int | None:
    if given is not None and not isinstance(given, datetime):
        raise InvalidValue(f"`{name}` must be a datetime, not {given!r}.")
    return None if given is None else to_micros(given)


def all_records(store: Store) -> Iterator[Record]:
    for _, records in _select(store, []):
        yield from records


def effect(store: Store, leases: Leases, id: str, run: int | None = None) -> Effect:
    conditions = [_effects.id == codec.check_name(id, "An effect's id")]
    conditions.append(_effects.status != Status.ADOPTED if run is None else _effects.run == run)
    for row, records in _select(store, conditions):
        record = as_it_stands(next(records), leases)
        return snapshot(record, name_of(row.run, row.name), store.resources(row.run))
    raise UnknownEffect(
        f"There is no effect {id!r} in {store.database.name}. The audit has the ids."
    )


def record_at(store: Store, run: int, offset: int) -> Record | None:
    called = (_effects.run == run, _effects.offset == offset)
    return next(records_of(store, store.fetch(sa.select(*PLACE).where(*called))), None)


def as_it_stands(record: Record, leases: Leases) -> Record:
    """An attempt whose holder is gone is in doubt, even before a takeover has logged that."""
    if record.status not in UNDER_WAY or not leases.is_orphan(record):
        return record
    record = record.copy()
    record.status = Status.IN_DOUBT if record.status == Status.RUNNING else Status.UNDO_IN_DOUBT
    record.error = ORPHANED
    return record


def orphans(store: Store, leases: Leases) -> dict[str, Status]:
    """By id, the true status of each effect that the table wrongly has as under way."""
    unsettled: sa.ColumnElement[bool] = sa.literal_column(f"({schema.UNSETTLED.text})")
    found = _select(store, [unsettled, _effects.status.in_(UNDER_WAY)])
    records = (as_it_stands(each, leases) for _, of_run in found for each in of_run)
    return {each.id: each.status for each in records if each.status not in UNDER_WAY}


def flagged(store: Store, leases: Leases) -> list[str]:
    """The ids of the effects that are flagged. The table only has them as unresolved."""
    return [each.id for each in effects(store, leases, None, unresolved=True) if each.flagged]


def doubt_orphans(leases: Leases, batch: Batch) -> None:
    """Draft a doubt for each attempt whose holder is gone."""
    for record in batch.replay.effects.live:
        if leases.is_orphan(record):
            doubt = c.Doubted(source="takeover", error=ORPHANED)
            batch.add_to(record.id, doubt, record.attempts[-1].number)


def check_statuses(status: str | Iterable[str] | None) -> set[Status]:
    if status is None:
        return set(Status) - {Status.ADOPTED}  # Those are listed with the runs that adopted them.
    try:
        return {Status(each) for each in codec.one_or_several(status)}
    except ValueError as error:
        known = ", ".join(each for each in Status if each != Status.REFUSED)
        raise InvalidValue(f"{error}. An effect's status is one of: {known}.") from None


def _select(
    store: Store, conditions: Conditions, which: Conditions = ()
) -> Iterator[tuple[Any, Iterator[Record]]]:
    """For each run with matching effects: one of its rows, and their records in log order."""
    query = (
        sa.select(*PLACE, *_runs["name", "on_hold"])
        .join_from(schema.effects, schema.runs)
        .where(*conditions)
        .order_by(*RUN_ORDER, _effects.offset)
    )
    has_any = _runs.id.in_(sa.select(_effects.run).where(*conditions, *which))
    found = chain.from_iterable(by_runs(store, query, [has_any]))
    for _, group in groupby(found, key=lambda row: row.run):
        rows = list(group)
        yield rows[0], records_of(store, rows)


def records_of(store: Store, rows: Sequence[Any]) -> Iterator[Record]:
    """The rows have the columns of `PLACE`, and are of one run, in log order."""
    for start in range(0, len(rows), PAGE):
        some = rows[start : start + PAGE]
        span = {"first": some[0].offset, "last": max(row.last_offset for row in some)}
        found = store.fetch(_OF_EFFECTS, run=some[0].run, ids=[row.id for row in some], **span)
        records: dict[str | None, Record] = {}
        for entry in map(Entry._make, found):
            records[entry.effect] = evolve(records.get(entry.effect), entry, c.decode(entry))
        yield from records.values()
