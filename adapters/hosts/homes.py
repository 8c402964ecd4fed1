"""Where a hooked workspace keeps its store: in the user's data folder, out of any command's way."""

import os
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from platformdirs import user_data_path

from ledger import NotAllowed
from ledger.adapters.hosts import ledger_hook

_STORE = "ledger.db"
_ROOT = "hooked-workspace"


@dataclass(frozen=True)
class Home:
    """The `folder` has the store and the socket of the workspace at `root`."""

    root: Path
    folder: Path

    @classmethod
    def of(cls, root: Path, beside: Path | None = None) -> Self:
        name = re.sub(r"[^\w.-]", "_", root.name)[:40]
        homes = (
            beside.parent if beside else user_data_path("ghostless-ledger", False) / "workspaces"
        )
        return cls(root, homes.resolve() / f"{name}-{sha256(os.fsencode(root)).hexdigest()[:12]}")

    @classmethod
    def at(cls, folder: Path) -> Self:
        return cls(Path(os.fsdecode((folder / _ROOT).read_bytes())), folder)

    @classmethod
    def around(cls, start: Path) -> Self | None:
        """That of the nearest hooked workspace which holds the folder."""
        homes = map(cls.of, (start.resolve(), *start.resolve().parents))
        return next((each for each in homes if (each.folder / _ROOT).exists()), None)

    @classmethod
    def of_store(cls, db: str) -> Self | None:
        is_one = "://" not in db and Path(db).name == _STORE and Path(db).with_name(_ROOT).exists()
        return cls.at(Path(db).resolve().parent) if is_one else None

    @property
    def db(self) -> str:
        return str(self.folder / _STORE)

    def create(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        if not (self.folder / _ROOT).exists():
            (self.folder / _ROOT).write_bytes(os.fsencode(self.root))

    def fired(self, host: str) -> Path:
        """A file that is touched whenever the host has run the hook."""
        return self.folder / f"{host}.fired"

    def tell_server(self, what: str, *, may_start: bool = False) -> None:
        verdict, text = ledger_hook.ask(str(self.folder), what.encode(), may_start=may_start)
        if verdict != "done":
            raise NotAllowed(text)


def project_around(start: Path) -> Path | None:
    """The top of the repository that holds the folder."""
    return next(
        (
            e
            for e in (start, *start.parents)
            if (e / ".git/HEAD").exists() or (e / ".git").is_file()
        ),
        None,
    )
