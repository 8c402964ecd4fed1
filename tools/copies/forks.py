"""`WorkspaceCopies`: what the core asks of a workspace's private copies."""

import time
from collections.abc import Callable
from pathlib import Path

from ledger import Effect, PrivateCopies, Tool
from ledger.tools.copies import adopting, ended
from ledger.tools.copies.copying import mark_of
from ledger.tools.copies.earlier import take_back
from ledger.tools.copies.home import Home, sweep
from ledger.tools.copies.making import make_copy
from ledger.tools.copies.repositories import hand_over_objects
from ledger.tools.copies.root import CopiedRoot
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.files.walk import Walker
from ledger.tools.shell.undoing import LEFT_BEHIND


class WorkspaceCopies(PrivateCopies):
    """`build` makes the workspace's tools for a root, under a destination."""

    def __init__(self, root: Root, build: Callable[[Root, str], list[Tool]]) -> None:
        self._root, self._build = root, build
        self._tools: dict[str, dict[str, Tool]] = {}

    def _home(self, fork: str) -> Home:
        return Home.of(fork, self._root.destination)

    def _copy(self, fork: str) -> CopiedRoot:
        home = self._home(fork)
        path = Path(layout.root) if (layout := home.layout()) else home.place_of(self._root.path)
        return CopiedRoot(path, self._root.destination, home, self._root.path)

    def reserve(
        self, fork: str, store: str, store_file: str | None, exists: Callable[[str], bool]
    ) -> None:
        self._home(fork).reserve(store, store_file)
        sweep(store, exists)

    def make(self, fork: str, source: str | None, since: list[Effect]) -> None:
        home = self._home(fork)
        with home.locked("making"):
            if home.is_made:
                return
            layout, marks = make_copy(home, self._root.path, self._home(source) if source else None)
            home.write("layout.json", vars(layout) | {"made_ns": time.time_ns()})
            if since:
                take_back(self._copy(fork), since)
                top = Root(Path(layout.top), "")
                names = (name for name, found in Walker(top).walk(StoreFiles(None)) if found)
                marks = {name: mark for name in names if (mark := mark_of(top / name))}
            home.write("files.json", marks)

    def tool_in(self, fork: str, name: str) -> Tool:
        if (tools := self._tools.get(fork)) is None:
            copy = self._copy(fork)
            # Were it a path, forks would take turns on their equal targets, as nested roots do.
            built = self._build(copy, f"fork {fork} of {copy.destination}")
            tools = {each.name: ended.outliving(each, copy) for each in built}
            tools = self._tools.setdefault(fork, tools)  # They hold a baseline and processes.
        return tools[name]

    def carries(self, effect: Effect) -> bool:
        return adopting.changes_files(effect)

    def left_behind(self, effect: Effect) -> list[str]:
        return list(effect.result.get(LEFT_BEHIND, ())) if adopting.is_command(effect) else []

    def conflicts(self, fork: str, into: str | None, effects: list[Effect]) -> list[str]:
        copy, parent = self._copy(fork), self._copy(into) if into else self._root
        if found := adopting.conflicts(copy, parent, effects):
            return found
        if layout := copy.home.layout():
            hand_over_objects(layout, parent.path)
        return []

    def remove(self, fork: str) -> None:
        self._home(fork).remove()
        self._tools.pop(fork, None)
