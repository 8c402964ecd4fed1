"""What an effect of the file and shell tools changed, from the log alone and never from the disk.

An effect is recognised by what it saved, since tools can be renamed. Contents are shown only if
they match the digest that was logged, so an erased or redacted text never passes for the file.
"""

import difflib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Literal

from pydantic import BaseModel

from ledger import BlobMissing, Effect, NotApplied, Status
from ledger.secret_files import is_secret_file, names_one
from ledger.tools.files.nodes import Node
from ledger.tools.files.text import decode, replace_once

ChangeKind = Literal["created", "changed", "deleted", "moved"]
Reader = Callable[[Node, bytes], Iterator[bytes]]
"""Gives what may be a file's contents. It is also given those that the file had before."""

MAX_BYTES = 512 * 2**10
"""Comparing takes more than linear time, so larger files are only described."""


@dataclass(frozen=True)
class FileDiff:
    """One path's change.

    Attributes:
        lines: The hunks. Each line starts with `@`, `+`, `-`, a space or a backslash.
        note: What the lines do not say, or why there are none.
    """

    path: str
    change: ChangeKind
    lines: tuple[str, ...] = ()
    note: str = ""

    def unified(self) -> list[str]:
        said = [f"{self.change} {self.path}: {self.note}"] if self.note else []
        old = "/dev/null" if self.change == "created" else f"a/{self.path}"
        new = "/dev/null" if self.change == "deleted" else f"b/{self.path}"
        return [*said, f"--- {old}", f"+++ {new}", *self.lines] if self.lines else said


class SavedPatch(BaseModel):
    root: str
    changes: dict[str, tuple[Node | None, Node | None]]
    left: list[str] = []
    minor: dict[str, str] = {}


class _NoText(Exception):
    """A file cannot be compared as text. The message says why."""


def diffs(effect: Effect) -> Iterator[FileDiff]:
    """One for each path, worked out as it is asked for. For a doubt, it is what may have changed.

    Other tools' effects have none, and nor have those that failed or were never attempted.
    """
    if effect.status == Status.FAILED:
        return
    if move := move_of(effect):
        yield FileDiff(move[0], "moved", note=f"to {move[1]}")
    if patch := patch_of(effect):
        for path, (old, new) in patch.changes.items():
            yield compare(path, old, new, partial(logged_contents, effect), effect)
        for path in patch.left:
            yield FileDiff(path, "changed", note="its contents were not captured")


def move_of(effect: Effect) -> tuple[str, str] | None:
    match effect.saved:
        case {"source": str(source), "destination": str(destination), "fingerprints": list()}:
            return source, destination
    return None


def patch_of(effect: Effect) -> SavedPatch | None:
    """A write or a delete saves its patch beforehand. A command's result names one."""
    with suppress(ValueError, BlobMissing):
        match effect.saved, effect.result:
            case _, {"capture": str(digest), "changed": list()}:
                return SavedPatch.model_validate(json.loads(effect.get_blob(digest)))
        return SavedPatch.model_validate(effect.saved)
    return None


def compare(path: str, old: Node | None, new: Node | None, read: Reader, by: Effect) -> FileDiff:
    """A file that was made `by` a call that names a secret file may be a copy of that."""
    notes, lines = [], []
    if old and new and old.kind == new.kind and old.mode != new.mode:
        notes.append(f"mode {old.mode:o} to {new.mode:o}")
    if any(node and node.kind != "file" for node in (old, new)):
        notes.append(", then ".join(dict.fromkeys(_name(node) for node in (old, new) if node)))
    if _digest(old) != _digest(new) or any(_is_unread(node) for node in (old, new)):
        try:
            if is_secret_file(path) or (old is None and names_one(by.args)):
                raise _NoText("it may hold secrets, so it is not shown")
            before = _contents(read, old, b"")
            lines = _hunks(before, _contents(read, new, before))
        except _NoText as why:
            sizes = " to ".join(f"{node.size:,}" for node in (old, new) if node)
            notes.append(f"{why} ({sizes} bytes)")
    if not (notes or lines):
        notes.append("the same contents" if old and new else "an empty file")
    change: ChangeKind = "changed" if old and new else "deleted" if old else "created"
    return FileDiff(path, change, tuple(lines), "; ".join(notes))


def _name(node: Node) -> str:
    names = {"link": f"a link to {node.link}", "special": "a special file"}
    return names.get(node.kind, f"a {node.kind}")


def _digest(node: Node | None) -> str | None:
    return node.digest if node else None


def _is_unread(node: Node | None) -> bool:
    return node is not None and node.kind == "file" and node.digest is None


def _contents(read: Reader, node: Node | None, before: bytes) -> bytes:
    if node is None or node.kind != "file" or node.size == 0:
        return b""
    if node.size > MAX_BYTES:
        raise _NoText("too large to compare")
    for data in read(node, before):
        if sha256(data).hexdigest() == node.digest:
            return data
    raise _NoText("the log does not hold its contents")


def logged_contents(effect: Effect, node: Node, before: bytes) -> Iterator[bytes]:
    """A write and an edit keep no copy of the new file. It follows from their arguments."""
    with suppress(BlobMissing):
        yield effect.get_blob(node.digest or "")
    with suppress(UnicodeError, NotApplied):
        match effect.args:
            case {"content": str(content)}:
                yield content.encode()
            case {"old": str(old), "new": str(new)}:
                yield replace_once(before.decode(), old, new, "").encode()


def _hunks(old: bytes, new: bytes) -> list[str]:
    lines = []
    for line in list(difflib.unified_diff(_split(old), _split(new)))[2:]:
        lines.append(line.removesuffix("\n"))
        if not line.endswith("\n"):
            lines.append("\\ No newline at end of file")
    return lines


def _split(data: bytes) -> list[str]:
    """At line feeds only, as `diff` does, so that a change of line endings shows."""
    with suppress(NotApplied):
        return io.StringIO(decode(data, ""), newline="\n").readlines()
    raise _NoText("not UTF-8 text")
