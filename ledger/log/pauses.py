"""Whether a run is a conversation that waits to be taken up again.

A pause is no event. It shows in how the log of each framework ends, so it is read from the stored
JSON, with no framework imported. A conversation that was cut off at the same place looks the same,
and counts too: it is resumed in the same way.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.replay import Replay
from ledger.messages import parts_of

Reread = Callable[[int], Iterable[Entry]]
"""Gives the run's entries from an offset on, with the messages that a lean replay lacks."""

_GRAPH = "ledger.langgraph."
_PROMPTED, _REPLIED = "ledger.conversation.prompted", "ledger.conversation.replied"


def pause_of(replay: Replay, reread: Reread) -> str | None:
    """What the run waits for, in words that follow its name, or None if it is not paused."""
    if replay.profile.abandoned:
        return None
    if _has_question(replay.entries, reread):
        return "waits for a person's answer"
    if _is_interrupted(replay.entries):
        return "waits at an interrupt, or has steps left to run"
    if _has_open_calls(replay, reread):
        return "has calls that wait for an approval or a result"
    return None


def _data(entry: Entry) -> Any:
    return json.loads(entry.content or "{}")


# The agent loop.


def _has_question(entries: Sequence[Entry], reread: Reread) -> bool:
    steps = []
    for entry in reversed(entries):
        if entry.kind == c.Backtracked.kind:
            return False
        if entry.kind == "ledger.agent.step":
            steps.append(_data(entry))
        elif entry.kind == "ledger.agent.replied":
            reply = _data(entry)
            is_over = any(each.get("trace", {}).get("ends") for each in steps)
            if is_over or len(steps) >= max(len(reply.get("ids", ())), 1):
                return False
            message = _data(next(iter(reread(entry.parent or 0))))
            calls = [part.tool for part in parts_of(message) if part.tool is not None]
            if not calls:  # A person is asked what to do about a model that refuses.
                return bool(reply.get("stop") == "refused")
            asked = calls.count("ask_human")
            return asked > sum(each.get("tool") == "ask_human" for each in steps)
    return False


# LangGraph.


def _is_interrupted(entries: Sequence[Entry]) -> bool:
    """A subgraph's interrupt is its graph's too, so only the graph's own namespace is looked at."""
    hidden: set[str] = set()
    interrupted: set[str] = set()
    latest: dict[str, Any] | None = None
    for entry in reversed(entries):
        kind = entry.kind.removeprefix(_GRAPH) if entry.kind.startswith(_GRAPH) else None
        if kind == "cleared":
            break
        if kind == "hidden":
            hidden.update(id for _, id in _data(entry).get("checkpoints", ()))
        elif kind == "wrote":  # It may be logged before its checkpoint.
            wrote = _data(entry)
            if any(channel == "__interrupt__" for _, channel, _ in wrote.get("writes", ())):
                interrupted.add(wrote["id"])
        elif kind == "saved" and latest is None:
            saved = _data(entry)
            if saved.get("ns") == "" and saved["id"] not in hidden:
                latest = saved
    return latest is not None and (latest["id"] in interrupted or _has_tasks(latest))


def _has_tasks(saved: dict[str, Any]) -> bool:
    """`interrupt_before` and `interrupt_after` leave only the next step's triggers."""
    channels, updated = saved["channels"], saved["rest"].get("updated_channels") or ()
    return (
        channels.get("__pregel_tasks") not in (None, [])
        or any(name.startswith("branch:to:") for name in channels)
        or any(name.startswith("join:") for name in updated)
    )


# pydantic-ai and OpenAI Agents.


def _has_open_calls(replay: Replay, reread: Reread) -> bool:
    if not any(each.kind in (_PROMPTED, _REPLIED) for each in replay.entries):
        return False
    path = replay.tree.only_on(replay.head, 0)
    start = max((each.offset for each in path if each.kind in (_PROMPTED, _REPLIED)), default=0)
    offsets = {each.offset for each in path}
    waiting: set[str] = set()
    made, log = 0, cache(lambda: replay.message_log._replace(entries=list(reread(0))))
    for entry in (each for each in reread(start) if each.offset in offsets):
        if entry.kind == _REPLIED:
            waiting = {id for id, _ in _data(entry).get("calls", ())}
        elif entry.kind in (c.Called.kind, c.Answered.kind):
            made += 1
        elif entry.kind == c.APPENDED and entry.content is None:
            if made >= len(waiting):  # What was erased came after every call, as results do.
                waiting = set()
        elif entry.kind == c.APPENDED:
            waiting = _waiting_after(waiting, _data(entry))
        elif entry.kind == c.Rewritten.kind:
            waiting = set()
            for each in log().context_after(entry):
                waiting = _waiting_after(waiting, json.loads(each.text))
    return bool(waiting)


def _waiting_after(waiting: set[str], message: Any) -> set[str]:
    parts = list(parts_of(message))
    asked = {part.asks for part in parts if isinstance(part.asks, str)}
    if not asked and any(part.role == "assistant" for part in parts):
        return set()  # A reply without calls shows that the model went on, as it does after a kill.
    return (waiting | asked) - {part.answers for part in parts if isinstance(part.answers, str)}
