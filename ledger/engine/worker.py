"""The worker: recovery for every run that needs it, beside any writers and other workers."""

import logging
import threading
import time
from dataclasses import replace
from typing import NamedTuple

from ledger.engine.flow import Flow, Sleep
from ledger.engine.recovery import recover
from ledger.engine.session import Services
from ledger.errors import RunClosed, StoreError
from ledger.log.effect import Effect
from ledger.store import audit
from ledger.store.journal import Journal

logger = logging.getLogger("ledger")

ACTOR = "worker"
LONGEST_REST_SECONDS = 60


class _Rest(NamedTuple):
    """A run that a pass could not finish is left alone for ever longer, unless it changes."""

    journal: Journal
    seen: int
    seconds: float
    until: float


class Worker:
    def __init__(self, services: Services, stop: threading.Event | None, only: int | None) -> None:
        services.store.database.check_writable()
        self._services, self._only = services, only
        self._stops = [each for each in (stop, services.leases.closing) if each is not None]
        self._poll = services.store.settings.poll_seconds
        self._resting: dict[int, _Rest] = {}

    def _stopped(self) -> bool:
        return any(each.is_set() for each in self._stops)

    def _check_running(self) -> None:
        if self._stopped():
            raise RunClosed("The worker was stopped.")

    def keep_working(self) -> Flow[None]:
        while not self._stopped():
            try:
                yield from self.one_pass()
            except StoreError as error:
                if not self._stopped():
                    logger.warning("The worker will try again. %s", error)
            yield Sleep(self._poll)

    def one_pass(self) -> Flow[list[Effect]]:
        work = audit.runs_with_work(self._services.store)
        work = {run: latest for run, latest in work.items() if self._only in (None, run)}
        self._resting = {run: rest for run, rest in self._resting.items() if run in work}
        changed: list[Effect] = []
        for run, latest in work.items():
            rest = self._resting.get(run)
            unchanged = rest is not None and latest < rest.seen
            if self._stopped() or (rest and unchanged and time.monotonic() < rest.until):
                continue
            journal = rest.journal if rest else Journal(self._services.store, run)
            try:
                changed += yield from self._visit(journal)
            except RunClosed:
                break
            except Exception:  # One poisoned run must not stop the others.
                logger.exception("The worker failed on run %r.", journal.replay.name)
            # Someone else's live attempt is watched closely, in case its holder dies.
            slower = rest and unchanged and not journal.replay.effects.live
            seconds = min(rest.seconds * 2, LONGEST_REST_SECONDS) if rest and slower else self._poll
            seen = len(journal.replay.entries)
            self._resting[run] = _Rest(journal, seen, seconds, time.monotonic() + seconds)
        return changed

    def _visit(self, journal: Journal) -> Flow[list[Effect]]:
        journal.refresh()
        # An abandoned child's undos are ordered among its parent's, so start from there.
        top = journal
        while top.replay.profile.dropped and (parent := top.replay.profile.parent):
            above = Journal(self._services.store, parent[0])
            if not above.refresh():
                break
            top = above
        session = self._services.session(top, ACTOR)
        session = replace(session, patience=0, authorise=self._check_running)
        changed = yield from recover(session, insist=False)
        journal.refresh()
        return changed
