"""Taking turns on a target, within a run and between runs.

An attempt holds its targets for as long as it is live in the log. All are taken in the one
transaction that logs it, so crossed targets cannot deadlock, and a killed holder's are free as
soon as its attempt is logged as a doubt.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count

from ledger.backoff import pause_after
from ledger.engine.session import Session
from ledger.errors import NotAllowed
from ledger.flow import ENCLOSING, Flow, Sleep, loop_is_running
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.sharing import TargetKeys
from ledger.log.targets import meet
from ledger.store import audit, neighbours
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.neighbours import Neighbour, Survey
from ledger.store.store import Store

LEAST_PATIENCE = 2
"""Even a worker, which never waits for its own run's attempts, waits this long for another's."""

_HOLDING: set[str] = set()
"""The effects with targets whose tools are running in this process, under any `Ledger`."""


@dataclass(frozen=True)
class NoTurn:
    """The wait for the targets was given up."""

    behind: Neighbour | None
    """The attempt that has them, if it is another run's."""


class Turn:
    """The wait for the targets of one effect, and then the hold on them."""

    def __init__(self, session: Session, destination: str | None) -> None:
        self._session, self._destination = session, destination
        self._seen = self._seen_before_preparing = Survey({}, 0, [])
        self._read_before_preparing = self._taken = 0
        self._own: set[int] = set()
        self._since: float | None = None
        self._behind: Neighbour | None = None
        """The other run's attempt that it is waiting for."""

    def is_free(self, replay: Replay, record: Record) -> bool:
        self._behind = None
        return not self._in_own_run(replay, record) and self._is_free_elsewhere(record)

    def take(self, batch: Batch, record: Record) -> int:
        """The number of this turn. The batch is stored only if the targets are still free."""
        if not (keys := self._keys(record)):
            return 0
        # A run's turns rise even if the clock is set back, so that a family's fall into one order.
        after = max(self._seen.latest, batch.replay.effects.last_turn)
        self._taken = max(batch.journal.store.stamp(), after + 1)
        batch.premises.append(neighbours.nobody_since(keys, self._seen, self._taken))
        return self._taken

    def begin(self) -> None:
        """The attempt is logged. It does not make what was prepared for it stale."""
        # A resend goes ahead even if another run came between.
        if self._taken and not self._was_passed():
            self._own.add(self._taken)
        self._since = None

    @contextmanager
    def held(self, record: Record) -> Iterator[None]:
        """While the tool runs, calls made from inside it can tell that it holds targets."""
        if self._taken and (record.targets or record.call.locks):
            _HOLDING.add(record.id)
        try:
            yield
        finally:
            _HOLDING.discard(record.id)

    def give_back_later(self) -> None:
        """The attempt's end may not have been logged, and other runs would wait for it for ever."""
        if self._taken:
            journal = self._session.journal
            chore = partial(_doubt_orphans, journal.store, journal.run, self._session.actor)
            self._session.services.leases.chores.append(chore)

    # A `.prepare` runs before its attempt is logged. Its own run's calls wait for it. Other runs
    # cannot know of it, so if one comes between, it is run again.

    def reserve(self, replay: Replay, record: Record) -> None:
        self._session.journal.preparing[self] = record
        self._read_before_preparing, self._seen_before_preparing = len(replay.entries), self._seen

    def release(self) -> None:
        if self in (journal := self._session.journal).preparing:
            with journal.lock:
                del journal.preparing[self]

    def is_stale(self, replay: Replay, record: Record) -> bool:
        """Whether another attempt has been made on the targets since they were reserved."""
        since = replay.entries[self._read_before_preparing :]
        others = {each.effect for each in since if each.attempt} - {record.id}
        touched = (_overlap(replay.effects.by_id[id], record) for id in others if id)
        return self._was_passed() or any(touched)

    def _was_passed(self) -> bool:
        new = self._seen.last.items() - self._seen_before_preparing.last.items()
        return any(turn and turn not in self._own for _, turn in new)

    # Waiting.

    def wait(self, record: Record, *, for_caller: bool) -> Flow[NoTurn | None]:
        """A caller waits as long as it takes, unless that may be a deadlock. Others give up."""
        if self._behind:
            return (yield from self._wait_elsewhere(record, for_caller))
        in_the_way = partial(self._in_own_run, record=record)
        for other in self._session.look(in_the_way):
            if other.id in ENCLOSING.get():
                raise NotAllowed(
                    f"{record.call.tool} was called from inside {other.call.tool}, on the same "
                    "target, so each would wait for the other. Call it afterwards."
                )
        seconds = math.inf if for_caller else self._session.patience
        is_free = yield from self._session.wait_until(lambda now: not in_the_way(now), seconds)
        return None if is_free else NoTurn(None)

    def _wait_elsewhere(self, record: Record, for_caller: bool) -> Flow[NoTurn | None]:
        session, looks = self._session, count(1)
        self._since = self._since or time.monotonic()
        while other := self._behind:
            if session.services.leases.is_orphan(other.record):
                session.visit(other.run).doubt_orphans()
            elif time.monotonic() - self._since >= self._patience(other, for_caller):
                return NoTurn(other)
            else:
                session.authorise()
                yield Sleep(pause_after(next(looks), 0.001, 0.05))
            self._is_free_elsewhere(record)
        return None

    def _patience(self, other: Neighbour, for_caller: bool) -> float:
        session = self._session
        patience = session.store.settings.patience_seconds
        if not for_caller:
            return max(session.patience, min(patience, LEAST_PATIENCE))
        return patience if self._may_wait_for_us(other) else math.inf

    def _may_wait_for_us(self, other: Neighbour) -> bool:
        """This call is inside a tool that holds targets, or in a run that such a tool opened."""
        if any(id in _HOLDING for id in ENCLOSING.get()):
            return True
        if loop_is_running() and self._session.services.leases.is_attempting(other.record.id):
            return True  # A blocking call has stopped the event loop that its tool may need.
        replay = self._session.replay
        parent, opened = replay.profile.parent, replay.writer and replay.writer.offset
        is_ancestor = parent is not None and other.run in (parent[0], replay.profile.root)
        return is_ancestor and other.record.attempts[-1].at <= replay.entries[opened or 0].at

    # Who is in the way.

    def _in_own_run(self, replay: Replay, record: Record) -> list[Record]:
        preparing = self._session.journal.preparing
        others = [*replay.effects.live, *(r for who, r in preparing.items() if who is not self)]
        return [each for each in others if each.id == record.id or _overlap(each, record)]

    def _is_free_elsewhere(self, record: Record) -> bool:
        """A tool may hand its targets on to another run, by calling from inside itself."""
        if keys := self._keys(record):
            journal = self._session.journal
            self._seen = neighbours.survey(journal.store, journal.run, keys)
            others = (each for each in self._seen.busy if each.record.id not in ENCLOSING.get())
            self._behind = next(others, None)
        return self._behind is None

    def _keys(self, record: Record) -> TargetKeys | None:
        families = self._session.replay.families
        return (
            TargetKeys(record, self._destination, families)
            if self._destination or families
            else None
        )


def _doubt_orphans(store: Store, run: int, actor: str, leases: Leases) -> None:
    journal = Journal.loaded(store, run)
    journal.write(actor, partial(audit.doubt_orphans, leases))


def _overlap(one: Record, other: Record) -> bool:
    return meet(
        one.call.destination, one.locked_targets, other.call.destination, other.locked_targets
    )
