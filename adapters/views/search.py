"""The filter of a run's tree. It reads the whole event, of which a line shows only the start."""

from collections.abc import Iterator, Sequence
from typing import Any

from ledger.adapters.views.tree import Line
from ledger.adapters.views.words import content_of, status_words


def matches(line: Line, words: Sequence[str]) -> bool:
    """Whether the line has all the words. One like `is:flagged` tests its status, not its text."""
    states = ["abandoned"] * line.abandoned + (status_words(line.effect) if line.effect else [])
    if any(word[3:] not in states for word in words if word.startswith("is:")):
        return False
    if not (wanted := [word for word in words if not word.startswith("is:")]):
        return True
    text = " ".join(_texts(_said_by(line))).casefold()
    return all(word in text for word in wanted)


def _said_by(line: Line) -> list[Any]:
    caption = ["".join(line.caption[:2]), line.caption.verdict]
    if effect := line.effect:
        about = [effect.id, effect.key, *effect.targets, *status_words(effect)]
        return [caption, about, effect.args, effect.result, effect.error]
    return [caption, content_of(line.event)]


def _texts(data: Any) -> Iterator[str]:
    """The values only, since a name such as `content` is in nearly every event."""
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _texts(each)
    elif data is not None:
        yield str(data)
