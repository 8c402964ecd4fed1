"""An exploration's alternatives, printed side by side."""

import sys
from collections.abc import Callable

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from ledger.adapters.cli import terminal
from ledger.adapters.views.forks import Alternative, Exploration, file_counts
from ledger.adapters.views.words import brief, count, printable

MAX_LINES = 12
_COLUMN_CELLS = 28
_COLOURS = {"won": "bold green", "open": "yellow"}


def print_exploration(found: Exploration) -> None:
    """Those that do not fit beside the others go in further tables."""
    console, every = terminal.console(sys.stdout), found.alternatives
    terminal.write(f"\n{found.title}, from offset {every[0].offset}", style="bold")
    abreast = max((console.width - 8) // _COLUMN_CELLS, 1)
    for start in range(0, len(every), abreast):
        console.print(_table(every[start : start + abreast]), soft_wrap=False)


def _table(forks: list[Alternative]) -> Table:
    table = Table(box=box.SQUARE, show_lines=True, header_style="bold")
    table.add_column(style="dim", no_wrap=True)
    for each in forks:
        table.add_column(Text(brief(each.name, 80)), overflow="fold")
    rows: dict[str, Callable[[Alternative], list[Text]]] = {
        "result": _result,
        "did": _calls,
        "files": _files,
    }
    for title, lines_of in rows.items():
        if any(cells := [lines_of(each) for each in forks]):
            table.add_row(title, *(Group(*_capped(each)) for each in cells))
    return table


def _result(fork: Alternative) -> list[Text]:
    score = "" if fork.score is None else f", score {fork.score:g}"
    lines = [Text.assemble((fork.fate, _COLOURS.get(fork.fate, "")), score)]
    if fork.reason:
        lines.append(Text(brief(fork.reason, 300)))
    if fork.value not in (None, fork.reason):
        lines.append(Text(f"returned {brief(fork.value, 100)}", "dim"))
    return lines


def _calls(fork: Alternative) -> list[Text]:
    calls = [terminal.call(each) for each in fork.effects]
    for each in calls:
        each.truncate(2 * _COLUMN_CELLS, overflow="ellipsis")
    pairs = zip(calls, fork.effects, strict=True)
    return [Text.assemble(call, " → ", terminal.status(effect)) for call, effect in pairs]


def _files(fork: Alternative) -> list[Text]:
    return [
        Text.assemble(printable(path), (f" +{added}", "green"), (f" -{removed}", "red"))
        for path, added, removed in file_counts(fork.files)
    ]


def _capped(lines: list[Text]) -> list[Text]:
    more = len(lines) - MAX_LINES
    return [*lines[:MAX_LINES], Text(f"and {count(more)} more", "dim")] if more > 1 else lines
