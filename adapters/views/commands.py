"""Commands for a person to paste, after filling in WHY and MODULE:NAME."""

import shlex
from collections.abc import Iterable, Sequence

from ledger import Effect, RunInfo

WORKSPACE_TAG = "ledger.workspace"
HOST_TAG = "ledger.host"
OF_THE_SHELL = ("shell", "start_process", "read_process", "stop_process")


def line(verb: str, subjects: Sequence[str], flags: Sequence[str]) -> str:
    looks_like_a_flag = any(each.startswith("-") for each in subjects)
    words = [*flags, "--", *subjects] if looks_like_a_flag else [*subjects, *flags]
    return shlex.join(["ledger", verb, *words])


def tool_flags(run: RunInfo, effects: Iterable[Effect], given: Sequence[str] = ()) -> list[str]:
    """The flags that load the effects' tools. Only a workspace's are known, unless `given`."""
    if HOST_TAG in run.tags:
        return []
    effects = list(effects)
    own = list(filter(is_of_workspace, effects))
    others = [*(given or ["--tools", "MODULE:NAME"])] * (len(own) < len(effects))
    if not (folder := run.tags.get(WORKSPACE_TAG) or (own[0].destination if own else None)):
        return [*(given or ["--tools", "MODULE:NAME"])] * bool(effects)
    flags = ["--workspace", folder, *["--shell"] * any(each.tool in OF_THE_SHELL for each in own)]
    flags += ["--sandbox"] * any("outside" in e.args and e.status.is_unsent for e in own)
    # The tag follows the folder when it moves. Its effects keep the name that they were made under.
    old = next((e.destination for e in own if e.destination not in (None, folder)), None)
    return [*flags, *(["--destination", old] if old else []), *others]


def keeping(files: Iterable[str]) -> list[str]:
    return [f"--keep-file={each}" for each in files]


def is_of_workspace(effect: Effect) -> bool:
    is_served = (effect.destination or "").startswith("mcp:")
    on_files = any(each.startswith("file:") for each in effect.targets)
    return (effect.tool in OF_THE_SHELL or on_files) and not is_served
