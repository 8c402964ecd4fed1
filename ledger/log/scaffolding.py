"""Taking a framework's own words out of its messages, so that a search does not match those.

Otherwise erasing "Ann" would take every message that has `annotations`, in every run. Whatever is
not known here is left in, and so are arguments, results and metadata, whatever their shape.
"""

import posixpath
import re
from base64 import b64decode
from contextlib import suppress
from datetime import date
from typing import Any
from uuid import UUID

OWN_NAMES = {"start", "ledger.framework", "langgraph"}
"""The checkpoint and the tag that adapters give every conversation."""

_NESTING = {"amended", "parts", "content", "summary", "tool_calls", "function"}
_SORTS = {
    "role": r"user|assistant|system|developer|tool",
    "type": r"message|reasoning|function|human|ai|system|tool|(\w+_)?(text|call|output)",
    "kind": r"request|response",
    "part_kind": r"[a-z-]+",
}
_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)?"
_RANDOM_ID = (
    r"(lc_|lc_run--|run-+)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(-\d+)?"
    r"|(msg|call|fc|rs|resp|toolu|chatcmpl|pyd_ai)[-_][0-9A-Za-z]{20,}"
)
_OWN_VALUES = {
    **_SORTS,
    **dict.fromkeys(("timestamp", "request_timestamp"), _TIME),
    **dict.fromkeys(
        ("id", "call_id", "tool_call_id", "run_id", "provider_response_id"), _RANDOM_ID
    ),
    **dict.fromkeys(("status", "state", "outcome"), r"completed?|incomplete|success|error"),
    "duration": r"PT[\d.]+S",
}
_OBJECT_CODES = range(6)
"""Those of LangGraph's extensions that hold a module, a class and what it is made from."""
_COUNTS = ("usage", "usage_metadata")
_RESULTS = ("tool-return", "builtin-tool-return", "retry-prompt")


def of_message(message: Any) -> Any:
    """What a message says, or a list of messages. It is only for searching."""
    if isinstance(message, list):
        return [of_message(each) for each in message]
    if not isinstance(message, dict) or not _is_a_frameworks(message):
        return message
    is_result = message.get("part_kind") in _RESULTS
    said: list[Any] = []
    for name, value in message.items():
        if name == "sources" or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            said.append({name: value})
        elif name in _COUNTS and isinstance(value, dict):
            said.append(_without_counts(value))
        elif not _is_own(_OWN_VALUES, name, value):
            said.append(of_message(value) if name in _NESTING and not is_result else value)
    return said


def _without_counts(usage: dict[str, Any]) -> list[Any]:
    rest = (each for each in usage.values() if not isinstance(each, int | float))
    return [_without_counts(each) if isinstance(each, dict) else each for each in rest]


def _is_a_frameworks(data: dict[str, Any]) -> bool:
    sorts = (each for each in _SORTS if each != "kind" or "parts" in data)
    return data.keys() == {"amended"} or any(_is_own(_SORTS, e, data.get(e)) for e in sorts)


def _is_own(patterns: dict[str, str], name: str, value: Any) -> bool:
    return name in patterns and isinstance(value, str) and bool(re.fullmatch(patterns[name], value))


def of_graph_value(tree: Any) -> Any:
    """What one of LangGraph's values says. `adapters/views/packed.py` names the tags, 0 to 6."""
    match tree:
        case {"messages": messages, **rest}:
            return [of_graph_value(messages), of_graph_value(rest)]
        case {"ls_integration": str(), **rest}:
            return of_graph_value(rest)
        case dict():
            return {name: of_graph_value(each) for name, each in tree.items()}
        case [1, *pairs]:
            return [of_graph_value(each) for pair in pairs for each in pair]
        case [2, str(encoded)]:
            with suppress(ValueError):
                return b64decode(encoded).decode(errors="replace")
        case [3, code, [0, str(module), str(name), made_from, *_]] if code in _OBJECT_CODES:
            return _of_object(module, name, of_graph_value(made_from))
        case [3, _, inner] | [4 | 6, inner]:
            return of_graph_value(inner)
        case [5, *_]:  # A long text, which is searched where it is kept.
            return None
        case [0, *items]:
            return [of_graph_value(each) for each in items]
    return tree


def _of_object(module: str, name: str, made_from: Any) -> Any:
    """Some are stored in pieces, and a person would search for them as they are printed."""
    with suppress(TypeError, ValueError, AttributeError, OverflowError):
        match module.partition(".")[0], name:
            case "langchain_core" | "langgraph", _:
                return of_message(made_from)
            case "datetime", "date":
                return date(*made_from).isoformat()
            case "uuid", "UUID":
                return [made_from, str(UUID(made_from))]
            case "pathlib", _:
                return posixpath.join(*made_from)
    return made_from
