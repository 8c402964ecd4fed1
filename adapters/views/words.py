"""Logged values as short, harmless text."""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ledger.secret_files import shown_args, shown_result

if TYPE_CHECKING:  # The command imports this module before it knows if it needs the engine.
    import regex

    from ledger import Change, Effect, Event

_INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\u2800\ufffc\U0001d159]"
_SEEN = rf"[^\x00-\x7f\p{{C}}\p{{Z}}{_INVISIBLE[1:-1]}]"
_ORDINARY = (
    r"[\xa0\u202f\u3000]",  # No-break and wide spaces.
    r"(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f(?=\u20e3)",  # Emoji styles.
    rf"(?<={_SEEN}\ufe0f?)[\u200c\u200d](?={_SEEN})",  # One joiner inside a word or an emoji.
    *(  # The only flags that are spelt in tag characters.
        f"\U0001f3f4{''.join(chr(0xE0000 + ord(each)) for each in region)}\U000e007f"
        for region in ("gbeng", "gbsct", "gbwls")
    ),
)


@cache
def _suspects() -> "regex.Pattern[str]":
    import regex  # It would slow the start of every command.

    return regex.compile(rf"({'|'.join(_ORDINARY)})|{_INVISIBLE}|(?! )[\p{{C}}\p{{Z}}]")


def printable(text: str) -> str:
    """Spell out whatever could drive a terminal, disguise a line or carry text unseen."""
    if text.isascii() and text.isprintable():
        return text
    return _suspects().sub(lambda found: found[1] or ascii(found[0])[1:-1], text)


def brief(value: Any, limit: int | None = 200) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text if limit is None or len(text) <= limit else f"{text[:limit]}…")


def arguments(args: Any, limit: int | None = 80) -> str:
    if not isinstance(args, dict):
        return brief(args, limit and 200)
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in shown_args(args).items()
    )
    return ", ".join(brief(pair, limit) for pair in pairs)


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def spans(offsets: Iterable[int]) -> str:
    """Ascending offsets, as in `2, 5-9`."""
    groups = groupby(enumerate(offsets), key=lambda pair: pair[1] - pair[0])
    runs = [[offset for _, offset in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def for_readers(message: Any) -> Any:
    """Without what the agent loop keeps in a reply for its provider alone."""
    match message:
        case {"role": "assistant", "turn": int()}:
            return {key: message[key] for key in message if key not in ("native", "withheld")}
    return message


def content_of(event: "Event") -> Any:
    """Without the ledger's bookkeeping, and with a read's result out of its wrapping."""
    if event.kind == "appended" or not isinstance(content := event.content, dict):
        return for_readers(event.content)
    is_an_applications = "." in event.kind and not event.kind.startswith("ledger.")
    dropped = () if is_an_applications else ("sources", "blobs", "trace")
    kept = {name: content[name] for name in content if name not in dropped}
    match event.kind, kept:
        case "rewritten" | "rewrite_remains", {"messages": messages}:
            kept["messages"] = [*map(for_readers, messages)]
        case "answered", {"result": {"value": value}}:
            kept["result"] = shown_result(kept.get("args"), value)
    return kept | ({"args": shown_args(kept["args"])} if "args" in kept else {})


def rejection(effect: "Effect") -> "Change | None":
    """The change in which a person rejected it. In format 1, a retry could follow."""
    decided = [each for each in effect.history if each.kind in ("rejected", "retried")]
    return decided[-1] if decided and decided[-1].kind == "rejected" else None


def error_of(effect: "Effect") -> str | None:
    """For a person, who may know who rejected it, and why."""
    if rejected := rejection(effect):
        return f"Rejected by {rejected.actor}{f': {rejected.detail}' if rejected.detail else '.'}"
    return effect.error


def status_words(effect: "Effect") -> list[str]:
    """Its status, then "rejected", "flagged" or "acknowledged". A rejection is no failure."""
    marks = {
        "rejected": rejection(effect),
        "flagged": effect.flagged,
        "acknowledged": effect.acknowledged,
    }
    words = [word for word, is_so in marks.items() if is_so]
    return words if marks["rejected"] and effect.status == "failed" else [effect.status, *words]
