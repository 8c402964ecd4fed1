"""Backtracking the run when the graph travels in time.

LangGraph has no hook for time travel. It shows only as work that goes on from a checkpoint other
than the last: a new checkpoint with an older parent, or a tool call under an older checkpoint.
An invocation that another has overtaken looks the same, but must undo nothing. The difference is
that in time travel the checkpoint was already old when it was read.

A checkpoint on a dropped branch may count on effects that were undone when the branch was left.
They are made again only if the model asks for that, or the application does through `saver.run`.
"""

import logging
import threading
from collections.abc import Callable

from cachetools import LRUCache

from ledger import Effect, Report, RunBusy
from ledger.adapters.langgraph import pauses
from ledger.adapters.langgraph.events import Rewinding, Rewound
from ledger.adapters.langgraph.history import ROOT, Point, ThreadHistory
from ledger.adapters.langgraph.ids import CallId
from ledger.adapters.langgraph.offload import on_callers_loop
from ledger.adapters.langgraph.threads import Thread
from ledger.log.lifecycle import MAY_BE_TAKEN_BACK

REASON = "The application took this conversation back to an earlier step."

logger = logging.getLogger("ledger")


class RecentReads:
    """A bounded set of what each thread has read. Only invocations in progress consult it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys = LRUCache[tuple[str, str], bool](10_000)

    def add(self, thread: str, key: str) -> None:
        with self._lock:
            self._keys[thread, key] = True

    def has(self, thread: str, key: str) -> bool:
        return (thread, key) in self._keys

    def take(self, thread: str, key: str) -> bool:
        with self._lock:
            return self._keys.pop((thread, key), False)


def plan(
    thread: Thread, root: Point, point: Point, was_read_when_old: Callable[[str], bool]
) -> Rewinding | None:
    """The backtrack that must come before work goes on from `point`, under the graph's `root`."""
    history, ns = thread.history, point.saved.ns
    target, within = max(root.head, point.head), ROOT
    if history.at[ROOT] == root.saved.id:
        if history.at[ns] == point.saved.id or not was_read_when_old(point.saved.id):
            return None  # Parallel calls of one subgraph may share a namespace.
        within = ns
    elif not any([was_read_when_old(root.saved.id), was_read_when_old(point.saved.id)]):
        raise RunBusy(
            f"Thread {thread.name!r} has moved on from checkpoint {root.saved.id} since this "
            "invocation read it. Update a thread only between invocations, and do not go back to "
            "a stream after invoking its thread again."
        )
    thread.run.backtrack(target, reason=REASON, dry_run=True)  # A barrier refuses before any write.
    at = {ROOT: root.saved.id, ns: point.saved.id}
    return Rewinding(
        cause="", left=thread.run.head, target=target, reason=REASON, within=within, at=at
    )


def finish(thread: Thread, *, redo: bool = False) -> None:
    """Make the backtrack that is due, if any. Once it has begun, recovery sees to its undos.

    A wish to `redo` is not logged, so after a kill the model is only told what is missing.
    """
    run, due = thread.run, thread.history.rewinding
    if due is None or not thread.history.is_rewinding:
        return
    if run.head == due.left:
        keep = [e for e in _live(thread) if not _is_within(thread.history, e, due.within)]
        report = on_callers_loop(
            run.backtrack, run.abacktrack, due.target, reason=due.reason, keep=keep, redo=redo
        )
        _warn_of(thread, report)
    pauses.clear_flags(thread.ledger, run)
    for pending in (thread.answered, thread.told):
        for id in list(pending):
            if (point := thread.history.find(id)) and point.is_within(due.within):
                del pending[id]
    thread.log(Rewound(head=run.head))


def _warn_of(thread: Thread, report: Report) -> None:
    """The graph's caller gets no report."""
    if missing := ", ".join(f"{each.id} ({each.tool})" for each in report.missing):
        said = "Thread %r went back to a branch that counts on effects that were taken back: %s"
        logger.warning(said, thread.name, missing)


def made_since(thread: Thread, offset: int, ns: str) -> list[Effect]:
    """The effects of a namespace and its subgraphs, from there on, that still count."""
    if thread.run.head <= offset:  # A call would have moved it.
        return []
    return [e for e in _live(thread) if e.offset > offset and _is_within(thread.history, e, ns)]


def _live(thread: Thread) -> list[Effect]:
    return [e for e in thread.run.effects if not (e.abandoned or e.status in MAY_BE_TAKEN_BACK)]


def _is_within(history: ThreadHistory, effect: Effect, ns: str) -> bool:
    point = history.find(CallId.parse(effect.call_id).step)
    return point.is_within(ns) if point else ns == ROOT
