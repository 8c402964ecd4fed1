"""The tools that write, edit and delete.

Each plans its patch in `.prepare`, so the plan is in the log before anything changes. The change
itself is one rename, so after a crash the disk shows whether it happened.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ledger import Effect, InDoubt, NotApplied, Tool, tool
from ledger.tools.files import in_use, nodes, text
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import Patch, PathChange, folders_above
from ledger.tools.files.root import Root, StoreFiles, failure_is_not_applied, lstat
from ledger.tools.files.undoing import CHANGED, Plan, attach_undo
from ledger.tools.kit import failure_is_doubt, is_settled

MAX_ENTRIES = 100_000


def planned_name(root: Root, path: str, effect: Effect, *, follow: bool = True) -> str:
    """A call that waited for approval or its turn may find that its path leads elsewhere now."""
    if path.startswith("/") and effect.original:  # It may spell out where a fork's copy was.
        names = (each.removeprefix(f"{root.target()}/") for each in effect.targets)
        path = max((each for each in names if path.endswith(f"/{each}")), key=len, default=path)
    name = root.locate_to_change(path, effect, follow=follow)
    if not root.is_target(name, effect):
        raise NotApplied(f"{path!r} leads somewhere else than when it was called. Call again.")
    return name


def changed_meanwhile(name: str) -> NotApplied:
    return NotApplied(f"Someone changed {name!r} at the same moment. Look again, then call again.")


def changed_since_undo(name: str) -> NotApplied:
    return NotApplied(f"Someone has changed {name!r} since the undo. Nothing was touched.")


def cannot_tell(name: str) -> InDoubt:
    return InDoubt(f"Someone has changed {name!r} since, so there is no telling.")


def make_folders(root: Root, names: list[str]) -> None:
    for name in names:
        (root / name).mkdir(exist_ok=True)
    nodes.sync_folders(*(root / name for name in names))


def remove_empty_folders(root: Root, names: list[str]) -> None:
    for name in reversed(names):
        if root.reaches(name):
            with suppress(OSError):
                (root / name).rmdir()
                nodes.sync_folders(root / name)


def writing_tools(root: Root, max_saved_bytes: int) -> list[Tool]:
    writer = _FileWriter(root, max_saved_bytes)

    def file_at(path: str, effect: Effect) -> str:
        return root.target(root.locate_to_change(path, effect))

    def entry_at(path: str, effect: Effect) -> str:
        return root.target(root.locate_to_change(path, effect, follow=False))

    @tool(target=file_at, lag=0, decision=True, not_applied=())
    def write_file(path: str, content: str, effect: Effect) -> str:
        """Create or overwrite a file with exactly this text. Missing folders are made."""
        return writer.put(effect, lambda old: content.encode())

    @write_file.prepare
    def plan_write(path: str, content: str, effect: Effect) -> dict[str, Any]:
        return writer.plan_put(path, effect, lambda old: content.encode())

    @tool(target=file_at, lag=0, decision=True, not_applied=())
    def edit_file(path: str, old: str, new: str, effect: Effect) -> str:
        """Replace the one place where `old` occurs in a file. Line endings are kept as they are."""
        return writer.put(effect, _editor(path, old, new))

    @edit_file.prepare
    def plan_edit(path: str, old: str, new: str, effect: Effect) -> dict[str, Any]:
        return writer.plan_put(path, effect, _editor(path, old, new))

    @tool(target=entry_at, lag=0, decision=True, not_applied=())
    def delete_file(path: str, effect: Effect) -> str:
        """Delete a file, a link, or a folder with all that it holds."""
        return writer.delete(effect)

    delete_file.prepare(writer.plan_delete)
    delete_file.check(writer.check_delete)
    write_file.check(writer.check_put)
    edit_file.check(writer.check_put)
    for each in (write_file, edit_file, delete_file):
        attach_undo(
            each,
            lambda plan: Patch.from_json(root, plan.effect.saved).plan(plan),
            lambda effect: writer.patch_to_check(effect).confirm("before"),
        )
    return [write_file, edit_file, delete_file]


def foresee_write(root: Root, plan: Plan) -> None:
    """Pretend to make the plan's write or delete again here, or say what would stop that."""
    changes, disk = Patch.from_json(root, plan.effect.saved).changes, plan.disk
    first, last = next(iter(changes)), next(reversed(changes))
    if changes[last].after is None:
        is_there = disk.reaches(root, first) and disk.kind(root / first)
        held = map(root.name_of, disk.walk(root / first)) if is_there else [first]
        names = [each for each in held if each == first or not in_use.is_cached(each)]
        outcome: dict[str, Node | None] = {first: None}
    else:
        above = [*folders_above(last)][::-1]
        blocked = [each for each in above if disk.kind(root / each) not in ("folder", None)]
        plan.obstacles |= dict.fromkeys(blocked, CHANGED)
        names = [last]
        outcome = {each: nodes.new_folder() for each in above if not disk.kind(root / each)}
        outcome[last] = changes[last].after
    for name in names:
        if name not in changes or not disk.is_at(root / name, changes[name].before):
            plan.obstacles[name] = CHANGED
    for path in in_use.databases(root / name for name in names):
        plan.obstacles[root.name_of(path)] = in_use.DATABASE
    for name, node in outcome.items():
        disk.pretend(root / name, node)


Compose = Callable[[bytes | None], bytes]
"""From a file's old contents, if it has any, to its new ones."""


def _editor(path: str, old: str, new: str) -> Compose:
    def edit(data: bytes | None) -> bytes:
        if data is None:
            raise NotApplied(f"There is no file {path!r}. Use write_file to create it.")
        return text.replace_once(text.decode(data, path), old, new, path).encode()

    return edit


class _FileWriter:
    def __init__(self, root: Root, max_saved_bytes: int) -> None:
        self.root, self.max_saved_bytes = root, max_saved_bytes

    def patch_to_check(self, effect: Effect) -> Patch:
        with failure_is_doubt():
            return Patch.from_json(self.root, effect.saved)

    def _check_size(self, path: str, size: int) -> None:
        if size > self.max_saved_bytes:
            raise NotApplied(
                f"{path!r} holds over {self.max_saved_bytes:,} bytes, which is too much to keep "
                "for an undo, so it was left as it is. Move it aside, or raise max_saved_bytes."
            )

    def _check_redo(self, effect: Effect, found: dict[str, Node | None]) -> None:
        """A redo must find what the first call found, or it would overwrite someone's work."""
        if (original := effect.original) and original.saved:
            then = Patch.from_json(self.root, original.saved).changes
            for name, node in found.items():
                is_same = name in then and then[name].before == node
                if not (is_same or (len(found) > 1 and in_use.is_cached(name))):
                    raise changed_since_undo(name)

    # Writing and editing. The patch holds the new folders, outermost first, and then the file.

    def plan_put(self, path: str, effect: Effect, compose: Compose) -> dict[str, Any]:
        name = planned_name(self.root, path, effect)
        file, before, old = self.root / name, None, None
        with failure_is_not_applied(path):
            found = lstat(file)
            if path.endswith("/") or (found and nodes.kind_of(found) != "file"):
                raise NotApplied(f"{path!r} is a folder or a special file. Name an ordinary file.")
            if found:
                self._check_size(path, found.st_size)
                if not os.access(file, os.W_OK):
                    raise NotApplied(f"{path!r} is read-only.")
                before = Node.of(file, found, old := nodes.read_bytes(file))
                in_use.refuse_databases([file])
            self._check_redo(effect, {name: before})
            new = compose(old)
            folders = self.root.missing_folders(name)
            like = before or Node("file", nodes.new_file_mode())
        if old is not None:
            effect.put_blob(old)
        changes = {folder: PathChange(None, Node("folder")) for folder in folders}
        after = replace(like, size=len(new), digest=nodes.digest_of(new))
        changes[name] = PathChange(before, after)
        return Patch(self.root, changes).as_json()

    def put(self, effect: Effect, compose: Compose) -> str:
        patch = Patch.from_json(self.root, effect.saved)
        *folders, name = patch.changes
        file, (before, after) = self.root / name, patch.changes[name]
        assert after is not None
        data = compose(effect.get_blob(before.digest) if before and before.digest else None)
        try:
            with failure_is_not_applied(name):
                if not (self.root.reaches([*folders, name][0]) and nodes.is_at(file, before)):
                    raise changed_meanwhile(name)
                make_folders(self.root, folders)
                nodes.place(file, after, data, effect.key)
        except NotApplied:
            remove_empty_folders(self.root, folders)
            raise
        nodes.sync_folders(file)
        return _wrote(name, before)

    def check_put(self, effect: Effect) -> str:
        patch = self.patch_to_check(effect)
        *folders, name = patch.changes
        file, (before, after) = self.root / name, patch.changes[name]
        if is_settled(effect):
            patch.confirm("after")
            return _wrote(name, before)
        if not self.root.reaches([*folders, name][0]):
            raise cannot_tell(name)
        draft = nodes.temp_path(file, effect.key)
        if lstat(draft) is None and nodes.is_at(file, after):
            return _wrote(name, before)
        if lstat(draft) is None and not nodes.is_at(file, before):
            raise cannot_tell(name)
        nodes.remove(draft)
        remove_empty_folders(self.root, folders)
        raise NotApplied(f"It was interrupted before {name!r} was changed.")

    # Deleting. The patch holds what was named, and then all that was under it.

    def plan_delete(self, path: str, effect: Effect) -> dict[str, Any]:
        name = planned_name(self.root, path, effect, follow=False)
        store, entries, size, changes = StoreFiles(effect.store_file), [], 0, {}
        with failure_is_not_applied(path):
            for each, found in nodes.walk_all(self.root / name):
                entries.append((each, found))
                size += found.st_size if nodes.kind_of(found) == "file" else 0
                self._check_size(path, size)
                if len(entries) > MAX_ENTRIES:
                    raise NotApplied(f"{path!r} holds over {MAX_ENTRIES:,} files. Move it aside.")
                if nodes.kind_of(found) == "special" or store.owns(str(each), found):
                    raise NotApplied(
                        f"{each.name!r} could not be restored, so nothing was deleted."
                    )
            for each, found in entries:
                data = nodes.read_bytes(each) if nodes.kind_of(found) == "file" else None
                if data is not None:
                    effect.put_blob(data)
                changes[self.root.name_of(each)] = PathChange(Node.of(each, found, data), None)
            in_use.refuse_databases(each for each, _ in entries)
        self._check_redo(effect, {name: change.before for name, change in changes.items()})
        return Patch(self.root, changes).as_json()

    def _is_whole(self, patch: Patch, name: str) -> bool:
        if not self.root.reaches(name) or lstat(self.root / name) is None:
            return False
        there = {self.root.name_of(each) for each, _ in nodes.walk_all(self.root / name)}
        return there == patch.changes.keys() and all(
            nodes.is_at(self.root / each, before) for each, (before, _) in patch.changes.items()
        )

    def delete(self, effect: Effect) -> str:
        patch = Patch.from_json(self.root, effect.saved)
        path = self.root / (name := next(iter(patch.changes)))
        with failure_is_not_applied(name):
            if not self._is_whole(patch, name):
                raise changed_meanwhile(name)
            path.rename(nodes.temp_path(path, effect.key))
        return self._finish_delete(name, effect)

    def check_delete(self, effect: Effect) -> str:
        patch = self.patch_to_check(effect)
        path = self.root / (name := next(iter(patch.changes)))
        if is_settled(effect):
            patch.confirm("after")
            return f"Deleted {name}."
        set_aside = nodes.temp_path(path, effect.key)
        if self.root.reaches(name) and (lstat(set_aside) or not lstat(path)):
            return self._finish_delete(name, effect)
        if self._is_whole(patch, name):
            raise NotApplied(f"It was interrupted before {name!r} was deleted.")
        raise cannot_tell(name)

    def _finish_delete(self, name: str, effect: Effect) -> str:
        nodes.remove(nodes.temp_path(self.root / name, effect.key))
        nodes.sync_folders(self.root / name)
        return f"Deleted {name}."


def _wrote(name: str, before: Node | None) -> str:
    return f"{'Changed' if before else 'Created'} {name}."
