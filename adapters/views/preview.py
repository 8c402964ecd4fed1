"""What a backtrack would do, and the command that does it."""

from collections.abc import Sequence
from typing import NamedTuple

from ledger import Event, Ledger, Report, RunInfo
from ledger.adapters.views import commands, references


class Preview(NamedTuple):
    """`dropped` and `regained` count messages."""

    report: Report
    dropped: int
    regained: int
    command: str


def preview(ledger: Ledger, run: RunInfo, log: Sequence[Event], head: int, target: int) -> Preview:
    now, then = (
        {each.offset for each in log[end].walk_back(log) if each.kind == "appended"}
        for end in (head, target)
    )
    report = ledger.preview(run.name, target, reason="WHY")
    offset = references.spell_offset(report.target, references.labels_of(ledger, run.name))
    flags = [*commands.tool_flags(run, [*report.undone, *report.flagged]), "--reason", "WHY"]
    command = commands.line("backtrack", [run.name, offset], flags)
    return Preview(report, len(now - then), len(then - now), command)
