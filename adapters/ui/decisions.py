"""The decisions that a page can record. They need no tools, and send nothing."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from ledger import Effect, EffectMovedOn, InvalidValue, Ledger
from ledger.adapters.views.needs import acknowledge_group
from ledger.adapters.views.references import pin, read_pinned
from ledger.adapters.views.stores import open_existing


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
    "acknowledge --group": Choice(
        "Acknowledge all", lambda *args, **more: acknowledge_group(*args, **more)[-1]
    ),
}
"""The actions of a `Need` that have a button. For the others, the page shows the command."""


class DecisionRecorder:
    """Records each form once, and gives a repeat of it the same answer.

    A double click sends a form twice, and the browser shows only the second answer. If that were a
    refusal, the person would think that nothing was recorded.
    """

    def __init__(self, db: str, by: str | None) -> None:
        self._db, self._by = db, by
        self._record_once = lru_cache(maxsize=1000)(self._record)
        self._lock = threading.Lock()  # The second may arrive while the first is being written.

    def decide(self, pinned: str, action: str, reason: str, tell: str = "") -> str:
        """`pinned` is the ID@OFFSET that was shown. Returns the one after the decision."""
        if "@" not in pinned:
            raise EffectMovedOn("A decision must name the effect as it was shown: ID@OFFSET.")
        if action not in CHOICES:
            raise InvalidValue(f"{action!r} is no decision. Use one of: {', '.join(CHOICES)}.")
        if not reason.strip():
            raise InvalidValue("Say why. The log keeps that with your name.")
        with self._lock:
            return self._record_once(pinned, action, reason.strip(), tell.strip())

    def _record(self, pinned: str, action: str, reason: str, tell: str) -> str:
        with open_existing(self._db) as ledger:
            effect = read_pinned(ledger, pinned)
            return pin(
                CHOICES[action].record(ledger, effect, evidence=reason, tell=tell, by=self._by)
            )
