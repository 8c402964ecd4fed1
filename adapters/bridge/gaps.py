"""Gaps that an erasure or a cut leaves in a conversation, and a reminder of the calls in them."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from ledger import Effect, Event, Run
from ledger.messages import NOTICE_HEADING
from ledger.secret_files import shown_args

MAX_CALLS = 20
MAX_ARGUMENT_CHARS = 300
GAP: Any = object()
"""Stands in a context for a message that was erased."""

ERASED_RESULT = (
    "The result of this call was erased. The call may have been made, so do not repeat it."
)


def path_of(run: Run) -> list[Event]:
    """The events of the branch, from its head back to its start."""
    head, events = run.head, run.view.events()
    return list(events[head].walk_back(events))


def with_gaps(run: Run, context: list[Any]) -> list[Any]:
    """The run's context, with `GAP` for each erased message, and a reminder of their calls."""
    path = list(takewhile(lambda event: event.kind != "rewritten", path_of(run)))
    context, backwards = context.copy(), []
    for event in path:
        if event.kind == "appended":
            backwards.append(GAP if event.erased else context.pop())
        elif event.kind == "notified" and not event.erased and event.content.get("text"):
            backwards.append(context.pop())
    context += reversed(backwards)
    places = [index for index, each in enumerate(context) if each is GAP]
    # If only the last message is erased, calls may still await their results, and providers
    # allow no other message in between.
    ids = set() if places == [len(context) - 1] else _effects_beside_gaps(path)
    if ids and (message := reminder(each for each in run.effects if each.id in ids)):
        context.insert(places[-1] + 1, message)
    return context


def _effects_beside_gaps(path: list[Event]) -> set[str]:
    """A call is logged next to the messages that hold it. These are next to an erased one."""
    found: set[str] = set()
    between: list[str] = []
    is_beside = False
    for event in path:
        if event.kind == "appended":
            if is_beside or event.erased:
                found.update(between)
            between, is_beside = [], event.erased
        elif event.effect:
            between.append(event.effect)
    return found.union(between) if is_beside else found


def reminder(effects: Iterable[Effect]) -> dict[str, str] | None:
    """The message, for when calls were dropped without a rewrite, so that no notice lists them.

    It is made afresh for each request, so it leaves out whatever has been erased since.
    """
    made = [each for each in effects if not (each.abandoned or each.status.is_void)]
    if not made:
        return None
    lines = [
        f"{NOTICE_HEADING}\n",
        "These calls are no longer in the conversation. Do not repeat them:",
    ]
    if earlier := Counter(each.tool for each in made[:-MAX_CALLS]):
        lines.append("- Earlier: " + ", ".join(f"{n} of {tool}" for tool, n in earlier.items()))
    lines += [f"- {each.tool}({_arguments(each)}): {each.status}" for each in made[-MAX_CALLS:]]
    return {"role": "user", "content": "\n".join(lines)}


def _arguments(effect: Effect) -> str:
    """Never cut them short: a framework may log this, and an erasure cannot find half a text."""
    text = json.dumps(shown_args(effect.args))
    return text if effect.args and len(text) <= MAX_ARGUMENT_CHARS else "…"
