"""The messages and notices on one path, in the few shapes that providers and frameworks log."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ledger import Event

KINDS = ("appended", "notified", "rewritten")
_ROLES = {
    "system-prompt": "system",
    "user-prompt": "user",
    "text": "assistant",
    "tool-return": "tool",
}


class Turn(NamedTuple):
    """Each part is text, or else data that is shown as JSON."""

    offset: int
    role: str
    parts: list[Any]


def spoken(path: Sequence[Event]) -> list[Event]:
    said = (each for each in path if each.kind in KINDS)
    return [e for e in said if e.kind != "notified" or e.erased or e.content.get("text")]


def turns(event: Event) -> list[Turn]:
    """At least one. A framework may log a call and its result as one event."""
    if event.erased:
        return [Turn(event.offset, "erased", [])]
    match event.kind, event.content:
        case "notified", {"text": text}:
            return [Turn(event.offset, "notice", [text])]
        case "rewritten", content:
            note = "From here on, the model is sent this in place of all that is above."
            return [Turn(event.offset, "rewrite", [note, content.get("messages", [])])]
    said = list(_said(event.content))
    if all(role == "message" for role, _ in said):
        return [Turn(event.offset, "message", [event.content])]
    by_role = groupby(said, key=lambda each: each[0])
    return [Turn(event.offset, role, [part for _, part in group]) for role, group in by_role]


def _said(message: Any) -> Iterator[tuple[str, Any]]:
    """Each part with its role. What has no known shape is given whole, so nothing is hidden."""
    match message:
        case {"role": str(role)}:
            parts = [*_parts(message.get("content")), *_parts(message.get("tool_calls"))]
            yield from ((role, part) for part in parts or [message])
        # OpenAI Agents.
        case {"type": "function_call"}:
            yield "assistant", _part(message)
        case {"type": "function_call_output", "output": output}:
            yield "tool", output
        # pydantic-ai.
        case {"part_kind": "tool-call", "tool_name": tool, "args": args}:
            yield "assistant", _call(tool, args)
        case {"part_kind": str(kind), "content": content}:
            yield _ROLES.get(kind, kind), content
        case {"amended": [*requests]}:
            yield from ((f"{role}, amended", part) for role, part in _said(requests))
        case [*several] | {"kind": "request" | "response", "parts": [*several]}:
            for each in several:
                yield from _said(each)
        case _:
            yield "message", message


def _parts(found: Any) -> list[Any]:
    return [_part(each) for each in (found if isinstance(found, list) else [found]) if each]


def _part(part: Any) -> Any:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"name": tool, "arguments": args} | {"function": {"name": tool, "arguments": args}}:
            return _call(tool, args)
    return part


def _call(tool: Any, args: Any) -> str:
    return f"→ {tool} {args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)}"
