"""Finding a text in contents and blobs, in any letter case and however JSON has escaped it."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from ledger.log import contents as c
from ledger.log import scaffolding
from ledger.log.events import Entry
from ledger.log.fields import Handling, StoredModel

LONG_CHARS = 16
"""A text this long is in no framework's own fields by chance, so those are searched too."""

_REWRITES = (c.Rewritten.kind, c.RewriteRemains.kind)
_GRAPH_VALUE = ("ledger.langgraph.value", 1)
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_DEEPEST_QUOTING = 3
"""A message may quote JSON, and a blob may be JSON that does."""


class Search:
    def __init__(self, text: str) -> None:
        self._text, self._is_long = _folded(text), len(text) >= LONG_CHARS

    def is_in(self, text: str) -> bool:
        for _ in range(_DEEPEST_QUOTING + 1):
            if self._text in _folded(text):
                return True
            text, escapes = _ESCAPES.subn(lambda found: json.loads(f'"{found[0]}"'), text)
            if not escapes:
                break
        return False

    def is_in_blob(self, data: bytes) -> bool:
        return self.is_in(data.decode(errors="ignore"))

    def is_in_message(self, message: Any) -> bool:
        return self._is_in_any(_texts([scaffolding.of_message(message), self._is_long and message]))

    def is_in_event(self, entry: Entry) -> bool:
        if entry.kind == c.APPENDED:
            return self.is_in_message(json.loads(entry.content or "null"))
        if entry.kind in _REWRITES and isinstance(content := c.decode(entry), c.Rewritten):
            return self.is_in_message(content.messages)
        if (entry.kind, entry.version) == _GRAPH_VALUE:
            data = json.loads(entry.content or "{}")
            tree, texts = data.get("tree"), data.get("texts")
            said = [scaffolding.of_graph_value(tree), texts, self._is_long and tree]
            return self._is_in_any(_texts(said))
        own = () if self._is_long else scaffolding.OWN_NAMES
        return self._is_in_any(each for each in texts_of(entry) if each not in own)

    def _is_in_any(self, texts: Iterable[str]) -> bool:
        return any(map(self.is_in, texts))


def _folded(text: str) -> str:
    """Turkish has an I with a dot and an i without, which `casefold` keeps apart from others."""
    folded = unicodedata.normalize("NFKC", text.casefold())
    return folded.replace("i\u0307", "i").replace("\u0131", "i")


def texts_of(entry: Entry) -> Iterator[str]:
    """What an event says, without the names of the ledger's own fields, or its ids."""
    if content := c.decode(entry):
        return _texts(content)
    data = json.loads(entry.content or "null")
    if not (entry.kind.startswith("ledger.") and isinstance(data, dict)):
        return _texts(data)
    said = _SAID_IN.get((entry.kind, entry.version))
    return _own_texts(data) if said is None else _texts([data.get(name) for name in said])


# The store cannot import the adapters, whose events are mostly ids. A kind that is not listed here
# is searched whole.
_SAID_IN: dict[tuple[str, int], tuple[str, ...]] = {
    _GRAPH_VALUE: ("tree", "texts"),
    ("ledger.langgraph.saved", 1): ("metadata",),
    ("ledger.langgraph.saved", 2): (),
    ("ledger.langgraph.wrote", 2): (),
    ("ledger.langgraph.marked", 1): ("label",),
    ("ledger.langgraph.rewinding", 1): ("reason", "target"),
    **{(f"ledger.langgraph.{each}", 1): () for each in ("items", "wrote", "returned", "hidden")},
}


def _own_texts(value: Any) -> Iterator[str]:
    """In the ledger's own typed events, only arguments have users' names and numbers."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item) if name == "args" else _own_texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from _own_texts(item)
    elif isinstance(value, str):
        yield value


def has_text(entry: Entry) -> bool:
    """Whether there is anything in it to erase."""
    if entry.content in (None, "{}"):
        return False
    if (content := c.decode(entry)) is None:
        return True
    if isinstance(content, c.EffectErased):  # It restates no digest that could give a text away.
        return any(content.marked(Handling.ERASED | Handling.SEARCHED))
    return any(content.marked(Handling.ERASED))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, StoredModel):
        for _, item in value.marked(Handling.SEARCHED):
            yield from _texts(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name != "sources" or not is_sources(item):
                yield name
                yield from _texts(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def is_sources(value: Any) -> bool:
    """Whether it lists the (run, offset) of events, as opposed to a message's own citations."""
    return isinstance(value, list) and all(
        isinstance(each, list) and list(map(type, each)) == [int, int] for each in value
    )
