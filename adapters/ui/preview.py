"""What a backtrack would do, and the command that does just that."""

from typing import NamedTuple

from ledger import Ledger, Report, RunInfo
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.views import commands


class Preview(NamedTuple):
    """`dropped` and `regained` count messages."""

    report: Report
    dropped: int
    regained: int
    command: str


def preview(ledger: Ledger, run: RunInfo, drawing: Drawing, position: int) -> Preview:
    now, then = (
        {each.offset for each in drawing.path(end) if each.kind == "appended"}
        for end in (drawing.head, position)
    )
    report = ledger.preview(run.name, position, reason="WHY")
    marks = (each for each in drawing.events if each.kind in commands.LABELLING and each.content)
    offset = commands.spelling(report.target, {each.content.get("label") for each in marks})
    flags = [*commands.tool_flags(run, [*report.undone, *report.flagged]), "--reason", "WHY"]
    command = commands.line("backtrack", [run.name, offset], flags)
    return Preview(report, len(now - then), len(then - now), command)
