"""The decisions that a page can record. They need no tools, and send nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ledger import Effect, InvalidValue, Ledger
from ledger.adapters.needs import Need, needs, read_pinned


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


@dataclass(frozen=True)
class Desk:
    db: str
    by: str | None

    def decide(self, pinned: str, action: str, reason: str) -> Effect:
        if action not in CHOICES:
            raise InvalidValue(f"{action!r} is no decision. Use one of: {', '.join(CHOICES)}.")
        if not reason.strip():
            raise InvalidValue("Say why. The log keeps that with your name.")
        # Opened afresh and read-only first, so a store that has gone is not created again.
        with Ledger(self.db, read_only=True) as ledger:
            effect = read_pinned(ledger, pinned)
        with Ledger(self.db) as ledger:
            return CHOICES[action].record(ledger, effect, evidence=reason.strip(), by=self.by)
