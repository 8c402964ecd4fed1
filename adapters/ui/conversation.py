"""The messages and notices on one path, in the few shapes that providers and frameworks log."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ledger import Event

KINDS = ("appended", "notified", "rewritten")


class Turn(NamedTuple):
    """Each part is text, or else data that is shown as JSON."""

    offset: int
    role: str
    parts: list[Any]


def spoken(path: Sequence[Event]) -> list[Event]:
    said = (each for each in path if each.kind in KINDS)
    return [e for e in said if e.kind != "notified" or e.erased or e.content.get("text")]


def turn(event: Event) -> Turn:
    if event.erased:
        return Turn(event.offset, "erased", [])
    match event.kind, event.content:
        case "notified", {"text": text}:
            return Turn(event.offset, "notice", [text])
        case "rewritten", content:
            said = "From here on, the model is sent this in place of all that is above."
            return Turn(event.offset, "rewrite", [said, content.get("messages", [])])
        case _, {"role": str(role)} as message:
            return Turn(event.offset, role, list(_parts(message)) or [message])
    return Turn(event.offset, "message", [event.content])


def _parts(message: dict[str, Any]) -> Iterator[Any]:
    for name in ("content", "tool_calls"):
        found = message.get(name) or []
        for part in found if isinstance(found, list) else [found]:
            match part:
                case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                    yield text
                case {"name": str(tool), "arguments": str(args)} | {
                    "function": {"name": str(tool), "arguments": str(args)}
                }:
                    yield f"→ {tool} {args}"
                case _:
                    yield part
