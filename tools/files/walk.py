"""Walking a workspace as Git sees it: `.gitignore` is honoured, and no link is followed."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from ledger.tools.files.nodes import kind_of, read_bytes
from ledger.tools.files.root import Root, StoreFiles, lstat

_END = "\0"
"""Git judges each name on its own, while pathspec lets a rule on a folder reach all inside it, so
`!src` would bring back `src/a.o`. With this after both rule and name, only whole names match."""


class _Rules:
    """One `.gitignore`, on top of those above it. Matching is slow, so answers are remembered."""

    def __init__(self, outer: "_Rules | None" = None, prefix: str = "", text: str = "") -> None:
        self._outer, self._prefix = outer, prefix
        patterns = list(_patterns(text))
        self._files = GitIgnoreSpec.from_lines(each for each, for_files in patterns if for_files)
        self._folders = GitIgnoreSpec.from_lines(each for each, _ in patterns)
        self.ignores = cache(self._ignores)
        self._inner: dict[str, tuple[bytes, _Rules]] = {}

    def _ignores(self, name: str, is_folder: bool) -> bool:
        if self._outer is None:
            return False
        spec = self._folders if is_folder else self._files
        answer = spec.check_file(name.removeprefix(self._prefix) + _END).include
        return self._outer.ignores(name, is_folder) if answer is None else answer

    def inside(self, folder: str, prefix: str) -> "_Rules":
        try:
            data = read_bytes(Path(folder, ".gitignore"))
        except OSError:
            return self
        known = self._inner.get(prefix)
        if known is None or known[0] != data:
            text = data.decode("utf-8-sig", "surrogateescape")
            known = self._inner[prefix] = (data, _Rules(self, prefix, text))
        return known[1]


def _patterns(text: str) -> Iterator[tuple[str, bool]]:
    """Each rule, and whether it is for files as well as folders."""
    for line in re.split(r"(?:(?<!\\) )*\r?\n", f"{text}\n"):
        rule = line.removesuffix("/")
        pattern = f"{rule}/*{_END}" if rule.endswith("/**") else rule + _END
        with suppress(ValueError, re.error):  # Git passes over a bad line too.
            GitIgnoreSpec.from_lines([pattern])
            yield pattern, rule == line


class Walker:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._rules = _Rules()

    def walk(
        self, store: StoreFiles, start: str = "."
    ) -> Iterator[tuple[str, os.stat_result | None]]:
        """Each name under `start`, in order. One that is ignored or unreadable comes with None."""
        if start != "." and (found := lstat(self._root / start)) and kind_of(found) != "folder":
            yield start, found
            return
        rules, prefix = self._rules, ""
        for part in Path(start).parts:
            rules, prefix = rules.inside(str(self._root / prefix), prefix), f"{prefix}{part}/"
        if prefix and rules.ignores(start, True):  # It was asked for by name.
            rules = self._rules

        pending = [self._list(prefix, rules, store)]
        while pending:
            if (entry := next(pending[-1], None)) is None:
                pending.pop()
                continue
            name, found, rules = entry
            if found is not None and stat.S_ISDIR(found.st_mode):
                try:
                    pending.append(self._list(f"{name}/", rules, store))
                except OSError:
                    found = None
            yield name, found

    def hider(self, start: str = ".") -> Callable[[str, bool], str | None]:
        """A function that gives the ignored path which a name is, or is in, below `start`.

        It takes the name and whether that is a folder. It reads each `.gitignore` only once.
        """

        @cache
        def rules_in(folder: str) -> _Rules:
            outer = rules_in(folder.rpartition("/")[0]) if folder else self._rules
            if folder == start and outer.ignores(folder, True):  # It was asked for by name.
                outer = self._rules
            return outer.inside(str(self._root / folder), f"{folder}/" if folder else "")

        def hidden_by(name: str, is_folder: bool) -> str | None:
            folder, _, last = name.rpartition("/")
            if name == start:
                return None
            if above := folder and of_folder(folder):
                return above
            return name if last == ".git" or rules_in(folder).ignores(name, is_folder) else None

        of_folder = cache(lambda name: hidden_by(name, True))
        return hidden_by

    def _list(
        self, prefix: str, rules: _Rules, store: StoreFiles
    ) -> Iterator[tuple[str, os.stat_result | None, _Rules]]:
        folder = f"{self._root.path}/{prefix}"
        names = sorted(os.listdir(folder))  # noqa: PTH208  Path objects would triple a scan's time.
        if ".gitignore" in names:
            rules = rules.inside(folder, prefix)
        entries = []
        for each in names:
            with suppress(FileNotFoundError):
                found, name = os.lstat(folder + each), prefix + each
                if not store.owns(folder + each, found):
                    hidden = each == ".git" or rules.ignores(name, stat.S_ISDIR(found.st_mode))
                    entries.append((name, None if hidden else found, rules))
        return iter(entries)
