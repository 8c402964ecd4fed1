"""The fold over a thread's events: its checkpoints, and where the run stands among them.

A turn needs only the latest checkpoint, so the fold may start from a summary with little else.
Whatever asks for more makes it fold the whole log first, so no caller can tell.
"""

import json
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple, cast

import ormsgpack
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
from ledger.adapters.langgraph.serialising import Loaded, Serialiser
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


class _LeftOut(NamedTuple):
    """What a summary lacks.

    Attributes:
        newest: The greatest id of a checkpoint that it lacks.
        namespaces: Those whose latest checkpoint it may lack.
        since: The events that have been folded in after it.
    """

    newest: str
    namespaces: set[str]
    read: Callable[[], Iterable[TypedEvent]]
    since: list[TypedEvent]


class ThreadHistory:
    def __init__(self, loaded: Loaded | None = None) -> None:
        self.lock = threading.RLock()
        """Keeps readers from a batch that is half folded in. It is never held across a write, so
        a blocking read on an event loop cannot wait for an undo that needs that loop."""
        self._loaded = loaded or Loaded()
        # Without a cycle, a closed thread's memory is freed at once.
        fold_all = partial(ThreadHistory._fold_all, weakref.proxy(self))
        self.values = Values(Serialiser(self._loaded), fold_all)
        self.at: dict[str, str] = {}
        """The checkpoint from which each namespace can go on without a backtrack."""
        self.rewinding: e.Rewinding | None = None
        self.is_rewinding = False
        self.cut_off: set[str] = set()
        """The namespaces whose last step may be among what was erased."""
        self.has_gaps = False
        self._points: dict[str, dict[str, Point]] = {}
        self._by_id: dict[str, Point] = {}
        self._writes: dict[tuple[str, str], dict[tuple[str, int], tuple[str, str, e.Ref]]] = {}
        self._message_ids: dict[int, str] = {}
        self._returned: dict[str, e.ToolReturned] = {}
        self._model_checkpoints: dict[str, dict[str, list[e.ModelCheckpoint]]] = {}
        self._left_out: _LeftOut | None = None

    # Summaries.

    def summary(self) -> bytes:
        """What the next turn needs: where the graph and each lasting subgraph stand."""
        lasting = [ns for ns in self.at if ":" not in ns]
        ends = [e for ns in lasting for e in (self.latest(ns), self.point(ns, self.at[ns])) if e]
        ids = {id for each in ends for id in (each.saved.id, each.step, each.task) if self.find(id)}
        every = [each for space in self._points.values() for each in space.values()]
        points = [each for each in every if each.saved.id in ids]
        points.sort(key=lambda each: (each is self._by_id[each.saved.id], each.saved.id))
        writes = [
            (*key, *task, *write)
            for key in sorted(key for key in self._writes if key[1] in ids)
            for task, write in self._writes[key].items()
        ]
        marks = [
            each
            for scope in sorted(scope for scope in self._model_checkpoints if _id_in(scope) in ids)
            for named in self._model_checkpoints[scope].values()
            for each in named
        ]
        refs = [ref for p in points for ref in (*p.saved.channels.values(), p.saved.labels)]
        refs += [*(write[-1] for write in writes), *(each.messages for each in marks)]
        known = {
            *self._by_id,
            *(id for _, id in self._writes),
            *map(_id_in, self._model_checkpoints),
        }
        newest = self._left_out.newest if self._left_out else ""
        summary = {
            "newest": max([newest, *known - ids]),
            "lasting": lasting,
            "at": self.at,
            "rewinding": self.rewinding and self.rewinding.model_dump(),
            "is_rewinding": self.is_rewinding,
            "cut_off": sorted(self.cut_off),
            "has_gaps": self.has_gaps,
            "points": [(p.saved.model_dump(), p.head, p.step, p.task, p.hidden) for p in points],
            "writes": writes,
            "marks": [each.model_dump() for each in marks],
        }
        # JSON, since msgpack lacks the lone surrogates and large numbers that the log can hold.
        return ormsgpack.packb([json.dumps(summary), self.values.summary(refs)])

    def restore(self, data: bytes, earlier: Callable[[], Iterable[TypedEvent]]) -> None:
        """Start from a summary. `earlier` reads the events that it sums up."""
        text, values = ormsgpack.unpackb(data)
        summary = json.loads(text)
        self.values.restore(values)
        self.at, self.is_rewinding = summary["at"], summary["is_rewinding"]
        self.rewinding = summary["rewinding"] and e.Rewinding(**summary["rewinding"])
        self.cut_off, self.has_gaps = set(summary["cut_off"]), summary["has_gaps"]
        for saved, *rest in summary["points"]:
            self._put(Point(e.Saved(**saved), *rest))
        for ns, id, task, index, *write in summary["writes"]:
            self._writes.setdefault((ns, id), {})[task, index] = tuple(write)
        self.after_all(e.ModelCheckpoint(**each) for each in summary["marks"])
        lacking = self.at.keys() - summary["lasting"]
        self._left_out = _LeftOut(summary["newest"], lacking, earlier, since=[])

    def _need(self, id: str | None) -> None:
        """Ids grow with time, so a new checkpoint is known not to be among those left out."""
        if id and (left_out := self._left_out) and id <= left_out.newest and id not in self._by_id:
            self._fold_all()

    def _fold_all(self) -> None:
        with self.lock:
            if not (left_out := self._left_out):
                return
            whole = ThreadHistory().after_all(chain(left_out.read(), left_out.since))
            self.values.fill_in(whole.values)
            self._writes, self._message_ids = whole._writes, whole._message_ids
            self._returned, self._model_checkpoints = whole._returned, whole._model_checkpoints
            self._points, self._by_id, self._left_out = whole._points, whole._by_id, None

    # Folding.

    def after_all(self, events: Iterable[TypedEvent]) -> "ThreadHistory":
        return reduce(ThreadHistory._after, events, self)

    def _after(self, event: TypedEvent) -> "ThreadHistory":
        match event:
            case e.Value() | e.Items():
                self.values.add(event)
            case e.Saved():
                self._add(event)
            case e.Wrote():
                self._need(event.id)
                self._message_ids.update(event.messages)
                writes = self._writes.setdefault((event.ns, event.id), {})
                for index, channel, ref in event.writes:
                    if index < 0 or (event.task, index) not in writes:
                        writes[event.task, index] = event.path, channel, ref
            case e.ToolReturned():
                self._returned[event.key] = event
            case e.ModelCheckpoint():
                self._need(_id_in(event.scope))
                labels = self._model_checkpoints.setdefault(event.scope, {})
                labels.setdefault(event.label, []).append(event)
            case e.Rewinding():
                self.rewinding, self.is_rewinding = event, True
                self.at |= event.at
            case e.Rewound():
                self.is_rewinding = False
                if self.rewinding and (point := self.find(self.rewinding.cause)):
                    point.head = event.head
            case e.Hidden():
                self._fold_all()  # An older one may now be the latest.
                for ns, id in event.checkpoints:
                    if point := self.point(ns, id):
                        point.hidden = True
            case e.Cleared() | e.Gap(of=e.Cleared):
                return ThreadHistory(self._loaded)
            case e.Gap():
                self._lose(event.of)
        if isinstance(event, e.Referring):
            self.values.count = max(self.values.count, event.numbers)
        if self._left_out:
            self._left_out.since.append(event)
        return self

    def _lose(self, kind: type[TypedEvent]) -> None:
        """Whatever the erased event replaced must not come back in its place."""
        self._fold_all()
        self.has_gaps = True
        if kind in (e.Saved, e.Wrote, e.Hidden):
            self.cut_off.update(self._points)
            self.at = dict.fromkeys(self.at, "")  # Going on from any of them is a backtrack.
        elif kind is e.ModelCheckpoint:
            self._model_checkpoints.clear()
        elif kind in (e.Rewinding, e.Rewound):
            self.rewinding, self.is_rewinding = None, False

    def _add(self, saved: e.Saved) -> None:
        self._need(saved.id)
        source = saved.metadata.get("source")
        before = self.point(saved.ns, saved.copies or saved.parent)
        step = saved.id
        if source in ("fork", "update"):
            step = before.step if before else saved.copies or saved.parent or step
        task = before.task if before and source in ("fork", "loop") else saved.id
        self._put(Point(saved, saved.head, step, task))
        self.at[saved.ns] = saved.id
        self.cut_off.discard(saved.ns)

    def _put(self, point: Point) -> None:
        self._by_id[point.saved.id] = point
        self._points.setdefault(point.saved.ns, {})[point.saved.id] = point

    # Looking things up.

    def point(self, ns: str, id: str | None) -> Point | None:
        """A checkpoint, even if it is hidden."""
        self._need(id)
        return self._points.get(ns, {}).get(id or "")

    def find(self, id: str) -> Point | None:
        """`point`, in whichever namespace."""
        self._need(id)
        return self._by_id.get(id)

    def visible(self, ns: str | None = None) -> list[Point]:
        self._fold_all()
        spaces = self._points.values() if ns is None else [self._points.get(ns, {})]
        return [point for space in spaces for point in space.values() if not point.hidden]

    def latest(self, ns: str) -> Point | None:
        if (left_out := self._left_out) and ns in left_out.namespaces:
            self._fold_all()
        shown = (each for each in self._points.get(ns, {}).values() if not each.hidden)
        return max(shown, key=lambda point: point.saved.id, default=None)

    def returned(self, key: str) -> e.ToolReturned | None:
        if key not in self._returned:
            self._fold_all()
        return self._returned.get(key)

    def model_checkpoints(self, scope: str) -> Mapping[str, list[e.ModelCheckpoint]]:
        """By label."""
        self._need(_id_in(scope))
        return self._model_checkpoints.get(scope, {})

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
                erased = self.values.erased_in(ref)
                replaced.update(filter(None, map(self._message_ids.get, erased)))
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
        writes = self._writes.get((point.saved.ns, point.saved.id), {})
        for task, index in sorted(writes, key=lambda key: writes_sort_key(writes[key][0], *key)):
            _, channel, ref = writes[task, index]
            if only in (None, channel):
                yield task, channel, ref


def _id_in(scope: str) -> str:
    """A scope of the model's labels begins with the id of a checkpoint."""
    return scope.partition("|")[0]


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
