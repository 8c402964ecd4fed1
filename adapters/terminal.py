"""Drawing a run's tree and the audit. Logged text is only ever shown as text."""

import io
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ledger import Effect, Ledger, Status
from ledger.adapters import tree
from ledger.adapters.words import arguments, brief, printable

_COLOURS = {
    Status.APPLIED: "green",
    Status.UNDONE: "cyan",
    Status.DISCARDED: "cyan",
    Status.FAILED: "red",
    Status.UNDO_FAILED: "red",
}
_PIPE_WIDTH = 120
_DEEPEST_INDENT = 8


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def tolerate_any_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def call(effect: Effect) -> Text:
    return Text.assemble((printable(effect.tool), "bold"), f"({arguments(effect.args)})")


def status(effect: Effect) -> Text:
    text = Text(effect.status, _COLOURS.get(effect.status, "yellow"))
    if effect.flagged:
        text.append(" FLAGGED", "bold red")
    elif effect.acknowledged:
        text.append(" acknowledged")
    return text


def print_audit(effects: Sequence[Effect]) -> None:
    out = console()
    for run, group in groupby(effects, key=lambda effect: effect.run):
        out.print(Text(f"Effects of run {printable(run)}", "bold"))
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column("effect", no_wrap=True)
        table.add_column("last change (UTC)", no_wrap=True)
        table.add_column("status", min_width=9, overflow="fold")
        table.add_column("call", overflow="fold")
        for effect in group:
            text = call(effect)
            if effect.error:
                text.append(f"\n{brief(effect.error)}", "dim")
            when = f"{effect.history[-1].at:%Y-%m-%d %H:%M:%S}"
            table.add_row(Text(printable(effect.id)), when, status(effect), text)
        out.print(table)
        out.print()
    counts = Counter(effect.status for effect in effects)
    tally = ", ".join(f"{count} {name}" for name, count in counts.items())
    flagged = sum(effect.flagged for effect in effects)
    out.print(f"In all: {tally}. Flagged: {flagged}." if effects else "No effects.")


def print_tree(ledger: Ledger, run: str) -> None:
    lines = list(tree.lines(ledger, run))
    out = console()
    out.print(Text(f"Run {printable(run)}", "bold"))
    digits = len(str(max(line.event.offset for line in lines)))
    for line in lines:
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
