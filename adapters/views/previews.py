"""A backtrack's preview as a person reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledger import (
    Effect,
    InvalidTool,
    InvalidValue,
    Ledger,
    Report,
    RunInfo,
    Status,
    Tool,
    UndoChange,
)
from ledger import tools as ready_made
from ledger.adapters.views import commands


class Changes(NamedTuple):
    """The files, rows or the like that share a fate."""

    action: str
    why: str
    names: list[str]


def tools_of_workspace(ledger: Ledger, run: str) -> list[Tool]:
    """The tools of the run's workspace, if that is on this machine."""
    tagged = (tags := ledger.runs(run)[0].tags).get(commands.WORKSPACE_TAG)
    if tagged and commands.HOST_TAG in tags:
        from ledger.adapters.hosts.tools import tools_for  # Few commands need the shell's parser.

        return tools_for(Path(tagged), ledger.iter_effects(run))
    own = [e for e in ledger.iter_effects(run) if e.undoable and commands.is_of_workspace(e)]
    logged = own[-1].destination if own else None
    if (folder := tagged or logged) and Path(folder).is_absolute():
        with suppress(InvalidTool):
            return ready_made.Workspace(folder, shell=True, destination=logged).tools
    return []


def may_yet_be_undone(effect: Effect) -> bool:
    return effect.undoable and effect.status != Status.PARTLY_UNDONE


def needing_tools(foreseen: Report) -> list[Effect]:
    """The effects whose tools a backtrack must have."""
    return [*foreseen.undone, *filter(may_yet_be_undone, foreseen.flagged)]


def why_it_cannot_go_back(run: RunInfo) -> str | None:
    """Then there is nothing to preview either."""
    if run.abandoned:
        return (
            "It cannot go back, or do anything else: its parent has ended it. Only a backtrack of "
            "the parent can change that."
        )
    return "It is on hold, so it cannot go back until it is released." if run.on_hold else None


def why_it_cannot_redo(effects: Iterable[Effect]) -> str | None:
    if any(each.tool == "start_process" for each in effects):
        return (
            "A process would end with this command. Name the effects to `ledger redo`, and leave "
            "out start_process."
        )
    return None


def by_fate(changes: Iterable[UndoChange]) -> list[Changes]:
    """What is said of programs is left out, since it is shown with their flags."""
    names = defaultdict(list)
    for name, action, why in changes:
        if action not in ("outside", "unknown"):
            names[action, why].append(name)
    return [Changes(*fate, sorted(found)) for fate, found in names.items()]


def unknown_programs(effects: Iterable[Effect]) -> list[str]:
    changes = (each for effect in effects for each in effect.undo_changes)
    return sorted({each.name for each in changes if each.action == "unknown"})


def files_in_the_way(effects: Iterable[Effect]) -> list[str]:
    """Those that stop an undo, unless Git's state does too: to keep that is to keep a commit."""
    names: list[str] = []
    for effect in effects:
        own = [each.name for each in effect.undo_changes if each.action == "left"]
        is_of_git = any(".git" in name.split("/") for name in own)
        if (
            effect.status == Status.UNDO_FAILED
            and commands.is_of_workspace(effect)
            and not is_of_git
        ):
            names += own
    return names


def files_to_offer(
    foreseen: Report, kept: Sequence[str], preview: Callable[[list[str]], Report]
) -> list[str]:
    """The further files to keep, so that the rest can be restored. One undo may uncover another."""
    names, seen = list(kept), set(kept)
    while more := sorted(set(files_in_the_way(foreseen.flagged)) - seen):
        seen.update(more)
        try:
            foreseen, names = preview(names + more), names + more
        except InvalidValue:  # One that stopped an earlier undo has been put right since.
            for each in more[:20]:
                with suppress(InvalidValue):
                    foreseen, names = preview([*names, each]), [*names, each]
    return names[len(kept) :]
