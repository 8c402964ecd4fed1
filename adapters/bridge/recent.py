"""Reading a run from its end, so that a turn does not pay for the history before it."""

from collections.abc import Callable, Collection
from typing import Any

from ledger import Event, Run

Context = list[tuple[int, Any]]
"""Each message after the offset of its event."""


def end_of_context(
    run: Run, is_enough: Callable[[Context], bool], size: int
) -> tuple[Context, bool]:
    """At least `size` messages, and more until they are enough. Also says if that is them all."""
    while len(context := run.view.context(-size)) == size and not is_enough(context):
        size *= 4
    return context, len(context) < size


def context_after(run: Run, offset: int) -> Context | None:
    """What follows an event's messages in the context, or None if they are not in it."""
    context, _ = end_of_context(run, lambda context: context[0][0] <= offset, 8)
    if not any(at == offset for at, _ in context):
        return None
    return [each for each in context if each[0] > offset]


def notices_before(run: Run, offset: int) -> list[Any] | None:
    """The notices that the context has before an event, or None if a rewrite may hold some."""
    notices = []
    for event in reversed(run.view.events(kinds=["notified", "backtracked", "rewritten"])):
        if event.offset >= offset or not event.on_branch:
            continue
        if event.kind == "rewritten":
            return None
        if event.kind == "backtracked":
            offset = (event.parent or 0) + 1
        elif text := (event.content or {}).get("text"):
            notices.append({"role": "user", "content": text})
    return notices[::-1]


def back_to(run: Run, kinds: Collection[str]) -> list[Event]:
    """The branch's events from its head back to the last of these kinds, or to its start."""
    path = [event := run.view.event(run.head)]
    while event.kind not in kinds and event.parent is not None:
        path.append(event := run.view.event(event.parent))
    return path


def last_logged(run: Run, kind: str) -> Event | None:
    """The latest event of a kind, on whichever branch."""
    span = 32
    while not (found := run.view.events(start := max(run.head - span, 0), kinds=[kind])) and start:
        span *= 8
    return found[-1] if found else None
