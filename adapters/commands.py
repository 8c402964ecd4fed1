"""Commands for a person to paste. WHY and MODULE:NAME are theirs to fill in."""

import shlex
from collections.abc import Collection, Iterable, Sequence

from ledger import Effect, RunInfo

LABELLING = ("checkpointed", "barrier_set")
WORKSPACE_TAG = "ledger.workspace"


def line(verb: str, subjects: Sequence[str], flags: Sequence[str]) -> str:
    looks_like_a_flag = any(each.startswith("-") for each in subjects)
    words = [*flags, "--", *subjects] if looks_like_a_flag else [*subjects, *flags]
    return shlex.join(["ledger", verb, *words])


def tool_flags(run: RunInfo, effects: Iterable[Effect]) -> list[str]:
    """`ledger run` tags a run with its workspace. The command asks for any other tool it needs."""
    if WORKSPACE_TAG not in run.tags:
        return ["--tools", "MODULE:NAME"]
    has_shell = any(each.tool == "shell" for each in effects)
    return ["--workspace", run.tags[WORKSPACE_TAG], *["--shell"] * has_shell]


def spelling(offset: int, labels: Collection[str | None]) -> str:
    """The offset, with noughts in front if a checkpoint has that number for its label."""
    digits = str(offset)
    while digits in labels:
        digits = f"0{digits}"
    return digits
