"""Which changes a command's own git commands explain. A person may have used Git meanwhile."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ledger.tools.git.change import GitChange
from ledger.tools.git.state import State
from ledger.tools.git.verbs import GitRun

_REWRITERS = {"am", "cherry-pick", "merge", "pull", "rebase", "revert"}
_SWITCHERS = {"bisect", "checkout", "rebase", "stash", "switch"}
_MOVERS = _REWRITERS | _SWITCHERS | {"branch", "commit", "reset"}
_BRANCHERS = _SWITCHERS | {"branch", "fetch", "pull", "worktree"}
_STAGERS = _REWRITERS | _SWITCHERS | {"add", "apply", "commit", "mv", "reset", "restore", "rm"}
_STASHERS = {"merge", "pull", "rebase", "stash"}
_CONFIGURERS = {
    "branch",
    "checkout",
    "config",
    "fetch",
    "pull",
    "push",
    "remote",
    "switch",
    "worktree",
}
_MAKERS = {"tags": {"fetch", "pull", "tag"}, "heads": _BRANCHERS}
_KNOWN = _MOVERS | _STAGERS | _CONFIGURERS | {"clean", "maintenance", "tag"}
"""Any other, such as `update-ref`, could explain anything."""
_LOGGED_BY = {
    "checkout": _SWITCHERS,
    "commit": _REWRITERS | {"commit"},
    "merge": {"merge", "pull"},
    "reset": _REWRITERS | {"reset", "stash"},
    **{each: {each, "pull"} for each in ("am", "cherry-pick", "pull", "rebase", "revert")},
}
"""The commands that start a line of HEAD's reflog with each word."""


def own_part(change: GitChange, runs: Sequence[GitRun], *, edits_config: bool) -> GitChange:
    """Without the tags, other branches, stashes and settings that none of the runs could make."""
    verbs = {each.verb for each in runs if not each.only_reads}
    if verbs - _KNOWN:
        return change
    current = {position[0].rpartition(" ")[2] for position in change.positions}
    refs = {
        name: pair
        for name, pair in change.refs.items()
        if name in current or "/" not in name or verbs & _MAKERS.get(name.split("/")[1], _MOVERS)
    }
    is_own = edits_config or verbs & _CONFIGURERS
    files = {name: pair for name, pair in change.common_files.items() if name != "config" or is_own}
    stash = change.stash if verbs & _STASHERS else []
    return replace(change, refs=refs, stash=stash, common_files=files)


def is_explained(change: GitChange, before: State, runs: Sequence[GitRun]) -> bool:
    """Whether the runs account for every move of HEAD, and for a change to the index."""
    verbs = {each.verb for each in runs if not each.only_reads}
    if verbs - _KNOWN:
        return True
    moves = list(_moves_of_head(before))
    needed = [_LOGGED_BY[word] for word, _ in moves if word in _LOGGED_BY]
    needed += [_STAGERS] * bool(change.index)
    needed += [_MOVERS] * (change.positions[0] != change.positions[1])
    own_commits = sum(each.verb == "commit" and not each.has_failed for each in runs)
    commits = sum(word == "commit" and "(merge)" not in line for word, line in moves)
    return commits <= own_commits and all(verbs & each for each in needed)


def _moves_of_head(before: State) -> Iterator[tuple[str, str]]:
    """The first word and the heading of each line that HEAD's reflog has gained."""
    assert before.repository is not None
    with suppress(OSError), (before.repository.own / "logs/HEAD").open("rb") as file:
        file.seek(before.head_log_bytes)
        for line in file:
            heading = os.fsdecode(line).partition("\t")[2].partition(":")[0]
            yield heading.partition(" ")[0], heading


def beyond_undo(before: State, after: State, runs: Sequence[GitRun]) -> Iterator[str]:
    """The parts of the Git folder that the command changed, and that no undo restores."""
    writers = [each for each in runs if not each.only_reads]
    if any(each.verb == "worktree" for each in writers):
        yield from (
            f"worktrees/{name}" for name in sorted({*before.worktrees} ^ {*after.worktrees})
        )
    for verb, args, has_failed in writers:
        drops = verb == "branch" and not {"-r", "-dr", "-rd", "-Dr", "-rD", "--remotes"}.isdisjoint(
            args
        )
        if not has_failed and (
            drops or (verb == "remote" and {"rename", "remove", "rm"} & {*args})
        ):
            yield "refs/remotes"
