"""PostgreSQL arrays. The model reads and writes lists, and an undo keeps the server's own text."""

import json
import re
from typing import Any

from ledger.tools.sql import cells

_TOKEN = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},"]+', re.DOTALL)


def literal(value: Any) -> str:
    """A list as the text that PostgreSQL reads. A list inside it is another dimension."""
    if isinstance(value, list):
        return "{" + ",".join(map(literal, value)) + "}"
    if value is None:
        return "NULL"
    if cells.is_tagged(value):
        value = cells.from_json(value)
    if isinstance(value, bytes):
        value = "\\x" + value.hex()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def shown(row: dict[str, Any], elements: dict[str, str]) -> dict[str, Any]:
    """The row with its arrays as lists. `elements` names the type that each one holds."""
    return row | {name: _parse(row[name], elements[name]) for name in row.keys() & elements}


def _parse(text: str | None, element: str) -> Any:
    if text is None or text.startswith("["):  # No list can say that it does not start at 1.
        return text
    open_lists: list[list[Any]] = [[]]
    for token in _TOKEN.findall(text):
        if token == "{":
            open_lists.append([])
        else:
            item = open_lists.pop() if token == "}" else _item(token, element)
            open_lists[-1].append(item)
    return open_lists[0][0]


def _item(token: str, element: str) -> Any:
    if token == "NULL":
        return None
    if token.startswith('"'):
        token = re.sub(r"\\(.)", r"\1", token[1:-1], flags=re.DOTALL)
    if element == "bytea" and token.startswith("\\x"):
        return cells.to_json(bytes.fromhex(token[2:]))
    if element in ("int2", "int4", "int8"):
        return int(token)
    return token == "t" if element == "bool" else token
