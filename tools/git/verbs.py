"""What Git's commands can change."""

import re
from typing import NamedTuple

_READERS = re.compile(
    r"annotate|blame|cat-file|check-[a-z-]+|cherry|count-objects|describe|diff(-files|-index|-tree)?"
    r"|for-each-ref|grep|log|ls-files|ls-tree|merge-base|name-rev|range-diff|rev-list|rev-parse"
    r"|shortlog|show(-branch|-ref)?|status|var|version|whatchanged"
)
_WHERE = r"(--(global|system|local|worktree|null|name-only|show-\w+|bool|int|path|type=\w+) |-z )*"
_LISTS = {
    "branch": r"((-[alrv]+|--(all|list|remotes|show-current|verbose|sort=\S+|format=\S+)) )*"
    r"(--(list|contains|merged|no-merged|points-at) ([^-]\S* )*)?",
    "config": rf"{_WHERE}((--get\S*|--list|-l|get|list) .*|[\w-]+\.\S+ )",
    "reflog": r"(?!expire|delete|drop).*",
    "remote": r"(-v |--verbose |get-url .*)?",
    "stash": r"(list|show) .*",
    "submodule": r"(status .*)?",
    "symbolic-ref": r"((-q|--quiet|--short) )*HEAD ",
    "tag": r"((-l|--list|--points-at|--contains) .*|-n\d* |--sort=\S+ )?",
    "worktree": r"list .*",
}
"""With arguments that fit, these only read. Each argument is followed by a space."""


class GitRun(NamedTuple):
    """One run of `git`."""

    verb: str
    args: tuple[str, ...]
    has_failed: bool = False

    @property
    def only_reads(self) -> bool:
        rest = "".join(f"{each} " for each in self.args)
        lists = self.verb in _LISTS and re.fullmatch(_LISTS[self.verb], rest, re.DOTALL)
        return bool(lists or _READERS.fullmatch(self.verb))
