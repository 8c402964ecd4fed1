"""What has been found out about a command, and where the paths that it names lead."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ledger.tools.git.verbs import GitRun

UNKNOWN = "\0"
"""In a word, it stands for a part that is known only once the command runs."""

Folders = frozenset[Path | None]
"""Those that may be the current one. None is one that is not known."""

_NO_FILE = re.compile(r"/dev/(null|stdout|stderr|tty|fd/\d+)")
_GITS_OWN = re.compile(r"(^|/)\.git/(?!hooks|info|config$|rebase-|[A-Z]+_[A-Z]+$|.*\.lock$)")


@dataclass
class Reach:
    """
    Attributes:
        outside: Each program or path by which it reached beyond the root, and what it did.
        unknown: The programs whose doings cannot be known.
        written: The paths, or patterns, that its known programs write at or under.
        uncaptured: Those of them that are deep in a Git folder.
        git: The git commands in its text.
    """

    outside: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, None] = field(default_factory=dict)
    written: set[Path] = field(default_factory=set)
    uncaptured: set[Path] = field(default_factory=set)
    git: list[GitRun] = field(default_factory=list)
    links_out: bool = False
    """It has made a link, through which a later path may leave the root."""

    @property
    def is_local(self) -> bool:
        return not (self.outside or self.unknown)

    @property
    def only_reads(self) -> bool:
        return self.is_local and not self.written

    def names(self, path: Path) -> bool:
        """Whether it may be among what is `written`, or be a folder or a backup made for that."""
        patterns = (re.sub(r"\{.*\}", "*", str(each)) for each in self.written)
        is_written = any(
            str(path).startswith(e) or fnmatchcase(str(path), f"{e}*") for e in patterns
        )
        return is_written or any(path in each.parents for each in self.written)


@dataclass(frozen=True)
class Call:
    """One program with its arguments. `judge` judges another that it starts."""

    words: list[str]
    folders: Folders
    root: Path
    env: Mapping[str, str]
    reach: Reach
    judge: Callable[["Call"], object]
    real: Callable[[Path], str | Path]

    @property
    def name(self) -> str:
        return self.words[0].rpartition("/")[2]

    @property
    def args(self) -> list[str]:
        return self.words[1:]

    @property
    def operands(self) -> list[str]:
        args = self.args
        end = args.index("--") if "--" in args else len(args)
        return [e for e in args[:end] if e == "-" or not e.startswith("-")] + args[end + 1 :]

    def has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, each, re.DOTALL) for each in self.args)

    def starts(self, words: list[str]) -> None:
        if words:
            self.judge(replace(self, words=words))

    def note_unknown(self, name: str | None = None) -> None:
        self.reach.unknown[(name or self.name).replace(UNKNOWN, "…")[:80]] = None

    def note_outside(self, did: str, name: str | None = None) -> None:
        self.reach.outside[(name or self.name).replace(UNKNOWN, "…")[:200]] = did

    def writes(self, paths: Iterable[str], *, follow: bool = True, surely: bool = True) -> None:
        """Without `follow`, a link at the end stands for itself."""
        for path in paths:
            if _NO_FILE.fullmatch(path):
                continue
            places = self.places(path, follow=follow)
            self.reach.written.update(filter(None, places))
            inside = [each for each in places if each and each.is_relative_to(self.root)]
            if surely and places and not inside and None not in places:
                self.note_outside(
                    "was changed, beyond the workspace", str(min(filter(None, places)))
                )
            elif len(inside) < len(places) or self.reach.links_out:
                self.note_unknown(f"{self.name} on a path that is not known")
            self.reach.uncaptured.update(
                e for e in inside if _GITS_OWN.search(str(e.relative_to(self.root)))
            )

    def places(self, path: str, *, follow: bool = True) -> Folders:
        def place(folder: Path | None) -> Path | None:
            if UNKNOWN in path or (folder is None and not path.startswith("/")):
                return None
            whole = (folder or Path("/")) / path
            if follow or path.endswith(("/", "/.")) or whole.name == "..":
                return Path(self.real(whole))
            return Path(self.real(whole.parent), whole.name)

        return frozenset(map(place, self.folders))

    def stays_inside(self, path: str) -> bool:
        return all(each and each.is_relative_to(self.root) for each in self.places(path))
