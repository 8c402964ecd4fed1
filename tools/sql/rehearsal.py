"""Previewing SQL undos: they are made in one transaction, which is then rolled back."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import sqlalchemy as sa

from ledger import NotApplied, PartlyApplied
from ledger.tools.sql.transactions import reason_of, transaction


class _Committing(Exception):
    """An undo of the user's tried to commit, which it must leave to its caller."""


class Rehearsal(ExitStack):
    """Each undo sees what the ones before it would have done. Closing it rolls them all back."""

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__()
        self.connection = self.enter_context(transaction(engine, commit=False))
        sa.event.listen(self.connection, "commit", _refuse_to_commit)
        sa.event.listen(self.connection, "before_cursor_execute", _check_statement)

    def try_out(self, work: Callable[[sa.Connection], object]) -> None:
        partly = None
        try:
            with self.connection.begin_nested():
                broken = self._broken_references()
                try:
                    work(self.connection)
                except PartlyApplied as error:  # What it did would be committed.
                    partly = error
                if self._broken_references() > broken:
                    raise NotApplied("FOREIGN KEY constraint failed")
        except (NotApplied, _Committing):
            raise
        except Exception as error:
            raise NotApplied(reason_of(error)) from error
        if partly:
            raise partly

    def _broken_references(self) -> int:
        """What a commit would find of the constraints that wait for one. PostgreSQL raises."""
        run = self.connection.exec_driver_sql
        if self.connection.dialect.name != "sqlite":
            with self.connection.begin_nested() as savepoint:
                run("SET CONSTRAINTS ALL IMMEDIATE")
                savepoint.rollback()
            return 0
        query = "SELECT count(*) FROM sqlite_master, pragma_foreign_key_check(name)"
        found = run(
            f"{query} WHERE type = 'table' AND sql LIKE '%INITIALLY DEFERRED%'"
        ).scalar_one()
        return int(found) if run("PRAGMA foreign_keys").scalar() else 0


def _refuse_to_commit(connection: sa.Connection) -> None:
    raise _Committing


def _check_statement(connection: sa.Connection, cursor: Any, statement: str, *_: Any) -> None:
    if re.search(r"(^|;)\s*(commit|end)\b", statement, re.IGNORECASE):
        raise _Committing
