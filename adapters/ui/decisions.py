"""The decisions that a page can record. They need no tools, and send nothing."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from ledger import Effect, EffectMovedOn, InvalidValue, Ledger
from ledger.adapters.views.needs import Need, needs, pin, read_pinned


class Choice(NamedTuple):
    label: str
    """`{}` stands for what is in doubt: the effect, or its undo."""
    record: Callable[..., Effect]


CHOICES = {
    "approve": Choice("Approve", Ledger.approve),
    "reject": Choice("Reject", Ledger.reject),
    "resolve --applied": Choice("{} happened", partial(Ledger.resolve, applied=True)),
    "resolve --not-applied": Choice("{} did not happen", partial(Ledger.resolve, applied=False)),
    "retry": Choice("Retry", Ledger.retry),
    "discard": Choice("Discard", Ledger.discard),
    "acknowledge": Choice("Acknowledge", Ledger.acknowledge),
}
"""By a need's action. For its other actions, the page shows the command."""


def with_need(ledger: Ledger, effect: Effect) -> tuple[Effect, Need | None]:
    """If it needs a person, both are of one reading, so what is shown is what is decided on."""
    found = (each for each in needs(ledger, effect.run) if each.effect.id == effect.id)
    return (need.effect, need) if (need := next(found, None)) else (effect, None)


class Desk:
    """A double click sends a form twice, and the browser shows only the second answer.

    So the same form gets the same answer. A refusal would say that nothing was recorded.
    """

    def __init__(self, db: str, by: str | None) -> None:
        self._db, self._by = db, by
        self._record_once = lru_cache(maxsize=1000)(self._record)
        self._lock = threading.Lock()  # The second may arrive while the first is being written.

    def decide(self, pinned: str, action: str, reason: str) -> str:
        """Takes and gives the effect as ID@OFFSET: as it was shown, and as this leaves it."""
        if "@" not in pinned:
            raise EffectMovedOn("A decision must name the effect as it was shown: ID@OFFSET.")
        if action not in CHOICES:
            raise InvalidValue(f"{action!r} is no decision. Use one of: {', '.join(CHOICES)}.")
        if not reason.strip():
            raise InvalidValue("Say why. The log keeps that with your name.")
        with self._lock:
            return self._record_once(pinned, action, reason.strip())

    def _record(self, pinned: str, action: str, reason: str) -> str:
        # Opened afresh and read-only first, so a store that has gone is not created again.
        with Ledger(self._db, read_only=True) as ledger:
            effect = read_pinned(ledger, pinned)
        with Ledger(self._db) as ledger:
            return pin(CHOICES[action].record(ledger, effect, evidence=reason, by=self._by))
