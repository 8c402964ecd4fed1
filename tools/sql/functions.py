"""`Receipts`: users' own SQL functions as tools."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Literal, TypeVar, overload

import sqlalchemy as sa

from ledger import Effect, InvalidTool, NotApplied, Tool, quote, tool
from ledger.tools.kit import failure_is_doubt, wrap_function
from ledger.tools.sql.changes import vouched_for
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

    With `undo="auto"` it gets an ORM `session` instead, and needs no undo of yours.

    Args:
        triggers: For `undo="auto"`, as for `Database`.
        destination: The database's name in the log. By default the database is asked, at the first
            call. Give the old one after a move or a failover.
    """

    def __init__(
        self,
        database: Source,
        *,
        triggers: Mapping[str, Sequence[str]] | None = None,
        destination: str | os.PathLike[str] | None = None,
    ) -> None:
        self._table = ReceiptTable(database, destination)
        self._vouched = vouched_for(triggers)

    @property
    def destination(self) -> str:
        return self._table.destination

    @overload
    def tool(
        self,
        function: Callable[..., Any],
        /,
        *,
        undo: Literal["auto"] | None = None,
        **options: Any,
    ) -> Tool: ...
    @overload
    def tool(
        self, /, *, undo: Literal["auto"] | None = None, **options: Any
    ) -> Callable[[Callable[..., Any]], Tool]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        undo: Literal["auto"] | None = None,
        **options: Any,
    ) -> Any:
        """Like `@tool`, with the same options. It comes with its `.prepare` and `.check`.

        Args:
            undo: With "auto", the function takes an ORM `session`. The rows that it changes are
                saved in its receipt, and put back unless someone has changed them since.
        """
        if options.get("read_only"):
            raise InvalidTool("A read needs no receipt. Declare it with @tool(read_only=True).")
        if undo not in (None, "auto"):
            raise InvalidTool(
                'undo= takes "auto". Declare your own undo with @receipts.undo(tool).'
            )

        def declare(function: Callable[..., Any]) -> Tool:
            destination = self._table.known_destination or (lambda deps: self.destination)
            usual: dict[str, Any] = {"lag": 0, "destination": destination}
            build = self._with_session if undo else self._with_connection
            chosen = usual | options
            made = build(_rolled_back_if(chosen.pop("not_applied_if", None), function), chosen)
            made.prepare(self._table.identify)
            return made

        return declare if function is None else declare(function)

    def _with_connection(self, function: Callable[..., Any], options: dict[str, Any]) -> Tool:
        def body(call: Callable[..., Any], effect: Effect) -> Any:
            return self._table.once(effect.key, lambda connection: call(connection=connection))

        made: Tool = tool(wrap_function(function, body, "connection"), **options)
        made.check(lambda effect: self._table.check(effect, effect.key))
        return made

    def _with_session(self, function: Callable[..., Any], options: dict[str, Any]) -> Tool:
        from ledger.tools.sql import orm  # Only those who use the ORM wait for its import.

        table = self._table

        def body(call: Callable[..., Any], effect: Effect) -> Any:
            name = table.name  # Asked first: after the commit, no failure may say "not applied".
            return orm.report(effect, table.once(effect.key, partial(orm.run, call)), name)

        def check(effect: Effect) -> Any:
            with failure_is_doubt():
                name = table.name
            return orm.report(effect, table.check(effect, effect.key), name)

        def revert(effect: Effect, connection: sa.Connection) -> None:
            orm.revert(effect, table.kept(effect.key, connection), self._vouched, connection)

        made: Tool = tool(wrap_function(function, body, "session"), **options)
        made.check(check)
        made.undo(lambda effect: table.undo(effect, partial(revert, effect)))
        made.preview_undo(lambda effect: table.preview_undo(effect, partial(revert, effect)))
        made.check_undo(lambda effect: table.check(effect, effect.undo_key))
        return made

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


def _rolled_back_if(
    is_error: Callable[[Any], object] | None, function: Callable[..., Any]
) -> Callable[..., Any]:
    """`not_applied_if` is asked before the commit, since the function may have written by then."""
    if is_error is None or inspect.iscoroutinefunction(function):
        return function

    @wraps(function)
    def judged(**arguments: Any) -> Any:
        if is_error(result := function(**arguments)):
            raise NotApplied(result if isinstance(result, str) else quote(result, None))
        return result

    return judged
