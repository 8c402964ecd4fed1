"""Exactly-once SQL: a receipt is committed with the change, so it is there if the change is."""

import json
from collections.abc import Callable
from typing import Any, TypeVar, overload

import sqlalchemy as sa
from pydantic_core import to_jsonable_python
from sqlalchemy.dialects import postgresql, sqlite

from ledger import Effect, InDoubt, InvalidTool, NotApplied, PartlyApplied, Tool, tool
from ledger.tools.kit import around, unsure
from ledger.tools.sql.transactions import Source, engine_for, reason_of, transaction

F = TypeVar("F", bound=Callable[..., Any])
Work = Callable[[sa.Connection], Any]

MAX_RESULT_BYTES = 16 * 2**20

_receipts = sa.Table(
    "ledger_receipts",
    sa.MetaData(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("at", sa.DateTime(timezone=True), server_default=sa.func.now()),
)
_BEGUN, _BARRED = '{"begun":true}', '{"barred":true}'


class Receipts:
    """Makes your own SQL functions into tools that happen exactly once, and settle any crash.

        receipts = Receipts("shop.db")

        @receipts.tool(target="account")
        def credit(account: int, cents: int, connection) -> None: ...

        @receipts.undo(credit)
        def debit(account: int, cents: int, connection) -> None: ...

    A function gets a SQLAlchemy `connection` in a transaction. It must leave the commit to us,
    and change nothing outside that transaction. If it raises, it is rolled back and has failed.
    Receipts are rows of the table `ledger_receipts`, which is created when first needed.
    """

    def __init__(self, database: Source) -> None:
        self.engine = engine_for(database)

    @overload
    def tool(self, function: Callable[..., Any], /, **options: Any) -> Tool: ...
    @overload
    def tool(self, /, **options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
    def tool(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Like `@tool`, with the same options. The tool gets its check from the receipt."""
        if options.get("read_only"):
            raise InvalidTool("A read needs no receipt. Declare it with @tool(read_only=True).")

        def body(call: Callable[..., Any], effect: Effect) -> Any:
            return self.once(effect.key, lambda connection: call(connection=connection))

        def declare(function: Callable[..., Any]) -> Tool:
            made = tool(around(function, body, "connection"), **{"lag": 0, **options})
            made.check(lambda effect: self.find(effect.key))
            return made

        return declare if function is None else declare(function)

    def undo(self, of: Tool) -> Callable[[F], F]:
        """Like `@tool.undo`. The undo has a receipt and a check of its own."""

        def body(call: Callable[..., Any], effect: Effect) -> Any:
            return self.once(effect.undo_key, lambda connection: call(connection=connection))

        def declare(function: F) -> F:
            of.undo(around(function, body, "connection"))
            of.check_undo(lambda effect: self.find(effect.undo_key))
            return function

        return declare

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
            if began and self._was_committed(key):
                raise InDoubt(f"It committed by itself, then failed: {error}") from error
            raise
        return _replay(outcome)

    def find(self, key: str) -> Any:
        """For a check: return the result under this key, or raise `NotApplied`.

        Where there is no receipt it leaves one that bars the key. So it waits for a transaction
        that is still open, no later one can land, and its "no" is final.
        """
        with unsure(), transaction(self.engine) as connection:
            outcome = _claim(connection, key, _BARRED) or _BARRED
        return _replay(outcome)

    def _was_committed(self, key: str) -> bool:
        with unsure(), transaction(self.engine, read_only=True) as connection:
            exists = sa.inspect(connection).has_table(_receipts.name)
            return exists and _read(connection, key) == _BEGUN


def _read(connection: sa.Connection, key: str) -> str | None:
    query = sa.select(_receipts.c.outcome).where(_receipts.c.key == key)
    outcome: str | None = connection.scalar(query)
    return outcome


def _claim(connection: sa.Connection, key: str, outcome: str) -> str | None:
    """Write the receipt, or return the one that is there already."""
    is_sqlite = connection.dialect.name == "sqlite"
    if not sa.inspect(connection).has_table(_receipts.name):
        if not is_sqlite:  # Two transactions could each find no table, and then collide.
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('ledger_receipts'))")
        connection.execute(sa.schema.CreateTable(_receipts, if_not_exists=True))
    insert = sqlite.insert(_receipts) if is_sqlite else postgresql.insert(_receipts)
    insert = insert.values(key=key, outcome=outcome).on_conflict_do_nothing()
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
