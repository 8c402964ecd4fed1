"""The decisions that a page can record. They send nothing."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from ledger import Effect, EffectMovedOn, InvalidValue, Ledger, Status
from ledger.adapters.ui.options import Setup
from ledger.adapters.views import verdicts
from ledger.adapters.views.needs import acknowledge_group
from ledger.adapters.views.references import pin, read_pinned
from ledger.adapters.views.stores import open_existing

HAPPENED, WITH_NO_RESULT = "resolve --applied", "resolve --applied, with no result"


class Choice(NamedTuple):
    label: str
    """`{}` stands for what is in doubt: the effect, or its undo."""
    record: Callable[..., Effect]


class Form(NamedTuple):
    """`effect` is the ID@OFFSET that was shown."""

    effect: str
    action: str
    reason: str
    tell: str = ""
    result: str = ""


CHOICES = {
    "approve": Choice("Approve", Ledger.approve),
    "reject": Choice("Reject", Ledger.reject),
    HAPPENED: Choice("{} happened", verdicts.happened),
    WITH_NO_RESULT: Choice("{} happened, with no result", partial(Ledger.resolve, applied=True)),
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

    def __init__(self, setup: Setup, by: str | None) -> None:
        self._setup, self._by = setup, by
        self._record_once = lru_cache(maxsize=1000)(self._record)
        self._lock = threading.Lock()  # The second may arrive while the first is being written.

    def decide(self, sent: Form) -> str:
        """Returns the effect's ID@OFFSET after the decision."""
        form = Form(*(each.replace("\r\n", "\n").strip() for each in sent))
        if "@" not in form.effect:
            raise EffectMovedOn("A decision must name the effect as it was shown: ID@OFFSET.")
        if form.action not in CHOICES:
            raise InvalidValue(f"{form.action!r} is no decision. Use one of: {', '.join(CHOICES)}.")
        if not form.reason:
            raise InvalidValue("Say why. The log keeps that with your name.")
        if form.result and form.action != HAPPENED:
            raise InvalidValue("That decision takes no result. Clear it, or say that it happened.")
        with self._lock:
            return self._record_once(form)

    def _record(self, form: Form) -> str:
        result = {"result": form.result or None} if form.action == HAPPENED else {}
        record = partial(
            CHOICES[form.action].record, evidence=form.reason, tell=form.tell, **result
        )
        with open_existing(self._setup.db, **self._setup.code) as ledger:
            return pin(record(ledger, read_pinned(ledger, form.effect), by=self._by))


def outcome_of(decided: Effect) -> str:
    """What the last change in its history means, to follow its name."""
    change = decided.history[-1]
    is_of_undo = any(each.status == Status.UNDO_IN_DOUBT for each in decided.history[-3:-1])
    said = {
        "happened": "has been undone" if is_of_undo else "happened",
        "nothing_happened": "has not been undone" if is_of_undo else "did not happen",
        "approved": "is approved",
        "rejected": "is rejected, and will never be sent",
        "retried": "is to be tried again",
        "discarded": "is discarded, and will never be sent",
        "acknowledged": "is accepted as it stands",
    }.get(change.kind, f"is now {change.status.replace('_', ' ')}")
    if change.status == Status.QUEUED:
        return f"{said}. It is sent by a worker, or when its run resumes."
    if change.kind == "happened" and not is_of_undo and decided.undoable:
        return f"{said}, with {'no' if decided.result is None else 'a'} result for its undo."
    return f"{said}."
