"""What saving a checkpoint, copying and deleting do to a thread, which the caller has locked."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger import InvalidValue, Status, TypedEvent
from ledger.adapters.langgraph import events as e
from ledger.adapters.langgraph import notices, travel
from ledger.adapters.langgraph.history import ROOT, Point, ThreadHistory
from ledger.adapters.langgraph.internals import CONFIG_KEY_CHECKPOINT_MAP
from ledger.adapters.langgraph.threads import Thread
from ledger.adapters.langgraph.values import ValueBatch


def save(
    thread: Thread,
    where: Mapping[str, Any],
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    changed: ChannelVersions,
    serde: SerializerProtocol,
    was_read_when_old: Callable[[str], bool],
) -> None:
    """Log a checkpoint, and backtrack if it does not follow the last."""
    history, run, id = thread.history, thread.run, checkpoint["id"]
    ns, source = where.get("checkpoint_ns", ROOT), metadata.get("source")
    parent = history.point(ns, where.get("checkpoint_id"))
    original = _original(history, ns, parent, checkpoint, metadata, serde)
    before = original or parent

    rewinding = None
    if before and not history.point(ns, id) and (start := _start(history, before, where, metadata)):
        root, point = start
        due = travel.plan(thread, root, point, lambda at: was_read_when_old(at) or source == "fork")
        # A subgraph that follows its graph back finds its effects settled already.
        if due and (due.within == ROOT or travel.made_since(thread, point.head, due.within)):
            rewinding = due.model_copy(update={"cause": id, "at": {ROOT: root.saved.id, ns: id}})
        elif source != "loop" and history.at[ns] == before.saved.id:
            # LangGraph drops the work that it had under way, and with it these outcomes.
            for effect in travel.made_since(thread, point.head, ns):
                run.hand_over(effect, lost=True)

    heard = before.saved.heard if before else len(notices.read(run))
    told = thread.told.pop(before.saved.id, heard) if before else heard
    batch = ValueBatch(history.values, serde)
    channels = _store_channels(batch, parent, checkpoint, changed)
    rest = {key: each for key, each in checkpoint.items() if key not in ("id", "channel_values")}
    own, labels = _split(metadata)
    saved = e.Saved(
        ns=ns,
        id=id,
        parent=where.get("checkpoint_id"),
        copies=original.saved.id if original else None,
        head=run.head,
        heard=told if source == "loop" else heard,
        channels=channels,
        rest=_as_json(rest, "A checkpoint's versions"),
        metadata=own,
        labels=batch.store(labels or None, parent.saved.labels if parent else None),
        numbers=batch.count,
    )
    thread.log(*batch.events, saved, *filter(None, [rewinding]))
    travel.finish(thread)
    if before and (answered := thread.answered.pop(before.saved.id, None)) and source == "loop":
        for effect in answered:
            # If its status has changed since, handing it over would suppress the notice of that.
            now = effect if effect.status == Status.APPLIED else thread.ledger.effect(effect.id)
            if now.status == effect.status:
                run.hand_over(effect)


def _start(
    history: ThreadHistory, before: Point, where: Mapping[str, Any], metadata: Mapping[str, Any]
) -> tuple[Point, Point] | None:
    """The graph's checkpoint from which the work goes on, and the innermost one."""
    if before.saved.ns != ROOT:
        # If the graph's own checkpoint is not saved yet, saving it will make any backtrack.
        root = history.point(ROOT, (metadata.get("parents") or {}).get(ROOT))
        return (root, before) if root else None
    # A fork restarts each subgraph, unless that has a lasting namespace: one with no task's id.
    named: dict[str, str] = where.get(CONFIG_KEY_CHECKPOINT_MAP) or {}
    if metadata.get("source") == "fork" and named.get(ROOT) == before.saved.id:
        inner = (history.point(ns, id) for ns, id in named.items() if ":" not in ns)
        return before, max(filter(None, inner), key=lambda each: len(each.saved.ns))
    return before, before


def _original(
    history: ThreadHistory,
    ns: str,
    parent: Point | None,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    serde: SerializerProtocol,
) -> Point | None:
    """What `update_state(as_node="__copy__")` has copied. It is a sibling, one step earlier."""
    if metadata.get("source") != "fork":
        return None
    alike = [
        each
        for each in reversed(history.visible(ns))
        if each.saved.parent == (parent and parent.saved.id)
        and each.saved.metadata.get("step") == metadata.get("step", 0) - 1
        and each.saved.rest.get("channel_versions") == checkpoint["channel_versions"]
    ]
    values = checkpoint["channel_values"]
    equal = (each for each in alike if history.channels(each, serde) == values)
    return next(equal, alike[0]) if len(alike) > 1 else next(iter(alike), None)


def _store_channels(
    batch: ValueBatch, parent: Point | None, checkpoint: Checkpoint, changed: ChannelVersions
) -> dict[str, e.Ref]:
    had = parent.saved.channels if parent else {}
    old = parent.saved.rest.get("channel_versions", {}) if parent else {}
    new = checkpoint["channel_versions"]
    same = {name for name in had.keys() & new.keys() - changed.keys() if old.get(name) == new[name]}
    return {
        name: had[name] if name in same else batch.store(value, had.get(name))
        for name, value in checkpoint["channel_values"].items()
    }


def _split(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """LangGraph's own metadata that is JSON data, and the rest, which the serialiser gets."""
    own: dict[str, Any] = {}
    for key in CheckpointMetadata.__annotations__:
        with suppress(KeyError, InvalidValue):
            own |= _as_json({key: metadata[key]}, key)
    return own, {key: each for key, each in metadata.items() if key not in own}


def _as_json(data: Mapping[str, Any], what: str) -> dict[str, Any]:
    try:
        loaded: dict[str, Any] = json.loads(json.dumps(data))
    except (TypeError, ValueError) as error:
        raise InvalidValue(f"{what} must be JSON data. {error}.") from None
    return loaded


def clear(thread: Thread) -> None:
    """Delete a thread. Nothing is undone, but staged effects are discarded so none is sent."""
    run = thread.run
    for effect in run.effects:
        if effect.status == Status.STAGED:
            run.hand_over(run.undo(effect, reason="Its thread was deleted."))
    thread.log(e.Cleared())
    run.set_question(None)
    thread.answered.clear()
    thread.told.clear()


def state_among(events: Iterable[TypedEvent]) -> list[TypedEvent]:
    """The events that a copy of a thread takes: its state, and not its effects."""
    state: list[TypedEvent] = []
    for event in events:
        kind = event.of if isinstance(event, e.Gap) else type(event)
        if kind is e.Cleared:
            state.clear()
        elif kind in e.STATE_EVENTS:
            state.append(event)
    return state


def save_copy(thread: Thread, events: Sequence[TypedEvent]) -> None:
    if thread.history.visible():
        raise InvalidValue(
            f"Thread {thread.name!r} has checkpoints already. Delete it, or copy to another."
        )
    here = {"head": thread.run.head, "heard": len(notices.read(thread.run))}
    moved = (each.model_copy(update=here) if isinstance(each, e.Saved) else each for each in events)
    thread.log(e.Cleared(), *(each for each in moved if not isinstance(each, e.Gap)))
