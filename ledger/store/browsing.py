"""Pages of runs and effects, newest first. Only what is on the page is read from the logs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from ledger.log import codec
from ledger.log import contents as c
from ledger.log.effect import Effect, snapshot
from ledger.log.lifecycle import UNDER_WAY, Status
from ledger.log.replay import name_of
from ledger.secret_files import NAMING, names_one
from ledger.store import audit, run_list, schema
from ledger.store.leases import Leases
from ledger.store.run_list import RunInfo
from ledger.store.store import Store

T = TypeVar("T")
RunTest = Callable[[str, Mapping[str, str]], bool]
"""It takes a run's name and tags."""

MARKS = ("rejected", "flagged")
"""What a person can filter by as if it were a status."""

COUNTED_AHEAD = 10_000
"""How far past the start of a page the rest are counted, so that a page's cost has a bound."""

_runs, _tags, _effects, _events = schema.runs.c, schema.tags.c, schema.effects.c, schema.events.c


class Listing(NamedTuple, Generic[T]):
    """Some of what was found. If `has_more`, counting stopped at `total`."""

    items: Sequence[T]
    total: int
    has_more: bool = False


def runs(
    store: Store,
    leases: Leases,
    span: slice,
    tags: Mapping[str, str] | None,
    test: RunTest | None,
    *,
    by_change: bool,
    since: datetime | None,
) -> Listing[RunInfo]:
    """An index has them by their start. A `test`, `since` or `by_change` must look at every run."""
    order = [run_list.CHANGED_AT] * by_change + [*audit.RUN_ORDER]
    tagged = sa.select(_runs.id).where(*audit.tagged(tags))
    if since is not None:
        tagged = tagged.where(audit.moment(since, "since") <= run_list.CHANGED_AT)
    query = tagged.order_by(*(each.desc() for each in order))
    if test:
        tags_of = defaultdict[int, dict[str, str]](dict)
        for run, key, value in store.fetch(sa.select(schema.tags)):
            tags_of[run][key] = value
        named = store.fetch(query.add_columns(_runs.name))
        ids = [id for id, name in named if test(name_of(id, name), tags_of[id])]
        return Listing(run_list.runs_with_ids(store, leases, ids[span]), len(ids))
    ids = [id for (id,) in store.fetch(query.slice(span.start, span.stop))]
    most = span.start + COUNTED_AHEAD
    [(total,)] = store.fetch(
        sa.select(sa.func.count()).select_from(tagged.limit(most + 1).subquery())
    )
    return Listing(run_list.runs_with_ids(store, leases, ids), min(total, most), total > most)


def effects(
    store: Store,
    leases: Leases,
    span: slice,
    run: str | None = None,
    *,
    tags: Mapping[str, str] | None = None,
    status: str | Sequence[str] | None = None,
    tool: str | None = None,
    destination: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Listing[Effect]:
    """Those that `ledger audit` lists with these filters, by the time of their call."""
    called_at = _of_call(_events.at)
    which = [*audit.tagged(tags, _effects.run), _is_shown_as(store, leases, status)]
    if run is not None:
        which.append(_effects.run == audit.run_id(store, run))
    if tool is not None:
        which.append(_effects.tool == codec.check_name(tool, "A tool's name"))
    if since is not None:
        which.append(_effects.changed_at >= audit.moment(since, "since"))
    if until is not None:
        which.append(called_at < audit.moment(until, "until"))
    if since is not None and until is not None:
        start, end = audit.moment(since, "since"), audit.moment(until, "until")
        which.append(_changes(_events.at >= start, _events.at < end).exists())
    order = (called_at.desc(), _effects.run, _effects.offset.desc())
    query, most = sa.select(*audit.PLACE).where(*which), span.start + COUNTED_AHEAD
    if destination is None:
        rows = store.fetch(query.order_by(*order).limit(most + 1))
    else:
        rows = _at_destination(store, query.order_by(*order), destination, most + 1)
    found = {(each.run, each.offset): effect for each, effect in _read(store, leases, rows[span])}
    page = [found[key] for each in rows[span] if (key := (each.run, each.offset)) in found]
    return Listing(page, min(len(rows), most), len(rows) > most)


def _of_call(column: sa.Column[Any]) -> sa.ScalarSelect[Any]:
    is_its_call = (_events.run == _effects.run, _events.offset == _effects.offset)
    return sa.select(column).where(*is_its_call).scalar_subquery()


def _changes(*which: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """The kinds of an effect's events."""
    span = _events.offset.between(_effects.offset, _effects.last_offset)
    own = (_events.run == _effects.run, span, _events.effect == _effects.id)
    return sa.select(_events.kind).where(*own, *which)


def _is_shown_as(
    store: Store, leases: Leases, words: str | Sequence[str] | None
) -> sa.ColumnElement[bool]:
    """Beside the statuses there are `MARKS`. To a person, a rejection is no failure."""
    if words is None:
        return _has_status(store, leases, None)
    words = codec.one_or_several(words)
    decisions = _changes(_events.kind.in_([c.Rejected.kind, c.Retried.kind]))
    last = decisions.order_by(_events.offset.desc()).limit(1).scalar_subquery()
    is_rejected = sa.func.coalesce(last, "") == c.Rejected.kind
    ways = [
        _has_status(store, leases, [each for each in words if each not in MARKS])
        & ((_effects.status != Status.FAILED) | ~is_rejected)
    ]
    if "rejected" in words:
        ways.append(_has_status(store, leases, None) & is_rejected)
    if "flagged" in words:  # There may be more than a statement can have parameters.
        ids: sa.BindParameter[Any] = sa.bindparam(
            "flagged", audit.flagged(store, leases), literal_execute=True
        )
        ways.append(_has_status(store, leases, None) & _effects.id.in_(ids))
    return sa.or_(*ways)


def _has_status(
    store: Store, leases: Leases, status: str | Sequence[str] | None
) -> sa.ColumnElement[bool]:
    wanted = audit.check_statuses(status)
    orphans = audit.orphans(store, leases) if status is not None else {}
    are_wanted = [id for id, true_status in orphans.items() if true_status in wanted]
    as_listed = _effects.status.in_(wanted) & _effects.id.not_in(orphans)
    return as_listed | (_effects.id.in_(are_wanted) & _effects.status.in_(UNDER_WAY))


def _at_destination(store: Store, query: sa.Select[Any], destination: str, most: int) -> list[Any]:
    """No table has it. SQL finds the calls whose JSON has that text, and those that are erased."""
    content, text = _of_call(_events.content), codec.check_text(destination, "A destination")
    start = codec.dumps(text)[:1000]  # SQLite limits the length of a pattern.
    may_be = sa.func.coalesce(content.contains(start, autoescape=True), sa.true())
    query, found = query.add_columns(content.label("call")).where(may_be), list[Any]()
    read = 0
    while len(found) < most:
        rows = store.fetch(query.slice(read, read := read + most))
        for row in rows:
            if row.call is not None:
                named = codec.loads(row.call).get("destination")
            else:  # A later event restates it.
                named = next((e.call.destination for e in audit.records_of(store, [row])), None)
            found += [row] * (named == destination)
        if len(rows) < most:
            break
    return found


def _read(store: Store, leases: Leases, rows: Sequence[Any]) -> Iterator[tuple[Any, Effect]]:
    by_run = defaultdict[int, dict[str, Any]](dict)
    for row in sorted(rows, key=lambda row: row.offset):
        by_run[row.run][row.id] = row
    for run, name in store.fetch(sa.select(_runs.id, _runs.name).where(_runs.id.in_(by_run))):
        for record in audit.records_of(store, list(by_run[run].values())):
            standing = audit.as_it_stands(record, leases)
            yield (
                by_run[run][record.id],
                snapshot(standing, name_of(run, name), store.resources(run)),
            )


def without_secrets(store: Store, names: Sequence[str]) -> set[str]:
    """Those of the runs that have no parent or child, and no call that names a secret file."""
    alone = sa.select(_runs.id, _runs.name).where(_runs.name.in_(names), _runs.parent_run.is_(None))
    found = dict[int, str](store.fetch_plain(alone))
    may_name = sa.or_(*(_events.content.contains(f'"{each}"') for each in NAMING))
    is_call = _events.kind.in_([c.Called.kind, c.Answered.kind])
    query = sa.select(*_events["run", "kind", "content"]).where(
        _events.run.in_(found), (is_call & may_name) | (_events.kind == c.ChildStarted.kind)
    )
    for run, kind, content in store.fetch_plain(query):
        if run in found and (
            kind == c.ChildStarted.kind or names_one(codec.loads(content).get("args"))
        ):
            del found[run]
    return set(found.values())


def tag_names(store: Store) -> list[str]:
    return sorted(key for (key,) in store.fetch(sa.select(_tags.key).distinct()))


def tool_names(store: Store) -> list[str]:
    query = sa.select(_effects.tool).where(_effects.status != Status.ADOPTED).distinct()
    return sorted(tool for (tool,) in store.fetch(query) if tool)
