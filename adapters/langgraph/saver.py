"""`LedgerSaver`: LangGraph's checkpointer interface."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger import InvalidValue, Ledger, Run, RunBusy
from ledger.adapters.bridge.options import check_arguments
from ledger.adapters.langgraph import guardrails, questions, saving, travel, turns
from ledger.adapters.langgraph.events import Hidden, Wrote
from ledger.adapters.langgraph.history import ROOT, Point, ThreadHistory, config_of
from ledger.adapters.langgraph.internals import Invocation
from ledger.adapters.langgraph.offload import async_form, in_thread
from ledger.adapters.langgraph.threads import Thread, Threads
from ledger.adapters.langgraph.values import ValueBatch

_OPEN_SECONDS = 0.5
"""How long one try at opening a run may last. A cancellation waits for it."""


class LedgerSaver(BaseCheckpointSaver[int]):
    """A checkpointer that keeps each thread in the run of that name, sync and async.

    It stores what changed. Going on from an older checkpoint is a backtrack of the run.

    Args:
        idle: Seconds without a write after which another process may have the thread.
        wait: Seconds to wait for a thread that another invocation or process has.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        serde: SerializerProtocol | None = None,
        idle: float = 2,
        wait: float = 30,
    ) -> None:
        check_arguments(ledger)
        for name, seconds in (("idle", idle), ("wait", wait)):
            if not (isinstance(seconds, int | float) and seconds >= 0):
                raise InvalidValue(f"{name}= must be a number of seconds, not {seconds!r}.")
        super().__init__(serde=serde)
        self.ledger = ledger
        self._threads = Threads(ledger, idle, wait)
        self._read_when_old = travel.RecentReads()
        """Checkpoints that were already old when read. Going on from one is time travel."""
        self._read_by_id = travel.RecentReads()
        """Namespaces whose last step was erased, and from which a checkpoint was read by id."""
        self._namespaces = travel.RecentReads()
        """Namespaces that were read. A graph that keeps checkpoints reads its own at the start."""

    @contextmanager
    def run(self, thread_id: object) -> Iterator[Run]:
        """The thread's run, to commit or inspect. No other process gets it until the block ends."""
        try:
            with self._threads.using(name := str(thread_id)):
                yield self._open(name)
        finally:
            self._threads.release(name)

    @asynccontextmanager
    async def arun(self, thread_id: object) -> AsyncIterator[Run]:
        try:
            with self._threads.using(name := str(thread_id)):
                yield await in_thread(self._open, name)
        finally:
            await in_thread(self._threads.release, name)

    def _open(self, name: str) -> Run:
        with self._writing(name) as thread:
            return thread.run

    @contextmanager
    def _writing(self, name: str) -> Iterator[Thread]:
        with self._threads.writing(name) as thread:
            travel.finish(thread)
            yield thread

    @contextmanager
    def _saving(self, config: RunnableConfig, *, in_turn: bool = True) -> Iterator[Thread]:
        """Tell the nodes that are waiting for a checkpoint, if it will never come."""
        with self._threads.using(name := thread_of(config)) as thread:
            try:
                with self._writing(name):
                    yield thread
            except Exception as error:
                if in_turn:
                    with thread.lock:
                        thread.unsaved.setdefault(_ns_of(config), error)
                        thread.lock.notify_all()
                raise

    # Beginning a turn.

    def _begin(self, config: RunnableConfig) -> Generator[float | Callable[[], None], None, None]:
        """If an invocation is beginning, get it the thread. Yields sleeps and blocking work."""
        if _ns_of(config) != ROOT or not (invocation := Invocation.beginning()):
            return
        with self._threads.using(thread_of(config)) as thread:
            if thread.turns.is_held_by(invocation):
                return
            invocation.watch()
            deadline = time.monotonic() + thread.wait
            yield from thread.turns.take(invocation, deadline)

            def try_to_open() -> None:
                with suppress(RunBusy):
                    thread.open(min(max(deadline - time.monotonic(), 0), _OPEN_SECONDS))

            while thread.turns.is_held_by(invocation):
                if not thread.is_open:
                    yield try_to_open
                if thread.is_open:
                    thread.unsaved.clear()
                    return
                if time.monotonic() >= deadline:
                    break
            raise turns.busy(thread.name, thread.wait)

    # Reading.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with closing(self._begin(config)) as steps:
            for step in steps:
                step() if callable(step) else time.sleep(step)
        name, where = thread_of(config), config["configurable"]
        ns, id = where.get("checkpoint_ns", ROOT), where.get("checkpoint_id")
        self._namespaces.add(name, ns)

        # Having read a named checkpoint, LangGraph looks at the latest only to compare their ids.
        compares = not id and "checkpoint_id" in where and self._read_by_id.take(name, ns)

        def look(history: ThreadHistory) -> CheckpointTuple | None:
            if id and ns in history.cut_off:
                self._read_by_id.add(name, ns)
            elif not (id or compares):
                history.check_not_cut_off(name, ns)
            point = history.point(ns, id) if id else history.latest(ns)
            if point is None or point.hidden:
                return None
            if not history.is_current(point) or (id and point.root != history.at.get(ROOT)):
                self._read_when_old.add(name, point.saved.id)
            return history.checkpoint(name, point, self.serde)

        return self._threads.read(name, look)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        where = (config or {}).get("configurable", {})
        ns, id = where.get("checkpoint_ns"), where.get("checkpoint_id")
        bound = (before or {}).get("configurable", {}).get("checkpoint_id")

        def matches(history: ThreadHistory, point: Point) -> bool:
            saved, metadata = point.saved, history.metadata(point, self.serde) if filter else {}
            has_all = all(metadata.get(key) == each for key, each in (filter or {}).items())
            return has_all and id in (None, saved.id) and (not bound or saved.id < bound)

        def look(name: str, history: ThreadHistory) -> Sequence[tuple[str, ThreadHistory, Point]]:
            return [(name, history, e) for e in history.visible(ns) if matches(history, e)]

        names = [str(where["thread_id"])] if "thread_id" in where else self._threads.names()
        if "thread_id" in where and ns is not None:
            self._namespaces.add(names[0], ns)
        found = [each for name in names for each in self._threads.read(name, partial(look, name))]
        found.sort(key=lambda each: each[2].saved.id, reverse=True)
        for name, history, point in found[: None if limit is None else max(limit, 0)]:
            with history.lock:
                checkpoint = history.checkpoint(name, point, self.serde)
                if ns and bound and limit == 1 and not history.is_current(point):
                    self._read_when_old.add(name, point.saved.id)  # How a subgraph follows a fork.
            yield checkpoint

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        where = config["configurable"]
        ns, id = where.get("checkpoint_ns", ROOT), where.get("checkpoint_id")

        def look(history: ThreadHistory) -> dict[str, DeltaChannelHistory]:
            point = history.point(ns, id) if id else history.latest(ns)
            return {channel: history.deltas(point, channel, self.serde) for channel in channels}

        return self._threads.read(thread_of(config), look) if channels else {}

    # Writing.

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name, where = thread_of(config), config["configurable"]
        metadata = get_checkpoint_metadata(config, metadata)
        was_old = partial(self._read_when_old.take, name)
        with self._saving(config, in_turn=metadata.get("source") != "update") as thread:
            parent = thread.history.find(where.get("checkpoint_id", ""))
            if (guardrail := thread.blocked.pop(checkpoint["id"], None)) and parent:
                guardrails.discard_turn(thread, parent, guardrail)
            saving.save(thread, where, checkpoint, metadata, new_versions, self.serde, was_old)
            if where.get("checkpoint_ns", ROOT) == ROOT:
                questions.close(thread, checkpoint["id"])
        return config_of(name, where.get("checkpoint_ns", ROOT), checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        with self._saving(config) as thread:
            where, batch = config["configurable"], ValueBatch(thread.history.values, self.serde)
            # Before the writes, so that no crash leaves a blocked turn with its effects staged.
            if guardrail := guardrails.blocker(task_path, writes):
                if point := thread.history.find(where["checkpoint_id"]):
                    guardrails.discard_turn(thread, point, guardrail)
                else:
                    thread.blocked[where["checkpoint_id"]] = guardrail
            stored = [
                (WRITES_IDX_MAP.get(channel, index), channel, batch.store(value))
                for index, (channel, value) in enumerate(writes)
            ]
            wrote = Wrote(
                ns=where.get("checkpoint_ns", ROOT),
                id=where["checkpoint_id"],
                task=task_id,
                path=task_path,
                writes=stored,
                messages=tuple(pair for _, value in writes for pair in batch.messages_in(value)),
                numbers=batch.count,
            )
            thread.log(*batch.events, wrote)
            if wrote.ns == ROOT:
                questions.ask(thread, wrote.id, task_id, writes)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy the checkpoints. The effects stay with the source, so the copy cannot undo them."""
        if events := saving.state_among(self._threads.events(source := str(source_thread_id))):
            ThreadHistory().after_all(events).check_not_cut_off(source, ROOT)
            with self._writing(str(target_thread_id)) as thread:
                saving.save_copy(thread, events)

    # Deleting hides checkpoints and undoes nothing. The log keeps them until it is erased.

    def delete_thread(self, thread_id: str) -> None:
        if self._threads.read(name := str(thread_id), lambda history: bool(history.at)):
            with self._writing(name) as thread:
                saving.clear(thread)
            self._threads.release(name)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        ids = set(map(str, run_ids))

        def pick(history: ThreadHistory) -> Sequence[Point]:
            runs = ((e, history.metadata(e, self.serde).get("run_id")) for e in history.visible())
            return [point for point, run in runs if run and str(run) in ids]

        for name in self._threads.names() if ids else ():
            self._hide(name, pick)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidValue(f"strategy= must be 'keep_latest' or 'delete', not {strategy!r}.")

        def pick(history: ThreadHistory) -> Sequence[Point]:
            visible = history.visible()
            latest = {ns: history.latest(ns) for ns in history.at}
            return [each for each in visible if each is not latest[each.saved.ns]]

        for name in [thread_ids] if isinstance(thread_ids, str) else map(str, thread_ids):
            if strategy == "delete":
                self.delete_thread(name)
            else:
                self._hide(name, pick)

    def _hide(self, name: str, pick: Callable[[ThreadHistory], Sequence[Point]]) -> None:
        if self._threads.read(name, pick):
            with self._writing(name) as thread:
                if picked := [(each.saved.ns, each.saved.id) for each in pick(thread.history)]:
                    thread.log(Hidden(checkpoints=picked))

    # The same, for async graphs.

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with closing(self._begin(config)) as steps:
            for step in steps:
                await (in_thread(step) if callable(step) else asyncio.sleep(step))
        return await in_thread(self.get_tuple, config)

    aget_delta_channel_history = async_form(get_delta_channel_history)
    aput = async_form(put)
    aput_writes = async_form(put_writes)
    acopy_thread = async_form(copy_thread)
    adelete_thread = async_form(delete_thread)
    adelete_for_runs = async_form(delete_for_runs)
    aprune = async_form(prune)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await in_thread(lambda: next(found, None)):
            yield checkpoint


def _ns_of(config: RunnableConfig) -> str:
    return str(config.get("configurable", {}).get("checkpoint_ns", ROOT))


def thread_of(config: RunnableConfig) -> str:
    if (id := config.get("configurable", {}).get("thread_id")) is None:
        raise InvalidValue(
            "The ledger needs a thread to log to. Compile the graph with checkpointer=saver, and "
            "invoke it with {'configurable': {'thread_id': ...}}."
        )
    return str(id)
