"""The tool that shows how the files differ from what they were at a checkpoint."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ledger import Effect, NotApplied, Tool, UnknownCheckpoint, tool
from ledger.log.lifecycle import NOT_UNDONE
from ledger.tools.files import diffs, nodes
from ledger.tools.files.diffs import FileDiff
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, lstat

MAX_CHARS = 60_000


class _Then(NamedTuple):
    """What was at a path at the checkpoint, and the effect that saved it."""

    node: Node | None
    effect: Effect


def comparing_tool(root: Root, destination: str) -> Tool:
    @tool(read_only=True, target=lambda path, effect: root.target(root.locate(path, effect)))
    def diff_files(effect: Effect, since: str = "start", path: str = ".") -> str:
        """Show how the files that you have changed differ from what they were at a checkpoint."""
        try:
            effects = effect.since(since)
        except UnknownCheckpoint as error:
            raise NotApplied(str(error)) from None
        under = f"{root.locate(path, effect)}/".removeprefix("./")
        own = [e for e in effects if e.status in NOT_UNDONE and e.destination == destination]
        lines, room = [], MAX_CHARS
        for each in _differences(root, own, under):
            lines += each.unified()
            if (room := room - sum(map(len, each.unified()))) < 0:
                return "\n".join(lines)[:MAX_CHARS] + "\n[Cut here. Narrow it down with path.]"
        return "\n".join(lines) or "Nothing has changed."

    return diff_files


def _differences(root: Root, effects: list[Effect], under: str) -> Iterator[FileDiff]:
    first: dict[str, _Then] = {}
    uncaptured: set[str] = set()
    for effect in effects:
        if move := diffs.move_of(effect):
            old, new = move
            for name in [each for each in first if f"{each}/".startswith(f"{old}/")]:
                first[new + name.removeprefix(old)] = first.pop(name)
            if any(f"{each}/".startswith(under) for each in move):
                yield FileDiff(old, "moved", note=f"to {new}")
        elif patch := diffs.patch_of(effect):
            uncaptured.update(patch.left)
            for name, (before, _) in patch.changes.items():
                if patch.minor.get(name) != "kept":  # Caches and logs.
                    first.setdefault(name, _Then(before, effect))
    for name in sorted({*first, *uncaptured}):
        if not f"{name}/".startswith(under):
            continue
        if name in uncaptured:
            yield FileDiff(name, "changed", note="its contents were not captured")
        elif diff := _compare(root, name, first[name]):
            yield diff


def _compare(root: Root, name: str, then: _Then) -> FileDiff | None:
    found, data = lstat(root / name) if root.reaches(name) else None, None
    if nodes.is_at(root / name, then.node) if found else then.node is None:
        return None
    if found and nodes.kind_of(found) == "file" and found.st_size <= diffs.MAX_BYTES:
        with suppress(OSError):
            data = nodes.read_bytes(root / name)

    def read(node: Node, before: bytes) -> Iterator[bytes]:
        yield data or b""
        yield from diffs.logged_contents(then.effect, node, before)

    return diffs.compare(
        name, then.node, found and Node.of(root / name, found, data), read, then.effect
    )
