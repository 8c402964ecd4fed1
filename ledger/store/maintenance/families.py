"""A run and its descendants. They quote and undo one another, so they are dealt with together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from ledger.store import schema
from ledger.store.store import Store


class Families:
    def __init__(self, store: Store) -> None:
        runs = schema.runs.c
        rows = store.fetch(sa.select(runs.id, runs.parent_run).order_by(runs.started_at, runs.id))
        known = {row.id for row in rows}  # A child may have been imported without its parent.
        self._parents = {row.id: row.parent_run for row in rows if row.parent_run in known}
        self._children: defaultdict[int, list[int]] = defaultdict(list)
        for child, parent in self._parents.items():
            self._children[parent].append(child)

    def with_descendants(self, runs: Iterable[int]) -> list[int]:
        found = list(runs)
        seen = set(found)
        for run in found:  # It grows as it is walked.
            found += (children := [each for each in self._children[run] if each not in seen])
            seen.update(children)
        return found

    def of(self, runs: Iterable[int]) -> Iterator[list[int]]:
        """Each whole family that has any of these runs in it, eldest first."""
        for root in dict.fromkeys(map(self._root, runs)):
            yield self.with_descendants([root])

    def _root(self, run: int) -> int:
        for _ in self._parents:  # Bounded, whatever an imported log says of its parent.
            if run not in self._parents:
                break
            run = self._parents[run]
        return run
