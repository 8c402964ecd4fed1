"""Exactly-once SQL: a receipt is committed with the change, so it is there if the change is."""

import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_jsonable_python
from sqlalchemy.dialects import postgresql, sqlite

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, UndoConflict
from ledger.tools.kit import failure_is_doubt, given_destination
from ledger.tools.sql.identity import destination_of, short_name
from ledger.tools.sql.rehearsal import Rehearsal
from ledger.tools.sql.transactions import Source, engine_for, reason_of, transaction

Work = Callable[[sa.Connection], Any]

MAX_RESULT_BYTES = 16 * 2**20

_receipts = sa.Table(
    "ledger_receipts",
    sa.MetaData(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("at", sa.DateTime(timezone=True), server_default=sa.func.now()),
)
_IDENTITY = "this database"
_BEGUN, _BARRED = '{"begun":true}', '{"barred":true}'


class ReceiptTable:
    """The receipts of one database."""

    def __init__(self, database: Source, destination: str | os.PathLike[str] | None = None) -> None:
        self.engine = engine_for(database)
        name = self.engine.url.database or ""
        self.given_name = str(Path(name).resolve()) if self.engine.name == "sqlite" else name
        self.known_destination = given_destination(destination)

    @property
    def destination(self) -> str:
        """Unless one was given, the database is asked, once."""
        if self.known_destination is None:
            with transaction(self.engine, read_only=True) as connection:
                self.known_destination = destination_of(connection)
        return self.known_destination

    @property
    def name(self) -> str:
        return short_name(self.destination)

    def identify(self) -> str:
        """For a `.prepare`. Two servers may each have a database of one name, so it gets an id."""
        if (id := self._look_up(_IDENTITY)) is None:
            with transaction(self.engine) as connection:
                id = _claim(connection, _IDENTITY, new := secrets.token_hex(8), at=None) or new
        return f"{self.name} (id {id})"

    def check_same(self, effect: Effect, connection: sa.Connection | None = None) -> None:
        """Refuse any database but the effect's. It has no receipt, and may have a similar row."""
        name, _, id = str(effect.saved).rpartition(" (id ")
        # A copy has the same id, so for an effect with no destination the name must match too.
        is_named = effect.destination is not None or name in (self.name, self.given_name)
        if not is_named or id != f"{self._look_up(_IDENTITY, connection)})":
            raise UndoConflict(f"It was made in another database, {effect.saved}. Connect to that.")

    def check(self, effect: Effect, key: str) -> Any:
        with failure_is_doubt():
            self.check_same(effect)
        return self.find(key)

    def once(self, key: str, work: Work) -> Any:
        """Commit `work(connection)` with a receipt, unless the key has one. Return its result."""
        began = False
        try:
            with transaction(self.engine) as connection:
                if (outcome := _claim(connection, key, _BEGUN)) is None:
                    began = True
                    outcome = _outcome_of(work, connection)
                    connection.execute(_receipts.delete().where(_receipts.c.key == key))
                    connection.execute(_receipts.insert().values(key=key, outcome=outcome))
        except NotApplied as error:
            with failure_is_doubt():
                if began and self._look_up(key) == _BEGUN:
                    raise InDoubt(f"It committed by itself, then failed: {error}") from error
            raise
        return _replay(outcome)

    def find(self, key: str) -> Any:
        """For a check: return the result under this key, or raise `NotApplied`.

        Where there is no receipt it leaves one that bars the key. So it waits for a transaction
        that is still open, no later one can land, and its "no" is final.
        """
        with failure_is_doubt(), transaction(self.engine) as connection:
            outcome = _claim(connection, key, _BARRED) or _BARRED
        return _replay(outcome)

    def kept(self, key: str, connection: sa.Connection) -> Any:
        """For an undo: the result under this key."""
        if (outcome := _read(connection, key)) in (None, _BEGUN, _BARRED):
            raise UndoConflict(
                "Its receipt, which held the old rows, is not in ledger_receipts. "
                "Reverse it by hand."
            )
        return _replay(outcome)

    def undo(self, effect: Effect, work: Work) -> Any:
        self.check_same(effect)
        return self.once(effect.undo_key, work)

    def preview_undo(self, effect: Effect, work: Work) -> None:
        if (key := (Rehearsal, self.destination)) not in effect.scratch:
            effect.scratch[key] = Rehearsal(self.engine)
        rehearsal: Rehearsal = effect.scratch[key]
        self.check_same(effect, rehearsal.connection)
        rehearsal.try_out(work)

    def _look_up(self, key: str, connection: sa.Connection | None = None) -> str | None:
        if connection is None:
            with transaction(self.engine, read_only=True) as connection:
                return self._look_up(key, connection)
        return _read(connection, key) if sa.inspect(connection).has_table(_receipts.name) else None


def _read(connection: sa.Connection, key: str) -> str | None:
    query = sa.select(_receipts.c.outcome).where(_receipts.c.key == key)
    outcome: str | None = connection.scalar(query)
    return outcome


def _claim(connection: sa.Connection, key: str, outcome: str, **more: None) -> str | None:
    """Write the receipt, or return the one that is there already."""
    is_sqlite = connection.dialect.name == "sqlite"
    if not sa.inspect(connection).has_table(_receipts.name):
        if not is_sqlite:  # Two transactions could each find no table, and then collide.
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('ledger_receipts'))")
        create = sa.schema.CreateTable(_receipts, if_not_exists=True)
        try:
            connection.execute(create)
        except sa.exc.ProgrammingError as error:
            statement = " ".join(str(create.compile(connection)).split())
            raise NotApplied(f"{reason_of(error)}. Have its owner run: {statement}") from error
    insert = sqlite.insert(_receipts) if is_sqlite else postgresql.insert(_receipts)
    insert = insert.values(key=key, outcome=outcome, **more).on_conflict_do_nothing()
    is_new = connection.execute(insert.returning(_receipts.c.key)).first()
    return None if is_new else _read(connection, key)


def _outcome_of(work: Work, connection: sa.Connection) -> str:
    try:
        outcome = {"result": work(connection)}
    except PartlyApplied as partly:
        outcome = {"result": partly.result, "partly": str(partly)}
    try:
        text = json.dumps(outcome, allow_nan=False, default=to_jsonable_python)
    except (TypeError, ValueError) as error:
        raise NotApplied(f"Its result must be JSON data. {reason_of(error)}") from error
    if len(text) > MAX_RESULT_BYTES:
        raise NotApplied(
            f"It would have to keep over {MAX_RESULT_BYTES >> 20} MiB. Change less at a time."
        )
    return text


def _replay(text: str) -> Any:
    if text == _BARRED:
        raise NotApplied("Its transaction was never committed.", final=True)
    if text == _BEGUN:
        raise InDoubt("It committed by itself, and then did not finish.")
    if "partly" in (outcome := json.loads(text)):
        raise PartlyApplied(outcome["result"], outcome["partly"])
    return outcome["result"]
