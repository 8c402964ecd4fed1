"""pydantic-ai's messages, read from a run's context.

Each message is logged in its usual JSON form. The framework goes on adding to a request after
the point at which it must be logged, so `{"amended": [...]}` replaces the requests since the last
response. A notice becomes a part of the request before it.

Parsing a long history takes a third as long as the framework's whole turn. So a process remembers
what it has parsed, and the next turn goes on from there if the log shows that it still holds.
"""

import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache
from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError, to_json

from ledger import InvalidValue, Ledger, Run
from ledger.adapters.bridge import recent
from ledger.adapters.bridge.gaps import ERASED_RESULT, GAP, with_gaps
from ledger.adapters.pydantic_ai.dumps import Dump, parse

MAX_REMEMBERED_BYTES = 16 * 2**20
"""For each ledger, counted as JSON. The objects take several times as much."""


class _Parsed(NamedTuple):
    """The context up to an event. Its time tells it from another that follows a restore."""

    offset: int
    at: datetime
    dumps: list[Dump]


_REMEMBERED = WeakKeyDictionary[Ledger, LRUCache[int, _Parsed]]()
_LOCK = threading.Lock()


def read(ledger: Ledger, run: Run, *, was_erased: bool) -> tuple[list[Dump], bool]:
    """The branch's messages, and whether the last one was erased."""
    view = run.view
    with _LOCK:
        remembered = _REMEMBERED.setdefault(ledger, LRUCache(MAX_REMEMBERED_BYTES, _size))
        known = remembered.pop(view.id, None)
    if was_erased:
        context = with_gaps(run, run.context(notify=False))
        dumps = _with_results_paired(_after([], context, run.name))
        return dumps, bool(context) and context[-1] is GAP

    news = recent.context_after(run, known.offset) if known else None
    if known and news is not None and view.event(known.offset).at == known.at:
        # Callers and hooks have had these objects, and may have edited them.
        dumps = [e if e.is_current() else Dump(parse(e.text), e.text) for e in known.dumps]
    else:
        known, dumps, news = None, [], view.context()
    dumps = _after(dumps, [entry for _, entry in news], run.name)
    if news:
        known = _Parsed(offset := news[-1][0], view.event(offset).at, dumps)
    if known and not view.in_fork:  # An erasure in a fork's parent does not show in its own log.
        with _LOCK, suppress(ValueError):  # It is too large.
            remembered[view.id] = known._replace(dumps=dumps.copy())
    return dumps, False


def _size(parsed: _Parsed) -> int:
    return 1000 + sum([len(each.text) for each in parsed.dumps])


def _after(dumps: list[Dump], context: Sequence[Any], run: str) -> list[Dump]:
    floor = 0
    for index, entry in enumerate(context):
        match entry:
            case _ if entry is GAP:
                # Calls of the last turn are answered from the log. Older ones would be made.
                if index < len(context) - 1:
                    dumps += map(Dump, erased_results([each.message for each in dumps]))
                floor = len(dumps)
            case {"amended": list(requests)}:
                start, amended = count_to_last_response(dumps), [_read(e, run) for e in requests]
                if start < floor and _opening(dumps[start:]) != _opening(amended):
                    start = floor  # It amends what followed a response that was erased.
                dumps[start:] = amended
            case {"role": "user", "content": str(text)}:
                dumps[-1:] = map(Dump, with_text([each.message for each in dumps[-1:]], text))
            case _:
                dumps.append(_read(entry, run))
    return dumps


def _read(entry: Any, run: str) -> Dump:
    try:
        return Dump(parse(text := to_json(entry)), text)
    except (ValidationError, PydanticSerializationError) as error:
        raise InvalidValue(
            f"Run {run!r} holds a message that is not pydantic-ai's. Give this "
            "agent a run of its own, or replace the context with run.rewrite()."
        ) from error


def count_to_last_response(messages: Sequence[ModelMessage | Dump]) -> int:
    """How many messages there are up to and including the last response."""
    counts = range(len(messages), 0, -1)
    return next((count for count in counts if messages[count - 1].kind == "response"), 0)


def with_text(messages: list[ModelMessage], text: str) -> list[ModelMessage]:
    part = UserPromptPart(text)
    if messages and isinstance(last := messages[-1], ModelRequest):
        return [*messages[:-1], replace(last, parts=[*last.parts, part])]
    return [*messages, ModelRequest([part])]


def _opening(requests: list[Dump]) -> list[object]:
    """The content of their first part, if they have one."""
    return [getattr(part, "content", None) for e in requests for part in e.message.parts][:1]


def _result_id(part: object) -> str | None:
    is_result = isinstance(part, ToolReturnPart | RetryPromptPart) and part.tool_name
    return getattr(part, "tool_call_id", None) if is_result else None


def erased_results(
    messages: list[ModelMessage], spared: Collection[str] = ()
) -> list[ModelMessage]:
    """What must follow these messages, to answer the last response's calls that have no result."""
    closed = count_to_last_response(messages)
    answered = {_result_id(part) for each in messages[closed:] for part in each.parts}
    last = messages[closed - 1] if closed else None
    gone = [
        ToolReturnPart(call.tool_name, ERASED_RESULT, call.tool_call_id)
        for call in (last.tool_calls if isinstance(last, ModelResponse) else ())
        if call.tool_call_id not in answered and call.tool_call_id not in spared
    ]
    return [ModelRequest(gone)] if gone else []


def _with_results_paired(dumps: list[Dump]) -> list[Dump]:
    """Leave out the results of erased calls, and stand in for those that a rewrite has lost.

    A result with a reused id would pass for another call's.
    """
    kept: list[Dump] = []
    unanswered: list[str] = []
    for dump in dumps:
        if isinstance(message := dump.message, ModelResponse):
            if unanswered:
                kept += map(Dump, erased_results([each.message for each in kept]))
            unanswered = [each.tool_call_id for each in message.tool_calls]
            kept.append(dump)
            continue
        parts = []
        for part in message.parts:
            if (id := _result_id(part)) is None or id in unanswered:
                parts.append(part)
            if id in unanswered:
                unanswered.remove(id)
        if parts:
            is_whole = len(parts) == len(message.parts)
            kept.append(dump if is_whole else Dump(replace(message, parts=parts)))
    return kept
