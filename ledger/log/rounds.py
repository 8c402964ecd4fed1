"""Calls that were made in one round, whose results may be appended one at a time.

The log cannot tell which call a message answers. So if a writer dies before it has appended a
message for each, any of them may be the one whose result was lost.
"""

from ledger.log import contents as c
from ledger.log.events import Entry


class Rounds:
    def __init__(self) -> None:
        self.cut_short: dict[str, None] = {}
        """The effects of rounds that a crash cut short, until the caller is told of them."""
        self._effects: dict[str, None] = {}
        self._calls = self._messages = 0

    def message(self) -> None:
        self._messages += 1
        if self._messages >= self._calls:
            self._begin()

    def call(self, entry: Entry, call: c.Called | c.Answered) -> None:
        if self._messages:
            self._begin()
        self._calls += 1
        # A call with an id needs no watching, since replaying that id gives its outcome.
        if entry.effect is not None and call.call_id is None:
            self._effects[entry.effect] = None

    def told(self, effect: str) -> None:
        self._effects.pop(effect, None)
        self.cut_short.pop(effect, None)

    def writer_left(self, *, cleanly: bool) -> None:
        if self._messages and not cleanly:  # With no message at all, each counts as unheard.
            self.cut_short |= self._effects
        self._begin()

    def _begin(self) -> None:
        self._effects, self._calls, self._messages = {}, 0, 0
