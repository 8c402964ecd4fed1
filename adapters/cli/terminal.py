"""Drawing a run's tree and the audit. Logged text is only ever shown as text."""

import io
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from ledger import Effect, Ledger, Status
from ledger.adapters.views import tree
from ledger.adapters.views.words import arguments, brief, printable, when

_COLOURS = {
    Status.APPLIED: "green",
    Status.UNDONE: "cyan",
    Status.DISCARDED: "cyan",
    Status.FAILED: "red",
    Status.UNDO_FAILED: "red",
}
_PIPE_WIDTH = 120
_STATUS_CELLS = 17
_DEEPEST_INDENT = 8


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
    if effect.flagged:
        text.append(" FLAGGED", "bold red")
    elif effect.acknowledged:
        text.append(" acknowledged")
    return text


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def print_effects(effects: Iterable[Effect]) -> None:
    out = console()
    for effect in effects:
        (verdict := status(effect)).pad_right(max(_STATUS_CELLS - verdict.cell_len, 0))
        stamp = f"{printable(effect.id)}  {when(effect.history[-1].at)}  "
        out.print(Text.assemble((stamp, "dim"), verdict, "  ", call(effect)))
        if effect.error:
            out.print(f"{'':{len(stamp)}}{brief(effect.error)}", style="dim")


def print_audit(effects: Iterable[Effect]) -> None:
    out, counts, flagged = console(), Counter[str](), 0

    def counted(effect: Effect) -> Effect:
        nonlocal flagged
        counts[effect.status] += 1
        flagged += effect.flagged
        return effect

    for run, group in groupby(map(counted, effects), key=lambda effect: effect.run):
        out.print(Text.assemble((f"Effects of run {printable(run)}", "bold"), " (times in UTC)"))
        print_effects(group)
        out.print()
    out.print(f"In all: {tally(counts)}. Flagged: {flagged}." if counts else "No effects.")


def print_tree(ledger: Ledger, run: str) -> None:
    out, digits = console(), len(str(ledger.runs(run)[0].events - 1))
    out.print(Text(f"Run {printable(run)}", "bold"))
    for line in tree.lines(ledger, run):
        indent = "│ " * min(line.depth, _DEEPEST_INDENT)
        if line.opens_branch:
            out.print(Text(f"{'':>{digits}} {indent[:-2]}├─┐ abandoned", "dim"))
        mark = "·" if not line.event.on_branch else "○" if line.abandoned else "●"
        label, text, said = line.caption
        body = Text.assemble((label, "bold"), text, style="dim" if line.abandoned else "")
        verdict = status(line.effect) if line.effect else Text(said)
        print_line(out, f"{line.event.offset:>{digits}} {indent}{mark} ", body, verdict)


def print_line(out: Console, prefix: str, body: Text, verdict: Text) -> None:
    """The verdict is what matters most, so it is the body that gets cut to fit."""
    verdict = Text(" → ") + verdict if verdict else verdict
    body.truncate(max(out.width - len(prefix) - verdict.cell_len, 20), overflow="ellipsis")
    out.print(Text.assemble((prefix, "dim"), body, verdict), soft_wrap=True)
