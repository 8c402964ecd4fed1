"""The fold over a thread's events: its checkpoints, and where the run stands among them."""

import threading
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger import TypedEvent
from ledger.adapters.langgraph import events as e
from ledger.adapters.langgraph.values import ERASED, Values

ROOT = ""
"""The namespace of the graph itself. Each subgraph has another."""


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
        return self.saved.id if self.saved.ns == ROOT else self._parents.get(ROOT)

    def is_within(self, ns: str) -> bool:
        return ns in (ROOT, self.saved.ns) or ns in self._parents

    @property
    def _parents(self) -> dict[str, str]:
        return self.saved.metadata.get("parents") or {}


class History:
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
        self.returned: dict[str, e.Returned] = {}
        self.marks: dict[tuple[str, str], list[e.Marked]] = {}
        self.rewinding: e.Rewinding | None = None
        self.is_rewinding = False

    def after(self, event: TypedEvent) -> "History":
        match event:
            case e.Value() | e.Items():
                self.values.add(event)
            case e.Saved():
                self._add(event)
            case e.Wrote():
                writes = self.writes.setdefault((event.ns, event.id), {})
                for index, channel, ref in event.writes:
                    if index < 0 or (event.task, index) not in writes:
                        writes[event.task, index] = event.path, channel, ref
            case e.Returned():
                self.returned[event.key] = event
            case e.Marked():
                self.marks.setdefault((event.scope, event.label), []).append(event)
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
            case e.Cleared():
                return History()
        if isinstance(event, e.Referring):
            self.values.count = max(self.values.count, event.numbers)
        return self

    def _add(self, saved: e.Saved) -> None:
        source, before = (
            saved.metadata.get("source"),
            self.point(saved.ns, saved.copies or saved.parent),
        )
        step = before.step if before and source in ("fork", "update") else saved.id
        task = before.task if before and source in ("fork", "loop") else saved.id
        point = self.by_id[saved.id] = Point(saved, saved.head, step, task)
        self.points.setdefault(saved.ns, {})[saved.id] = point
        self.at[saved.ns] = saved.id

    def point(self, ns: str, id: str | None) -> Point | None:
        """A checkpoint, even if it is hidden."""
        return self.points.get(ns, {}).get(id or "")

    def visible(self, ns: str | None = None) -> list[Point]:
        spaces = self.points.values() if ns is None else [self.points.get(ns, {})]
        return [point for space in spaces for point in space.values() if not point.hidden]

    def latest(self, ns: str) -> Point | None:
        return max(self.visible(ns), key=lambda point: point.saved.id, default=None)

    def is_current(self, point: Point) -> bool:
        return self.at[point.saved.ns] == point.saved.id

    # As LangGraph wants it. Each is a copy, which the graph is free to change.

    def checkpoint(self, thread: str, point: Point, serde: SerializerProtocol) -> CheckpointTuple:
        saved = point.saved
        checkpoint = {
            **deepcopy(saved.rest),
            "id": saved.id,
            "channel_values": self.channels(point, serde),
        }
        return CheckpointTuple(
            config_of(thread, saved.ns, saved.id),
            cast(Checkpoint, checkpoint),
            cast(CheckpointMetadata, deepcopy(saved.metadata)),
            config_of(thread, saved.ns, saved.parent) if saved.parent else None,
            list(self._pending(point, serde)),
        )

    def channels(self, point: Point, serde: SerializerProtocol) -> dict[str, Any]:
        loaded = (
            (name, self.values.load(ref, serde)) for name, ref in point.saved.channels.items()
        )
        return {name: value for name, value in loaded if value is not ERASED}

    def deltas(
        self, point: Point | None, channel: str, serde: SerializerProtocol
    ) -> DeltaChannelHistory:
        """What a `DeltaChannel` is rebuilt from. Hidden ancestors count, so pruning is safe."""
        found = DeltaChannelHistory(writes=[])
        while point and (point := self.point(point.saved.ns, point.saved.parent)):
            found["writes"][:0] = self._pending(point, serde, channel)
            if channel in point.saved.channels:
                if (seed := self.values.load(point.saved.channels[channel], serde)) is not ERASED:
                    found["seed"] = seed
                break
        return found

    def _pending(
        self, point: Point, serde: SerializerProtocol, only: str | None = None
    ) -> Iterator[PendingWrite]:
        writes = self.writes.get((point.saved.ns, point.saved.id), {})
        for task, index in sorted(writes, key=lambda key: writes_sort_key(writes[key][0], *key)):
            _, channel, ref = writes[task, index]
            if only in (None, channel) and (value := self.values.load(ref, serde)) is not ERASED:
                yield task, channel, value


def config_of(thread: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": id}}
