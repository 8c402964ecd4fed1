"""The worker: recovery for every run that needs it, beside any writers and other workers."""

import logging
import math
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from ledger.backoff import pause_after
from ledger.engine.attempts.recovery import WORKER, recover
from ledger.engine.attention import alert
from ledger.engine.session import Services
from ledger.errors import LedgerError, RunClosed, StoreError
from ledger.flow import Flow, Sleep
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status
from ledger.store import restores
from ledger.store.journal import Journal
from ledger.store.visits import (
    CHOICE,
    Backlog,
    Visits,
    runs_that_wait,
    runs_with_orphans,
    runs_with_work,
)

logger = logging.getLogger("ledger")

LONGEST_REST_SECONDS = 60
TURN_SECONDS = 2
"""After this long in one run's outbox, a worker sees to the other runs before it goes on."""
KEPT_EVENTS = 500_000


class _Rest(NamedTuple):
    """A run that a visit could not finish is left alone for ever longer, unless it changes."""

    backlog: object
    visits: int
    until: float


class _Leaving(RunClosed):
    """The worker was stopped, or the run's turn is over."""


class Worker:
    def __init__(self, services: Services, stop: threading.Event | None, only: int | None) -> None:
        services.store.database.check_writable()
        self._services, self._only = services, only
        self._stops = [each for each in (stop, services.leases.closing) if each is not None]
        self._poll = services.store.settings.poll_seconds
        self._visits = Visits(services.store, services.leases)
        self._journals = LRUCache[int, Journal](KEPT_EVENTS, _size_of)
        """Of the runs visited last, so that coming back to one reads only what is new."""
        self._resting: dict[int, _Rest] = {}
        self._overtaken: set[int] = set()
        self._alerted: dict[int, _Rest] = {}
        self._unfinished = False

    def _stopped(self) -> bool:
        return any(each.is_set() for each in self._stops)

    def keep_working(self) -> Flow[None]:
        while not self._stopped():
            self._unfinished = False
            try:
                yield from self.one_pass(TURN_SECONDS)
            except StoreError as error:
                if not self._stopped():
                    logger.warning("The worker will try again. %s", error)
            yield Sleep(0 if self._unfinished else self._poll)

    def one_pass(self, turn_seconds: float = float("inf")) -> Flow[list[Effect]]:
        restores.detect(self._services.store)
        changed = news = yield from self._visit_all(self._due(), turn_seconds)
        # One run's undo may have cleared the way for another's, which was visited before it.
        while self._overtaken and any(each.status == Status.UNDONE for each in news):
            due = self._due(again=self._overtaken)
            news = yield from self._visit_all(
                {r: due[r] for r in due if r in self._overtaken}, turn_seconds
            )
            changed = [*{each.id: each for each in changed + news}.values()]
        if self._services.on_attention:
            yield from self._alert_all()
        return changed

    def _alert_all(self) -> Flow[None]:
        """For what no process has reported: it had no function, was killed, or the call failed."""
        waiting = runs_that_wait(self._services.store, self._only)
        self._alerted = {r: e for r, e in self._alerted.items() if waiting.get(r) == e.backlog}
        for run, backlog in waiting.items():
            rest = self._alerted.get(run, _Rest(backlog, 0, 0))
            if self._stopped() or time.monotonic() < rest.until:
                continue
            seconds = pause_after(
                rest.visits + 1, self._poll, max(self._poll, LONGEST_REST_SECONDS)
            )
            if visit := self._visits.begin([run]):  # Or another worker would report it too.
                try:
                    (journal := self._take_journal(run)).refresh()
                    if (yield from alert(self._services.session(journal, WORKER))):
                        seconds = math.inf
                    self._journals[run] = journal
                except LedgerError as error:
                    logger.warning("The worker could not look at run %d. %s", run, error)
                finally:
                    self._visits.end(visit)
            else:
                self._visits.survey()  # The other worker may have died there.
            self._alerted[run] = _Rest(backlog, rest.visits + 1, time.monotonic() + seconds)

    def _visit_all(self, due: dict[int, Backlog], turn_seconds: float) -> Flow[list[Effect]]:
        changed: list[Effect] = []
        while due and not self._stopped():
            among = list(islice(due, CHOICE))
            if (visit := self._visits.begin(among)) is None:
                for run in among:
                    del due[run]
                continue
            backlog = due.pop(visit.run)
            try:
                changed += yield from self._visit(visit.run, backlog, turn_seconds)
            finally:
                self._visits.end(visit)
        return changed

    def _due(self, again: Collection[int] = ()) -> dict[int, Backlog]:
        store, leases = self._services.store, self._services.leases
        work, now = runs_with_work(store, self._only), time.monotonic()
        self._resting = {
            run: rest
            for run, rest in self._resting.items()
            if run in work and work[run] == rest.backlog
        }
        self._overtaken &= work.keys()
        passed_over = {run for run, rest in self._resting.items() if now < rest.until}.difference(
            again
        )
        # Every agent in the middle of a call has work pending. That is no reason to read its log.
        if calling := {run for run, backlog in work.items() if backlog.is_all_under_way}:
            passed_over |= calling - runs_with_orphans(store, leases)
        if work.keys() - passed_over:
            taken, deserted = self._visits.survey()
            passed_over |= taken
            # It may be the run that killed that worker, so all the others come first.
            work = dict(sorted(work.items(), key=lambda each: each[0] in deserted))
        return {run: backlog for run, backlog in work.items() if run not in passed_over}

    def _visit(self, run: int, backlog: Backlog, turn_seconds: float) -> Flow[list[Effect]]:
        changed: list[Effect] = []
        rest = self._resting.pop(run, None)
        self._overtaken.discard(run)
        visits = rest.visits + 1 if rest else 1
        seconds = pause_after(visits, self._poll, max(self._poll, LONGEST_REST_SECONDS))
        try:
            journal = self._take_journal(run)
            changed = yield from self._recover(journal, turn_seconds)
            if any(each.in_the_way for each in journal.replay.effects.to_undo):
                self._overtaken.add(run)
            if journal.replay.effects.live:  # Someone else's, so watch in case its holder dies.
                visits, seconds = 1, self._poll
        except _Leaving:
            self._unfinished, seconds = True, 0
            self._journals[run] = journal
        except Exception as error:  # One poisoned run must not stop the others.
            what = f"The worker failed on run {backlog.run_name!r}."
            self._services.log_failure(logging.ERROR, what, error)
        else:
            self._journals[run] = journal
        if seconds:
            self._resting[run] = _Rest(backlog, visits, time.monotonic() + seconds)
        return changed

    def _take_journal(self, run: int) -> Journal:
        store, journal = self._services.store, self._journals.pop(run, None)
        if journal is not None and journal.replay.entries:
            # The run may have been purged since, and an older export of it imported.
            last = journal.replay.entries[-1]
            stored = next(store.entries(run, last.offset, lean=True), None)
            if stored and stored[:-1] == last[:-1]:
                return journal
        return Journal(store, run)

    def _recover(self, journal: Journal, turn_seconds: float) -> Flow[list[Effect]]:
        journal.refresh()
        # An abandoned child's undos are ordered among its parent's, so start from there.
        top = journal
        while top.replay.profile.abandoned and (parent := top.replay.profile.parent):
            above = Journal(self._services.store, parent[0])
            if not above.refresh():
                break
            top = above
        turn_ends, first = time.monotonic() + turn_seconds, _deliveries_left(top)

        def authorise() -> None:
            # However slow a delivery is to prepare, a turn is long enough for one.
            if self._stopped() or (time.monotonic() > turn_ends and _deliveries_left(top) != first):
                raise _Leaving("The worker has left this run.")

        session = replace(self._services.session(top, WORKER), patience=0, authorise=authorise)
        return (yield from recover(session, insist=False, is_writer=False))


def _size_of(journal: Journal) -> int:
    """A run that is longer than the whole cache is still kept, alone."""
    return min(len(journal.replay.entries) + 1, KEPT_EVENTS)


def _deliveries_left(journal: Journal) -> int:
    return len(journal.replay.effects.outbox.records)
