"""A host's edit or patch: which files it names, and whether the disk shows that it was made."""

import io
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ledger import Effect, UndoChange
from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import Patch, PathChange, folders_above
from ledger.tools.files.root import Root, lstat
from ledger.tools.files.undoing import CHANGED
from ledger.tools.shell.capture import NOT_CAPTURED, Capture

MAX_BYTES = 64 * 2**20

Shown = Literal["exactly", "with more", "not"]
"""Whether a file holds the edit. With more, someone has changed it further."""

_HEADING = re.compile(
    r"^[ \t]*\*\*\* (Add File|Delete File|Update File|Move to): (.+?)\s*$", re.MULTILINE
)


@dataclass
class _Wanted:
    """What an edit asks of one path. If it says nothing of the contents, they cannot be checked."""

    content: str | None = None
    is_gone: bool = False
    replacements: list[dict[str, Any]] = field(default_factory=list)
    hunks: str | None = None
    moved_from: str | None = None


class Edit:
    """`before` has each path that it may change, with its new folders, as they were."""

    def __init__(self, root: Root, tool: str, args: dict[str, Any], cwd: Path) -> None:
        self._root, self._outside = root, []
        self._wanted: dict[str, _Wanted] = {}
        self.before: dict[str, tuple[Node | None, bytes]] = {}
        self._last_seen: dict[str, tuple[Node | None, bytes]] = {}
        self._meanwhile: dict[str, tuple[Node | None, bytes]] = {}
        for given, wanted in _wanted_by(tool, args):
            place = Path(os.path.realpath(cwd / given))
            if wanted.is_gone:  # A link is removed itself.
                place = Path(os.path.realpath((cwd / given).parent), Path(given).name)
            if root.path in place.parents:
                if wanted.moved_from:
                    wanted.moved_from = next(reversed(self._wanted), None)
                self._wanted[root.as_on_disk(root.name_of(place))] = wanted
            else:
                self._outside.append(str(place))

    @property
    def size(self) -> int:
        return len(self._wanted)

    def look(self) -> None:
        """Take the paths as they are now for what the edit will find."""
        folders = (
            e for name in self._wanted for e in folders_above(name) if not lstat(self._root / e)
        )
        self.before = {name: self._read(name) for name in {*self._wanted, *folders}}
        self._meanwhile.clear()

    def watch(self) -> None:
        """Note what a person saves while the edit waits. One look could catch half a write."""
        now = {name: self._read(name) for name in self._wanted if name in self.before}
        for name, found in now.items():
            is_steady = found == self._last_seen.get(name)
            if is_steady and (found == self.before[name] or self._shows(name, *found) != "exactly"):
                self._meanwhile[name] = found
        self._last_seen = now

    def _catch_up(self) -> None:
        """If a file has changed again since, the edit found it as it was then."""
        for name, found in self._meanwhile.items():
            if self._read(name) != found:
                self.before[name] = found

    def saved(self, effect: Effect) -> dict[str, Any]:
        for node, data in self.before.values():
            if node and node.digest:
                effect.put_blob(data)
        return {name: node and node.as_json() for name, (node, _) in self.before.items()}

    def restore(self, saved: dict[str, Any], effect: Effect) -> None:
        for name, fields in saved.items():
            node = fields and Node(**fields)
            self.before[name] = node, effect.get_blob(node.digest) if node and node.digest else b""

    def shown(self) -> dict[str, Shown]:
        """For each file that has changed."""
        now = {name: self._read(name) for name in self._wanted if name in self.before}
        return {n: self._shows(n, *each) for n, each in now.items() if each[0] != self.before[n][0]}

    def is_complete(self) -> bool:
        return bool(self._wanted) and self.shown() == dict.fromkeys(self._wanted, "exactly")

    def capture(self, *, was_answered: bool) -> Capture:
        """Without the host's word for it, only what the edit asked for counts as its doing."""
        self._catch_up()
        made, shown = Capture(Patch(self._root, {})), {} if was_answered else self.shown()
        own = [name for name, how in shown.items() if how == "exactly"]
        made.note([name for name, how in shown.items() if how == "with more"], "left", CHANGED)
        for name, (old, data) in self.before.items():
            new, new_data = self._read(name)
            if old == new or not (was_answered or any(f"{e}/".startswith(f"{name}/") for e in own)):
                continue
            if any(each and each.kind == "file" and not each.digest for each in (old, new)):
                made.note([name], "left", NOT_CAPTURED)
            else:
                made.patch.changes[name] = PathChange(old, new)
                made.blobs += [d for e, d in ((old, data), (new, new_data)) if e and e.digest]
        if was_answered or made.patch.changes:
            made.notes += [
                UndoChange(e, "outside", "was changed, beyond the workspace") for e in self._outside
            ]
        return made

    def _read(self, name: str) -> tuple[Node | None, bytes]:
        if (found := lstat(path := self._root / name)) is None:
            return None, b""
        data = None
        with suppress(OSError):
            if nodes.kind_of(found) == "file" and found.st_size <= MAX_BYTES:
                data = nodes.read_bytes(path)
        return Node.of(path, found, data), data or b""

    def _shows(self, name: str, node: Node | None, data: bytes) -> Shown:
        wanted = self._wanted[name]
        if wanted.is_gone or node is None:
            return "exactly" if wanted.is_gone and node is None else "not"
        old, now = _text(self.before.get(wanted.moved_from or name, (None, b""))[1]), _text(data)
        if wanted.hunks is not None:
            asked = Counter[str]()
            for line in wanted.hunks.split("\n"):
                asked[line[1:].strip()] += {"+": 1, "-": -1}.get(line[:1], 0)
            return _judge(old, now, asked)
        expected = old if wanted.replacements else wanted.content
        for each in wanted.replacements:
            found, put = (
                _text(str(each.get(e)).encode(errors="replace"))
                for e in ("old_string", "new_string")
            )
            expected = (expected or "").replace(found, put, -1 if each.get("replace_all") else 1)
        if expected is None:
            return "with more"
        expected = expected.replace("\r\n", "\n")
        return (
            "exactly"
            if now == expected
            else _judge(old, now, _difference(old, expected), "with more")
        )


def _text(data: bytes) -> str:
    """Hosts keep a file's line endings, whichever the model wrote."""
    return io.StringIO(data.decode("utf-8-sig", "replace"), newline=None).read()


def _difference(old: str, new: str) -> Counter[str]:
    """How many more times each line is there. A patch may match a line despite its indent."""
    lines = Counter(each.strip() for each in new.splitlines())
    lines.subtract(each.strip() for each in old.splitlines())
    return lines


def _judge(old: str, now: str, asked: Counter[str], at_best: Shown = "exactly") -> Shown:
    asked, made = (
        Counter({line: n for line, n in e.items() if line and n})
        for e in (asked, _difference(old, now))
    )
    if made == asked:
        return at_best
    holds_all = all(made[line] * times >= times * times for line, times in asked.items())
    return "with more" if asked and holds_all else "not"


def _wanted_by(tool: str, args: dict[str, Any]) -> list[tuple[str, _Wanted]]:
    if tool == "apply_patch":
        return _read_patch(str(args.get("command") or args.get("input") or ""))
    path, content = args.get("file_path") or args.get("notebook_path"), args.get("content")
    listed = args.get("edits") if tool == "MultiEdit" else [args] if tool == "Edit" else []
    replacements = [each for each in listed or () if isinstance(each, dict)]
    wanted = _Wanted(content if isinstance(content, str) else None, replacements=replacements)
    return [(os.path.expanduser(path), wanted)] if isinstance(path, str) and path else []  # noqa: PTH111


def _read_patch(text: str) -> list[tuple[str, _Wanted]]:
    found: list[tuple[str, _Wanted]] = []
    parts = _HEADING.split(text)[1:]
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if verb == "Add File":
            lines = (line[1:] for line in body.split("\n") if line.startswith("+"))
            found.append((path, _Wanted("".join(f"{line}\n" for line in lines))))
        elif verb == "Move to" and found:
            found[-1][1].is_gone = True
            found.append((path, _Wanted(hunks=body, moved_from=found[-1][0])))
        else:
            found.append((path, _Wanted(is_gone=verb == "Delete File", hunks=body)))
    return found
