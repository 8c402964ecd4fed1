"""Showing a command its fork's copy at the original's path, with bubblewrap.

Whatever points at the original then leads to the copy. Each borrowed tree is an overlay, so what a
command writes there stays in the fork's home.
"""

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ledger.tools.copies.home import Home, Layout, all_homes
from ledger.tools.files import in_use, nodes
from ledger.tools.shell.baseline.sorting import TOOL_CACHES
from ledger.tools.shell.process import unconfined
from ledger.tools.shell.sandbox import View

_trying = threading.Lock()


def can_bind() -> bool:
    with _trying:
        return _works(shutil.which("bwrap"), None)


def can_overlay() -> bool:
    """It needs bubblewrap 0.10, Linux 5.11, and a cache that is not itself on an overlay."""
    with _trying:
        return _works(shutil.which("bwrap"), all_homes())


@cache
def _works(program: str | None, overlay_in: Path | None) -> bool:
    if program is None:
        return False
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=overlay_in))
    try:
        lower, upper, work = (tempfile.mkdtemp(dir=folder) for _ in range(3))
        overlay = ["--overlay-src", lower, "--overlay", upper, work, lower]
        words = unconfined(View(overlay if overlay_in else ["--bind", upper, lower], [], folder))
        trial = [*words, "/bin/sh", "-c", ': > "$0/file"', lower]
        return subprocess.run(trial, capture_output=True).returncode == 0
    finally:
        nodes.remove(folder)


def view_of(home: Home, layout: Layout, original: Path) -> View:
    lenders = {each: each.readlink() for each in (home / "borrowed").iterdir()}
    words = [word for each in layout.git_folders for word in ("--ro-bind-try", each, each)]
    words += ["--bind", layout.root, str(original)]
    words += ["--bind", str(home / "tree"), str(home / "tree")]
    # These links lead into the original, which is now hidden.
    words += ["--tmpfs", str(home / "borrowed")]
    for link, lender in lenders.items():
        words += ["--ro-bind-try", str(lender), str(link)]
    cwd = Path(layout.root) if layout.starts_in_copy else original
    for name in layout.borrowed:
        for root in {cwd, original} if is_in_place(layout, name) else ():
            words += overlay(home, layout, name, root / name)
    return View(words, [home.path, *lenders.values()], cwd)


def is_in_place(layout: Layout, tree: str) -> bool:
    """Whether the tree is still there to borrow, and its place in the copy is too."""
    place = Path(layout.root, tree)
    return place.is_dir() and place.resolve() == place and Path(layout.borrowed[tree][-1]).is_dir()


def overlay(home: Home, layout: Layout, tree: str, at: Path) -> list[str]:
    """Each mount needs a folder of its own to work in."""
    words = [word for each in reversed(layout.borrowed[tree]) for word in ("--overlay-src", each)]
    work = tempfile.mkdtemp(prefix="work-", dir=home / "changes")
    return [*words, "--overlay", str(home.changes_to(tree)), work, str(at)]


def written_over(home: Home, layout: Layout) -> dict[str, list[tuple[str, int]]]:
    """For each borrowed tree, what commands have written or removed and when, apart from caches."""
    return {
        tree: sorted(_written(home.changes_to(tree)))
        for tree, layers in layout.borrowed.items()
        if not _is_cache(Path(layers[-1]))
    }


def _is_cache(folder: Path) -> bool:
    is_tagged = (folder / "CACHEDIR.TAG").exists() and not (folder / "pyvenv.cfg").exists()
    return is_tagged or folder.name in TOOL_CACHES


def _written(changes: Path) -> Iterator[tuple[str, int]]:
    for folder, folders, files in os.walk(changes):
        folders[:] = [each for each in folders if each not in TOOL_CACHES]
        links = [each for each in folders if Path(folder, each).is_symlink()]
        for path in (Path(folder, each) for each in (*files, *links)):
            with suppress(FileNotFoundError):
                if not in_use.is_log(path.name):
                    yield str(path), path.lstat().st_ctime_ns
