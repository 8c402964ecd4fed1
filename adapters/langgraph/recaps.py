"""Detecting that the model can no longer see some of its own calls.

LangGraph has no hook for compaction. A summary, a `RemoveMessage`, a trimmed request and an erasure
all show in the same way: an effect stands, and the messages hold neither its call nor a recap.
"""

import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from ledger.adapters.langgraph import ids, notices
from ledger.adapters.langgraph.history import ROOT
from ledger.adapters.langgraph.ids import CallId
from ledger.adapters.langgraph.place import Place


def due(place: Place, messages: Sequence[AnyMessage]) -> str | None:
    """If a recap is due, the id of the last effect that it will cover."""
    thread, ns = place.thread, place.point.saved.ns
    if not (place.own and thread.made):
        return None
    made = list(thread.made)
    covered = {notices.recapped(each) for each in messages}
    first = max((index for index, id in enumerate(made, 1) if id in covered), default=0)
    in_sight = _calls_in(messages, need_results=thread.history.has_gaps)

    missing: dict[str, str] = {}
    for effect in made[first:]:
        logged, tool = thread.made[effect]
        id = CallId.parse(logged)
        is_missing = (id.reply or not id.maker) and (id.reply or tool, id.asked) not in in_sight
        if is_missing and (point := thread.history.find(id.step)):
            missing[effect] = point.saved.ns
    mine = {effect for effect, its in missing.items() if its == ns}
    earlier = {effect for effect, its in missing.items() if _node(its) == _node(ns)} - mine
    if earlier and _shares_messages(place, messages):
        mine |= earlier
    effects = thread.run.effects if mine else []
    stands = any(e.id in mine and not (e.abandoned or e.status.is_void) for e in effects)
    return made[-1] if stands else None


def _calls_in(messages: Sequence[AnyMessage], *, need_results: bool) -> set[tuple[str, str]]:
    """Each call as (reply, id), and as (tool, id) too, since format 1 does not name the reply."""
    found: set[tuple[str, str]] = set()
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage) and message.tool_calls:
            reply = ids.of_reply(message)
            for call in message.tool_calls:
                if (id := call["id"] or "") in answered or not need_results:
                    found |= {(reply, id), (call["name"], id)}
            answered.clear()
    return found


def _node(ns: str) -> str:
    """A namespace without its task ids, which are new each time that a subgraph runs."""
    return re.sub(r":[^|]*", "", ns)


def _shares_messages(place: Place, messages: Sequence[AnyMessage]) -> bool:
    """Whether a subgraph carries on the graph's conversation, and has not been given a new one."""
    history = place.thread.history
    root = history.point(ROOT, place.point.root)
    theirs = history.values.load(root.saved.channels.get("messages"), place.serde) if root else None
    ours = {each.id for each in messages if each.id}
    return isinstance(theirs, list) and any(getattr(each, "id", None) in ours for each in theirs)
