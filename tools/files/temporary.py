"""The user's cache folder, and private folders that last as long as their owners."""

import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ledger.tools.files import nodes


def cache_folder() -> Path:
    return user_cache_path("ghostless-ledger", appauthor=False).resolve()


def folder_of(owner: object) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="ledger-")).resolve()
    weakref.finalize(owner, _remove, folder, os.getpid())
    return folder


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # A forked child must leave it to the parent.
        with suppress(OSError):
            nodes.remove(folder)
