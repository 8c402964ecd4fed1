"""The console, and the pieces that printed lines are made of."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from ledger import Effect, Status
from ledger.adapters.views.words import arguments, printable, status_words

_COLOURS: dict[str, str] = {
    Status.APPLIED: "green",
    Status.UNDONE: "cyan",
    Status.DISCARDED: "cyan",
    Status.FAILED: "red",
    Status.UNDO_FAILED: "red",
}
_PIPE_WIDTH = 120


@cache
def console(stream: TextIO) -> Console:
    """It breaks no line, so that a command can be copied and a record found with grep."""
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(
        file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width
    )


def write(*parts: str | Text | tuple[str, str], style: str = "") -> None:
    """Print one line. A part may be a pair of a text and its own style."""
    console(sys.stdout).print(Text.assemble(*parts, style=style))


def call(effect: Effect) -> Text:
    args = "erased" if effect.erased and not effect.args else arguments(effect.args)
    return Text.assemble((printable(effect.tool), "bold"), f"({args})")


def status(effect: Effect) -> Text:
    first, *marks = status_words(effect)
    text = Text(first, _COLOURS.get(first, "yellow"))
    for word in marks:
        text.append(Text(" FLAGGED", "bold red") if word == "flagged" else f" {word}")
    return text


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def write_fitted(prefix: str, body: Text, verdict: Text) -> None:
    """The verdict is what matters most, so it is the body that gets cut to fit."""
    verdict = Text(" → ") + verdict if verdict else verdict
    room = console(sys.stdout).width - len(prefix) - verdict.cell_len
    body.truncate(max(room, 20), overflow="ellipsis")
    write((prefix, "dim"), body, verdict)
