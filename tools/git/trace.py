"""Which git commands a command ran, even from a script. Git lists them if asked to."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

READERS = frozenset(
    "annotate blame cat-file check-attr check-ignore check-ref-format cherry count-objects "  # noqa: SIM905
    "describe diff diff-files diff-index diff-tree for-each-ref grep log ls-files ls-tree "
    "merge-base name-rev range-diff rev-list rev-parse shortlog show show-branch show-ref status "
    "var version whatchanged".split()
)
"""These change no ref, no entry of the index and no file."""


def environment(file: str) -> dict[str, str]:
    return {
        "GIT_TRACE2_EVENT": file,
        "GIT_TRACE2_EVENT_BRIEF": "1",
        "GIT_TRACE2_EVENT_NESTING": "1",
    }


class Trace:
    """Both are by the top of the working tree."""

    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self.commands: dict[Path, Counter[str]] = defaultdict(Counter)
        self.hooks: dict[Path, set[str]] = defaultdict(set)
        tops: dict[str, Path] = {}
        commands, hooks = [], []
        for line in lines:
            if line.startswith(
                (b'{"event":"def_repo"', b'{"event":"cmd_name"', b'{"event":"child_s')
            ):
                with suppress(ValueError, RecursionError):
                    match json.loads(line.decode(errors="surrogateescape")):
                        case {"event": "def_repo", "sid": str(process), "worktree": str(top)}:
                            tops.setdefault(process, Path(top))
                        case {"event": "cmd_name", "sid": str(process), "name": str(name)}:
                            commands.append((process, name))
                        case {"hook_name": str(name), "sid": str(process)}:
                            hooks.append((process, name))
        for process, name in commands:
            self.commands[tops.get(process, Path())][name] += 1
        for process, name in hooks:
            self.hooks[tops.get(process, Path())].add(name)

    def wrote_in(self, top: Path) -> bool:
        """Git in a submodule is started by Git in the repository above it."""
        return any(
            name not in READERS and (each == top or name.startswith("submodule"))
            for each in (top, *top.parents)
            for name in self.commands.get(each, ())
        )
