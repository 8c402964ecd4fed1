"""Opening a run as its one writer, closing it, and starting a child run."""

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ledger.engine.attempts.recovery import recover
from ledger.engine.branches.backtrack import Route, rewind
from ledger.engine.branches.copies import make_copies
from ledger.engine.session import Services, Session, check_not_abandoned
from ledger.errors import Fenced, NotAllowed, RunBusy, RunClosed, StoreError
from ledger.flow import Flow, HandOver, Sleep, store_threads
from ledger.log import contents as c
from ledger.log.replay import Replay
from ledger.store import after_fork, audit
from ledger.store.journal import Batch, Journal

ACTOR = "agent"


class _NameTaken(Exception):
    pass


class Operator(NamedTuple):
    """A person who is the writer of an existing run. Opening it for them sends nothing."""

    name: str
    reason: str


class Writer(after_fork.Participant):
    """The role of writer in one run, from `open` until `close` or a takeover."""

    def __init__(
        self, services: Services, name: str, tags: Mapping[str, str], operator: Operator | None
    ) -> None:
        self.services, self.name, self.tags, self._operator = services, name, tags, operator
        self.session: Session | None = None
        self.closed = False
        self._opened_at = -1
        self._threads = store_threads()

    def open(self, wait: float) -> Flow[Session]:
        try:
            session = yield from self._wait_and_claim(wait)
            if self._operator:
                session.doubt_orphans()
            else:  # A worker will finish its own attempts, so opening does not wait for them.
                yield from recover(replace(session, patience=0), insist=True)
            yield from make_copies(session)
            yield HandOver()
            return session
        except GeneratorExit:
            raise
        except BaseException as error:
            if self.session is not None:
                self.close(error)
            raise

    def _wait_and_claim(self, wait: float) -> Flow[Session]:
        deadline = time.monotonic() + wait
        journal = None
        while self.session is None:
            store = self.services.store
            run = audit.run_id(store, self.name) if self._operator else store.find_run(self.name)
            if journal is None or journal.run != run:
                journal = Journal(store, run or store.new_run_id(), lean=False)
            try:
                self._claim(journal)
            except _NameTaken:
                continue
            except RunBusy:
                if time.monotonic() >= deadline:
                    raise
                yield Sleep(min(0.05, wait))
        return self.session

    def _claim(self, journal: Journal) -> None:
        leases = self.services.leases
        actor, reason = self._operator or (ACTOR, "")

        def decide(batch: Batch) -> None:
            replay = batch.replay
            if not replay.entries:
                if self.services.store.find_run(self.name) is not None:
                    raise _NameTaken
                batch.add(c.Started(name=self.name, tags=dict(self.tags)))
            elif (changed := self.tags.items() - replay.profile.tags.items()) or (
                self.tags and replay.profile.stripped
            ):
                batch.add(c.Tagged(tags=dict(sorted(changed))))
            _check_no_writer_elsewhere(self.services, replay)
            takeover = replay.writer is not None
            opened = c.Opened(holder=leases.holder, takeover=takeover, reason=reason)
            self._opened_at = batch.add(opened)  # Now, since an interruption may follow the commit.

        leases.keep()
        after_fork.join(self)
        session = replace(self.services.session(journal, actor), authorise=self._authorise)
        try:
            if not leases.start_writing(journal.run, self):
                raise _busy_here(self.name)
            journal.refresh()
            journal.write(actor, decide)
            self.services.closers[self] = self.close
            self.session = session
        except BaseException as error:
            self.session = None
            self._give_up(session, error)
            raise

    def _is_writer(self, replay: Replay) -> bool:
        writer = replay.writer
        if writer is None or writer.offset != self._opened_at:
            return False
        return writer.holder == self.services.leases.holder

    def after_fork_in_child(self) -> None:
        if self.session is not None:  # A thread that had the lock is not here to release it.
            self.session.journal.lock = threading.RLock()

    def _authorise(self) -> None:
        self.services.store.database.check_not_inherited()
        if self.closed or self.session is None:
            raise RunClosed(
                f"Run {self.name!r} is closed. Resume it with ledger.run({self.name!r})."
            )
        if not self._is_writer(self.session.replay):
            raise Fenced(
                f"Another writer has taken over run {self.name!r}, because this one's lease "
                "ended. Stop working on it here."
            )

    def close(self, error: BaseException | None) -> None:
        """Give the role up. After an exception, the caller is not taken to know its last calls."""
        was_closed, self.closed = self.closed, True
        if not (was_closed or self.session is None or self.services.store.database.is_inherited):
            self._give_up(self.session, error)

    def _give_up(self, session: Session, error: BaseException | None) -> None:
        def decide(batch: Batch) -> None:
            if self._is_writer(batch.replay):
                batch.add(c.Closed(exception=None if error is None else type(error).__name__))

        try:
            if self.session is not None and session.replay.effects.live:
                session.doubt_orphans()
            if self._opened_at >= 0:
                session.write_evidence(decide)
                session.journal.leave_snapshot()
        except StoreError:
            if error is None:  # Otherwise the first error is the one to see.
                raise
        finally:
            self._opened_at = -1
            self.services.closers.pop(self, None)
            self.services.leases.stop_writing(session.journal.run, self)


def _busy_here(name: str) -> RunBusy:
    return RunBusy(f"Run {name!r} is open already in this process. Share that Run, or close it.")


def _check_no_writer_elsewhere(services: Services, replay: Replay) -> None:
    writer, leases = replay.writer, services.leases
    if writer and writer.holder != leases.holder and leases.lives(writer.holder):
        raise RunBusy(
            f"Run {replay.name!r} has a live writer. Close that one, or pass wait= to wait for it. "
            "To read the run, use ledger.effects() or ledger.events()."
        )


class Forking(NamedTuple):
    at: str | int | None
    """Where in the parent the fork begins, if not at its head."""


def start_child(session: Session, name: str, forking: Forking | None = None) -> None:
    """Make `name` a child run at the head, unless it is one on this branch already."""
    services, store = session.services, session.store

    def tie(batch: Batch, child: Batch) -> None:
        if batch.replay.profile.on_hold:
            raise NotAllowed(
                f"Run {batch.replay.name!r} is on hold, so it cannot start a child. Release it."
            )
        replay, offset = batch.replay, batch.add(c.ChildStarted(run=child.replay.run))
        root = (*replay.families, replay.run)[0]
        tied = c.Tied(parent=(replay.run, offset), root=root, forks=replay.profile.forks)
        if forking:
            at = replay.head if forking.at is None else replay.locate(forking.at)
            if any(
                e.effect or e.kind == c.ChildStarted.kind
                for e in replay.tree.landmarks_only_on(at, replay.head)
            ):
                raise NotAllowed(
                    f"{forking.at!r} is on a branch that was left, so what was done there may have "
                    "been undone. Go back to it with backtrack(redo=True), and then fork."
                )
            forks = (*tied.forks, (child.replay.run, offset))
            tied = tied.but(forks=forks, fork_at=at, is_from_earlier=at != replay.head)
        child.add(tied)

    def decide(batch: Batch) -> None:
        replay = batch.replay
        check_not_abandoned(replay)
        if (run := store.find_run(name)) is None:
            journal = Journal(store, store.new_run_id())
            child = batch.join(journal)
            tags = dict(replay.profile.tags)
            child.add(c.Started(name=name, tags=tags, sources=((replay.run, 0),) if tags else ()))
            if (profile := replay.profile).lost or profile.stripped:
                child.add(c.Tagged(lost=tuple(sorted(profile.lost)), stripped=profile.stripped))
            tie(batch, child)
            return
        if store.parent_of(run) != replay.run:
            raise NotAllowed(
                f"There is a run {name!r} already, and it is not a child of {replay.name!r}. Names "
                f"are shared by the whole store, so use one such as {f'{replay.name}/{name}'!r}."
            )
        journal = batch.journal.relative(run)
        if (journal.replay.profile.fork_at is None) != (forking is None):
            kind = "a subagent's run" if forking else "a fork"
            raise NotAllowed(f"Run {name!r} is {kind} already. Use another name.")
        if journal.replay.profile.abandoned and run not in replay.branch.settled_forks:
            # It starts over, keeping its notes and flags.
            child = batch.join(journal)
            if services.leases.is_writing(run):
                raise _busy_here(name)
            _check_no_writer_elsewhere(services, child.replay)
            tie(batch, child)
            rewind(Route(0, "The parent run backtracked past the start of this one."), child)

    session.write(decide)
