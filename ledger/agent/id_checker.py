"""Finding ids that the model made up."""

import re
from collections.abc import Sequence
from typing import Any

from ledger import RunView
from ledger.agent.branch_steps import observation
from ledger.agent.data import words_in
from ledger.agent.events import Step

_NAMES_AN_ID = re.compile(r"(.*_)?(id|ID|uuid)s?|.*[a-z](Id|ID)s?")


class IdChecker:
    """Knows the words that the model was given. It reads results only when it must check an id."""

    def __init__(self, view: RunView, steps: Sequence[Step], given: object) -> None:
        self._view, self._steps, self._read = view, steps, 0
        self._words = set(words_in(given))

    def invented(self, args: dict[str, Any]) -> tuple[str, Any] | None:
        """An argument that is named like an id, and whose value came from nowhere."""
        for name, value in args.items():
            if _NAMES_AN_ID.fullmatch(name):
                self._catch_up()
                if not self._words.issuperset(words_in(value)):
                    return name, value
        return None

    def _catch_up(self) -> None:
        for step in self._steps[self._read :]:
            if step.attempted:
                # An error often echoes the id that it could not find.
                words = set(words_in(observation(self._view, step)))
                own = set(words_in(step.args))
                self._words |= words - own if step.outcome == "failure" else words | own
        self._read = len(self._steps)
