"""Where a run has lost events to an erasure. Folds and contexts leave those out without a sign."""

from typing import Any

from ledger import Event, Ledger, Run

GAP: Any = object()
"""Stands in a context for a message that was erased."""

ERASED_RESULT = (
    "The result of this call was erased. The call may have been made, so do not repeat it."
)


def was_erased(ledger: Ledger, run: str) -> bool:
    return any(True for _ in ledger.iter_events(run, kinds=["erased"]))


def path_of(ledger: Ledger, run: Run) -> list[Event]:
    """The events of the branch, from its head back to its start."""
    head, events = run.head, ledger.events(run.name)
    return list(events[head].walk_back(events))


def effects_beside_gaps(path: list[Event]) -> set[str]:
    """A call is logged next to the messages that hold it. These are next to an erased one."""
    found: set[str] = set()
    between: list[str] = []
    is_beside = False
    for event in path:
        if event.kind == "rewritten":
            break
        if event.kind == "appended":
            if is_beside or event.erased:
                found.update(between)
            between, is_beside = [], event.erased
        elif event.effect:
            between.append(event.effect)
    return found.union(between) if is_beside else found


def with_gaps(context: list[Any], path: list[Event]) -> list[Any]:
    """The context of that path, with `GAP` in the place of each erased message."""
    rest, backwards = context.copy(), []
    for event in path:
        if event.kind == "rewritten":
            break
        if event.kind == "appended":
            backwards.append(GAP if event.erased else rest.pop())
        elif event.kind == "notified" and not event.erased and event.content.get("text"):
            backwards.append(rest.pop())
    return rest + backwards[::-1]
