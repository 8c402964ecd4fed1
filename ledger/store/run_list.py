"""Listing runs, with what each is doing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any, Literal, get_args

import sqlalchemy as sa

from ledger.errors import InvalidValue
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.events import to_datetime
from ledger.log.replay import name_of, question_in
from ledger.store import schema
from ledger.store.audit import RUN_ORDER, by_runs, of_runs, run_id, tagged
from ledger.store.leases import Leases
from ledger.store.store import Query, Store

_runs, _effects, _events = schema.runs.c, schema.effects.c, schema.events.c

_NO_ACTIVITY = (c.Overtaken.kind, c.Alerted.kind, c.QuestionAlerted.kind)
"""Erasing another run, or telling someone of this one, is nothing that this one did."""


def _of_last_event(column: sa.Column[Any], *which: sa.ColumnElement[bool]) -> Any:
    events = sa.select(column).where(_events.run == _runs.id, *which)
    return events.order_by(_events.offset.desc()).limit(1).scalar_subquery()


CHANGED_AT = _of_last_event(_events.at, _events.kind.not_in(_NO_ACTIVITY))
_UNRESOLVED = sa.select(_effects.run).where(
    sa.literal_column(f"({schema.UNSETTLED.text})"), _effects.unresolved
)

RunStatus = Literal["active", "idle", "waiting", "interrupted"]


@dataclass(frozen=True)
class RunInfo:
    """A run as listed. `parent` is the name of the run that it is a child of, if any.

    Attributes:
        status: `active` with a live writer, or `interrupted` if that died. Otherwise it is
            `waiting` for a person, or `idle`. With a question it is always `waiting`.
        question: What its agent has asked of a person, while it waits for the answer.
    """

    id: int
    name: str
    tags: dict[str, str]
    parent: str | None
    parent_offset: int | None
    started_at: datetime
    on_hold: bool
    abandoned: bool
    changed_at: datetime
    events: int
    effects: int
    status: RunStatus = "idle"
    question: str | None = None


def runs(
    store: Store,
    leases: Leases,
    tags: Mapping[str, str] | None,
    name: str | None,
    status: str | Iterable[str] | None,
    asking: bool,
) -> Iterator[RunInfo]:
    wanted = set(get_args(RunStatus) if status is None else codec.one_or_several(status))
    if not wanted <= set(get_args(RunStatus)):
        raise InvalidValue(
            f"A run's status is one of {', '.join(get_args(RunStatus))}, not {status!r}."
        )
    which = [sa.true() if name is None else _runs.id == run_id(store, name), *tagged(tags)]
    has_question = _question(store.is_of_format_1).is_not(None)
    if asking:
        which.append(has_question)
    elif wanted == {"waiting"}:
        which.append(has_question | _runs.id.in_(_UNRESOLVED.correlate(None)))
    found = by_runs(store, _query(store.is_of_format_1), which)
    pages = (_run_infos(store, leases, rows) for rows in found)
    return (each for each in chain.from_iterable(pages) if each.status in wanted)


def runs_with_ids(store: Store, leases: Leases, ids: Sequence[int]) -> list[RunInfo]:
    """In the order given. One that has been purged is left out."""
    pages = of_runs(store, _query(store.is_of_format_1), ids)
    found = {each.id: each for rows in pages for each in _run_infos(store, leases, rows)}
    return [found[id] for id in ids if id in found]


def _question(is_of_format_1: bool) -> sa.ColumnElement[Any]:
    return sa.null() if is_of_format_1 else _runs.question


@cache
def _query(is_of_format_1: bool) -> Query:
    of_writer = _events.kind.in_([c.Opened.kind, c.Closed.kind])
    parents = schema.runs.alias("parents")
    return (
        sa.select(
            *(each for each in _runs if each is not _runs.question),
            _question(is_of_format_1).label("question"),
            parents.c.name.label("parent"),
            CHANGED_AT.label("changed_at"),
            _of_last_event(_events.offset).label("last"),
            sa.select(sa.func.count()).where(_effects.run == _runs.id).label("effects"),
            _of_last_event(_events.kind, of_writer).label("writer_came"),
            _of_last_event(_events.content, of_writer).label("writer"),
            _UNRESOLVED.where(_effects.run == _runs.id).exists().label("is_unresolved"),
        )
        .outerjoin(parents, parents.c.id == _runs.parent_run)
        .order_by(*RUN_ORDER)
    )


def _run_infos(store: Store, leases: Leases, rows: Sequence[Any]) -> Iterator[RunInfo]:
    tags: dict[int, dict[str, str]] = {row.id: {} for row in rows}
    query = sa.select(schema.tags).where(schema.tags.c.run.in_(tags))
    for run, key, value in store.fetch(query.order_by(schema.tags.c.key)):
        tags[run][key] = value
    lives = cache(leases.lives)
    for row in rows:
        asked = row.question and next(store.entries(row.id, row.question, lean=True), None)
        yield RunInfo(
            id=row.id,
            name=name_of(row.id, row.name),
            tags=tags[row.id],
            parent=row.parent_run and name_of(row.parent_run, row.parent),
            parent_offset=row.parent_offset,
            started_at=to_datetime(row.started_at),
            on_hold=row.on_hold,
            abandoned=row.abandoned,
            changed_at=to_datetime(row.changed_at or row.started_at),
            events=(row.last or 0) + 1,
            effects=row.effects,
            status=_status(row, leases, lives),
            question=question_in(asked) if asked else None,
        )


def _status(row: Any, leases: Leases, lives: Callable[[str], bool]) -> RunStatus:
    if row.writer_came == c.Opened.kind and not row.question:
        holder = codec.loads(row.writer or "{}").get("holder", "")
        is_there = leases.is_writing(row.id) if holder == leases.holder else lives(holder)
        return "active" if is_there else "interrupted"
    return "waiting" if row.question or row.is_unresolved else "idle"
