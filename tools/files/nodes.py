"""What is at one path, and putting it there in one step."""

import errno
import functools
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

from ledger.tools.files import attributes
from ledger.tools.files.root import lstat

Kind = Literal["file", "folder", "link", "special"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_IN_USE_NS = 5_000_000


@dataclass(frozen=True)
class Node:
    """What is at a path. A file is compared by its `digest`, or by `mtime` if it was not read."""

    kind: Kind
    mode: int = 0
    size: int = 0
    digest: str | None = None
    mtime: int | None = None
    link: str | None = None
    owner: list[int] | None = field(default=None, compare=False)
    extended: dict[str, str] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, path: Path, found: os.stat_result, data: bytes | None = None) -> Self:
        kind, mode = kind_of(found), stat.S_IMODE(found.st_mode)
        owner = [found.st_uid, found.st_gid]
        if kind == "link":
            return cls(kind, link=os.readlink(path), owner=owner)  # noqa: PTH115  Path would tidy it.
        node = functools.partial(cls, kind, mode, owner=owner, extended=attributes.read(path))
        if kind != "file":
            return node()
        if data is None:
            return node(found.st_size, mtime=found.st_mtime_ns)
        return node(len(data), digest_of(data))

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def kind_of(found: os.stat_result) -> Kind:
    return _KINDS.get(stat.S_IFMT(found.st_mode), "special")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def open_file(path: Path) -> BinaryIO:
    """Whatever has been put in the file's place, this follows no link and waits on no pipe."""
    if is_open_here(path.lstat()):
        raise PermissionError(errno.EBUSY, "This process has it open, perhaps as a database")
    return open(path, "rb", opener=lambda p, how: os.open(p, how | os.O_NOFOLLOW | os.O_NONBLOCK))


def is_open_here(found: os.stat_result) -> bool:
    return (found.st_dev, found.st_ino) in _in_use(time.monotonic_ns() // _IN_USE_NS)


@functools.lru_cache(maxsize=1)
def _in_use(_moment: int) -> set[tuple[int, int]]:
    """The files that this process has open for update. The argument only expires the cache.

    Closing a second descriptor of one would drop the process's locks on it, and so let another
    process corrupt a SQLite database.
    """
    import fcntl  # Windows lacks it, and this module must still import there.

    held = set()
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
                    found = os.fstat(descriptor)
                    held.add((found.st_dev, found.st_ino))
    return held


def read_bytes(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


def is_at(path: Path, node: Node | None) -> bool:
    """Whether exactly this is at the path now. None stands for nothing."""
    if (found := lstat(path)) is None or node is None:
        return found is None and node is None
    worth_reading = node.digest and kind_of(found) == "file" and found.st_size == node.size
    try:
        return Node.of(path, found, read_bytes(path) if worth_reading else None) == node
    except PermissionError:
        return False


def walk_all(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The path and everything under it, each folder before what it holds."""
    pending = [path]
    while pending:
        found = (path := pending.pop()).lstat()
        yield path, found
        if kind_of(found) == "folder":
            pending += sorted(path.iterdir(), reverse=True)


def temp_path(path: Path, key: str) -> Path:
    """Where a path is built or dismantled. It is named by the key, to be found after a crash."""
    return path.with_name(f".ledger-{key}.tmp")


def place(path: Path, node: Node, data: bytes, key: str) -> None:
    """Build the node beside the path and rename it there. If this raises, nothing has changed."""
    draft = temp_path(path, key)
    try:
        if node.link is not None:
            draft.symlink_to(node.link)
        elif node.kind == "folder":
            draft.mkdir(0o700)
            _give_attributes(draft, node, path)
        else:
            with open(draft, "xb", opener=lambda p, how: os.open(p, how, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _give_attributes(draft, node, path)
        if node.owner:
            with suppress(OSError):  # Only root may give a file away.
                os.lchown(draft, *node.owner)
        if node.link is None:
            draft.chmod(working_mode(node))
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            remove(draft)
        raise


def working_mode(node: Node) -> int:
    """A folder stays open to its owner until it has been filled."""
    return node.mode | stat.S_IRWXU if node.kind == "folder" else node.mode


def _give_attributes(new: Path, node: Node, old: Path) -> None:
    """Extended attributes hold ACLs, which a file must not lose by being replaced or restored."""
    if node.kind == "file" and (found := lstat(old)) and kind_of(found) == "file":
        shutil.copystat(old, new)
        os.utime(new)
    elif node.extended is not None:
        attributes.restore(new, node.extended)


def remove(path: Path) -> None:
    """Remove whatever is there, read-only folders included."""
    if (found := lstat(path)) is None:
        return
    if kind_of(found) != "folder":
        path.unlink()
        return
    for each, found in walk_all(path):
        if kind_of(found) == "folder" and ~found.st_mode & stat.S_IRWXU:
            each.chmod(stat.S_IRWXU)
    shutil.rmtree(path)


def remove_if_empty(folder: Path) -> None:
    try:
        folder.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR):
            raise


def sync_folders(*paths: Path) -> None:
    """Make the renames and removals at these paths outlast a power cut, as the log will."""
    for folder in {path.parent for path in paths}:
        with suppress(OSError):  # It may be gone, and some file systems cannot do this.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def new_file_mode() -> int:
    """What the umask allows. `os.umask` can only read it by changing it for every thread."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe")).touch()
        return stat.S_IMODE(probe.stat().st_mode)


def new_folder() -> Node:
    """What `mkdir` makes."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe")).mkdir()
        return Node("folder", stat.S_IMODE(probe.stat().st_mode))
