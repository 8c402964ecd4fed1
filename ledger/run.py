"""`Run`: an agent's history and effects, for its one writer."""

import inspect
import math
import os
import posixpath
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from types import MappingProxyType, TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ledger.engine.attempts import outbox, recovery
from ledger.engine.attention import alert
from ledger.engine.branches import forks, notices
from ledger.engine.branches.backtrack import Report, Route, backtrack
from ledger.engine.branches.exploring import Exploration, Trial, explore, named
from ledger.engine.branches.preview import check_undo_request, preview
from ledger.engine.branches.undo import UndoRequest, undo
from ledger.engine.calls.call import make_call
from ledger.engine.calls.redo import redo, redo_missing
from ledger.engine.calls.validate import validate
from ledger.engine.calls.writes import new_record
from ledger.engine.session import Services, Session, check_not_abandoned
from ledger.engine.transaction import MISUSED, Sources, Transaction, check_sources, transact
from ledger.engine.view import RunView
from ledger.engine.writer import Forking, Operator, Writer, start_child
from ledger.errors import InvalidValue, NotAllowed, RunClosed, UnknownEffect
from ledger.flow import (
    Flow,
    Sleep,
    blocking,
    is_async,
    loop_is_running,
    run_async,
    run_blocking,
    twin,
)
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.branch import State
from ledger.log.effect import Effect, Outcome
from ledger.log.events import to_datetime
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.settings import is_seconds
from ledger.store import restores
from ledger.store.audit import as_it_stands, check_tags, run_id
from ledger.store.journal import Batch
from ledger.tool.arguments import ValidArguments
from ledger.tool.declare import Tool, register

if TYPE_CHECKING:
    from ledger.log.typed import TypedEvent

T = TypeVar("T")
E = TypeVar("E", bound="TypedEvent")
Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Run:
    """Get one from `ledger.run(name)`. Threads and tasks may share it.

    Whatever a method logs is durable when it returns. Each method that does I/O has an async
    twin with an `a` in front: `await run.acall(...)`. In a long run that was reopened, the first
    look at a property such as `state` reads the store, so use a thread if that matters.
    """

    def __init__(
        self,
        services: Services,
        name: str,
        tags: Mapping[str, str] | None,
        wait: float,
        parent: "Run | None" = None,
        operator: Operator | None = None,
        forking: Forking | None = None,
    ) -> None:
        services.store.database.check_writable()
        if not (is_seconds(wait) or wait == float("inf")):
            raise InvalidValue(f"wait= must be a number of seconds, not {wait!r}.")
        self.name = codec.check_name(name, "A run's name")
        self._writer = Writer(services, name, check_tags(tags), operator)
        self._wait, self._parent, self._forking = wait, parent, forking
        self._opening = threading.Lock()
        self._opened: Session | None = None
        self._view: RunView | None = None
        self._transacting: int | None = None
        """The thread that is inside the function of `transact`."""

    # Opening and closing.

    def _open_if_sync(self) -> Self:
        """Opening can wait and run tools, so under an event loop the run opens on first use."""
        return self if loop_is_running() else self.__enter__()

    def _open(self) -> Flow[Session]:
        if self._transacting == threading.get_ident():  # A tool could wait for ever for our lock.
            raise NotAllowed(MISUSED)
        while self._opened is None:
            if not self._opening.acquire(blocking=False):
                self._writer.services.store.database.check_not_inherited()
                yield Sleep(0.005)
                continue
            try:
                if self._writer.closed:
                    raise RunClosed(f"Run {self.name!r} is closed. Resume it with ledger.run().")
                if self._opened is None:
                    restores.detect(self._writer.services.store)
                    if self._parent is not None:
                        start_child((yield from self._parent._open()), self.name, self._forking)
                    self._opened = yield from self._writer.open(self._wait)
            finally:
                self._opening.release()
        return self._opened

    @property
    def _session(self) -> Session:
        return self._opened or run_blocking(self._open())

    @blocking
    def ensure_open(self) -> Flow[None]:
        """Open the run if that was left to first use, and raise if it can no longer act.

        That is `RunClosed`, `Fenced` or `RunAbandoned`, as far as the log has been read.
        """
        session = yield from self._open()
        session.authorise()
        check_not_abandoned(session.replay)

    def close(self) -> None:
        """Stop being the writer. This does not commit the outbox."""
        self._writer.close(None)

    def __enter__(self) -> Self:
        try:
            run_blocking(self._open())
        except BaseException as error:
            if self._writer.session is not None:  # No `__exit__` will follow.
                self._writer.close(error)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._writer.close(error)

    async def __aenter__(self) -> Self:
        await run_async(self._open())
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __repr__(self) -> str:
        return f"<Run {self.name!r}>"

    # What the run shares with its ledger.

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The ledger's tools by name."""
        return MappingProxyType(self._writer.services.tools)

    def register(self, *tools: Tool) -> None:
        """Add tools to the ledger's, so that their effects can be delivered, checked and undone."""
        for each in tools:
            register(self._writer.services.tools, each)

    def redact(self, value: Any) -> Any:
        """JSON data as the ledger's `redact` hook leaves it.

        Use it before cutting or hashing text to log: the hook would not know a secret afterwards.
        """
        redactor = self._writer.services.store.redactor
        return redactor.value(value) if redactor else value

    def now(self) -> datetime:
        """The time by the clock that stamps events."""
        return to_datetime(self._writer.services.store.stamp())

    # State, which follows the branch.

    def _transact(self, write: Callable[[Transaction], T]) -> Flow[T]:
        return (yield from self._open()).write(partial(transact, write))

    @blocking
    def transact(self, write: Callable[[Transaction], T]) -> Flow[T]:
        """Log all that a function adds to its `Transaction`, or none of it, and return its result.

        If a worker or a person logs something first, the function is called again. So it should
        do nothing else.
        """
        if not callable(write) or is_async(write) or inspect.isgeneratorfunction(write):
            raise InvalidValue(
                f"transact() takes a plain function of a Transaction, not {write!r}."
            )

        def alone(tx: Transaction) -> T:
            self._transacting = threading.get_ident()
            try:
                return write(tx)
            finally:
                self._transacting = None

        return self._transact(alone)

    @blocking
    def append(self, message: Any) -> Flow[int]:
        """Log a JSON message, and return its offset."""
        return self._transact(lambda tx: tx.append(message))

    @blocking
    def set(self, key: str, value: Any) -> Flow[int]:
        """Log a JSON value under a key, and return its offset."""
        return self._transact(lambda tx: tx.set(key, value))

    @blocking
    def checkpoint(self, label: str, *, barrier: bool = False) -> Flow[int]:
        """Name this position, and return its offset. No backtrack crosses a `barrier`."""
        return self._transact(lambda tx: tx.checkpoint(label, barrier=barrier))

    @property
    def view(self) -> RunView:
        """The run's events, context and effects, to be read a piece at a time."""
        self._view = self._view or RunView(self._session.journal)
        return self._view

    @property
    def state(self) -> State:
        """What was appended and set on this branch, as a copy."""
        return self._session.look(lambda replay: replay.branch.state())

    def state_at(self, offset: int | str) -> State:
        """The state as it was at an offset or a checkpoint, on any branch."""
        return self._session.look(lambda replay: replay.branch_at(replay.locate(offset)).state())

    @property
    def head(self) -> int:
        """The offset of this branch's last event."""
        return self._session.replay.head

    @property
    def checkpoints(self) -> dict[str, int]:
        """The offset of each label on this branch."""
        return self._session.look(lambda replay: dict(replay.branch.checkpoints))

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._session.replay.profile.tags)

    # What the model sees.

    @blocking
    def context(self, *, notify: bool = True, last: int | None = None) -> Flow[list[Any]]:
        """The messages to send to a model: the branch's, with notices as user messages.

        Call it between turns, since it first logs any pending notice at the end. Without
        `notify` it only reads, and the notice stays pending. With `last`, only that many messages
        are read, from the end.
        """
        if not (last is None or (type(last) is int and last > 0)):
            raise InvalidValue(f"last= must be a whole number, 1 or more, not {last!r}.")
        session = yield from self._open()
        if notify:
            notices.take(session)
        return session.look(lambda replay: replay.with_context(last).context(last))

    @blocking
    def take_notice(self) -> Flow[str | None]:
        """Log and return the pending notice, for an adapter that passes it on in its own way."""
        return notices.take((yield from self._open()))

    @blocking
    def rewrite(self, messages: Sequence[Any]) -> Flow[int]:
        """Replace the context from here on, as with a summary. State and effects are untouched."""
        return self._transact(lambda tx: tx.rewrite(messages))

    @blocking
    def note(self, text: str) -> Flow[int]:
        """Log something learnt. Notes survive every backtrack, and are restated after one."""
        return self._transact(lambda tx: tx.note(text))

    @property
    def notes(self) -> list[str]:
        return self._session.look(Replay.all_notes)

    @blocking
    def set_question(self, text: str | None, *, id: str | None = None) -> Flow[None]:
        """Say that the run waits for a person to answer this, or with None that it no longer does.

        The audit lists the question, and `on_attention` hears of it. A backtrack closes it.
        `id` is logged with it, for an answer that must say which question it is for.
        """
        session = yield from self._open()
        text = session.redact(codec.check_text(text, "A question")) if text else None
        id = codec.check_name(id, "A question's id") if text and id is not None else None
        is_new = text != session.look(lambda replay: replay.question)
        if id and not is_new:  # The next may have the same words.
            is_new = self.view.events(kinds=["questioned"])[-1].content.get("id") != id
        if is_new:
            event = c.Questioned(text=text, id=id) if text else c.QuestionClosed()
            session.write(lambda batch: batch.add(event))
            yield from alert(session)

    # Effects, which follow the log.

    @blocking
    def call(
        self,
        tool: Tool | str,
        args: Mapping[str, Any] | str | ValidArguments | None = None,
        *,
        call_id: str | None = None,
        again: bool = False,
        handler: Callable[..., Any] | None = None,
        sources: Sources = (),
        after: Iterable[Effect | str] | None = None,
        decided_at: int | None = None,
    ) -> Flow[Outcome]:
        """Call a tool. Its own error, bad arguments or an unknown name is an outcome.

        Args:
            args: A mapping, the JSON text of one, or what `tool.validate` returned.
            call_id: Names this call on the branch. Asked again, it returns the call's current
                status, or tries again if it failed.
            again: Override the repeat guard, on the record.
            handler: Runs in place of the tool's own function, if the call is sent at once.
            sources: The (run id, offset) of each event that the arguments were copied from, in
                this run or a relative. Erasing one of those erases the call too.
            after: For a delivery: exactly the effects to wait for. Otherwise it waits for each
                earlier write whose outcome you have not been given.
            decided_at: The offset of the model's reply that asked for this call. A delivery takes
                what has failed since then as unknown to the model.
        """
        sources = check_sources(sources)
        session = yield from self._open()
        call = validate(
            session,
            tool,
            args,
            call_id=call_id,
            again=bool(again),
            handler=handler,
            sources=sources,
        )
        if after is not None:
            named = (id_of(each, session.replay) for each in codec.one_or_several(after))
            call = replace(call, after=tuple(named))
        if decided_at is not None:
            call = replace(call, decided_at=_offset(decided_at, "decided_at"))
        return (yield from make_call(session, call))

    def targets(self, args: ValidArguments, *, call_id: str | None = None) -> tuple[str, ...]:
        """What a call with these arguments would touch. Nothing is called or logged.

        Raises `BadArguments` if the tool's target function raises.
        """
        if not (isinstance(args, ValidArguments) and isinstance(tool := args._tool, Tool)):
            raise InvalidValue(f"targets() takes what tool.validate() returned, not {args!r:.200}.")
        session, values = self._session, args.values
        # A target function that asks for the effect gets a draft of it.
        draft = c.Called(tool=tool.name, args=values, call_id=call_id)

        def with_deps(record: Record) -> Effect:
            run_blocking(session.load_deps())
            return session.draft(record)

        return tool._targets(values, lambda: with_deps(new_record(session, draft)))

    @blocking
    def hand_over(self, effect: Effect | str, *, lost: bool = False) -> Flow[None]:
        """Log that an outcome is safe in a history kept elsewhere, as if a message had followed.

        Or that it was `lost` on its way to the model, which a notice and the guard then make good.
        """
        session = yield from self._open()
        id = id_of(effect, session.replay)

        def decide(batch: Batch) -> None:
            is_stale = isinstance(effect, Effect) and effect.status != batch.record(id).status
            if lost or not is_stale:  # What it has become since is still news.
                batch.add_to(id, c.Missed() if lost else c.Told())

        session.write(decide)

    @blocking
    def commit(
        self, *, wait: bool = True, reason: str = "", before: int | None = None
    ) -> Flow[list[Effect]]:
        """Release the staged effects and deliver them in order, or leave that to a worker.

        With `before`, those that were called at that offset or later stay staged. Returns the
        released ones, and any earlier deliveries that were outstanding, as they then stand.
        """
        codec.check_text(reason, "A reason")
        limit = math.inf if before is None else _offset(before, "before")
        session = yield from self._open()
        return (yield from outbox.commit(session, wait=wait, before=limit, reason=reason))

    @blocking
    def discard(self, effect: Effect, *, reason: str = "") -> Flow[Effect]:
        """Drop a staged effect of this run or of a descendant, and return it.

        Unlike `undo`, it never reverses anything: one that is no longer staged is `NotAllowed`.
        """
        if not isinstance(effect, Effect):
            raise InvalidValue(f"Expected an Effect, not {effect!r:.200}. Try outcome.effect.")
        codec.check_text(reason, "A reason")
        return outbox.discard((yield from self._open()), effect, reason)

    @blocking
    def backtrack(
        self,
        label_or_offset: str | int,
        *,
        reason: str,
        keep: Iterable[Effect | str] = (),
        keep_files: Files = (),
        redo: bool = False,
        dry_run: bool = False,
        log: Iterable["TypedEvent"] = (),
    ) -> Flow[Report]:
        """Rewind to a checkpoint or offset, and undo, discard or flag each effect since.

        Effects in `keep` join the new branch instead. The undos leave `keep_files` as they are.
        With `redo`, what the new branch counts on and an earlier backtrack took back is made again.
        A `dry_run` logs and sends nothing.
        The typed events in `log` are stored together with the rewind, or not at all.
        """
        session = yield from self._open()
        codec.check_text(reason, "A reason")
        check_not_abandoned(session.replay)
        kept = [id_of(each, session.replay) for each in codec.one_or_several(keep)]
        from ledger.log.typed import TypedEvent

        events = [log] if isinstance(log, TypedEvent) else codec.one_or_several(log)
        if not all(isinstance(each, TypedEvent) and not each.__rewinds__ for each in events):
            raise InvalidValue(
                "log= takes typed events that are declared with rewinds=False. Any other would be "
                "left behind by this very backtrack."
            )
        route = Route(label_or_offset, reason, kept, file_names(keep_files))
        if dry_run or route.keep_files:  # The preview also checks their names.
            foreseen = yield from preview(session, route)
            if dry_run:
                return foreseen
        first = partial(transact, lambda tx: [tx.log(each) for each in events])
        report = yield from backtrack(session, route, first)
        return (yield from redo_missing(session, report)) if redo and report.missing else report

    @blocking
    def undo(
        self,
        effect: Effect | str,
        *,
        reason: str = "",
        force: bool = False,
        keep_files: Files = (),
    ) -> Flow[Effect]:
        """Reverse one effect without rewinding, or discard it if it is unsent. Returns it.

        With `force`, another run's later effect on its target does not stop it. The undo itself
        still compares.
        """
        session = yield from self._open()
        id = id_of(effect, session.replay)
        codec.check_text(reason, "A reason")
        request = UndoRequest(id, reason, bool(force), file_names(keep_files))
        if request.keep_files:
            yield from check_undo_request(session, request)
        return (yield from undo(session, request))

    @blocking
    def redo(self, effect: Effect | str) -> Flow[Outcome]:
        """Make an undone or discarded effect again, as a new effect on this branch.

        It has new keys, and needs its own approval. A tool with a `.redo` hook is not called again.
        """
        session = yield from self._open()
        session.journal.refresh()
        return (yield from redo(session, id_of(effect, session.replay)))

    @blocking
    def recover(self, *, insist: bool = True) -> Flow[list[Effect]]:
        """Try again to settle doubts, undos and deliveries. Returns the effects that changed.

        Without `insist`, it tries a failed undo again only if the failure was transient.
        """
        session = yield from self._open()
        session.authorise()
        return (yield from recovery.recover(session, insist=bool(insist)))

    @blocking
    def _effects(self) -> Flow[list[Effect]]:
        session = yield from self._open()
        journal, leases = session.journal, session.services.leases

        def current(replay: Replay) -> list[Effect]:
            return [journal.effect(as_it_stands(r, leases)) for r in replay.effects.by_id.values()]

        return journal.read(current)

    @property
    def effects(self) -> list[Effect]:
        """Every write of the run, on all branches, in log order. It reads the store."""
        return self._effects()

    # Child runs.

    def child(self, name: str, *, tags: Mapping[str, str] | None = None, wait: float = 0) -> "Run":
        """Open a subagent's run, tied to this position. Backtracking past it abandons it.

        It inherits this run's tags. The same name resumes it, or restarts it if abandoned.
        """
        return self.achild(name, tags=tags, wait=wait)._open_if_sync()

    def achild(self, name: str, *, tags: Mapping[str, str] | None = None, wait: float = 0) -> "Run":
        """`child`, to be used with `await` or `async with`."""
        return Run(self._writer.services, name, tags, wait, parent=self)

    # Forks.

    def fork(self, name: str, at: str | int | None = None, *, wait: float = 0) -> "Run":
        """Open a child run that starts with this run's state, at its head or `at` a position.

        It holds each write that has no undo, and cannot commit. The same name resumes it.
        """
        return self.afork(name, at, wait=wait)._open_if_sync()

    def afork(self, name: str, at: str | int | None = None, *, wait: float = 0) -> "Run":
        """`fork`, to be used with `await` or `async with`."""
        return Run(self._writer.services, name, None, wait, parent=self, forking=Forking(at))

    @blocking
    def adopt(self, fork: "Run | str") -> Flow[Report]:
        """Close a fork, and add its messages, values and effects to this branch.

        What it held is staged here. If the report has `conflicts`, nothing was changed.
        """
        session = yield from self._open()
        return (yield from forks.settle_forks(session, (yield from self._close_fork(fork)), {}))

    @blocking
    def drop(self, fork: "Run | str", *, reason: str = "") -> Flow[Report]:
        """Close a fork, and undo, discard or flag what it did. The model is told the reason."""
        session, why = (yield from self._open()), codec.check_text(reason, "A reason")
        lost = {(yield from self._close_fork(fork)): why}
        return (yield from forks.settle_forks(session, None, lost))

    def _close_fork(self, fork: "Run | str") -> Flow[int]:
        if not isinstance(fork, Run | str):
            raise InvalidValue(f"Expected a fork or its name, not {type(fork).__name__}.")
        if isinstance(fork, Run) and fork._writer.closed is False and fork._parent is self:
            yield from fork._open()  # Under an event loop it may not have been started yet.
        store = self._writer.services.store
        id = run_id(store, fork if isinstance(fork, str) else fork.name)
        if isinstance(fork, Run) and store.parent_of(id) == self._session.journal.run:
            fork.close()
        return id

    @blocking
    def explore(
        self,
        name: str,
        alternatives: Iterable[Callable[["Run"], Any]] | Mapping[str, Callable[["Run"], Any]],
        *,
        score: Callable[["Run", Any], Any] | None = None,
        timeout: float | None = None,
        resumable: bool = False,
    ) -> Flow[Exploration]:
        """Run each function on its own fork, all at once. Adopt the best, and drop the others.

        With the same name on the same branch it resumes, and repeats nothing that has finished.

        Args:
            score: Takes a fork and what its function returned. The highest number wins, and the
                first of equals. None or False rules it out, and so does raising.
            timeout: Seconds after which one that has not been scored is ruled out.
            resumable: After a kill, a function that was cut short goes on from what its fork has.
                Otherwise that is undone first.
        """
        codec.check_name(name, "An exploration's name")
        if not (score is None or callable(score)):
            raise InvalidValue("score= must be a function of a fork and a value.")
        if not (timeout is None or (is_seconds(timeout) and timeout)):
            raise InvalidValue(f"timeout= must be a number of seconds above 0, not {timeout!r}.")
        trials = [
            Trial(each, self.afork(f"{self.name}/{name}/{each}"), function, score, bool(resumable))
            for each, function in named(alternatives).items()
        ]
        session = yield from self._open()
        for trial in trials:  # In order, so that the log lists them as they were given.
            start_child(session, trial.fork.name, Forking(None))
        return (yield from explore(session, trials, timeout))

    # An application's own events.

    @blocking
    def log(self, event: "TypedEvent", *more: "TypedEvent") -> Flow[int]:
        """Log typed events, all or none, and return the offset of the last."""
        return self._transact(lambda tx: [tx.log(each) for each in (event, *more)][-1])

    def fold(
        self,
        types: type[E] | Iterable[type[E]],
        reducer: Callable[[T, E], T],
        initial: T,
        *,
        at: int | str | None = None,
    ) -> T:
        """Reduce the events of these types: the branch's, and all that do not rewind."""
        from ledger.log import typed

        return self._session.look(lambda replay: typed.fold(replay, types, reducer, initial, at))

    aensure_open = twin(ensure_open)
    atransact = twin(transact)
    aappend = twin(append)
    aset = twin(set)
    acheckpoint = twin(checkpoint)
    acontext = twin(context)
    atake_notice = twin(take_notice)
    arewrite = twin(rewrite)
    anote = twin(note)
    aset_question = twin(set_question)
    acall = twin(call)
    ahand_over = twin(hand_over)
    acommit = twin(commit)
    adiscard = twin(discard)
    abacktrack = twin(backtrack)
    aundo = twin(undo)
    aredo = twin(redo)
    aadopt = twin(adopt)
    adrop = twin(drop)
    aexplore = twin(explore)
    arecover = twin(recover)
    aeffects = twin(_effects)
    alog = twin(log)
    aclose = twin(close)
    __aexit__ = twin(__exit__)


def _offset(given: int, option: str) -> int:
    if type(given) is not int or given < 0:
        raise InvalidValue(f"{option}= must be an offset, not {given!r}.")
    return given


def file_names(files: Files) -> tuple[str, ...]:
    given = (os.fspath(e) if isinstance(e, os.PathLike) else e for e in codec.one_or_several(files))
    return tuple(posixpath.normpath(codec.check_text(each, "A file to keep")) for each in given)


def id_of(effect: object, replay: Replay) -> str:
    if not isinstance(effect, Effect | str):
        raise InvalidValue(
            f"Expected an Effect or its id, not {type(effect).__name__}. Try outcome.effect."
        )
    id = effect if isinstance(effect, str) else effect.id
    if id not in replay.effects.by_id:
        raise UnknownEffect(f"Run {replay.name!r} has no effect {id!r}. See run.effects.")
    return id
