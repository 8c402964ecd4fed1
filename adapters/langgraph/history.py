"""The fold over a thread's events: its checkpoints, and where the run stands among them."""

import threading
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger import NotAllowed, TypedEvent
from ledger.adapters.langgraph import events as e
from ledger.adapters.langgraph.internals import NO_WRITES, RESUME, TASKS
from ledger.adapters.langgraph.values import ERASED, Values, message_id

ROOT = ""
"""The namespace of the graph itself. Each subgraph has another."""

_BY_POSITION = (RESUME, TASKS)
"""LangGraph finds the items of these channels by index, so an erased one leaves a None."""


@dataclass
class Point:
    """A checkpoint.

    Attributes:
        step: The checkpoint that first had these tasks to do. A fork or an update has a new id
            for the same work, and a call made under one must be known under the other.
        task: The latest input or update, from which an agent's present task dates.
    """

    saved: e.Saved
    head: int
    step: str
    task: str
    hidden: bool = False

    @property
    def root(self) -> str | None:
        """The graph's own checkpoint: this one, or the one under which its subgraph ran."""
        return self.saved.id if self.saved.ns == ROOT else self.parents.get(ROOT)

    def is_within(self, ns: str) -> bool:
        return ns in (ROOT, self.saved.ns) or ns in self.parents

    @property
    def parents(self) -> dict[str, str]:
        return self.saved.metadata.get("parents") or {}


class ThreadHistory:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Keeps readers from a batch that is half folded in. It is never held across I/O, so a
        blocking read on an event loop cannot wait for an undo that needs that loop."""
        self.values = Values()
        self.points: dict[str, dict[str, Point]] = {}
        self.by_id: dict[str, Point] = {}
        self.at: dict[str, str] = {}
        """The checkpoint from which each namespace can go on without a backtrack."""
        self.writes: dict[tuple[str, str], dict[tuple[str, int], tuple[str, str, e.Ref]]] = {}
        self.message_ids: dict[int, str] = {}
        self.returned: dict[str, e.ToolReturned] = {}
        self.model_checkpoints: dict[tuple[str, str], list[e.ModelCheckpoint]] = {}
        self.rewinding: e.Rewinding | None = None
        self.is_rewinding = False
        self.cut_off: set[str] = set()
        """The namespaces whose last step may be among what was erased."""
        self.has_gaps = False

    def after_all(self, events: Iterable[TypedEvent]) -> "ThreadHistory":
        return reduce(ThreadHistory._after, events, self)

    def _after(self, event: TypedEvent) -> "ThreadHistory":
        match event:
            case e.Value() | e.Items():
                self.values.add(event)
            case e.Saved():
                self._add(event)
            case e.Wrote():
                self.message_ids.update(event.messages)
                writes = self.writes.setdefault((event.ns, event.id), {})
                for index, channel, ref in event.writes:
                    if index < 0 or (event.task, index) not in writes:
                        writes[event.task, index] = event.path, channel, ref
            case e.ToolReturned():
                self.returned[event.key] = event
            case e.ModelCheckpoint():
                self.model_checkpoints.setdefault((event.scope, event.label), []).append(event)
            case e.Rewinding():
                self.rewinding, self.is_rewinding = event, True
                self.at |= event.at
            case e.Rewound():
                self.is_rewinding = False
                if self.rewinding and (point := self.by_id.get(self.rewinding.cause)):
                    point.head = event.head
            case e.Hidden():
                for ns, id in event.checkpoints:
                    if point := self.point(ns, id):
                        point.hidden = True
            case e.Cleared() | e.Gap(of=e.Cleared):
                return ThreadHistory()
            case e.Gap():
                self._lose(event.of)
        if isinstance(event, e.Referring):
            self.values.count = max(self.values.count, event.numbers)
        return self

    def _lose(self, kind: type[TypedEvent]) -> None:
        """Whatever the erased event replaced must not come back in its place."""
        self.has_gaps = True
        if kind in (e.Saved, e.Wrote, e.Hidden):
            self.cut_off.update(self.points)
            self.at = dict.fromkeys(self.at, "")  # Going on from any of them is a backtrack.
        elif kind is e.ModelCheckpoint:
            self.model_checkpoints.clear()
        elif kind in (e.Rewinding, e.Rewound):
            self.rewinding, self.is_rewinding = None, False

    def _add(self, saved: e.Saved) -> None:
        source = saved.metadata.get("source")
        before = self.point(saved.ns, saved.copies or saved.parent)
        step = saved.id
        if source in ("fork", "update"):
            step = before.step if before else saved.copies or saved.parent or step
        task = before.task if before and source in ("fork", "loop") else saved.id
        point = self.by_id[saved.id] = Point(saved, saved.head, step, task)
        self.points.setdefault(saved.ns, {})[saved.id] = point
        self.at[saved.ns] = saved.id
        self.cut_off.discard(saved.ns)

    def point(self, ns: str, id: str | None) -> Point | None:
        """A checkpoint, even if it is hidden."""
        return self.points.get(ns, {}).get(id or "")

    def visible(self, ns: str | None = None) -> list[Point]:
        spaces = self.points.values() if ns is None else [self.points.get(ns, {})]
        return [point for space in spaces for point in space.values() if not point.hidden]

    def latest(self, ns: str) -> Point | None:
        return max(self.visible(ns), key=lambda point: point.saved.id, default=None)

    def check_not_cut_off(self, thread: str, ns: str) -> None:
        if ns in self.cut_off and self.latest(ns):
            raise NotAllowed(
                f"The last step of thread {thread!r} was erased, so going on would repeat older "
                "work. Go back to a checkpoint from get_state_history(), which is a backtrack, or "
                "start afresh with delete_thread()."
            )

    def is_current(self, point: Point) -> bool:
        return self.at[point.saved.ns] == point.saved.id

    # These give copies in LangGraph's own types, which the graph is free to change.

    def checkpoint(self, thread: str, point: Point, serde: SerializerProtocol) -> CheckpointTuple:
        saved = point.saved
        channels, pending = self.channels(point, serde), []
        for task, channel, ref in self._written(point):
            if (value := self._load(channel, ref, serde)) is not ERASED:
                pending.append((task, channel, value))
            elif channel not in WRITES_IDX_MAP:  # Those say that a task has not finished.
                pending.append((task, NO_WRITES, None))  # So the task is not run again.
                if not _accumulates(channel, channels.get(channel)):
                    channels.pop(channel, None)
        checkpoint = {**deepcopy(saved.rest), "id": saved.id, "channel_values": channels}
        return CheckpointTuple(
            config_of(thread, saved.ns, saved.id),
            cast(Checkpoint, checkpoint),
            cast(CheckpointMetadata, self.metadata(point, serde)),
            config_of(thread, saved.ns, saved.parent) if saved.parent else None,
            pending,
        )

    def metadata(self, point: Point, serde: SerializerProtocol) -> dict[str, Any]:
        labels = self.values.load(point.saved.labels, serde)
        return deepcopy(point.saved.metadata) | (labels if isinstance(labels, dict) else {})

    def _load(self, channel: str, ref: e.Ref, serde: SerializerProtocol) -> Any:
        return self.values.load(ref, serde, keep_places=channel in _BY_POSITION)

    def channels(self, point: Point, serde: SerializerProtocol) -> dict[str, Any]:
        loaded = {name: self._load(name, ref, serde) for name, ref in point.saved.channels.items()}
        return {name: value for name, value in loaded.items() if value is not ERASED}

    def deltas(
        self, point: Point | None, channel: str, serde: SerializerProtocol
    ) -> DeltaChannelHistory:
        """What a `DeltaChannel` is rebuilt from. Hidden ancestors count, so pruning is safe."""
        found, writes = DeltaChannelHistory(writes=[]), list[PendingWrite]()
        replaced: set[str | None] = set()
        """The ids of messages whose later edit was erased. The walk goes backwards."""
        while point and (point := self.point(point.saved.ns, point.saved.parent)):
            for task, _, ref in reversed(list(self._written(point, channel))):
                writes.append((task, channel, _without(replaced, self._load(channel, ref, serde))))
                replaced.update(filter(None, map(self.message_ids.get, self.values.erased_in(ref))))
            if channel in point.saved.channels:
                if (seed := self.values.load(point.saved.channels[channel], serde)) is not ERASED:
                    found["seed"] = _without(replaced, seed)
                break
        for write in reversed(writes):
            older = found["writes"][-1][2] if found["writes"] else found.get("seed")
            if write[2] is not ERASED:
                found["writes"].append(write)
            elif not _accumulates(channel, getattr(older, "value", older)):  # A seed is wrapped.
                found = DeltaChannelHistory(writes=[])
        return found

    def _written(self, point: Point, only: str | None = None) -> Iterator[tuple[str, str, e.Ref]]:
        writes = self.writes.get((point.saved.ns, point.saved.id), {})
        for task, index in sorted(writes, key=lambda key: writes_sort_key(writes[key][0], *key)):
            _, channel, ref = writes[task, index]
            if only in (None, channel):
                yield task, channel, ref


def _without(ids: set[str | None], value: Any) -> Any:
    """A write, or a seed in its wrapping, less the messages with these ids."""
    if not ids:
        return value
    if isinstance(value, list):
        return [each for each in value if message_id(each) not in ids]
    if hasattr(value, "_replace") and hasattr(value, "value"):
        return value._replace(value=_without(ids, value.value))
    return ERASED if message_id(value) in ids else value


def _accumulates(channel: str, older: Any) -> bool:
    """Whether a write adds to the channel. If not, an erased one takes the older value along.

    A checkpointer is not told a channel's reducer. But a write that replaces a list is a list,
    which loses its erased items and is never erased whole.
    """
    return channel == "messages" or isinstance(older, list | BaseMessage)


def config_of(thread: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": id}}
