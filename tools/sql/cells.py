"""A cell as JSON, in the form that an undo restores from and, but for arrays, the model sees.

No value passes through a Python type that could round it. SQLite's are taken as they are stored,
and PostgreSQL's as the text that it prints, which it reads back exactly.
"""

import base64
import json
import math
from contextlib import ExitStack
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import NullType, TypeEngine

from ledger import NotApplied

_NATIVE = (sa.Integer, sa.Boolean, sa.LargeBinary)
_FORMATS = ("TimeZone", "DateStyle", "IntervalStyle")


def selected(column: sa.ColumnElement[Any], kind: TypeEngine[Any], dialect: str) -> Any:
    column = sa.type_coerce(column, NullType())  # A model's own type would convert the value.
    if dialect == "sqlite":  # An expression has no declared type for the driver to convert by.
        return sa.func.coalesce(column, sa.null())
    if isinstance(kind, _NATIVE):
        return column
    # Not a cast, which would drop the padding of CHAR and add a netmask to INET.
    return sa.case((sa.func.num_nulls(column) == 0, sa.func.concat(column, type_=sa.Text)))


def formats(connection: sa.Connection) -> dict[str, str]:
    """The settings by which PostgreSQL prints cells. An undo may run in a session with others."""
    if connection.dialect.name == "sqlite":
        return {}
    values = connection.execute(sa.select(*map(sa.func.current_setting, _FORMATS))).one()
    return dict(zip(_FORMATS, values, strict=True))


def use_formats(connection: sa.Connection, saved: dict[str, str]) -> None:
    if saved:
        connection.execute(sa.select(*(sa.func.set_config(*each, True) for each in saved.items())))


def to_json(value: Any) -> Any:
    if isinstance(value, bytes | memoryview):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float) and math.isinf(value):
        return {"infinity": 1 if value > 0 else -1}
    return value


def fetch(connection: sa.Connection, statement: sa.Executable, given: Any = None) -> list[Any]:
    """The cells of each row that a statement returns."""
    raw: Any = connection.connection.dbapi_connection
    with ExitStack() as stack:
        if connection.dialect.name == "sqlite":
            stack.callback(setattr, raw, "text_factory", raw.text_factory)
            raw.text_factory = _text
        return [list(map(to_json, row)) for row in connection.execute(statement, given)]


def _text(data: bytes) -> Any:
    """SQLite keeps any bytes as text, and the driver would fail on those that are not UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"text_base64": base64.b64encode(data).decode()}


def is_tagged(cell: Any) -> bool:
    return isinstance(cell, dict) and list(cell) in (["base64"], ["text_base64"], ["infinity"])


def from_json(cell: dict[str, Any]) -> bytes | float:
    """The value of a tagged cell."""
    ((tag, value),) = cell.items()
    try:
        if tag == "infinity":
            return math.copysign(math.inf, value)
        return base64.b64decode(value, validate=True)
    except (TypeError, ValueError):
        raise NotApplied('Give bytes as {"base64": "aGk="}, in valid base64.') from None


def bound(cell: Any, dialect: str) -> sa.ColumnElement[Any]:
    """A parameter of no type, so that the database reads it as its column's."""
    if is_tagged(cell) and "text_base64" in cell:
        if dialect != "sqlite":
            raise NotApplied("Only SQLite takes text_base64. Give text as a string.")
        return sa.cast(parameter(cell, dialect), sa.Text)
    return parameter(cell, dialect)


def parameter(cell: Any, dialect: str, name: str | None = None) -> sa.BindParameter[Any]:
    value = cell
    if is_tagged(cell):
        value = from_json(cell)
    elif isinstance(cell, dict | list) or (dialect != "sqlite" and isinstance(cell, int | float)):
        value = json.dumps(cell, ensure_ascii=False)
    return sa.bindparam(name, value, type_=NullType())
