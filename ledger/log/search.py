"""Finding a text in contents and blobs, in any letter case and however JSON has escaped it."""

import json
from collections.abc import Iterator
from typing import Any

from ledger.log import codec
from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.fields import Handling, StoredModel


class Search:
    def __init__(self, text: str) -> None:
        # A message may quote JSON, and a blob may be JSON that does.
        once = _escaped(text)
        forms = {text, *once, *(twice for each in once for twice in _escaped(each))}
        self._forms = {form.casefold() for form in forms}

    def is_in(self, text: str) -> bool:
        folded = text.casefold()
        return any(form in folded for form in self._forms)

    def is_in_blob(self, data: bytes) -> bool:
        return self.is_in(data.decode(errors="replace"))

    def is_in_data(self, data: Any) -> bool:
        return any(map(self.is_in, _texts(data)))

    def is_in_event(self, entry: Entry) -> bool:
        return any(map(self.is_in, texts_of(entry)))


def _escaped(text: str) -> set[str]:
    return {codec.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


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
    ("ledger.langgraph.value", 1): ("tree", "texts"),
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
