"""Which git commands a command ran, even from a script. Git lists them if asked to."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ledger.tools.git.verbs import GitRun

_WANTED = tuple(
    f'{{"event":"{each}"'.encode()
    for each in ("start", "def_repo", "cmd_name", "child_start", "exit")
)


def environment(file: str) -> dict[str, str]:
    return {
        "GIT_TRACE2_EVENT": file,
        "GIT_TRACE2_EVENT_BRIEF": "1",
        "GIT_TRACE2_EVENT_NESTING": "1",
    }


class Trace:
    """`hooks` has those that ran, by the top of the working tree, as `real` spells that."""

    def __init__(self, lines: Iterable[bytes], real: Callable[[Path], Path] = Path) -> None:
        self._real = cache(real)
        self.hooks: dict[Path, set[str]] = defaultdict(set)
        self._runs: dict[Path, list[GitRun]] = defaultdict(list)
        processes: dict[str, dict[str, Any]] = defaultdict(dict)
        for line in lines:
            with suppress(ValueError, RecursionError):
                self._read(line, processes)
        for each in processes.values():
            verb, words = each.get("verb"), each.get("words", [])
            if verb and not verb.startswith("_") and "top" in each:  # Those only start others.
                args = words[words.index(verb) + 1 :] if verb in words else ["?", "?"]
                self._runs[each["top"]].append(GitRun(verb, (*args,), each.get("code", 0) != 0))

    def _read(self, line: bytes, processes: dict[str, dict[str, Any]]) -> None:
        match line.startswith(_WANTED) and json.loads(line.decode(errors="surrogateescape")):
            case {"event": "start", "sid": str(id), "argv": list(words)}:
                processes[id]["words"] = list(map(str, words))
            case {"event": "def_repo", "sid": str(id), "worktree": str(top)}:
                processes[id].setdefault("top", self._real(Path(top)))
            case {"event": "cmd_name", "sid": str(id), "name": str(verb)}:
                processes[id]["verb"] = verb
            case {"event": "exit", "sid": str(id), "code": int(code)}:
                processes[id]["code"] = code
            case {"hook_name": str(name), "sid": str(id)} if "top" in processes[id]:
                self.hooks[processes[id]["top"]].add(name)

    def runs_in(self, top: Path) -> list[GitRun]:
        return self._runs.get(top, [])
