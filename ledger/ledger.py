"""`Ledger`: a store of runs, and all that can be done without being a run's writer."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from types import MappingProxyType, TracebackType
from typing import Any, Self, TypeVar

from ledger.engine import decisions
from ledger.engine.backtrack import Report, preview
from ledger.engine.declare import Tool
from ledger.engine.flow import Flow, blocking, twin
from ledger.engine.session import Deps, Services, register
from ledger.engine.worker import Worker
from ledger.errors import InvalidValue
from ledger.log import codec, typed
from ledger.log import contents as c
from ledger.log.branch import State
from ledger.log.effect import Effect
from ledger.log.events import Event
from ledger.log.replay import Replay
from ledger.log.typed import TypedEvent
from ledger.run import Run
from ledger.settings import Settings
from ledger.store import audit
from ledger.store.audit import RunInfo
from ledger.store.database import Where
from ledger.store.journal import Journal
from ledger.store.leases import Leases
from ledger.store.store import Store
from ledger.store.verify import Verification, rebuild, verify

T = TypeVar("T")
E = TypeVar("E", bound=TypedEvent)


class Ledger:
    """A store of runs, in a SQLite file or a PostgreSQL database.

    Each method that does I/O has an async twin with an `a` in front: `await ledger.aeffects()`.

    Args:
        path_or_url: A SQLite file or a SQLAlchemy URL. The schema is created or migrated.
        tools: Every tool whose effects this process may have to deliver, check or undo.
        deps: Called with a run's name and tags to build its clients and credentials. Tools and
            hooks get the result as `effect.deps`. It is never stored.
        read_only: Create, migrate and write nothing.
    """

    def __init__(
        self,
        path_or_url: Where,
        tools: Iterable[Tool] = (),
        *,
        deps: Deps | None = None,
        read_only: bool = False,
        settings: Settings | None = None,
    ) -> None:
        if deps is not None and not callable(deps):
            raise InvalidValue("deps= must be a function, such as `lambda name, tags: Shop()`.")
        registry: dict[str, Tool] = {}
        for each in codec.one_or_several(tools):
            register(registry, each)
        self._store = Store(path_or_url, settings or Settings(), read_only=read_only)
        self._services = Services(self._store, Leases(self._store), registry, deps)

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The registered tools by name. Passing a tool to `run.call` registers it too."""
        return MappingProxyType(self._services.tools)

    def register(self, *tools: Tool) -> None:
        for each in tools:
            register(self._services.tools, each)

    def close(self) -> None:
        """Close the runs that are still open, then the store."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        with ExitStack() as stack:  # Last in, first out, and each even if another fails.
            stack.callback(self._store.database.close)
            stack.callback(self._services.leases.close)
            for close in list(self._services.closers.values()):
                stack.callback(close, error)

    async def __aenter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Ledger {self._store.database.name}>"

    # Writing.

    def run(self, name: str, *, tags: Mapping[str, str] | None = None, wait: float = 0) -> Run:
        """Create or resume a run, as its one writer. Resuming recovers.

        `tags` are added to those that it has. If it has a live writer, this waits up to `wait`
        seconds and then raises `RunBusy`. Under a running event loop, the run is opened when
        it is entered, awaited or first used.
        """
        return self.arun(name, tags=tags, wait=wait)._open_if_sync()

    def arun(self, name: str, *, tags: Mapping[str, str] | None = None, wait: float = 0) -> Run:
        """`run`, to be used with `await` or `async with`."""
        return Run(self._services, name, tags, wait)

    @blocking
    def work(
        self, once: bool = False, *, stop: threading.Event | None = None, run: str | None = None
    ) -> Flow[list[Effect]]:
        """Make the deliveries, due checks and interrupted undos of all runs, or of one `run`.

        With `once`, make one pass and return the effects that changed. Otherwise go on until
        `stop` is set or the ledger is closed.
        """
        only = None if run is None else audit.run_id(self._store, run)
        worker = Worker(self._services, stop, only)
        if once:
            return (yield from worker.one_pass())
        yield from worker.keep_working()
        return []

    # Reading. None of this needs the tools or the writer's role, or sends anything.

    def runs(self, *, tags: Mapping[str, str] | None = None) -> list[RunInfo]:
        """The runs that have all these tags, oldest first."""
        return audit.runs(self._store, tags)

    def effects(
        self,
        run: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        status: str | Iterable[str] | None = None,
        since: datetime | None = None,
        unresolved: bool = False,
    ) -> list[Effect]:
        """The audit: writes on all branches, run by run in log order.

        `since` keeps those that last changed then or later. `unresolved` keeps what needs a
        person: whatever is in doubt, flagged, waiting, stuck or held back.
        """
        found = audit.effects(
            self._store,
            self._services.leases,
            run=run,
            tags=tags,
            status=status,
            since=since,
            unresolved=unresolved,
        )
        return list(found)

    def effect(self, id: str) -> Effect:
        """One effect as it stands now."""
        return audit.effect(self._store, self._services.leases, id)

    def events(self, name: str) -> list[Event]:
        """A run's whole log."""
        return [Event._of(*pair) for pair in self._store.sealed(audit.run_id(self._store, name))]

    def _replay(self, name: str) -> Replay:
        journal = Journal(self._store, audit.run_id(self._store, name), lean=False)
        return journal.read(lambda replay: replay)

    def state(self, name: str, at: int | str | None = None) -> State:
        """A run's state at its head, or at an offset or a checkpoint."""
        replay = self._replay(name)
        return replay.branch_at(replay.head if at is None else replay.locate(at)).state()

    def fold(
        self,
        name: str,
        types: type[E] | Iterable[type[E]],
        reducer: Callable[[T, E], T],
        initial: T,
        *,
        at: int | str | None = None,
    ) -> T:
        """`Run.fold`, for a reader."""
        return typed.fold(self._replay(name), types, reducer, initial, at)

    def preview(self, name: str, label_or_offset: str | int, *, reason: str = "") -> Report:
        """The report of a backtrack that has not happened, assuming that its undos succeed."""
        journal = Journal(self._store, audit.run_id(self._store, name))
        session = self._services.session(journal, "preview")
        return preview(session, label_or_offset, codec.check_text(reason, "A reason"), ())

    def verify(self) -> Verification:
        """Check every hash chain and blob, and that the derived tables agree with the logs."""
        return verify(self._store)

    def rebuild(self) -> None:
        """Derive the derived tables from the logs again."""
        rebuild(self._store)

    # A person's decisions. Each logs who and why, sends nothing and returns the effect as it
    # then stands. Each raises `EffectMovedOn` if the effect has changed since it was read.

    def resolve(
        self,
        effect: Effect,
        *,
        applied: bool,
        evidence: str,
        result: Any = None,
        by: str | None = None,
    ) -> Effect:
        """Give a verdict on a doubt: did the effect, or its undo, happen?"""
        verdict = partial(decisions.resolve, applied=applied, result=result)
        return decisions.decide(self._services, effect, verdict, evidence, by)

    def approve(self, effect: Effect, *, evidence: str = "", by: str | None = None) -> Effect:
        """Let this one effect be delivered, with exactly these arguments."""
        return decisions.decide(self._services, effect, decisions.approve, evidence, by)

    def reject(self, effect: Effect, *, evidence: str = "", by: str | None = None) -> Effect:
        """Refuse approval. It fails, and holds back later deliveries until it is dealt with."""
        return decisions.decide(self._services, effect, decisions.reject, evidence, by)

    def retry(self, effect: Effect, *, evidence: str = "", by: str | None = None) -> Effect:
        """Queue a failed effect, or a failed undo, for another try."""
        return decisions.decide(self._services, effect, decisions.retry, evidence, by)

    def discard(self, effect: Effect, *, evidence: str = "", by: str | None = None) -> Effect:
        """Drop an unsent or failed effect, so that deliveries behind it go on."""
        return decisions.decide(self._services, effect, decisions.discard, evidence, by)

    def acknowledge(self, effect: Effect, *, evidence: str = "", by: str | None = None) -> Effect:
        """Accept an unresolved effect as it stands. It loses its flag and holds nothing back."""
        return decisions.decide(self._services, effect, decisions.acknowledge, evidence, by)

    def hold(self, name: str, *, reason: str = "", by: str | None = None) -> None:
        """Stop a run from sending, checking or undoing anything, until it is released."""
        held = c.Held(reason=codec.check_text(reason, "A reason"))
        decisions.set_hold(self._services, name, held, by)

    def release(self, name: str, *, reason: str = "", by: str | None = None) -> None:
        """End a hold."""
        released = c.Released(reason=codec.check_text(reason, "A reason"))
        decisions.set_hold(self._services, name, released, by)

    awork = twin(work)
    aruns = twin(runs)
    aeffects = twin(effects)
    aeffect = twin(effect)
    aevents = twin(events)
    astate = twin(state)
    afold = twin(fold)
    apreview = twin(preview)
    averify = twin(verify)
    arebuild = twin(rebuild)
    aresolve = twin(resolve)
    aapprove = twin(approve)
    areject = twin(reject)
    aretry = twin(retry)
    adiscard = twin(discard)
    aacknowledge = twin(acknowledge)
    ahold = twin(hold)
    arelease = twin(release)
    aclose = twin(close)
    __aexit__ = twin(__exit__)
