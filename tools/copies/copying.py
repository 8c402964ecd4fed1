"""Copying files and folders as they are, quickly."""

import os
import shutil
import stat
import subprocess
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ledger.tools.files import nodes

_SMALL_BYTES = 2**20

Marks = dict[str, str]
"""For each file and link, something short that tells whether it is still the same."""


def mark_of(path: Path) -> str | None:
    """None for a folder, or for nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISLNK((found := path.lstat()).st_mode):
            return f"-> {path.readlink()}"
        if stat.S_ISREG(found.st_mode):
            with suppress(PermissionError):
                return _mark(found, nodes.read_bytes(path) if _is_small(found) else None)
            return _mark(found, None)
    return None


def _is_small(found: os.stat_result) -> bool:
    return found.st_size <= _SMALL_BYTES


def _mark(found: os.stat_result, data: bytes | None) -> str:
    return (
        f"{found.st_mode} {found.st_size} {found.st_mtime_ns if data is None else zlib.crc32(data)}"
    )


def copy_tree(
    source: str, target: str, takes: Callable[[str, os.stat_result], bool] = lambda *_: True
) -> Marks:
    """Copy the names that it `takes`, into a folder that may exist. Pipes and sockets are left."""
    marks: Marks = {}
    pending, folders = [""], []
    Path(target).mkdir(parents=True, exist_ok=True)
    while pending:
        prefix = pending.pop()
        try:
            names = os.listdir(f"{source}/{prefix}")  # noqa: PTH208  Path would triple the time.
        except (FileNotFoundError, PermissionError):
            continue
        for name in (prefix + each for each in names):
            with suppress(FileNotFoundError):  # Someone has just removed it.
                if not takes(name, found := os.lstat(old := f"{source}/{name}")):
                    continue
                if stat.S_ISDIR(found.st_mode):
                    with suppress(FileExistsError):
                        os.mkdir(f"{target}/{name}", 0o700)  # noqa: PTH102
                    pending.append(f"{name}/")
                    folders.append((name, found))
                elif mark := copy_entry(old, f"{target}/{name}", found):
                    marks[name] = mark
    for name, found in reversed(folders):
        os.chmod(f"{target}/{name}", stat.S_IMODE(found.st_mode))  # noqa: PTH101
    os.chmod(target, stat.S_IMODE(os.stat(source).st_mode) | stat.S_IRWXU)  # noqa: PTH101, PTH116
    return marks


def copy_entry(old: str, new: str, found: os.stat_result) -> str | None:
    """Copy a link, or a file with its mode and time. Returns its mark, or None if it was left."""
    if stat.S_ISLNK(found.st_mode):
        os.symlink(os.readlink(old), new)  # noqa: PTH115, PTH211
        return f"-> {Path(new).readlink()}"
    if not stat.S_ISREG(found.st_mode):
        return None
    if nodes.is_open_here(found):  # Closing it here would drop this process's locks on it.
        done = subprocess.run(["cp", "-p", old, new], capture_output=True)
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr).strip())
        return mark_of(Path(new))
    try:
        reader = os.open(old, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        return None
    try:
        writer = os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            data = os.read(reader, found.st_size) if _is_small(found) else None
            if data is None or os.write(writer, data) != found.st_size:
                shutil.copyfile(old, new)
            os.fchmod(writer, stat.S_IMODE(found.st_mode))
            os.utime(writer, ns=(found.st_atime_ns, found.st_mtime_ns))
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return _mark(found, data)


def link_or_copy(old: Path, new: Path) -> None:
    """For a file that never changes, such as one of Git's objects. It appears whole."""
    new.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(old, new)
    except FileExistsError:
        pass
    except OSError:
        draft = new.with_name(f"tmp_obj_{os.urandom(8).hex()}")  # Git prunes these in time.
        shutil.copy(old, draft)
        draft.replace(new)
