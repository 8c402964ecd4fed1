"""What each of Git's commands does. The hooks that one has run are learnt from its trace."""

import getopt
import re
from dataclasses import replace

from ledger.tools.git.state import enclosing
from ledger.tools.git.verbs import GitRun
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
            call.note_unknown("git -c")
    if words:
        _judge_verb(replace(call, words=[f"git {words[0]}", *words[1:]]), words[0])


def _judge_verb(call: Call, verb: str) -> None:
    call.reach.git.append(run := GitRun(verb, (*call.args,)))
    if verb in _OUTSIDE:
        return call.note_outside(_OUTSIDE[verb])
    call.writes(e.partition("=")[2] for e in call.args if e.startswith("--output="))
    if (verb, *call.args[:1]) == ("worktree", "add"):
        call.writes(
            getopt.gnu_getopt(call.args[1:], "dfqb:B:", ["detach", "force", "quiet"])[1][:1]
        )
    runs_more = {"rebase": r"-\w*x.*", "grep": r"-\w*O.*", "bisect": "run", "config": "-f"}.get(
        verb
    )
    takes_message = verb in ("commit", "tag")  # For these, --file is read.
    if (call.has(_RUNS_OR_WRITES_MORE) and not takes_message) or (
        runs_more and call.has(runs_more)
    ):
        return call.note_unknown()
    if run.only_reads:
        return None
    if verb == "config" and call.has("--global|--system"):
        return call.note_outside("changed settings beyond the workspace")
    changes_files = _CHANGES_FILES.fullmatch(verb)
    if not (
        changes_files
        or _CHANGES_STATE.fullmatch(verb)
        or (verb, *call.args[:1]) == ("remote", "add")
    ):
        return call.note_unknown()
    call.writes([".", *(call.operands if verb == "init" else ())])
    is_moved = not call.env.keys().isdisjoint({"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"})
    if is_moved:
        call.note_unknown()
    if changes_files and verb not in ("clean", "mv", "rm") and _is_in_part_of_a_repository(call):
        call.note_outside("may have changed the repository's files beyond the workspace")
    return None


def _is_in_part_of_a_repository(call: Call) -> bool:
    """If the workspace is only part of one, Git may change files in the other parts."""
    tops = (enclosing(folder / "any") for folder in call.folders if folder)
    return any(top and top != call.root and call.root.is_relative_to(top) for top in tops)
