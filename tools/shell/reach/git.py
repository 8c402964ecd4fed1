"""What each of Git's commands does. The hooks that one has run are learnt from its trace."""

import getopt
import re
from dataclasses import replace

from ledger.tools.git.state import enclosing
from ledger.tools.git.trace import READERS
from ledger.tools.shell.reach.findings import Call

PUSHED = "pushed to a remote"

_OUTSIDE = {
    "push": PUSHED,
    "send-email": "sent mail",
    **dict.fromkeys(["clone", "fetch", "ls-remote", "pull"], "fetched from a remote"),
}
_CHANGES_FILES = re.compile(
    r"am|apply|bisect|checkout|cherry-pick|clean|merge|mv|rebase|reset|restore|revert|rm|stash|switch"
)
_CHANGES_STATE = re.compile(
    r"add|branch|commit|config|init|notes|symbolic-ref|tag|update-(index|ref)"
)
_LISTS = {
    "branch": r"((-[alrv]+|--(all|list|remotes|show-current|verbose|sort=\S+|format=\S+)) )*",
    "config": r"(--\S+ )*((--get\S*|--list|-l|get|list) .*|[\w.-]+ )",
    "reflog": r"(?!expire|delete|drop).*",
    "remote": r"(-v |--verbose |get-url .*)?",
    "stash": r"(list|show) .*",
    "submodule": r"(status .*)?",
    "tag": r"((-l|--list) .*|-n\d* |--sort=\S+ )?",
    "worktree": r"list .*",
}
"""With arguments that fit, these only read. Each argument is followed by a space."""
_RUNS_OR_WRITES_MORE = r"--(output|exec|open-files-in-pager|unsafe-paths|separate-git-dir|file)\b.*"
_HARMLESS_SETTING = re.compile(
    r"(user|color|advice|status|log)\.\S+=.*|init\.defaultBranch=.*|commit\.gpgsign=false"
    r"|core\.(pager|editor|quotepath)=(cat|true|false|off|:)",
    re.IGNORECASE | re.DOTALL,
)


def judge(call: Call) -> None:
    options, words = getopt.getopt(call.args, "PC:c:", ["no-pager", "no-optional-locks", "version"])
    for option, value in options:
        if option == "-C":
            call = replace(call, folders=call.places(value))
        elif option == "-c" and not _HARMLESS_SETTING.fullmatch(value):
            call.is_unknown("git -c")
    if words:
        _judge_verb(replace(call, words=[f"git {words[0]}", *words[1:]]), words[0])


def _judge_verb(call: Call, verb: str) -> None:
    rest = "".join(f"{each} " for each in call.args)
    if verb in _OUTSIDE:
        return call.is_outside(_OUTSIDE[verb])
    runs_more = {"rebase": r"-\w*x.*", "grep": r"-\w*O.*", "bisect": "run", "config": "-f"}.get(
        verb
    )
    takes_message = verb in ("commit", "tag")  # For these, --file is read.
    if (call.has(_RUNS_OR_WRITES_MORE) and not takes_message) or (
        runs_more and call.has(runs_more)
    ):
        return call.is_unknown()
    if verb in READERS or (verb in _LISTS and re.fullmatch(_LISTS[verb], rest, re.DOTALL)):
        return None
    if verb == "config" and call.has("--global|--system"):
        return call.is_outside("changed settings beyond the workspace")
    changes_files = _CHANGES_FILES.fullmatch(verb)
    if not (
        changes_files or _CHANGES_STATE.fullmatch(verb) or (verb, rest[:4]) == ("remote", "add ")
    ):
        return call.is_unknown()
    call.writes([".", *(call.operands if verb == "init" else ())])
    is_moved = not call.env.keys().isdisjoint({"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"})
    if is_moved or (changes_files and _is_in_part_of_a_repository(call)):
        call.is_unknown()
    return None


def _is_in_part_of_a_repository(call: Call) -> bool:
    """If the workspace is only part of one, Git may change files in the other parts."""
    tops = (enclosing(folder / "any") for folder in call.folders if folder)
    return any(top and top != call.root and call.root.is_relative_to(top) for top in tops)
