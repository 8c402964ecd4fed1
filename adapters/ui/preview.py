"""What a backtrack would do, and the command that does just that."""

import shlex
from typing import NamedTuple

from ledger import Ledger, Report, RunInfo
from ledger.adapters.ui.drawing import Drawing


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
    where = [run.name, _unlike_any_label(report.target, drawing)]
    flags = [*_tools(run, report), "--reason", "WHY"]
    words = [*flags, "--", *where] if run.name.startswith("-") else [*where, *flags]
    command = shlex.join(["ledger", "backtrack", *words])
    return Preview(report, len(now - then), len(then - now), command)


def _unlike_any_label(offset: int, drawing: Drawing) -> str:
    """The command takes `3` for the checkpoint of that label if there is one, but not `03`."""
    marks = (each for each in drawing.events if each.kind in ("checkpointed", "barrier_set"))
    labels = {each.content.get("label") for each in marks if not each.erased}
    digits = str(offset)
    while digits in labels:
        digits = f"0{digits}"
    return digits


def _tools(run: RunInfo, report: Report) -> list[str]:
    """`ledger run` tags a run with its workspace. The command asks for any other tool it needs."""
    if "workspace" not in run.tags:
        return ["--tools", "MODULE:NAME"]
    has_shell = any(each.tool == "shell" for each in report.undone)
    return ["--workspace", run.tags["workspace"], *["--shell"] * has_shell]
