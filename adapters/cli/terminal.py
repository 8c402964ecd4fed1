"""The console, and the pieces that printed lines are made of."""

import io
import sys
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from ledger import Effect, Status
from ledger.adapters.views.words import arguments, printable, status_words

_COLOURS = {
    Status.APPLIED: "green",
    Status.UNDONE: "cyan",
    Status.DISCARDED: "cyan",
    Status.FAILED: "red",
    Status.UNDO_FAILED: "red",
}
_PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> Console:
    """It breaks no line, so that a command can be copied and a record found with grep."""
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(
        markup=False, highlight=False, emoji=False, soft_wrap=True, width=width, stderr=stderr
    )


def tolerate_any_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def call(effect: Effect) -> Text:
    args = "erased" if effect.erased and not effect.args else arguments(effect.args)
    return Text.assemble((printable(effect.tool), "bold"), f"({args})")


def status(effect: Effect) -> Text:
    text = Text(effect.status, _COLOURS.get(effect.status, "yellow"))
    for word in status_words(effect)[1:]:
        text.append(Text(" FLAGGED", "bold red") if word == "flagged" else f" {word}")
    return text


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def print_line(out: Console, prefix: str, body: Text, verdict: Text) -> None:
    """The verdict is what matters most, so it is the body that gets cut to fit."""
    verdict = Text(" → ") + verdict if verdict else verdict
    body.truncate(max(out.width - len(prefix) - verdict.cell_len, 20), overflow="ellipsis")
    out.print(Text.assemble((prefix, "dim"), body, verdict), soft_wrap=True)
