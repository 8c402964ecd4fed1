"""Where temporary files go. The tests never cut the power, so they need not wait for a disk."""

import multiprocessing.util
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

FOLDER = "LEDGER_TEST_FOLDER"
"""The variable that names a folder which any user may enter, wherever a test moves TMPDIR."""
MEMORY = Path("/dev/shm")
ROOM_BYTES = 2 << 30


def _memory_will_do():
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return False
    found = os.statvfs(MEMORY)
    runs_programs = not found.f_flag & getattr(os, "ST_NOEXEC", 0)
    return runs_programs and found.f_bavail * found.f_frsize >= ROOM_BYTES


@contextmanager
def folder_for_all():
    """It is in memory if there is room, unless TMPDIR says otherwise. New processes inherit it."""
    parent = str(MEMORY) if _memory_will_do() else tempfile.gettempdir()
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", parent)  # A failed test's `tmp_path` is kept.
    multiprocessing.util.get_temp_dir()  # It removes its own at exit, so that must be outside.
    with tempfile.TemporaryDirectory(prefix="ledger-tests-", dir=parent) as folder:
        Path(folder).chmod(0o1777)
        os.environ[FOLDER] = os.environ["TMPDIR"] = tempfile.tempdir = folder
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"  # For the shell's baselines.
        yield
