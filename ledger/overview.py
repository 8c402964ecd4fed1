"""Reading across many runs at once, for the command and the viewer. None of it is public."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ledger.ledger import Ledger
from ledger.log.codec import loads
from ledger.log.effect import Effect
from ledger.store import activity, audit, browsing, run_list
from ledger.store.browsing import MARKS, Listing, RunTest
from ledger.store.run_list import RunInfo

__all__ = ["MARKS", "Listing", "Overview", "RunTest", "loads"]


class Overview:
    def __init__(self, ledger: Ledger) -> None:
        self._store, self._leases = ledger._store, ledger._services.leases

    def runs(
        self,
        span: slice,
        tags: Mapping[str, str] | None = None,
        test: RunTest | None = None,
        *,
        by_change: bool = False,
        since: datetime | None = None,
    ) -> Listing[RunInfo]:
        """A page of runs, from the one that started last, or with `by_change` changed last."""
        return browsing.runs(
            self._store, self._leases, span, tags, test, by_change=by_change, since=since
        )

    def effects(self, span: slice, run: str | None = None, **filters: Any) -> Listing[Effect]:
        """A page of the audit, from the last call. It has no `target` or `unresolved` filter."""
        return browsing.effects(self._store, self._leases, span, run, **filters)

    def runs_with_ids(self, ids: Sequence[int]) -> list[RunInfo]:
        return run_list.runs_with_ids(self._store, self._leases, ids)

    def runs_named(self, names: Sequence[str]) -> list[RunInfo]:
        return self.runs_with_ids([id for id in map(self._store.find_run, names) if id is not None])

    def name_of(self, run: int) -> str | None:
        """None if it has been purged."""
        return self._store.name_run(run)

    def unresolved_in(self, runs: Sequence[RunInfo]) -> Iterator[Effect]:
        for start in range(0, len(runs), audit.RUNS_AT_ONCE):
            ids = [each.id for each in runs[start : start + audit.RUNS_AT_ONCE]]
            yield from audit.effects(self._store, self._leases, None, ids, unresolved=True)

    def without_secrets(self, names: Sequence[str]) -> set[str]:
        """Those of the runs that surely know no secret file's contents. It replays none of them."""
        return browsing.without_secrets(self._store, names)

    def tag_names(self) -> list[str]:
        return browsing.tag_names(self._store)

    def tool_names(self) -> list[str]:
        return browsing.tool_names(self._store)

    def activity(
        self, tag: str, tags: Mapping[str, str] | None, since: datetime | None
    ) -> Iterator[tuple[str | None, list[list[activity.Row]]]]:
        return activity.by_run(self._store, self._leases, tag, tags, since)
