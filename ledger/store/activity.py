"""The few events that statistics are made of, read across runs with no replay."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ledger.log import codec
from ledger.log import contents as c
from ledger.store import audit, run_list, schema
from ledger.store.leases import Leases
from ledger.store.store import Store

STEP = "ledger.agent.step"
RUNS_AT_ONCE = 200

Row = tuple[int, int, int | None, str, bool, str | None, str | None, str | None, str | None]
"""An event's run, offset, parent and kind, whether it is of the period, its effect and its content.

Then, for the call of a write, the effect's tool and its present status. Contents are read only
where they hold a label, a call that made no effect, or a step that may have failed or looped.
"""

_runs, _tags, _effects, _events = schema.runs.c, schema.tags.c, schema.effects.c, schema.events.c
_WITH_CONTENT = (c.Checkpointed.kind, c.BarrierSet.kind, c.Answered.kind, STEP)
_KINDS = (*_WITH_CONTENT, c.Called.kind, c.Rejected.kind, c.Retried.kind, c.Backtracked.kind)


def by_run(
    store: Store, leases: Leases, tag: str, tags: Mapping[str, str] | None, since: datetime | None
) -> Iterator[tuple[str | None, list[list[Row]]]]:
    """For each run that has changed in the period: its value of the tag, and its rows in order.

    A fork is no run of its own here. Its rows come as one more list with those of its run.
    """
    after, has_tag = audit.moment(since, "since") or 0, _tags.key == codec.check_name(tag, "A tag")
    chosen = (
        sa.select(_runs.id, _tags.value)
        .outerjoin(schema.tags, (_tags.run == _runs.id) & has_tag)
        .where(*audit.tagged(tags), *[after <= run_list.CHANGED_AT] * bool(after))
    )
    values = dict[int, str | None](store.fetch_plain(chosen))
    query, forked = _query(after, audit.orphans(store, leases)), _forks(store)

    def owner(id: int) -> tuple[int, str]:
        value = values[id] or ""
        while id in forked:
            id = forked[id]
        return id, value

    def read(ids: list[int]) -> Iterator[tuple[int, list[Row]]]:
        for start in range(0, len(ids), RUNS_AT_ONCE):
            some = ids[start : start + RUNS_AT_ONCE]
            rows = store.fetch_plain(query, ids=some, first=min(some), last=max(some))
            found = {run: list(group) for run, group in groupby(rows, itemgetter(0))}
            yield from ((id, found.get(id, [])) for id in some)

    for (_, value), members in groupby(read(sorted(values, key=owner)), lambda e: owner(e[0])):
        yield value or None, [rows for _, rows in members]


def _forks(store: Store) -> dict[int, int]:
    """Each fork's parent."""
    ties = (
        sa.select(_runs.id, _runs.parent_run, _events.content)
        .join_from(schema.runs, schema.events, _events.run == _runs.id)
        .where(
            _events.run.in_(
                sa.select(_runs.id).where(_runs.parent_run.is_not(None)).correlate(None)
            )
        )
        .where(_events.kind == c.Tied.kind)
    )
    return {
        id: parent
        for id, parent, content in store.fetch_plain(ties)
        if codec.loads(content or "{}").get("fork_at") is not None
    }


def _query(after: int, orphans: Mapping[str, str]) -> sa.Select[*tuple[Any, ...]]:
    is_notable = _events.content.contains('"failure"') | _events.content.contains('"loop"')
    status: Any = _effects.status
    if orphans:
        status = sa.case(dict(orphans), value=_effects.id, else_=_effects.status)
    # The bounds add nothing to the ids, but keep PostgreSQL from scanning all for each batch.
    bounds = sa.bindparam("first", type_=sa.BigInteger), sa.bindparam("last", type_=sa.BigInteger)
    is_its_call = (_effects.run == _events.run) & (_effects.offset == _events.offset)
    is_its_call &= _effects.run.between(*bounds)
    return (
        sa.select(
            *_events["run", "offset", "parent", "kind"],
            sa.func.coalesce(_effects.changed_at, _events.at) >= after,  # As in the audit.
            _events.effect,
            sa.case((_events.kind.in_(_WITH_CONTENT), _events.content)),
            _effects.tool,
            status,
        )
        .select_from(schema.events.outerjoin(schema.effects, is_its_call))
        .where(_events.run.in_(sa.bindparam("ids", expanding=True)), _events.kind.in_(_KINDS))
        .where(_events.run.between(*bounds), (_events.kind != STEP) | is_notable)
        .order_by(_events.run, _events.offset)
    )
