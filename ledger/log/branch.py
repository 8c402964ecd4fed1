"""The fold over one path in the tree. Everything here rewinds."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from ledger.log import contents as c
from ledger.log.codec import dumps
from ledger.log.events import Entry, damaged, unknown
from ledger.log.records import Standing

START = "start"


class State:
    """Exactly what was appended and set on one path, which ends at `offset`.

    Each `State` parses its own copy from the logged text, so changing it changes nothing else.
    """

    def __init__(self, messages: Sequence[str], values: Sequence[str], offset: int) -> None:
        self._messages, self._values, self.offset = messages, values, offset

    @cached_property
    def messages(self) -> list[Any]:
        return parse_all(self._messages)

    @cached_property
    def values(self) -> dict[str, Any]:
        return {each["key"]: each.get("value") for each in parse_all(self._values)}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, State):
            return NotImplemented
        return (self.messages, self.values) == (other.messages, other.values)

    def __repr__(self) -> str:
        return f"State(messages={self.messages!r}, values={self.values!r})"


def parse_all(texts: Sequence[str]) -> list[Any]:
    parsed: list[Any] = []
    try:
        for start in range(0, len(texts), 50):  # Quicker than singly, and than all at once.
            parsed += json.loads(f"[{','.join(texts[start : start + 50])}]")
    except ValueError:
        raise damaged("in a message or value") from None
    return parsed


class Branch:
    def __init__(self, path: Iterable[Entry]) -> None:
        self._messages: list[str] = []
        self._values: dict[str, str] = {}
        self._context: list[str] = []
        self._context_offsets: list[int] = []
        self._unreadable: Entry | None = None
        self._head = 0

        self.checkpoints: dict[str, int] = {START: 0}
        self.effects: dict[str, None] = {}
        """The ids of the effects that were called or kept on this path, in order."""
        self.calls: dict[str, Entry] = {}
        """The event that each call id names."""
        self.children: dict[int, None] = {}

        self.told_effects: dict[str, Standing] = {}
        self.told_backtracks: set[int] = set()
        self.cut_by: set[type[c.Content]] = set()
        """Since the last notice, these have cut the context, so there is much to restate."""

        for entry in path:
            self.extend(entry)

    def extend(self, entry: Entry, content: c.Content | None = None) -> None:
        self._head = entry.offset
        if entry.kind == c.APPENDED and entry.version == c.VERSION:
            if entry.content is not None:
                self._messages.append(entry.content)
                self._context.append(entry.content)
                self._context_offsets.append(entry.offset)
            return
        if entry.effect is not None:
            self.effects[entry.effect] = None
        match content := content or c.decode(entry):
            case c.ValueSet(key=str(key)) if entry.content:
                self._values[key] = entry.content
            case c.Checkpointed(label=str(label)):
                self.checkpoints[label] = entry.offset
            case c.Called(call_id=str(id)) | c.Answered(call_id=str(id)) | c.Kept(call_id=str(id)):
                self.calls[id] = entry
            case c.ChildStarted():
                self.children[content.run] = None
            case c.Backtracked():
                self.cut_by.add(c.Backtracked)
            case c.Rewritten():
                self._context = [dumps(message) for message in content.messages]
                self._context_offsets = [entry.offset] * len(self._context)
                self.told_backtracks.clear()
                self.cut_by.add(c.Rewritten)
            case c.Notified():
                if content.text:
                    self._context.append(dumps({"role": "user", "content": content.text}))
                    self._context_offsets.append(entry.offset)
                self.told_effects.update(content.effects)
                self.told_backtracks.update(content.backtracks)
                self.cut_by.clear()
            case None if "." not in entry.kind:  # Applications' kinds have a dot.
                self._unreadable = self._unreadable or entry

    def state(self) -> State:
        self._check_readable()
        return State(self._messages.copy(), list(self._values.values()), self._head)

    def context(self) -> list[Any]:
        self._check_readable()
        return parse_all(self._context)

    @property
    def context_texts(self) -> Sequence[str]:
        """The context as JSON. It grows at the end, and a rewrite replaces it with another list."""
        self._check_readable()
        return self._context

    def origins(self, messages: Iterable[Any]) -> list[int]:
        """The offsets of the events that first put any of these messages in the context."""
        texts = {dumps(message) for message in messages}
        pairs = zip(self._context_offsets, self._context, strict=True)
        return sorted({offset for offset, text in pairs if text in texts})

    def _check_readable(self) -> None:
        if self._unreadable:
            raise unknown(self._unreadable)
