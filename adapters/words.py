"""Logged values as short, harmless text."""

import json
from typing import Any


def printable(text: str) -> str:
    """Spell out whatever could drive a terminal or disguise a line: escapes, breaks, bidi marks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(value: Any, limit: int = 200) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text if len(text) <= limit else f"{text[:limit]}…")


def arguments(args: Any) -> str:
    if not isinstance(args, dict):
        return brief(args)
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in args.items())
    return ", ".join(brief(pair, 80) for pair in pairs)
