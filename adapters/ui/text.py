"""Logged values as a page shows them. Jinja escapes the markup; this spells out the invisible."""

import json
import re
from typing import Any

from markupsafe import Markup

from ledger import Effect, Event, Status
from ledger.adapters.views import words

MAX_CHARS = 20_000

MARKS: dict[str, tuple[str, str]] = {
    Status.STAGED: ("○", "quiet"),
    Status.AWAITING_APPROVAL: ("◇", "warn"),
    Status.QUEUED: ("○", "quiet"),
    Status.DISCARDED: ("⊘", "quiet"),
    Status.RUNNING: ("▸", "busy"),
    Status.APPLIED: ("✓", "good"),
    Status.PARTIAL: ("◐", "warn"),
    Status.FAILED: ("✕", "bad"),
    Status.IN_DOUBT: ("?", "warn"),
    Status.UNDOING: ("◂", "busy"),
    Status.UNDONE: ("↺", "busy"),
    Status.PARTLY_UNDONE: ("◐", "warn"),
    Status.UNDO_FAILED: ("✕", "bad"),
    Status.UNDO_IN_DOUBT: ("?", "warn"),
    "flagged": ("⚑", "bad"),
    "acknowledged": ("✓", "quiet"),
    "in doubt": ("?", "warn"),
    "waiting": ("◇", "warn"),
    "held": ("‖", "quiet"),
    "on hold": ("‖", "warn"),
    "stuck": ("✕", "bad"),
}
"""A sign and a tone for each word. The word is always shown too."""


def content_of(event: Event) -> Any:
    """Without the ledger's bookkeeping, and with a read's result out of its wrapping."""
    if not isinstance(content := event.content, dict):
        return content
    kept = {name: content[name] for name in content if name not in ("sources", "blobs", "trace")}
    match event.kind, kept:
        case "answered", {"result": {"value": value}}:
            kept["result"] = value
    return kept


def standing(effect: Effect) -> list[str]:
    marks = {"flagged": effect.flagged, "acknowledged": effect.acknowledged}
    return [effect.status, *(word for word, holds in marks.items() if holds)]


def legible(value: object) -> object:
    """Every value that a template prints passes through here. Breaks and tabs stay."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return re.sub(r"[^\n\t]+", lambda found: words.printable(found[0]), value.replace("\r\n", "\n"))


def pretty(value: Any, limit: int = MAX_CHARS) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[and {len(text) - limit:,} more characters: see `ledger log --json`]"


def count(number: int, noun: str = "") -> str:
    return words.count(number, noun) if noun else f"{number:,}"
