"""What SQL text may do, as far as its first words tell. Only the database knows if it wrote."""

import re
from collections.abc import Iterator
from typing import Literal

Kind = Literal["read", "write", "transaction", "search_path", "other"]

_KINDS: dict[Kind, str] = {
    "search_path": r"(set|reset) (local |session )?(search_path|schema)",
    "read": "select|with|values|table|show|explain|set|reset|lock|declare|fetch|close"
    r"|pragma (\w+\.)?(table_\w+|index_\w+|foreign_key_\w+|\w+$)",
    "write": "insert|update|delete|replace|merge",
    "transaction": "begin|start|commit|end|rollback|abort|savepoint|release|prepare transaction",
}
_TOKEN = re.compile(
    r"""(?P<name>"[^"]*")|--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'"""
    r"|(?P<tag>\$\w*\$).*?(?P=tag)",
    re.DOTALL,
)
_OPENING = re.compile(r"""\w+( (or \w+|into|from|table|index))*( ("[^"]*"|[\w.])+)?""", re.I)


def classify(sql: str) -> Iterator[tuple[Kind, str]]:
    """Each statement's kind and opening words. Those hold no value, so they may be logged."""
    if re.search(r"set_config\s*\(\s*'search_path'", sql, re.IGNORECASE):
        yield "search_path", "SELECT"
    bare = _TOKEN.sub(lambda found: (found["name"] or " ").replace(";", " "), sql)
    for each in bare.split(";"):
        text = " ".join(each.split()).lstrip("( ")
        if opening := _OPENING.match(text):
            kinds = (kind for kind, how in _KINDS.items() if re.match(rf"({how})\b", text, re.I))
            yield next(kinds, "other"), opening[0]
            if re.match(r"create (temp\w* )?trigger\b", text, re.I):
                return  # In SQLite its body has semicolons, and an END that is no commit.
