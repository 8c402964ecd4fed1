"""Who may read the files that a ledger makes: their owner, unless the store has been shared."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def private(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` that creates files for their owner alone."""
    return os.open(path, flags, 0o600)


def share_like(path: Path, store: os.stat_result) -> None:
    """Give a side file the store's owner, group and mode, as far as this user may."""
    if sys.platform == "win32":
        return
    with suppress(OSError):
        owner = store.st_uid if os.geteuid() == 0 else -1
        os.chown(path, owner, store.st_gid, follow_symlinks=False)
        path.chmod(store.st_mode & 0o666)  # Only now, or it would let in the wrong group.
