"""Which files are worth a copy, and how much a later change to one matters."""

from collections.abc import Container
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

from ledger.tools.files.in_use import CACHES, is_log
from ledger.tools.files.stamps import Stamp
from ledger.tools.files.walk import Walker
from ledger.tools.shell.baseline.tree import Tree

MAX_IGNORED_FILES = 1000
MAX_IGNORED_BYTES = 64 * 2**20
"""An ignored tree with more than either is big, and is not copied."""
MAX_BY_PRODUCT_BYTES = 2**20
TOOL_CACHES = {".cache", ".tmp", ".vite", ".vite-temp", ".vitest", *CACHES}
"""What test runners write among installed packages."""


class Sort(NamedTuple):
    """
    Attributes:
        kind: A file that Git tracks is always "work". Caches and logs are by-products.
        top: The cache or the ignored path that it is, or is in.
        is_copied: If not, a change to it can be named but not undone.
    """

    kind: Literal["work", "ignored", "cache", "log"]
    top: str | None = None
    is_copied: bool = True

    @property
    def is_by_product(self) -> bool:
        return self.kind in ("cache", "log")


class Sorter:
    """It remembers its answers, so make a new one when the tree has changed."""

    def __init__(self, tree: Tree, walker: Walker, tracked: Container[str]) -> None:
        self._tree, self._tracked, self._ignored_top = tree, tracked, walker.hider()
        self._is_big, self._within = cache(self._measure), cache(self._generated_tree)

    def sort(self, name: str, stamp: Stamp) -> Sort:
        if name in self._tracked:
            return Sort("work")
        found = self._within(name if stamp.is_folder else name.rpartition("/")[0])
        if found is None:
            top = self._ignored_top(name, stamp.is_folder)
            found = Sort("ignored" if top else "work", top)
        is_in_big = bool(found.top and self._is_big(found.top))
        if found.kind != "cache" and stamp.is_file and is_log(name):
            found = Sort("log", found.top)
        too_large = found.is_by_product and stamp.is_file and stamp.size > MAX_BY_PRODUCT_BYTES
        return found._replace(is_copied=not (too_large or is_in_big))

    def _generated_tree(self, folder: str) -> Sort | None:
        """The outermost cache or set of installed packages that holds the folder. Some of these
        ignore their own contents, which would otherwise be judged piece by piece."""
        if not folder:
            return None
        above, _, last = folder.rpartition("/")
        if outer := self._within(above):
            return outer
        if last == "node_modules" or self._tree.get(f"{folder}/pyvenv.cfg"):
            return Sort("ignored", self._ignored_top(folder, True) or folder)
        if last in CACHES or self._tree.get(f"{folder}/CACHEDIR.TAG"):
            top = self._ignored_top(folder, True)
            return Sort("cache", top if top and self._is_big(top) else folder)
        return None

    def _measure(self, top: str) -> bool:
        files = (stamp for _, stamp in self._tree.under(top) if not stamp.is_folder)
        sizes = [each.size for each in islice(files, MAX_IGNORED_FILES + 1)]
        return len(sizes) > MAX_IGNORED_FILES or sum(sizes) > MAX_IGNORED_BYTES
