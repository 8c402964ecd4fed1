"""`Receipts`: users' own SQL functions as tools."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ledger import Effect, InvalidTool, Tool, tool
from ledger.tools.kit import wrap_function
from ledger.tools.sql.receipts import ReceiptTable
from ledger.tools.sql.transactions import Source

F = TypeVar("F", bound=Callable[..., Any])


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

    Args:
        destination: The database's name in the log. By default the database is asked, at the first
            call. Give the old one after a move or a failover.
    """

    def __init__(
        self, database: Source, *, destination: str | os.PathLike[str] | None = None
    ) -> None:
        self._table = ReceiptTable(database, destination)

    @property
    def destination(self) -> str:
        return self._table.destination

    @overload
    def tool(self, function: Callable[..., Any], /, **options: Any) -> Tool: ...
    @overload
    def tool(self, /, **options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
    def tool(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Like `@tool`, with the same options. It comes with its `.prepare` and `.check`."""
        if options.get("read_only"):
            raise InvalidTool("A read needs no receipt. Declare it with @tool(read_only=True).")

        def body(call: Callable[..., Any], effect: Effect) -> Any:
            return self._table.once(effect.key, lambda connection: call(connection=connection))

        def declare(function: Callable[..., Any]) -> Tool:
            destination = self._table.known_destination or (lambda deps: self.destination)
            usual: dict[str, Any] = {"lag": 0, "destination": destination}
            made = tool(wrap_function(function, body, "connection"), **usual | options)
            made.prepare(self._table.identify)
            made.check(lambda effect: self._table.check(effect, effect.key))
            return made

        return declare if function is None else declare(function)

    def undo(self, of: Tool) -> Callable[[F], F]:
        """Like `@tool.undo`, for a tool of `Receipts`. It has a receipt and a check of its own.

        A preview runs it too, in a transaction that is rolled back.
        """

        def body(call: Callable[..., Any], effect: Effect) -> Any:
            return self._table.undo(effect, lambda connection: call(connection=connection))

        def preview(call: Callable[..., Any], effect: Effect) -> None:
            self._table.preview_undo(effect, lambda connection: call(connection=connection))

        def declare(function: F) -> F:
            of.undo(wrap_function(function, body, "connection"))
            of.preview_undo(wrap_function(function, preview, "connection"))
            of.check_undo(lambda effect: self._table.check(effect, effect.undo_key))
            return function

        return declare
