"""Logged values as a page shows them. Jinja escapes the markup; this spells out the invisible."""

import json
import re
from typing import Any

from markupsafe import Markup

from ledger import Status
from ledger.adapters.views import words

MAX_CHARS = 20_000

BADGES: dict[str, tuple[str, str]] = {
    Status.STAGED: ("○", "quiet"),
    Status.AWAITING_APPROVAL: ("◇", "warn"),
    Status.QUEUED: ("○", "quiet"),
    Status.DISCARDED: ("⊘", "quiet"),
    Status.ADOPTED: ("↑", "quiet"),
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
    "rejected": ("⊘", "quiet"),
    "question": ("?", "warn"),
    "interrupted": ("✕", "warn"),
    "assumed": ("?", "quiet"),
    "missing": ("!", "warn"),
    "won": ("✓", "good"),
    "lost": ("⊘", "quiet"),
    "open": ("▸", "busy"),
    "acknowledged": ("✓", "quiet"),
    "in doubt": ("?", "warn"),
    "waiting": ("◇", "warn"),
    "held": ("‖", "quiet"),
    "on hold": ("‖", "warn"),
    "stuck": ("✕", "bad"),
}
"""The sign and the colour class of each badge. Its word is always shown too."""


def legible(value: object) -> object:
    """Every value that a template prints passes through here. Breaks and tabs stay."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return re.sub(r"[^\n\t]+", lambda found: words.printable(found[0]), value.replace("\r\n", "\n"))


def pretty(value: Any, limit: int | None = MAX_CHARS) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}\n[and {len(text) - limit:,} more characters: see `ledger log --json`]"
