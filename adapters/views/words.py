"""Logged values as short, harmless text."""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby
from typing import Any

from ledger import Effect, Event
from ledger.secret_files import shown_args, shown_result

# Ordinary writing has these: no-break and wide spaces, and joiners inside words and emoji.
_HARMLESS = re.compile("[\xa0\u202f\u3000]|(?<=[^\0-\x7f])[\u200c\u200d](?=[^\0-\x7f])")


def printable(text: str) -> str:
    """Spell out whatever could drive a terminal or disguise a line: escapes, breaks, bidi marks."""
    if text.isprintable():
        return text
    harmless = {found.start() for found in _HARMLESS.finditer(text)}
    return "".join(
        char if char.isprintable() or at in harmless else ascii(char)[1:-1]
        for at, char in enumerate(text)
    )


def brief(value: Any, limit: int = 200) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text if len(text) <= limit else f"{text[:limit]}…")


def arguments(args: Any) -> str:
    if not isinstance(args, dict):
        return brief(args)
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in shown_args(args).items()
    )
    return ", ".join(brief(pair, 80) for pair in pairs)


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def spans(offsets: Iterable[int]) -> str:
    """Ascending offsets, as in `2, 5-9`."""
    groups = groupby(enumerate(offsets), key=lambda pair: pair[1] - pair[0])
    runs = [[offset for _, offset in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def content_of(event: Event) -> Any:
    """Without the ledger's bookkeeping, and with a read's result out of its wrapping."""
    if not isinstance(content := event.content, dict):
        return content
    kept = {name: content[name] for name in content if name not in ("sources", "blobs", "trace")}
    match event.kind, kept:
        case "answered", {"result": {"value": value}}:
            kept["result"] = shown_result(kept.get("args"), value)
    return kept | ({"args": shown_args(kept["args"])} if "args" in kept else {})


def status_words(effect: Effect) -> list[str]:
    """Its status, followed by "flagged" or "acknowledged" if it is."""
    return [effect.status, *["flagged"] * effect.flagged, *["acknowledged"] * effect.acknowledged]
