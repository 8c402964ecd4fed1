"""What has been found out about a command, and where the paths that it names lead."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

UNKNOWN = "\0"
"""In a word, it stands for a part that is known only once the command runs."""

Folders = frozenset[Path | None]
"""Those that may be the current one. None is one that is not known."""

_NO_FILE = re.compile(r"/dev/(null|stdout|stderr|tty|fd/\d+)")
_GITS_OWN = re.compile(r"(^|/)\.git/(?!hooks|info|config$|.*\.lock$)")


@dataclass
class Reach:
    """
    Attributes:
        outside: Each program or path by which it reached beyond the root, and what it did.
        unknown: The programs whose doings cannot be known.
    """

    outside: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, None] = field(default_factory=dict)
    writes: bool = False
    links_out: bool = False
    """It has made a link, through which a later path may leave the root."""

    @property
    def is_local(self) -> bool:
        return not (self.outside or self.unknown)

    @property
    def only_reads(self) -> bool:
        return self.is_local and not self.writes


@dataclass(frozen=True)
class Call:
    """One program with its arguments. `judge` judges another that it starts."""

    words: list[str]
    folders: Folders
    root: Path
    env: Mapping[str, str]
    reach: Reach
    judge: Callable[["Call"], object]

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

    def is_unknown(self, name: str | None = None) -> None:
        self.reach.unknown[(name or self.name).replace(UNKNOWN, "…")[:80]] = None

    def is_outside(self, did: str, name: str | None = None) -> None:
        self.reach.outside[(name or self.name).replace(UNKNOWN, "…")[:200]] = did

    def writes(self, paths: Iterable[str], *, follow: bool = True, surely: bool = True) -> None:
        """Without `follow`, a link at the end stands for itself."""
        for path in paths:
            if _NO_FILE.fullmatch(path):
                continue
            self.reach.writes = True
            places = self.places(path, follow=follow)
            inside = [each for each in places if each and each.is_relative_to(self.root)]
            if surely and places and not inside and None not in places:
                self.is_outside("was changed, beyond the workspace", str(min(filter(None, places))))
            elif (
                len(inside) < len(places)
                or self.reach.links_out
                or any(_GITS_OWN.search(str(each.relative_to(self.root))) for each in inside)
            ):
                self.is_unknown()

    def places(self, path: str, *, follow: bool = True) -> Folders:
        def place(folder: Path | None) -> Path | None:
            if UNKNOWN in path or (folder is None and not path.startswith("/")):
                return None
            whole = (folder or Path("/")) / path
            if follow or path.endswith(("/", "/.")) or whole.name == "..":
                return Path(os.path.realpath(whole))
            return Path(os.path.realpath(whole.parent), whole.name)

        return frozenset(map(place, self.folders))

    def stays_inside(self, path: str) -> bool:
        return all(each and each.is_relative_to(self.root) for each in self.places(path))
