"""What remains of the rewrites that an erasure takes. Each holds many messages in one event.

A message that a rewrite only copied goes with its original. Any other goes with any of the
rewrite's `sources`, since it may sum that up. And of course, a message goes if it has the text.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache

from ledger.log import contents as c
from ledger.log.codec import dumps, loads
from ledger.log.events import Entry
from ledger.log.rewrites import MessageLog, Placed
from ledger.log.search import Search

EventId = tuple[int, int]
"""A run and an offset. A rewrite goes by its first offset, even once only its remains are left."""


class Remains:
    def __init__(
        self,
        logs: Mapping[int, MessageLog],
        going: Collection[EventId],
        asked: Collection[EventId],
        search: Search | None,
    ) -> None:
        """`logs` are a family's. A rewrite that is `asked` for loses all but what it copied."""
        self._logs, self._going, self._asked, self._search = logs, going, asked, search
        self._left = cache(self._messages_left)
        self._held = cache(self._messages_held)
        # A notice may hold only part of the text, where it has cut a quotation short.
        notices = (e for e in going if self._entry(e).kind == c.Notified.kind)
        texts = (loads(each.text)["content"] for event in notices for each in self._held(event))
        self._notices = {dumps(text)[1:-1] for text in texts}

    def _entry(self, event: EventId) -> Entry:
        log = self._logs[event[0]]
        return log.standing_for(log.entries[event[1]])

    def of_run(self, run: int) -> Iterator[tuple[int, c.RewriteRemains]]:
        """Each comes after its rewrite's offset."""
        for event in sorted(each for each in self._going if each[0] == run):
            if rewrite := self._rewrite(event):
                left = {index: loads(text) for (_, index), text in self._left(event)}
                lost = {*rewrite.lost, *(index for (_, index), _ in self._held(event))} - {*left}
                rest = rewrite.but(messages=[*left.values()], lost=tuple(sorted(lost)))
                yield event[1], c.RewriteRemains(**vars(rest))

    def _rewrite(self, event: EventId) -> c.Rewritten | None:
        entry = self._entry(event)
        if entry.kind != c.Rewritten.kind or not isinstance(found := c.decode(entry), c.Rewritten):
            return None
        if entry.version > 1:
            return found
        # Version 1 lists the events that it copied messages from among its sources.
        own = {each.text for each in self._held(event)}
        origins = [e for e in found.sources if any(held.text in own for held in self._held(e))]
        sources = tuple(each for each in found.sources if each not in origins)
        return found.but(sources=sources, origins=tuple(origins))

    def _messages_held(self, event: EventId) -> list[Placed]:
        run, offset = event
        if (log := self._logs.get(run)) is None or offset >= len(log.entries):
            return []
        return log.logged_by(log.entries[offset])

    def _messages_left(self, event: EventId) -> list[Placed]:
        if event not in self._going:
            return self._held(event)
        if (rewrite := self._rewrite(event)) is None:
            return []
        originals = defaultdict[str, list[bool]](list)
        for origin in rewrite.origins:
            left = set(self._left(origin))
            for each in self._held(origin):
                originals[each.text].append(each in left)
        keeps_own = event not in self._asked and not any(e in self._going for e in rewrite.sources)

        def stays(text: str) -> bool:
            """Equal messages are matched with their originals from the last."""
            fates = originals.get(text, [keeps_own])
            return (fates.pop() if fates[1:] else fates[0]) and not self._tells(text)

        return [each for each in reversed(self._held(event)) if stays(each.text)][::-1]

    def _tells(self, text: str) -> bool:
        has_text = self._search is not None and self._search.is_in_message(loads(text))
        return has_text or any(notice in text for notice in self._notices)
