"""`Ledger`: a store of runs, and all that can be done without being a run's writer.

What few programs use, and is slow to import, is imported by the method that needs it.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from itertools import starmap
from pathlib import Path
from types import MappingProxyType, TracebackType
from typing import TYPE_CHECKING, Any, Self, TextIO, TypeVar, Unpack

from ledger.engine import decisions
from ledger.engine.attempts.failures import Failures
from ledger.engine.attempts.reconcile import Finding, Reconciler
from ledger.engine.attention import Attention
from ledger.engine.branches import copies
from ledger.engine.branches.backtrack import Report, Route
from ledger.engine.branches.preview import preview
from ledger.engine.destinations import find_tool
from ledger.engine.session import Deps, Services
from ledger.engine.writer import Operator
from ledger.errors import InvalidValue, NotAllowed, StoreError
from ledger.flow import Flow, blocking, store_threads, twin
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.branch import State
from ledger.log.effect import Effect
from ledger.log.events import Event, to_micros
from ledger.log.lifecycle import DOUBTFUL
from ledger.log.redaction import Redactor
from ledger.log.replay import Replay
from ledger.log.waiting import awaited
from ledger.run import Files, Run, file_names, id_of
from ledger.settings import Settings
from ledger.store import after_fork, audit, restores, run_list, schema
from ledger.store.audit import Filters, as_it_stands
from ledger.store.claims import Once, all_spent
from ledger.store.database import Where
from ledger.store.journal import Journal
from ledger.store.leases import Leases
from ledger.store.run_list import RunInfo
from ledger.store.store import Store
from ledger.tool.declare import Tool, register
from ledger.tool.options import Errors

if TYPE_CHECKING:
    from ledger.log.typed import TypedEvent
    from ledger.store.maintenance.erase import Erasure
    from ledger.store.maintenance.purge import Purge
    from ledger.store.maintenance.verify import Progress, Verification

T = TypeVar("T")
E = TypeVar("E", bound="TypedEvent")

_REOPENING = after_fork.lock()


def _ignore(news: object) -> None:
    pass


class Ledger:
    """A store of runs, in a SQLite file or a PostgreSQL database.

    Each method that does I/O has an async twin with an `a` in front: `await ledger.aeffects()`.

    Args:
        path_or_url: A SQLite file or a SQLAlchemy URL. The schema is created or migrated.
        tools: Every tool whose effects this process may have to deliver, check or undo.
        deps: Called with a run's name and tags to build its clients and credentials. Tools and
            hooks get the result as `effect.deps`. It is never stored.
        not_applied: Exception types, or a function of the exception, by which your tools and undos
            say that they did nothing. Any other exception leaves a doubt.
        on_attention: Called at least once with an `Attention` for each thing that starts to need a
            person. It may be async. A worker reports what a killed process, or a failure, left.
        read_only: Create, migrate and write nothing.
        redact: Takes each string that is about to be logged, and returns it without its secrets.
            What a delivery, check or undo works from is spared.
        tracer: An OpenTelemetry tracer, for spans around calls, deliveries, undos and backtracks.
    """

    def __init__(
        self,
        path_or_url: Where,
        tools: Iterable[Tool] = (),
        *,
        deps: Deps | None = None,
        not_applied: Errors | None = None,
        on_attention: Callable[[Attention], object] | None = None,
        read_only: bool = False,
        settings: Settings | None = None,
        redact: Callable[[str], str] | None = None,
        tracer: Any = None,
    ) -> None:
        if deps is not None and not callable(deps):
            raise InvalidValue("deps= must be a function, such as `lambda name, tags: Shop()`.")
        if on_attention is not None and not callable(on_attention):
            raise InvalidValue("on_attention= must be a function of one argument, such as `print`.")
        if tracer is not None and not hasattr(tracer, "start_span"):
            raise InvalidValue('tracer= must be a tracer, such as `trace.get_tracer("ledger")`.')
        redactor = None if redact is None else Redactor(redact)
        failures = Failures(not_applied)
        registry: dict[str, Tool] = {}
        for each in codec.one_or_several(tools):
            register(registry, each)

        def open_services(where: Where) -> Services:
            store = Store(where, settings or Settings(), read_only=read_only, redactor=redactor)
            try:
                restores.detect(store)
                return Services(
                    store, Leases(store), registry, deps, failures, on_attention, tracer
                )
            except BaseException:
                store.database.close()
                raise

        self._open_services, self._threads = open_services, store_threads()
        self._opened = open_services(path_or_url)

    @property
    def _services(self) -> Services:
        """A forked child opens the store for itself, as a new holder, when it first needs it."""
        if self._opened.store.database.is_inherited:
            with _REOPENING:
                if (parents := self._opened).store.database.is_inherited:
                    parents.store.database.check_open()
                    own = self._open_services(parents.store.database.address())
                    self._opened, self._threads = own, store_threads()
        return self._opened

    @property
    def _store(self) -> Store:
        return self._services.store

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The registered tools by name. Passing a tool to `run.call` registers it too."""
        return MappingProxyType(self._opened.tools)

    def register(self, *tools: Tool) -> None:
        for each in tools:
            register(self._opened.tools, each)

    @blocking
    def tool_for(self, effect: Effect) -> Flow[Tool]:
        """The tool with the effect's name and destination, or else `NotAllowed` says why not."""
        session, record = decisions.session_of(self._services, effect, "reader")
        return (yield from find_tool(session, record)).tool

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
            stack.callback(self._opened.store.database.close)
            stack.callback(self._opened.leases.close)
            for close in list(self._opened.closers.values()):
                stack.callback(close, error)

    async def __aenter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Ledger {self._opened.store.database.name}>"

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

    def operate(
        self, name: str, *, reason: str = "", by: str | None = None, wait: float = 0
    ) -> Run:
        """Be the writer of an existing run, as a person. The log says who, and why.

        Unlike `run`, this recovers and delivers nothing until it is asked to.
        """
        return self.aoperate(name, reason=reason, by=by, wait=wait)._open_if_sync()

    def aoperate(
        self, name: str, *, reason: str = "", by: str | None = None, wait: float = 0
    ) -> Run:
        """`operate`, to be used with `await` or `async with`."""
        operator = Operator(decisions.actor(by), codec.check_text(reason, "A reason"))
        return Run(self._services, name, None, wait, operator=operator)

    @blocking
    def work(
        self, once: bool = False, *, stop: threading.Event | None = None, run: str | None = None
    ) -> Flow[list[Effect]]:
        """Make the deliveries, due checks and interrupted undos of all runs, or of one `run`.

        With `once`, make one pass and return the effects that changed. Otherwise go on until
        `stop` is set or the ledger is closed.
        """
        from ledger.engine.attempts.worker import Worker

        only = None if run is None else audit.run_id(self._store, run)
        worker = Worker(self._services, stop, only)
        if once:
            return (yield from worker.one_pass())
        yield from worker.keep_working()
        return []

    # Reading. None of this needs the tools or the writer's role, or sends anything.

    def runs(
        self,
        name: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        status: str | Iterable[str] | None = None,
        asking: bool = False,
    ) -> list[RunInfo]:
        """The runs that have all these tags and this status, oldest first, or the one named.

        With `asking`, only those that have a `question`.
        """
        return list(self.iter_runs(name, tags=tags, status=status, asking=asking))

    def iter_runs(
        self,
        name: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        status: str | Iterable[str] | None = None,
        asking: bool = False,
    ) -> Iterator[RunInfo]:
        """`runs`, read as they are asked for."""
        return run_list.runs(self._store, self._services.leases, tags, name, status, asking)

    def effects(self, run: str | None = None, **filters: Unpack[Filters]) -> list[Effect]:
        """The audit: writes on all branches, run by run in log order.

        Args:
            tags: Only of runs that have all these.
            status: Only with this status, or one of these.
            tool: Only of this tool.
            destination: Only of tools that acted on this system.
            target: Only on this target, or one that holds it or lies within it.
            since: Only those that changed then or later.
            until: Only those that were called or changed before then, and not before `since`.
            unresolved: Only what needs a person: in doubt, flagged, waiting, stuck or held back.
        """
        return list(self.iter_effects(run, **filters))

    def iter_effects(self, run: str | None = None, **filters: Unpack[Filters]) -> Iterator[Effect]:
        """`effects`, read as they are asked for."""
        return audit.effects(self._store, self._services.leases, run, **filters)

    def effect(self, id: str) -> Effect:
        """One effect as it stands now."""
        return audit.effect(self._store, self._services.leases, id)

    def blocker_of(self, effect: Effect) -> Effect | None:
        """The first earlier write that has to settle before this one is delivered, if any."""
        session, record = decisions.session_of(self._services, effect, "reader")
        first = awaited(session.replay.effects, record) if record.status.is_unsent else None
        return session.journal.effect(as_it_stands(first, self._services.leases)) if first else None

    def events(self, name: str) -> list[Event]:
        """A run's whole log."""
        return list(self.iter_events(name))

    def iter_events(self, name: str, *, kinds: Iterable[str] | None = None) -> Iterator[Event]:
        """`events`, or only those of some kinds, read as they are asked for."""
        store, run = self._store, audit.run_id(self._store, name)
        if kinds is None:
            return starmap(Event._of, store.sealed(run))
        return starmap(Event._of, store.sealed_of_kinds(run, codec.one_or_several(kinds)))

    def _replay(self, name: str) -> Replay:
        return Journal.loaded(self._store, audit.run_id(self._store, name), lean=False).replay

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
        from ledger.log import typed

        return typed.fold(self._replay(name), types, reducer, initial, at)

    @blocking
    def preview(
        self,
        name: str,
        label_or_offset: str | int,
        *,
        reason: str = "",
        keep: Iterable[Effect | str] = (),
        keep_files: Files = (),
    ) -> Flow[Report]:
        """The report of a backtrack that has not happened. See `Report.assumed`."""
        journal = Journal(self._store, audit.run_id(self._store, name))
        session = self._services.session(journal, "preview")
        kept = [journal.read(partial(id_of, each)) for each in codec.one_or_several(keep)]
        codec.check_text(reason, "A reason")
        route = Route(label_or_offset, reason, kept, file_names(keep_files))
        return (yield from preview(session, route))

    @blocking
    def reconcile(
        self,
        run: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        on_finding: Callable[[Finding], object] = _ignore,
    ) -> Flow[list[Finding]]:
        """Ask the tools' checks whether the world still agrees with the log. It logs nothing."""
        findings: list[Finding] = []

        def report(finding: Finding) -> None:
            findings.append(finding)
            on_finding(finding)

        yield from Reconciler(self._services).ask_all(audit.choose(self._store, run, tags), report)
        return findings

    # Upkeep. `progress` is called with the number of events that were done since its last call.

    def verify(
        self, heads: Mapping[str, str] | None = None, *, progress: "Progress" = _ignore
    ) -> "Verification":
        """Check every hash chain and blob, and that the derived tables agree with the logs.

        With the `heads` of an earlier verification, check too that no log was cut short since.
        """
        from ledger.store.maintenance.verify import verify

        return verify(self._store, heads, progress)

    def rebuild(self) -> None:
        """Derive the derived tables from the logs again."""
        from ledger.store.maintenance.verify import rebuild

        rebuild(self._store)

    def export_runs(
        self,
        file: str | os.PathLike[str] | TextIO,
        runs: str | Iterable[str] | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        progress: "Progress" = _ignore,
    ) -> list[str]:
        """Write runs, with their descendants and blobs, as JSON Lines. Returns their names.

        `file` is the path of a new file, or a text stream.
        """
        from ledger.store.maintenance import exporting
        from ledger.store.maintenance.families import Families

        if restores.is_pending(self._store):  # The copy could no longer tell.
            raise NotAllowed(f"{self._store.database.name} {restores.PENDING}")
        wanted = exporting.with_what_forks_need(self._store, audit.choose(self._store, runs, tags))
        chosen = Families(self._store).with_descendants(wanted)
        spent = all_spent(self._store) if runs is None and not tags else []
        with exporting.destination(file) as stream:
            return exporting.export_runs(self._store, chosen, spent, stream, progress)

    def import_runs(
        self,
        path: str | os.PathLike[str],
        *,
        reason: str = "It was imported.",
        by: str | None = None,
        progress: "Progress" = _ignore,
    ) -> list[str]:
        """Add all the runs of an export, or none. They are on hold. Returns their names."""
        from ledger.store.maintenance import importing

        if not isinstance(path, str | os.PathLike):
            raise InvalidValue("import_runs() takes the path of a file. Write the export to one.")
        actor, reason = decisions.actor(by), codec.check_text(reason, "A reason")
        return importing.import_runs(self._store, Path(path), actor, reason, progress)

    def erase(
        self,
        run: str | None = None,
        offset: int | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        containing: str | None = None,
        reason: str = "",
        by: str | None = None,
        force: bool = False,
        once: Once = None,
        dry_run: bool = False,
    ) -> "Erasure":
        """Erase contents for good, with all their copies. Headers, statuses and hashes stay.

        It takes one event, or all of a run or of the runs with these tags, descendants included.
        `containing` narrows that, or the whole store, to the events and blobs that hold a text.
        What a delivery, check or undo still needs is refused, or with `force` erased and flagged.
        So is the target of a `once="ledger"` effect, until `once` says to "keep" or "forget" it.
        """
        from ledger.store.maintenance.erase import ErasureRequest, erase

        actor = decisions.actor(by)
        request = ErasureRequest(run, offset, tags, containing, force, once, actor, reason)
        erasure = erase(self._store, self._services.leases, request, dry_run=dry_run)
        if not dry_run:
            self._scrub()
        return erasure

    def purge(
        self,
        before: datetime,
        *,
        tags: Mapping[str, str] | None = None,
        once: Once = "keep",
        paused: bool = False,
        dry_run: bool = False,
    ) -> "Purge":
        """Delete the settled runs whose last event is older than `before`, family by family.

        The targets of their `once="ledger"` effects stay taken, unless `once` is "forget".
        A conversation that waits to be taken up again stays, unless `paused` is given.
        """
        from ledger.store.maintenance.purge import purge

        if not dry_run:
            self._store.database.check_writable()
        if (cutoff := audit.moment(before, "before")) is None:
            raise InvalidValue("purge() needs the datetime before which runs count as old.")
        old = [each.id for each in self.iter_runs(tags=tags) if to_micros(each.changed_at) < cutoff]
        removers = copies.removers(self._services, old)
        done = purge(self._store, self._services.leases, old, once, paused, dry_run)
        if done.runs and not dry_run:
            for remove in (each for name in done.runs for each in removers.get(name, ())):
                remove()
            self._scrub()
        return done

    def restored(self, *, by: str | None = None) -> list[Effect]:
        """Say that the store was put back to a backup, before any writer or worker opens it.

        What it has as still to be sent or undone may have been, so that becomes a doubt. Returns
        those effects. Where a machine can tell that there was a restore, it does this by itself.
        """
        self._store.database.check_writable()
        restores.doubt_what_was_due(self._store, decisions.actor(by))
        doubts = self.iter_effects(unresolved=True, status=DOUBTFUL)
        return [e for e in doubts if any(change.kind == c.Restored.kind for change in e.history)]

    def vacuum(self) -> None:
        """Write the store's files afresh, without what was erased or purged. Writers must wait."""
        self._store.database.check_writable()
        self._store.database.vacuum(schema.metadata.tables)

    def _scrub(self) -> None:
        """On PostgreSQL a vacuum would lock out readers too, so there it is the user's call."""
        try:
            if self._store.database.file:
                self.vacuum()
        except StoreError as error:
            raise StoreError(
                f"It is gone from the tables, but may linger in the files. {error} Then run "
                "`ledger vacuum`."
            ) from error

    # A person's decisions. Each logs who and why, sends nothing and returns the effect as it
    # then stands. Each raises `EffectMovedOn` if the effect has changed since it was read.
    # `evidence` is for the audit alone, and `tell` is passed on to the model.

    @blocking
    def resolve(
        self,
        effect: Effect,
        *,
        applied: bool,
        evidence: str,
        result: Any = None,
        check: bool = False,
        tell: str = "",
        by: str | None = None,
    ) -> Flow[Effect]:
        """Give a verdict on a doubt: did the effect, or its undo, happen?

        Its undo may need the `result`. With `check`, the tool's check is asked for that. If it
        gives none, this raises `NotAllowed` and logs nothing.
        """
        if check and not (applied is True and result is None):
            raise InvalidValue("check=True finds the result. Give applied=True, and no result.")
        found = (yield from decisions.ask_check(self._services, effect)) if check else None
        verdict = partial(decisions.resolve, applied=applied, result=result, found=found)
        return decisions.decide(self._services, effect, verdict, evidence, by, tell)

    def approve(
        self, effect: Effect, *, evidence: str = "", tell: str = "", by: str | None = None
    ) -> Effect:
        """Let this one effect be delivered, with exactly these arguments."""
        return decisions.decide(self._services, effect, decisions.approve, evidence, by, tell)

    def reject(
        self, effect: Effect, *, evidence: str = "", tell: str = "", by: str | None = None
    ) -> Effect:
        """Refuse approval. It fails for good, and so does what waited for it."""
        return decisions.decide(self._services, effect, decisions.reject, evidence, by, tell)

    def retry(
        self, effect: Effect, *, evidence: str = "", tell: str = "", by: str | None = None
    ) -> Effect:
        """Queue a failed effect, or a failed undo, for another try."""
        return decisions.decide(self._services, effect, decisions.retry, evidence, by, tell)

    def discard(
        self, effect: Effect, *, evidence: str = "", tell: str = "", by: str | None = None
    ) -> Effect:
        """Drop an unsent or failed effect. Deliveries that still wait for it go on."""
        return decisions.decide(self._services, effect, decisions.discard, evidence, by, tell)

    def acknowledge(
        self, effect: Effect, *, evidence: str = "", tell: str = "", by: str | None = None
    ) -> Effect:
        """Accept an unresolved effect as it stands. It loses its flag and holds nothing back."""
        return decisions.decide(self._services, effect, decisions.acknowledge, evidence, by, tell)

    def acknowledge_all(
        self,
        effects: Iterable[Effect],
        *,
        evidence: str = "",
        tell: str = "",
        by: str | None = None,
    ) -> list[Effect]:
        """Accept several effects of one run, such as those that are `only_unknown`, or none."""
        listed = codec.one_or_several(effects)
        return decisions.decide_all(
            self._services, listed, decisions.acknowledge, evidence, by, tell
        )

    def hold(self, name: str, *, reason: str = "", by: str | None = None) -> None:
        """Stop a run from sending, checking or undoing anything, until it is released."""
        held = c.Held(reason=codec.check_text(reason, "A reason"))
        decisions.set_hold(self._services, name, held, by)

    def release(self, name: str, *, reason: str = "", by: str | None = None) -> None:
        """End a hold."""
        released = c.Released(reason=codec.check_text(reason, "A reason"))
        decisions.set_hold(self._services, name, released, by)

    atool_for = twin(tool_for)
    awork = twin(work)
    aruns = twin(runs)
    aeffects = twin(effects)
    aeffect = twin(effect)
    ablocker_of = twin(blocker_of)
    aevents = twin(events)
    astate = twin(state)
    afold = twin(fold)
    apreview = twin(preview)
    averify = twin(verify)
    areconcile = twin(reconcile)
    arebuild = twin(rebuild)
    aexport_runs = twin(export_runs)
    aimport_runs = twin(import_runs)
    aerase = twin(erase)
    apurge = twin(purge)
    arestored = twin(restored)
    avacuum = twin(vacuum)
    aresolve = twin(resolve)
    aapprove = twin(approve)
    areject = twin(reject)
    aretry = twin(retry)
    adiscard = twin(discard)
    aacknowledge = twin(acknowledge)
    aacknowledge_all = twin(acknowledge_all)
    ahold = twin(hold)
    arelease = twin(release)
    aclose = twin(close)
    __aexit__ = twin(__exit__)
