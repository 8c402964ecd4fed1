"""Finding runs and effects by the words that a person types."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ledger import Effect, InvalidValue, Ledger, Status
from ledger.adapters.views.words import status_words
from ledger.overview import MARKS

STATUSES = [*(each for each in Status if each != Status.REFUSED), *MARKS]


def check_statuses(words: Sequence[str]) -> None:
    if unknown := [each for each in words if each not in (*Status, *MARKS)]:
        raise InvalidValue(
            f"{unknown[0]!r} is not understood. An effect's status is one of: "
            f"{', '.join(STATUSES)}."
        )


def effects(
    ledger: Ledger, run: str | None = None, *, status: Sequence[str] | None = None, **filters: Any
) -> Iterator[Effect]:
    """`Ledger.iter_effects`, with each status as a person is shown it."""
    if not status:
        return ledger.iter_effects(run, **filters)
    check_statuses(status)
    stored = status if set(status).isdisjoint(MARKS) else None
    found = ledger.iter_effects(run, status=stored, **filters)
    return (each for each in found if not set(status).isdisjoint(status_words(each)))


def run_matches(words: Sequence[str], name: str, tags: Mapping[str, str]) -> bool:
    """Each word must be in its name or tags, ignoring case. `name=value` must be a whole tag.

    A value may have spaces. So `customer=7` finds neither customer 72 nor customer 7 Eleven.
    """
    pairs = [" ".join(f"{key}={value}".casefold().split()) for key, value in tags.items()]
    rest, name = f" {' '.join(words)} ", name.casefold()
    for each in sorted(pairs, key=len, reverse=True):
        rest = rest.replace(f" {each} ", " ")
    return all(
        word in name or ("=" not in word[:-1] and any(word in each for each in pairs))
        for word in rest.split()
    )
