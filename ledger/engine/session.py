"""The work of one writer, worker or person on one run."""

from __future__ import annotations  # Or each call would evaluate its inner functions' types.

import logging
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from ledger.backoff import pause_after
from ledger.engine.attempts.failures import Failures
from ledger.engine.telemetry import Attributes, in_span
from ledger.errors import InvalidValue, NotAllowed, RunAbandoned, RunClosed
from ledger.flow import ENCLOSING, Flow, Invoke, Returned, Sleep, is_async
from ledger.log import contents as c
from ledger.log.effect import Effect, EffectResources, snapshot
from ledger.log.records import Record
from ledger.log.redaction import WITHHELD
from ledger.log.replay import Replay
from ledger.store import audit
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.store import Store
from ledger.tool.declare import Tool
from ledger.tool.hooks import Hook

logger = logging.getLogger("ledger")

T = TypeVar("T")
Deps = Callable[[str, Mapping[str, str]], Any]


class NoDeps(NotAllowed):
    """The run's deps cannot be built safely."""


@dataclass
class Services:
    """What the sessions of one `Ledger` share."""

    store: Store
    leases: Leases
    tools: dict[str, Tool]
    deps: Deps | None
    failures: Failures
    on_attention: Callable[[Any], object] | None
    tracer: Any = None
    closers: dict[object, Callable[[BaseException | None], None]] = field(default_factory=dict)
    """How to close each run that is open."""

    def session(self, journal: Journal, actor: str) -> Session:
        return Session(self, journal, actor, self.store.settings.patience_seconds)

    def log_failure(self, level: int, what: str, error: BaseException) -> None:
        """Give the logger a traceback, without what the store would not keep."""
        if not logger.isEnabledFor(level):
            return
        if (redactor := self.store.redactor) is None:
            logger.log(level, "%s", what, exc_info=error)
            return
        try:
            trace = redactor.text("".join(traceback.format_exception(error)))
        except InvalidValue:
            trace = WITHHELD
        logger.log(level, "%s\n%s", what, trace.rstrip())


@dataclass
class Session:
    services: Services
    journal: Journal
    actor: str
    patience: float
    """How long to wait for someone else's attempt."""
    authorise: Callable[[], None] = lambda: None
    """Raises if the session may no longer act, as after a takeover."""
    undone_with: Collection[int] = ()
    """The runs whose abandoned effects are undone in one order with this one's."""
    calling: set[str] = field(default_factory=set)
    """The effects whose calls have not returned yet."""
    alerted: set[str] = field(default_factory=set)
    """What it has called `on_attention` for."""
    copied: set[object] = field(default_factory=set)
    """In a fork: the kits whose private copies are known to have been made."""
    _in_forks: dict[tuple[str, Tool], Tool] = field(default_factory=dict)
    _deps: dict[int, Any] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.services.store

    @property
    def replay(self) -> Replay:
        return self.journal.replay

    def record(self, id: str) -> Record:
        return self.replay.effects.by_id[id]

    def effect(self, id: str) -> Effect:
        return self.journal.effect(self.record(id))

    def draft(self, record: Record) -> Effect:
        """An effect that is not logged yet, for a target or approval function."""
        resources = self.journal.resources()
        resources.deps, resources.in_hook = self._deps.get(self.journal.run), True
        return snapshot(record, self.replay.name, resources)

    def tool(self, name: str) -> Tool | None:
        """The registered tool, or in a fork its twin for the private copy."""
        tool, keys = self.services.tools.get(name), self.replay.profile.fork_keys
        if not (keys and tool and tool.copies):
            return tool
        if (keys[-1], tool) not in self._in_forks:
            self._in_forks[keys[-1], tool] = tool._in_fork(keys[-1])
        return self._in_forks[keys[-1], tool]

    def original(self, record: Record) -> Effect | None:
        """The effect that this one redoes, or repeats from a fork's copy."""
        call = record.call
        if call.origin is None:
            return self.effect(call.redoes) if call.redoes else None
        return audit.effect(self.store, self.services.leases, call.redoes or record.id, call.origin)

    def redact(self, text: str) -> str:
        return self.store.redactor.text(text) if self.store.redactor else text

    def look(self, at: Callable[[Replay], T]) -> T:
        """Read the replay as it is in memory, while no other thread adds to it."""
        with self.journal.lock:
            return at(self.replay)

    def write(self, decide: Callable[[Batch], T]) -> T:
        def authorised(batch: Batch) -> T:
            self.authorise()
            return decide(batch)

        return self.journal.write(self.actor, authorised)

    def write_evidence(self, decide: Callable[[Batch], T]) -> T:
        """Log what is known of the world. That needs no authority: a fenced writer does it too."""
        return self.journal.write(self.actor, decide)

    def unless_fenced(self, verdict: c.Verdict) -> c.Verdict:
        """What a fenced writer's caller hears does not count as heard: the run has moved on."""
        try:
            self.authorise()
        except RunClosed:
            return verdict.but(heard=False)
        return verdict

    def family(self) -> list[Session]:
        """This session, and one for each descendant run that a backtrack has abandoned."""
        if not self.replay.abandoned_children:
            return [self]
        journals = list(_with_abandoned(self.journal))
        runs = {journal.run for journal in journals}
        return [replace(self, journal=journal, undone_with=runs) for journal in journals]

    def visit(self, run: int) -> Session:
        """A session in another run, to do what a worker would."""
        journal = Journal.loaded(self.store, run)
        return replace(self, journal=journal, undone_with=(), _deps={})

    def traced(
        self, name: str, flow: Flow[T], about: Attributes, outcome: Callable[[T], Attributes]
    ) -> Flow[T]:
        if self.services.tracer is None:
            return flow
        about = {"run": self.replay.name, "actor": self.actor, **about}
        return in_span(self.services.tracer, name, flow, about, outcome)

    def changed_since(self, offset: int) -> list[Effect]:
        ids = self.look(lambda replay: {each.effect for each in replay.entries[offset:]})
        records = sorted((self.record(id) for id in ids if id), key=lambda each: each.offset)
        return [self.journal.effect(each) for each in records if each.revision >= offset]

    def backoff(self, tries: int) -> float:
        """The seconds to pause after this many tries of a tool."""
        return pause_after(tries, self.store.settings.backoff_seconds, 10)

    # Attempts that others are making.

    def doubt_orphans(self) -> None:
        """Catch up with the log, and log a doubt for each attempt whose holder is gone."""
        self.write_evidence(partial(audit.doubt_orphans, self.services.leases))

    def wait_until(self, ready: Callable[[Replay], bool], seconds: float) -> Flow[bool]:
        deadline, looks = time.monotonic() + seconds, count(1)
        while not self.look(ready):
            self.doubt_orphans()
            if self.look(ready):
                break
            if time.monotonic() >= deadline:
                return False
            self.authorise()
            yield Sleep(pause_after(next(looks), 0.001, 0.1))
        return True

    def wait_for_attempt(self, id: str) -> Flow[bool]:
        """Wait, within patience, for the effect's attempt to end, unless this runs inside it."""
        seconds = 0 if id in ENCLOSING.get() else self.patience
        return (yield from self.wait_until(lambda _: not self.record(id).live, seconds))

    # Users' functions.

    def load_deps(self) -> Flow[Any]:
        """Build the run's deps, once. This comes before any attempt, so that a failure is clean."""
        build = self.services.deps
        if build is not None and self.journal.run not in self._deps:
            self.check_deps()
            bound = partial(build, self.replay.name, dict(self.replay.profile.tags))
            returned: Returned = yield Invoke(bound, is_async(build))
            if returned.error is not None:
                raise returned.error
            self._deps.setdefault(self.journal.run, returned.value)
        return self._deps.get(self.journal.run)

    def check_deps(self) -> None:
        """Given less than the run had, the deps function could build another tenant's."""
        profile = self.replay.profile
        if self.services.deps is not None and (profile.lost or profile.stripped):
            lost = ", ".join(f"the tag {key!r}" for key in sorted(profile.lost))
            raise NoDeps(
                f"An erasure took {lost or 'the name or a tag'} of this run, so its deps could be "
                "someone else's. Give it its tags again, with ledger.run(name, tags=...). For one "
                "that must stay erased, any other value will do."
            )

    def bind(
        self, tool: Tool, hook: Hook, record: Record, earlier: EffectResources | None = None
    ) -> tuple[Invoke, EffectResources]:
        """The step that runs a hook for an effect, and the resources that it may add to.

        It can read the blobs of an `earlier` hook, whether or not they are in the store yet.
        """
        resources = self.journal.resources()
        if earlier:
            resources = EffectResources(earlier.get_blob, earlier.store_file, earlier.name_run)
        resources.deps, resources.in_hook = self._deps.get(self.journal.run), True
        resources.redactor, resources.verbatim = self.store.redactor, record.call.undoable
        resources.original, resources.since = partial(self.original, record), self._effects_since
        function = hook.bind(
            lambda: tool._arguments.load(record.call.args),
            lambda: snapshot(record, self.replay.name, resources),
        )
        return Invoke(function, hook.is_async, record.id), resources

    def _effects_since(self, checkpoint: str | int) -> list[Effect]:
        def find(replay: Replay) -> list[str]:
            path = replay.tree.landmarks_only_on(replay.head, replay.locate(checkpoint))
            return [each.effect for each in path if each.effect]

        return [self.effect(id) for id in dict.fromkeys(self.look(find))]


def check_not_abandoned(replay: Replay) -> None:
    if replay.profile.abandoned:
        raise RunAbandoned(
            f"Run {replay.name!r} can no longer act: its parent backtracked past its start. "
            "The parent can start it afresh with run.child()."
        )


def _with_abandoned(journal: Journal) -> Iterator[Journal]:
    yield journal
    with journal.lock:
        children = list(journal.replay.abandoned_children)
    for run in children:
        yield from _with_abandoned(journal.relative(run))
