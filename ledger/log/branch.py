"""The fold over one path in the tree. Everything here rewinds."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ledger.log import contents as c
from ledger.log import rewrites
from ledger.log.codec import dumps, load_all
from ledger.log.events import Entry, damaged, unknown
from ledger.log.records import Standing

K = TypeVar("K")
V = TypeVar("V")

START = "start"
CUTTING_KINDS = frozenset(each.kind for each in (c.Backtracked, c.Rewritten, c.Adopted, c.Dropped))
_ABSENT = object()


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
    try:
        return load_all(texts)
    except ValueError:
        raise damaged("in a message or value") from None


def is_unreadable(entry: Entry) -> bool:
    """Whether an event that decodes to nothing is one of newer code's own."""
    is_message = (entry.kind, entry.version) == (c.APPENDED, c.APPENDED_VERSION)
    return not is_message and "." not in entry.kind  # Applications' kinds have a dot.


class Branch:
    """The state of one path. It remembers its changes, so that a backtrack can reverse them."""

    def __init__(
        self,
        path: Iterable[Entry],
        unset: Mapping[int, str],
        log: rewrites.MessageLog,
        base: "Callable[[], Branch] | None" = None,
    ) -> None:
        """`unset` has the keys of erased values, so that older ones do not show through.

        A fork's state goes on from its `base`, which is read only when the state is asked for.
        A rewrite finds the messages that it keeps in the `log`.
        """
        self._unset, self._base, self._log = unset, base, log
        self._messages: list[str] = []
        self._message_offsets: list[int] = []
        self._values: dict[str, str | None] = {}
        """A key that is unset has None, which hides what a fork began with."""
        self._rewrite: Entry | None = None
        self._rewritten: list[str] | None = None
        """The context that the last rewrite left, once that has been asked for."""
        self._context: list[str] = []
        """What has been added to it since."""
        self._context_offsets: list[int] = []
        self._unreadable: Entry | None = None
        self._head = 0
        self._latest: dict[type[c.Content], int] = {}
        """The offsets of the last backtrack, rewrite, end of a fork and notice."""
        self._changes: list[tuple[int, dict[Any, Any], Any, Any]] = []
        """For each change to a mapping: its offset, the mapping, the key and the old value."""

        self.checkpoints: dict[str, int] = {START: 0}
        self.effects: dict[str, int] = {}
        """The effects that were called or kept on this path, in order, and where each joined it."""
        self.children: dict[int, None] = {}
        self.settled_forks: dict[int, Entry] = {}
        """The event that adopted or dropped each."""

        self.told_effects: dict[str, Standing] = {}
        self.told_backtracks: dict[int, None] = {}

        for entry in path:
            self.extend(entry)

    def extend(self, entry: Entry, content: c.Content | None = None) -> None:
        self._head = offset = entry.offset
        if entry.kind == c.APPENDED and entry.version == c.APPENDED_VERSION:
            if (text := entry.content) is not None:
                self._messages.append(text)
                self._message_offsets.append(offset)
                self._context.append(text)
                self._context_offsets.append(offset)
            return
        if entry.effect is not None and entry.effect not in self.effects:
            self._put(self.effects, entry.effect, offset)
        match content := content or c.decode(entry):
            case c.ValueSet(key=str(key)) if entry.content:
                is_set = entry.kind == c.ValueSet.kind
                self._put(self._values, key, entry.content if is_set else None)
            case c.ValueSet() if offset in self._unset:
                self._put(self._values, self._unset[offset], None)
            case c.Checkpointed(label=str(label)):
                self._put(self.checkpoints, label, offset)
            case c.ChildStarted():
                self._put(self.children, content.run, None)
            case c.Adopted() | c.Dropped():
                self._put(self.settled_forks, content.run, entry)
                self._put(self._latest, c.Dropped, offset)
            case c.Backtracked():
                self._put(self._latest, c.Backtracked, offset)
            case c.Rewritten():
                self._rewrite, self._rewritten = entry, None
                self._context, self._context_offsets = [], []
                self.told_backtracks.clear()
                self._put(self._latest, c.Rewritten, offset)
            case c.Notified() if entry.content:  # What an erased notice said is told again.
                if content.text:
                    self._context.append(dumps({"role": "user", "content": content.text}))
                    self._context_offsets.append(offset)
                for effect, standing in content.effects.items():
                    self._put(self.told_effects, effect, standing)
                for backtrack in content.backtracks:
                    self._put(self.told_backtracks, backtrack, None)
                self._put(self._latest, c.Notified, offset)
            case None if is_unreadable(entry):
                self._unreadable = self._unreadable or entry

    def _put(self, mapping: dict[K, V], key: K, value: V) -> None:
        self._changes.append((self._head, mapping, key, mapping.get(key, _ABSENT)))
        mapping[key] = value

    def rewind(self, offset: int) -> bool:
        """Go back to an offset on this path, and say whether that could be done.

        What a rewrite replaced is not kept, so going back past one needs a new fold.
        """
        if self._unreadable or offset < self.rewritten_at:
            return False
        while self._changes and self._changes[-1][0] > offset:
            _, mapping, key, old = self._changes.pop()
            if old is _ABSENT:
                del mapping[key]
            else:
                mapping[key] = old
        kept = bisect_right(self._message_offsets, offset)
        del self._messages[kept:], self._message_offsets[kept:]
        kept = bisect_right(self._context_offsets, offset)
        del self._context[kept:], self._context_offsets[kept:]
        self._head = offset
        return True

    @property
    def rewritten_at(self) -> int:
        """The offset of the last rewrite, or 0."""
        return self._latest.get(c.Rewritten, 0)

    @property
    def cut_by(self) -> set[type[c.Content]]:
        """Which of a backtrack, a rewrite and the end of a fork have come since the last notice."""
        return {kind for kind, offset in self._latest.items() if offset > self.notified_at}

    @property
    def notified_at(self) -> int:
        return self._latest.get(c.Notified, 0)

    def state(self) -> State:
        messages, values = self._state()
        return State(messages, [*filter(None, values.values())], self._head)

    def _state(self) -> tuple[list[str], dict[str, str | None]]:
        self._check_readable()
        messages, values = self._base()._state() if self._base else ([], {})
        return messages + self._messages, values | self._values

    def context(self, last: int | None = None) -> list[Any]:
        return parse_all(self.context_texts[-last:] if last else self.context_texts)

    @property
    def _opening(self) -> Sequence[str]:
        """What the last rewrite left, or else what a fork began with."""
        if self._rewrite is None:
            return self._base().context_texts if self._base else ()
        if self._rewritten is None:
            self._rewritten = [e.text for e in self._log.context_after(self._rewrite)]
        return self._rewritten

    @property
    def context_texts(self) -> Sequence[str]:
        """The context as JSON. Between backtracks it grows at the end, or a rewrite replaces it."""
        self._check_readable()
        return [*opening, *self._context] if (opening := self._opening) else self._context

    @property
    def context_offsets(self) -> Sequence[int]:
        """The event that put each of those texts there. What a fork began with has its start."""
        opening = [self.rewritten_at] * len(self._opening)
        return opening + self._context_offsets if opening else self._context_offsets

    @property
    def placed_context(self) -> list[rewrites.Placed]:
        """The context, less what a fork began with, and where each message is stored."""
        kept = self._log.context_after(self._rewrite) if self._rewrite else []
        pairs = zip(self._context_offsets, self._context, strict=True)
        return kept + [rewrites.Placed((offset, 0), text) for offset, text in pairs]

    def last_appended(self, texts: Collection[str]) -> list[rewrites.Placed]:
        """The latest of its own messages with each of these texts, in the context or not."""
        pairs = zip(self._messages, self._message_offsets, strict=True)
        last = {text: offset for text, offset in pairs if text in texts}
        return [rewrites.Placed((offset, 0), text) for text, offset in last.items()]

    def _check_readable(self) -> None:
        if self._unreadable:
            raise unknown(self._unreadable)
