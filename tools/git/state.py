"""Reading a repository's state. Git is asked only about the parts whose files have changed."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.stamps import Stamp, stamp_of
from ledger.tools.git.repository import GitError, Repository

T = TypeVar("T")

STASH = "refs/stash"
SYMBOLIC = "ref: "
INTENDED = "N"
"""In place of the tag of `git ls-files -v`, for an entry that `git add -N` made."""

_EMPTY = {
    40: ("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "4b825dc642cb6eb9a060e54bf8d69288fbee4904"),
    64: (
        "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
        "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
    ),
}
"""The ids of the empty blob and the empty tree, by the length of an id."""
_MIRRORS = ("refs/remotes", "refs/prefetch")
"""These say what a remote holds, and an undo does not change that."""
_OWN_FILES = re.compile(
    r"(?!HEAD$|FETCH_HEAD$|\w+_EDITMSG$)[A-Z_]+|rebase-(merge|apply)|sequencer|config\.worktree|info"
)
"""A merge, a rebase or the like that is under way."""
_REF_FILES = ("HEAD", "packed-refs", "reftable", "refs", f"logs/{STASH}")
_COMMON_FILES = ("config", "hooks", "info")


class Refs(NamedTuple):
    """
    Attributes:
        values: By full name. HEAD's is a commit's id, or `SYMBOLIC` and a branch.
        elsewhere: The branches that other worktrees have checked out.
        stash: Each entry's commit and message, newest first.
    """

    values: dict[str, str]
    elsewhere: frozenset[str]
    stash: list[list[str]]

    @property
    def position(self) -> list[str | None]:
        """What HEAD names, and the commit that this comes to."""
        head = self.values["HEAD"]
        return [head, self.values.get(head[len(SYMBOLIC) :]) if head.startswith(SYMBOLIC) else head]


Index = dict[str, str]
"""For each path, a line "TAG MODE ID STAGE" for each of its stages."""
Files = dict[str, tuple[Node, bytes]]


@dataclass
class State:
    """If Git could not read the repository, there are only `stamps` and `error`."""

    stamps: str | None
    error: str = ""
    repository: Repository | None = None
    refs: Refs = Refs({}, frozenset(), [])  # noqa: RUF009
    index: Index = field(default_factory=dict)
    own_files: Files = field(default_factory=dict)
    common_files: Files = field(default_factory=dict)
    worktrees: list[str] = field(default_factory=list)
    head_log_bytes: int = 0

    def as_json(self) -> dict[str, Any]:
        def files(each: Files) -> dict[str, Any]:
            return {name: [node.as_json(), data.hex()] for name, (node, data) in each.items()}

        it, (values, elsewhere, stash) = self.repository, self.refs
        return vars(self) | {
            "repository": it and [str(each) for each in (it.top, it.own, it.common)],
            "refs": [values, [*elsewhere], stash],
            "own_files": files(self.own_files),
            "common_files": files(self.common_files),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        def files(name: str) -> Files:
            return {
                n: (Node(**node), bytes.fromhex(data)) for n, (node, data) in saved[name].items()
            }

        values, elsewhere, stash = saved["refs"]
        parts: dict[str, Any] = {
            "repository": saved["repository"] and Repository(*map(Path, saved["repository"])),
            "refs": Refs(values, frozenset(elsewhere), stash),
            "own_files": files("own_files"),
            "common_files": files("common_files"),
        }
        return cls(**saved | parts)


class Repositories:
    """Those in a workspace, and the one that it is in.

    Attributes:
        tracked: The workspace's names that any of them tracks. It is replaced when that changes.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._readers: dict[str, _Reader] = {}
        self._indexes: dict[str, Index] = {}
        self.tracked: Collection[str] = ()

    def read(self, dot_gits: Collection[str]) -> dict[str, State]:
        names = sorted(each for each in dot_gits if _is_repository(self._root / each))
        if ".git" not in names and (above := enclosing(self._root)):
            names.insert(0, os.path.relpath(above / ".git", self._root))
        self._readers = {name: self._readers.get(name) or _Reader() for name in names}
        states = {n: each.read(top_of(self._root, n)) for n, each in self._readers.items()}
        indexes = {name: each.index for name, each in states.items() if each.index}
        if indexes.keys() != self._indexes.keys() or any(
            each is not self._indexes[name] for name, each in indexes.items()
        ):
            self._indexes = indexes
            self.tracked = {e for n in indexes for e in names_of(self._root, n, indexes[n])}
        return states


def enclosing(folder: Path) -> Path | None:
    return next((each for each in folder.parents if _is_repository(each / ".git")), None)


def _is_repository(dot_git: Path) -> bool:
    """Some sandboxes put an empty folder of that name in each place that they protect."""
    return os.path.isfile(dot_git) or os.path.lexists(dot_git / "HEAD")  # noqa: PTH113


def top_of(root: Path, dot_git: str) -> Path:
    return Path(os.path.normpath(root / dot_git)).parent


def names_of(root: Path, dot_git: str, paths: Iterable[str]) -> list[str]:
    """A repository's paths as the workspace names them, without those that lie outside it."""
    if not dot_git.startswith("../"):
        return [dot_git.removesuffix(".git") + each for each in paths]
    prefix = f"{root.relative_to(top_of(root, dot_git))}/"
    return [each.removeprefix(prefix) for each in paths if each.startswith(prefix)]


class _Reader:
    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Any]] = {}
        self._listing: tuple[object, Index] = (None, {})

    def read(self, top: Path) -> State:
        try:
            found = stamp_of(top / ".git")
            where = {"": _timeless(found) if found.is_folder else found} if found else {}
            it = self._part("repository", where, partial(Repository.at, top))
            ref_stamps = {
                f"{folder}/{name}": stamp
                for folder in {it.own, it.common}
                for name, stamp in _stamps(folder, _REF_FILES).items()
            }
            linked = it.common / "worktrees"
            worktrees = sorted(os.listdir(linked)) if linked.is_dir() else []  # noqa: PTH208
            ref_stamps |= _stamps(
                linked, (f"{e}/{n}" for e in worktrees for n in ("HEAD", "reftable"))
            )
            head_log = stamp_of(it.own / "logs/HEAD")
            own, common = _own_files(it), _stamps(it.common, _COMMON_FILES)
            return State(
                None,
                repository=it,
                refs=self._part("refs", ref_stamps, partial(read_refs, it)),
                index=self._part("index", _stamps(it.own, ["index"]), partial(self._index, it)),
                own_files=self._part("own", own, partial(_read_files, it.own, own)),
                common_files=self._part("common", common, partial(_read_files, it.common, common)),
                worktrees=worktrees,
                head_log_bytes=head_log.size if head_log else 0,
            )
        except (GitError, OSError) as error:
            self._known.clear()
            return State(str(sorted(_stamps(top / ".git", _REF_FILES).items())), str(error))

    def _part(self, name: str, stamps: dict[str, Stamp], read: Callable[[], T]) -> T:
        if name not in self._known or self._known[name][0] != stamps:
            is_recent = any(each.is_recent() for each in stamps.values())
            self._known[name] = (None if is_recent else stamps, read())
        value: T = self._known[name][1]
        return value

    def _index(self, repository: Repository) -> Index:
        """Even `git status` rewrites the index, mostly with the same entries."""
        if (listing := _list_index(repository)) != self._listing[0]:
            self._listing = listing, _parse_index(*listing)
        return self._listing[1]


def _own_files(repository: Repository) -> dict[str, Stamp]:
    names = filter(_OWN_FILES.fullmatch, os.listdir(repository.own))  # noqa: PTH208
    is_linked = repository.own != repository.common
    return _stamps(repository.own, [each for each in names if is_linked or each != "info"])


def _stamps(folder: Path, names: Iterable[str]) -> dict[str, Stamp]:
    found, pending = {}, list(names)
    while pending:
        name = pending.pop()
        if name in (*_MIRRORS, "info/refs") or name.endswith((".sample", ".lock")):
            continue
        with suppress(OSError):
            if (stamp := stamp_of(path := f"{folder}/{name}")) and stamp.is_folder:
                pending += [f"{name}/{each}" for each in os.listdir(path)]  # noqa: PTH208
                stamp = _timeless(stamp)
            found.update({name: stamp} if stamp else {})
    return found


def _timeless(folder: Stamp) -> Stamp:
    """Every lock file that comes and goes changes a folder's times."""
    return folder._replace(size=0, mtime=1, ctime=1, links=0)


def _read_files(folder: Path, names: Iterable[str]) -> Files:
    files = {}
    for name in names:
        with suppress(FileNotFoundError):
            kind = nodes.kind_of(found := (path := folder / name).lstat())
            data = nodes.read_bytes(path) if kind == "file" else None
            if kind != "special":
                files[name] = Node.of(path, found, data), data or b""
    return files


def read_refs(repository: Repository) -> Refs:
    # In a reftable, the likes of CHERRY_PICK_HEAD are refs and not files.
    roots = ["--include-root-refs"] if (repository.common / "reftable").is_dir() else []
    layout = "--format=%(refname) %(objectname) %(HEAD) %(symref) %(worktreepath)"
    values, elsewhere = {}, set()
    for line in repository.read("for-each-ref", layout, *roots).split("\n")[:-1]:
        name, id, rest = line.split(" ", 2)
        is_current, (target, _, worktree) = rest[0] == "*", rest[2:].partition(" ")
        if target or name == "HEAD" or name.startswith(tuple(f"{each}/" for each in _MIRRORS)):
            continue
        values[name] = id
        if is_current:
            values["HEAD"] = SYMBOLIC + name
        elif worktree and Path(worktree) != repository.top:
            elsewhere.add(name)
    if "HEAD" not in values:
        branch = repository.ask("symbolic-ref", "-q", "HEAD")
        values["HEAD"] = (
            SYMBOLIC + branch if branch else repository.read("rev-parse", "HEAD").strip()
        )
    stash = reflog(repository, STASH) if values.pop(STASH, None) else []
    return Refs(values, frozenset(elsewhere), stash)


def reflog(repository: Repository, ref: str, *options: str) -> list[list[str]]:
    text = repository.read("log", "--walk-reflogs", "-z", "--format=%H %gs", *options, ref, "--")
    return [each.split(" ", 1) for each in text.split("\0") if each]


def read_index(repository: Repository) -> Index:
    return _parse_index(*_list_index(repository))


def _list_index(repository: Repository) -> tuple[str, str]:
    """An entry that is only intended looks like an empty file, but a diff leaves it out."""
    listing = repository.read("ls-files", "--stage", "-v", "-z")
    for blob, tree in _EMPTY.values():
        if blob in listing:
            options = ("--cached", "--ita-invisible-in-index", "--name-only", "-z")
            return listing, repository.read(
                "diff-index", *options, "--ignore-submodules=none", tree
            )
    return listing, ""


def _parse_index(listing: str, real_paths: str) -> Index:
    index: Index = {}
    empty, real = tuple(f"{blob} 0" for blob, _ in _EMPTY.values()), set(real_paths.split("\0"))
    for line in listing.split("\0")[:-1]:
        entry, _, path = line.partition("\t")
        if entry.endswith(empty) and path not in real:
            entry = INTENDED + entry[1:]
        index[path] = f"{index[path]}\n{entry}" if path in index else entry
    return index
