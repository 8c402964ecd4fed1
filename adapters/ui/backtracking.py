"""What a backtrack to the chosen point would do, and the commands that would be accepted."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from ledger import Effect, Ledger, NotAllowed, Report, RunInfo
from ledger.adapters.ui.options import Setup
from ledger.adapters.views import commands, previews, references
from ledger.adapters.views.conversation import History


def view(
    reader: Ledger, setup: Setup, run: RunInfo, history: History, position: int
) -> dict[str, Any]:
    if obstacle := previews.why_it_cannot_go_back(run):
        release = commands.line("release", [run.name], ["--reason", "WHY", *setup.db_flags])
        return {"obstacle": obstacle, "release": not run.abandoned and release}
    found = {each.name: each for each in previews.tools_of_workspace(reader, run.name)}
    code = {**setup.code, "tools": [*{**reader.tools, **found}.values()]}
    with Ledger(setup.db, **code, read_only=True) if found else nullcontext(reader) as ledger:

        def preview(files: list[str]) -> Report:
            return ledger.preview(run.name, position, reason="WHY", keep_files=files)

        in_the_way = previews.files_to_offer(report := preview([]), [], preview)
        needed = previews.needing_tools(report)
        refusal = _why_refused(ledger, run, needed)
        no_redo = previews.why_it_cannot_redo(report.missing) or _why_refused(
            ledger, run, report.missing
        )
        at_hand = set(ledger.tools)
    offset = references.spell_offset(report.target, references.labels_of(reader, run.name))

    def command(effects: Sequence[Effect], *more: str) -> str:
        are_known = all(e.tool in at_hand or commands.is_of_workspace(e) for e in effects)
        given = [*setup.tool_flags, *["--tools", "MODULE:NAME"] * (not are_known)]
        flags = [*commands.tool_flags(run, effects, given), *more, "--reason", "WHY"]
        return commands.line("backtrack", [run.name, offset], [*flags, *setup.db_flags])

    now, then = (
        {each.offset for each in history.path_to(end) if each.kind == "appended"}
        for end in (len(history.events) - 1, position)
    )
    assumed = {each.tool for each in report.assumed}
    return {
        "report": report,
        "notice": history.secrets.hide(report.notice),
        "dropped": now - then,
        "regained": then - now,
        "without_code": sorted(assumed - at_hand),
        "without_preview": sorted(assumed & at_hand),
        "is_elsewhere": not found and any(map(commands.is_of_workspace, needed)),
        "refusal": refusal,
        "no_redo": no_redo,
        "command": command(needed),
        "redo": command([*needed, *report.missing], "--redo"),
        "keeping": in_the_way and command(needed, *commands.keeping(in_the_way)),
    }


def _why_refused(ledger: Ledger, run: RunInfo, effects: Sequence[Effect]) -> str | None:
    if run.status == "active" and commands.HOST_TAG not in run.tags:  # A host's server lets go.
        return "Its agent is running, and a run has only one writer. Stop it first."
    for effect in {(e.run, e.tool, e.destination): e for e in effects if not e.erased}.values():
        try:
            if effect.tool in ledger.tools:
                ledger.tool_for(effect)
        except NotAllowed as error:
            return f"Effect {effect.id} cannot be acted on with these tools. {error}"
    return None
