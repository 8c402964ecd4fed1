"""`once="ledger"`: the targets that are taken in any run, even one that was purged."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from ledger.errors import InvalidValue
from ledger.log import codec
from ledger.log.lifecycle import VOID
from ledger.log.records import Record
from ledger.log.sharing import claim_keys
from ledger.store import schema
from ledger.store.derived import Row
from ledger.store.store import Premise, Store

Once = Literal["keep", "forget"] | None
"""Whether an erasure or purge keeps a `once="ledger"` target, or forgets it with its text."""

PURGED = 0
"""Stands for the run of an effect that was purged."""


class PurgedClaim(NamedTuple):
    """What a purge leaves of an effect. It is plain text, so that an erasure can find it."""

    effect: str
    tool: str
    destination: str | None
    target: str
    args: str
    """If the target is a digest: what it was made from."""

    @property
    def place(self) -> str:
        return codec.dumps([self.destination, self.target, self.args])

    def rows(self) -> list[Row]:
        keys = claim_keys(self.target, self.destination)
        return [(key, self.effect, self.tool, self.place) for key in keys]


def check_choice(once: object) -> None:
    if once not in (None, "keep", "forget"):
        raise InvalidValue(f'once= must be "keep" or "forget", not {once!r}.')


def holds(record: Record) -> bool:
    """Whether the effect stops its tool from acting on its targets in any other run."""
    return record.call.once == "ledger" and record.status not in VOID


def find_rivals(store: Store, run: int, record: Record) -> list[tuple[int, str]]:
    """The run and id of each effect of another run that has one of this one's targets."""
    return [(row.run, row.id) for row in store.fetch(_rivals(run, record))]


def no_rival(run: int, record: Record, known: Collection[str] = ()) -> Premise:
    def has_rival(connection: sa.Connection) -> bool:
        return any(row.id not in known for row in connection.execute(_rivals(run, record)))

    return Premise([f"once:{record.call.tool}"], (), has_rival)


def _rivals(run: int, record: Record) -> sa.CompoundSelect[Any]:
    effects, claims, spent, call = schema.effects.c, schema.claims.c, schema.spent.c, record.call
    keys = [
        key
        for target in record.guarded_targets
        for key in claim_keys(target, call.destination, sought=True)
    ]
    logged = (
        sa.select(effects.run, effects.id)
        .join(schema.claims, (claims.run == effects.run) & (claims.offset == effects.offset))
        .where(
            claims.fingerprint.in_(keys),
            effects.tool == call.tool,
            effects.status.not_in([status.value for status in VOID]),
            effects.run != run,
        )
    )
    purged = sa.select(sa.literal_column(str(PURGED), sa.BigInteger), spent.effect).where(
        spent.fingerprint.in_(keys), spent.tool == call.tool
    )
    return sa.union_all(logged, purged)


def left_by(records: Iterable[Record]) -> Iterator[PurgedClaim]:
    for record in filter(holds, records):
        call = record.call
        for target in record.guarded_targets:
            is_digest = target == call.scope and target != f"tool {call.tool}"
            args = codec.dumps(call.args) if is_digest else ""
            yield PurgedClaim(record.id, call.tool, call.destination, target, args)


def all_spent(store: Store) -> list[PurgedClaim]:
    if schema.spent.name not in store.tables:
        return []
    columns = schema.spent.c["effect", "tool", "place"]
    rows = store.fetch(sa.select(*columns).distinct().order_by(*columns))
    return [PurgedClaim(effect, tool, *codec.loads(place)) for effect, tool, place in rows]


def keep(store: Store, connection: sa.Connection, spent: Iterable[PurgedClaim]) -> None:
    store.put(connection, {schema.spent.name: [row for each in spent for row in each.rows()]})


def forget(connection: sa.Connection, spent: Iterable[PurgedClaim]) -> None:
    columns = schema.spent.c
    for key, effect, *_ in (row for each in spent for row in each.rows()):
        which = (columns.fingerprint == key, columns.effect == effect)
        connection.execute(schema.spent.delete().where(*which))
