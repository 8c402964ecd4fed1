"""Finding ids that the model made up."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ledger import RunView
from ledger.agent.branch_steps import observation
from ledger.agent.events import Step

_NAMES_AN_ID = re.compile(r"(.*_)?(id|ID|uuid)s?|.*[a-z](Id|ID)s?")


class IdChecker:
    """Knows the words that the model was given. It reads results only when it must check an id."""

    def __init__(self, view: RunView, steps: Sequence[Step], given: object) -> None:
        self._view, self._steps, self._read = view, steps, 0
        self._words = set(_words_in(given))

    def invented(self, args: dict[str, Any]) -> tuple[str, Any] | None:
        """An argument that is named like an id, and whose value came from nowhere."""
        for name, value in args.items():
            if _NAMES_AN_ID.fullmatch(name):
                self._catch_up()
                if not self._words.issuperset(_words_in(value)):
                    return name, value
        return None

    def _catch_up(self) -> None:
        for step in self._steps[self._read :]:
            if step.attempted:
                # An error often echoes the id that it could not find.
                words = set(_words_in(observation(self._view, step)))
                own = set(_words_in(step.args))
                self._words |= words - own if step.outcome == "failure" else words | own
        self._read = len(self._steps)


def _words_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _words_in(each)
    elif value is not None:
        yield from re.findall(r"[^\W_]+", str(value).casefold())
