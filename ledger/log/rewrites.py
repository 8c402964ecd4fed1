"""A rewritten context, which names the messages that it keeps and does not copy them.

Each message that a run has logged has a place: its event's offset, and its index in that event.
A rewrite lists spans of places. So a window that slides over a conversation is one span however
wide it is, and reading it takes only the events inside that span. An erased event has no messages.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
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


def logged_by(entry: Entry) -> list[Placed]:
    """The messages that an event itself holds, as JSON."""
    if entry.kind not in KINDS or entry.content is None:
        return []
    if entry.kind == c.APPENDED:
        return [Placed((entry.offset, 0), entry.content)]
    match c.decode(entry):
        case c.Notified(text=text):
            messages = [{"role": "user", "content": text}] if text else []
        case c.Rewritten(messages=messages):
            pass
        case _:
            raise unknown(entry)
    return [Placed((entry.offset, index), dumps(each)) for index, each in enumerate(messages)]


def context_after(rewrite: Entry, log: Sequence[Entry]) -> list[Placed]:
    """The context that a rewrite leaves."""
    content = c.decode(rewrite)
    if not isinstance(content, c.Rewritten) or content.spans is None:
        return logged_by(rewrite)
    if any(stop[0] > rewrite.offset for _, stop in content.spans):
        raise damaged(f"at offset {rewrite.offset}")
    held: dict[int, list[Placed]] = {}
    return [each for span in content.spans for each in _within(span, log, held)]


def _within(span: Span, log: Sequence[Entry], held: dict[int, list[Placed]]) -> Iterator[Placed]:
    start, stop = span
    for entry in log[start[0] : stop[0] + 1]:
        if entry.offset not in held:
            held[entry.offset] = logged_by(entry)
        first = start[1] if entry.offset == start[0] else 0
        yield from held[entry.offset][first : stop[1] if entry.offset == stop[0] else None]


def places_of(texts: Sequence[str], context: Sequence[Placed]) -> list[Place | None]:
    """Where the context has each of these texts. Of equal ones, it picks that which keeps order."""
    indexes: dict[str, list[int]] = {}
    for index, each in enumerate(context):
        indexes.setdefault(each.text, []).append(index)
    places: list[Place | None] = []
    following = len(context)
    for text in reversed(texts):
        if equal := indexes.get(text):
            following = equal[bisect_left(equal, following) - 1]
        places.append(context[following].place if equal else None)
    return places[::-1]


def draft(
    messages: Sequence[tuple[Place | None, Any]], log: Sequence[Entry], drafted: Sequence[Entry]
) -> c.Rewritten:
    """The event to log after those `drafted`. Each message follows its place, or None if new."""

    def held_at(offset: int) -> int:
        return len(logged_by(log[offset] if offset < len(log) else drafted[offset - len(log)]))

    new: list[Any] = []
    spans: list[Span] = []
    for place, message in messages:
        if place is None:
            place = len(log) + len(drafted), len(new)
            new.append(message)
        joins = spans and _is_empty((spans[-1][1], place), held_at)
        spans.append((spans.pop()[0] if joins else place, (place[0], place[1] + 1)))
    kept = len(messages) - len(new)
    return c.Rewritten(messages=new, spans=tuple(spans) if kept else None, kept=kept)


def _is_empty(span: Span, held_at: Callable[[int], int]) -> bool:
    (first, start), (last, stop) = span
    if first >= last or stop:
        return span[0] == span[1]
    return held_at(first) == start and not any(map(held_at, range(first + 1, last)))


def moved(rewrite: c.Rewritten, landed: Callable[[Place], Place]) -> c.Rewritten:
    """The same rewrite, for a log into which the events that it names have been copied."""
    if rewrite.spans is None:
        return rewrite
    return rewrite.but(spans=tuple((landed(start), landed(stop)) for start, stop in rewrite.spans))
