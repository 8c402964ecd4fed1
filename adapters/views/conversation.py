"""The messages and notices on one path, as a person reads them."""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from ledger import Event
from ledger.messages import MessagePart, parts_of
from ledger.secret_files import shown_args

KINDS = ("appended", "notified", "rewritten")
UNKNOWN_ROLE = "message"


class ShownTurn(NamedTuple):
    """What one speaker says. Each part is text, or else data that is shown as JSON."""

    offset: int
    role: str
    parts: list[Any]


def spoken(path: Iterable[Event]) -> list[Event]:
    said = (each for each in path if each.kind in KINDS)
    return [e for e in said if e.kind != "notified" or e.erased or e.content.get("text")]


def turns(event: Event) -> list[ShownTurn]:
    """An event's turns. There may be several, since a call and its result can be one event."""
    if event.erased:
        return [ShownTurn(event.offset, "erased", [])]
    match event.kind, event.content:
        case "notified", {"text": text}:
            return [ShownTurn(event.offset, "notice", [text])]
        case "rewritten", content:
            note = "From here on, the model is sent this in place of all that is above."
            return [ShownTurn(event.offset, "rewrite", [note, content.get("messages", [])])]
    parts = list(parts_of(event.content))
    if all(part.role is None and not part.is_amended for part in parts):
        return [ShownTurn(event.offset, UNKNOWN_ROLE, [event.content])]
    by_role = groupby(parts, key=_role)
    return [ShownTurn(event.offset, role, [*map(_shown, group)]) for role, group in by_role]


def _role(part: MessagePart) -> str:
    return (part.role or UNKNOWN_ROLE) + (", amended" if part.is_amended else "")


def _shown(part: MessagePart) -> Any:
    if part.tool is None:
        return part.content
    args = shown_args(part.content)
    text = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)
    return f"→ {part.tool} {text}"
