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
from ledger.engine.attempts.dormancy import is_dormant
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
    Mark,
    Visits,
    Watch,
    backlogs,
    runs_with_orphans,
)

logger = logging.getLogger("ledger")

LONGEST_REST_SECONDS = 60
TURN_SECONDS = 2
"""After this long in one run's outbox, a worker sees to the other runs before it goes on."""
CATCH_UP_SECONDS = 0.25
"""A new worker visits every run that waits for a person. This often, it looks for new work."""
KEPT_EVENTS = 500_000


class _Rest(NamedTuple):
    """A run that a visit could not finish is left alone for ever longer, unless it changes."""

    backlog: object
    visits: int
    until: float


_NO_REST = _Rest(None, 0, 0)


class _Leaving(RunClosed):
    """The worker was stopped, or the run's turn is over."""


class Worker:
    def __init__(self, services: Services, stop: threading.Event | None, only: int | None) -> None:
        services.store.database.check_writable()
        self._services, self._watch = services, Watch(services.store, only)
        self._stops = [each for each in (stop, services.leases.closing) if each is not None]
        self._poll = services.store.settings.poll_seconds
        self._visits = Visits(services.store, services.leases)
        self._journals = LRUCache[int, Journal](KEPT_EVENTS, _size_of)
        """Of the runs visited last, so that coming back to one reads only what is new."""
        self._work: dict[int, Backlog] = {}
        self._resting: dict[int, _Rest] = {}
        self._overtaken: set[int] = set()
        self._deserted: set[int] = set()
        self._dormant: dict[int, Mark] = {}
        """The runs that get no visit until they change, or until there are more tools."""
        self._tool_count = len(services.tools)
        self._unreported: dict[int, _Rest] = {}
        self._reported: dict[int, object] = {}
        self._is_behind = False
        """The store has changed, and those lists have yet to follow. Reading it may fail."""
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

    def one_pass(self, turn_seconds: float = math.inf) -> Flow[list[Effect]]:
        restores.detect(self._services.store)
        began, due = time.monotonic(), self._due()

        def end_of_share() -> float:
            """What waits for a person gets as long as the rest took, so neither is starved."""
            now = time.monotonic()
            return now + max(CATCH_UP_SECONDS, now - began) if turn_seconds < math.inf else math.inf

        later = [run for run, each in due.items() if each.may_be_waiting or run in self._deserted]
        # A deserted run may be the one that killed its worker, so all the others come first.
        later.sort(key=lambda r: (r in self._deserted, self._resting.get(r, _NO_REST).until))
        waiting = {run: due.pop(run) for run in later}
        changed = yield from self._visit_all(due, turn_seconds)
        changed += yield from self._visit_all(waiting, turn_seconds, end_of_share())
        news = changed
        # One run's undo may have cleared the way for another's, which was visited before it.
        while self._overtaken and any(each.status == Status.UNDONE for each in news):
            due = self._due(again=self._overtaken)
            news = yield from self._visit_all(
                {r: due[r] for r in due if r in self._overtaken}, turn_seconds
            )
            changed = [*{each.id: each for each in changed + news}.values()]
        if self._services.on_attention:
            if changed:
                self._look()
            yield from self._alert_all(end_of_share())
        return changed

    def _look(self) -> None:
        """Bring the lists of runs up to date. While nothing changes, this reads none of them."""
        has_new_tools = self._tool_count != (count := len(self._services.tools))
        if has_new_tools:
            self._tool_count, self._dormant = count, {}
        self._is_behind |= self._watch.has_changed() or has_new_tools
        if not self._is_behind:
            return
        pending = self._watch.pending
        self._dormant = {r: mark for r, mark in self._dormant.items() if pending.get(r) == mark}
        self._work = work = backlogs(self._services.store, pending.keys() - self._dormant.keys())
        self._resting = {r: e for r, e in self._resting.items() if work.get(r) == e.backlog}
        self._overtaken &= work.keys()
        self._deserted &= work.keys()
        if self._services.on_attention:
            waiting, known = self._watch.waiting(), self._unreported
            self._reported = {r: e for r, e in self._reported.items() if waiting.get(r) == e}
            self._unreported = {
                run: known[run] if known.get(run, _NO_REST).backlog == mark else _Rest(mark, 0, 0)
                for run, mark in waiting.items()
                if run not in self._reported
            }
        self._is_behind = False

    def _alert_all(self, deadline: float) -> Flow[None]:
        """For what no process has reported: it had no function, was killed, or the call failed."""
        now = time.monotonic()
        due = [(run, rest) for run, rest in self._unreported.items() if rest.until <= now]
        for run, rest in sorted(due, key=lambda each: each[1].until):
            if self._must_leave_off(deadline):
                return
            until = time.monotonic() + self._pause(rest.visits + 1)
            self._unreported[run] = _Rest(rest.backlog, rest.visits + 1, until)
            if not (visit := self._visits.begin([run])):  # Or another worker would report it too.
                self._visits.survey()  # The other worker may have died there.
                continue
            try:
                (journal := self._take_journal(run)).refresh()
                if (yield from alert(self._services.session(journal, WORKER))):
                    self._reported[run] = self._unreported.pop(run).backlog
                self._journals[run] = journal
            except LedgerError as error:
                logger.warning("The worker could not look at run %d. %s", run, error)
            finally:
                self._visits.end(visit)

    def _must_leave_off(self, deadline: float) -> bool:
        self._unfinished |= (is_late := time.monotonic() > deadline)
        return is_late or self._stopped()

    def _pause(self, visits: int) -> float:
        return pause_after(visits, self._poll, max(self._poll, LONGEST_REST_SECONDS))

    def _visit_all(
        self, due: dict[int, Backlog], turn_seconds: float, deadline: float = math.inf
    ) -> Flow[list[Effect]]:
        changed: list[Effect] = []
        while due and not self._must_leave_off(deadline):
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
        self._look()
        work, now = self._work, time.monotonic()
        passed_over = {run for run, rest in self._resting.items() if now < rest.until}.difference(
            again
        )
        # Every agent in the middle of a call has work pending. That is no reason to read its log.
        if calling := {run for run, backlog in work.items() if backlog.is_all_under_way}:
            passed_over |= calling - runs_with_orphans(store, leases)
        if work.keys() - passed_over:
            taken, deserted = self._visits.survey()
            passed_over |= taken
            self._deserted |= deserted
        return {run: backlog for run, backlog in work.items() if run not in passed_over}

    def _visit(self, run: int, backlog: Backlog, turn_seconds: float) -> Flow[list[Effect]]:
        changed: list[Effect] = []
        rest = self._resting.pop(run, None)
        self._overtaken.discard(run)
        self._deserted.discard(run)
        visits = rest.visits + 1 if rest else 1
        seconds = self._pause(visits)
        try:
            journal = self._take_journal(run)
            changed = yield from self._recover(journal, turn_seconds)
            if any(each.in_the_way for each in journal.replay.effects.to_undo):
                self._overtaken.add(run)
            if journal.replay.effects.live:  # Someone else's, so watch in case its holder dies.
                visits, seconds = 1, self._poll
            elif is_dormant(self._services.session(journal, WORKER)):
                self._dormant[run], seconds = self._watch.pending[run], 0
                del self._work[run]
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
