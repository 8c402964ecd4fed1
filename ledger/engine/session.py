"""One party's work on one run: a writer's, a worker's or a person's."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from ledger.engine.arguments import Hook
from ledger.engine.declare import Tool
from ledger.engine.flow import ENCLOSING, Flow, Invoke, Reply, Sleep, is_async
from ledger.engine.telemetry import Attributes, in_span
from ledger.errors import InvalidTool, RunClosed
from ledger.log import contents as c
from ledger.log.effect import Effect, Supplies, snapshot
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store import audit
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.store import Store

T = TypeVar("T")
Deps = Callable[[str, Mapping[str, str]], Any]


@dataclass
class Services:
    """What the sessions of one `Ledger` share."""

    store: Store
    leases: Leases
    tools: dict[str, Tool]
    deps: Deps | None
    tracer: Any = None
    closers: dict[object, Callable[[BaseException | None], None]] = field(default_factory=dict)
    """How to close each run that is open."""

    def session(self, journal: Journal, actor: str) -> "Session":
        return Session(self, journal, actor, self.store.settings.patience_seconds)


def register(tools: dict[str, Tool], tool: Tool) -> None:
    if not isinstance(tool, Tool):
        raise InvalidTool(f"{tool!r} is not a tool. Decorate it with @tool.")
    if tools.setdefault(tool.name, tool) is not tool:
        raise InvalidTool(
            f"Two different tools are named {tool.name!r}, and the log knows a tool by its name. "
            "Give one of them another name=."
        )


@dataclass
class Session:
    services: Services
    journal: Journal
    actor: str
    patience: float
    """How long to wait for someone else's attempt."""
    authorise: Callable[[], None] = lambda: None
    """Raises if this party has lost the right to act."""
    _deps: dict[int, Any] = field(default_factory=dict)

    @property
    def replay(self) -> Replay:
        return self.journal.replay

    def record(self, id: str) -> Record:
        return self.replay.effects.by_id[id]

    def look(self, at: Callable[[Replay], T]) -> T:
        """Read the replay as it is in memory, while no other thread adds to it."""
        with self.journal.lock:
            return at(self.replay)

    def write(self, decide: Callable[[Batch], T]) -> T:
        def authorised(batch: Batch) -> T:
            self.authorise()
            return decide(batch)

        return self.journal.write(self.actor, authorised)

    def testify(self, decide: Callable[[Batch], T]) -> T:
        """Log what is known of the world. That needs no authority: a fenced writer does it too."""
        return self.journal.write(self.actor, decide)

    def unless_fenced(self, verdict: c.Verdict) -> c.Verdict:
        """What a fenced writer's caller hears does not count as heard: the run has moved on."""
        try:
            self.authorise()
        except RunClosed:
            return verdict.but(heard=False)
        return verdict

    def family(self) -> Iterator["Session"]:
        """This session, and one for each descendant run that a backtrack has abandoned."""
        yield self
        for run in self.look(lambda replay: list(replay.abandoned_children)):
            yield from replace(self, journal=self.journal.relative(run)).family()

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

    # Other parties' attempts.

    def reap(self) -> None:
        """Catch up with the log, and log a doubt for each attempt whose holder is gone."""
        self.testify(partial(audit.reap, self.services.leases))

    def wait_until(self, ready: Callable[[Replay], bool], seconds: float) -> Flow[bool]:
        deadline, pause = time.monotonic() + seconds, 0.001
        while not self.look(ready):
            self.reap()
            if self.look(ready):
                break
            if time.monotonic() >= deadline:
                return False
            self.authorise()
            yield Sleep(pause)
            pause = min(pause * 1.5, 0.1)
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
            bound = partial(build, self.replay.name, dict(self.replay.profile.tags))
            reply: Reply = yield Invoke(bound, is_async(build))
            if reply.error is not None:
                raise reply.error
            self._deps.setdefault(self.journal.run, reply.value)
        return self._deps.get(self.journal.run)

    def bind(
        self, tool: Tool, hook: Hook, record: Record, earlier: Supplies | None = None
    ) -> tuple[Invoke, Supplies]:
        """The step that runs a hook for an effect, and the supplies that it may add to.

        It can read the blobs of an `earlier` hook, whether or not they are in the store yet.
        """
        supplies = (
            Supplies(earlier.get_blob, earlier.store_file) if earlier else self.journal.supplies()
        )
        supplies.deps, supplies.in_hook = self._deps.get(self.journal.run), True
        supplies.redactor, supplies.verbatim = self.services.store.redactor, record.call.undoable
        function = hook.bind(
            lambda: tool._arguments.load(record.call.args),
            lambda: snapshot(record, self.replay.name, supplies),
        )
        return Invoke(function, hook.is_async, record.id), supplies
