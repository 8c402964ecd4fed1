"""A rewritten context, which names the messages that it keeps and does not copy them.

Each message that a run has logged has a place: its event's offset, and its index in that event.
A rewrite lists spans of places. So a window that slides over a conversation is one span however
wide it is, and reading it takes only the events inside that span. An erased event has no messages,
except that the remains of a rewrite are logged again, and keep their places.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count, filterfalse
from typing import Any, NamedTuple

from ledger.log import contents as c
from ledger.log.codec import dumps
from ledger.log.events import Entry, damaged, unknown

Place = tuple[int, int]
Span = tuple[Place, Place]
"""From the first place up to the second, which is left out."""

KINDS = (c.APPENDED, c.Notified.kind, c.Rewritten.kind)
"""The events that put messages in a context."""


class Placed(NamedTuple):
    place: Place
    text: str


class MessageLog(NamedTuple):
    """Finds a run's messages by their places."""

    entries: Sequence[Entry]
    remains: Mapping[int, int]
    """For each erased rewrite, the event that has its remains."""

    def standing_for(self, entry: Entry) -> Entry:
        """An erased rewrite as if it had been logged with only its remains."""
        if entry.offset not in self.remains:
            return entry
        remains = self.entries[self.remains[entry.offset]]
        return entry._replace(content=remains.content, version=remains.version)

    def logged_by(self, entry: Entry) -> list[Placed]:
        """The messages that an event itself holds, as JSON."""
        if entry.kind not in KINDS or (entry := self.standing_for(entry)).content is None:
            return []
        if entry.kind == c.APPENDED:
            return [Placed((entry.offset, 0), entry.content)]
        match c.decode(entry):
            case c.Notified(text=text):
                messages, lost = [{"role": "user", "content": text}] if text else [], set[int]()
            case c.Rewritten() as rewrite:
                messages, lost = rewrite.messages, set(rewrite.lost)
            case _:
                raise unknown(entry)
        indexed = zip(filterfalse(lost.__contains__, count()), messages, strict=False)
        return [Placed((entry.offset, index), dumps(each)) for index, each in indexed]

    def context_after(self, rewrite: Entry) -> list[Placed]:
        """The context that a rewrite leaves."""
        content = c.decode(self.standing_for(rewrite))
        if not isinstance(content, c.Rewritten) or content.spans is None:
            return self.logged_by(rewrite)
        if any(stop[0] > rewrite.offset for _, stop in content.spans):
            raise damaged(f"at offset {rewrite.offset}")
        held_by = cache(self.logged_by)
        return [
            each
            for start, stop in content.spans
            for entry in self.entries[start[0] : stop[0] + 1]
            for each in _between(start, stop, held_by(entry))
        ]

    def draft(
        self, messages: Sequence[tuple[Place | None, Any]], drafted: Sequence[Entry]
    ) -> c.Rewritten:
        """The event to log after those `drafted`. Each message follows its place, or None."""
        log, length = self.entries, len(self.entries)

        @cache
        def held_at(offset: int) -> list[Placed]:
            return self.logged_by(log[offset] if offset < length else drafted[offset - length])

        def follows(end: Place, place: Place) -> bool:
            """Whether no message lies between them."""
            if end[0] >= place[0] or place[1]:
                return end == place
            return not any(_between(end, place, held_at(e)) for e in range(end[0], place[0]))

        new: list[Any] = []
        spans: list[Span] = []
        for place, message in messages:
            if place is None:
                place = length + len(drafted), len(new)
                new.append(message)
            joins = spans and follows(spans[-1][1], place)
            spans.append((spans.pop()[0] if joins else place, (place[0], place[1] + 1)))
        kept = len(messages) - len(new)
        return c.Rewritten(messages=new, spans=tuple(spans) if kept else None, kept=kept)


def _between(start: Place, stop: Place, held: list[Placed]) -> list[Placed]:
    return held[bisect_left(held, (start,)) : bisect_left(held, (stop,))]


def places_of(texts: Sequence[str], context: Sequence[Placed]) -> list[Place | None]:
    """Where the context has each of these texts. Of equal ones, it picks that which keeps order."""
    indexes: dict[str, list[int]] = {}
    for index, each in enumerate(context):
        indexes.setdefault(each.text, []).append(index)
    places: list[Place | None] = []
    following = len(context)
    for text in reversed(texts):
        if equal := indexes.get(text):
            following = equal.pop(bisect_left(equal, following) - 1)
            places.append(context[following].place)
        else:
            places.append(None)
    return places[::-1]


def moved(rewrite: c.Rewritten, landed: Callable[[Place], Place]) -> c.Rewritten:
    """The same rewrite, for a log into which the events that it names have been copied."""
    if rewrite.spans is None:
        return rewrite
    return rewrite.but(spans=tuple((landed(start), landed(stop)) for start, stop in rewrite.spans))
