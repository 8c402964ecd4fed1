"""Running Git's plumbing so that nothing of the repository's own runs: no hook, no filter."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

TIMEOUT_SECONDS = 300

_PASSED_ON = ("GIT_CEILING_DIRECTORIES", "GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": "/dev/null",
    "log.showSignature": "false",
    "protocol.allow": "never",  # A partial clone would fetch what it lacks.
}
_SWITCHED_OFF = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "hook": {"enabled": "false"},
}


class GitError(Exception):
    """Git is missing, or refused. The message is its own."""


@dataclass(frozen=True)
class Repository:
    """
    Attributes:
        top: The top of the working tree.
        own: The folder with its HEAD and its index.
        common: The folder with its refs. In a linked worktree, that is the main one's.
    """

    top: Path
    own: Path
    common: Path

    @classmethod
    def at(cls, top: Path) -> Self:
        """The repository whose `.git` is in this folder. Git refuses one that it does not trust."""
        asked = ("rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
        found = [(top / each).resolve() for each in _git(top, asked, {}, "").splitlines()]
        if len(found) != 3 or found[0] != top:
            raise GitError(f"{top} is not the top of a repository")
        return cls(*found)

    def read(self, *args: str, given: str = "") -> str:
        return _git(self.top, args, {}, given, self.own)

    def ask(self, *args: str) -> str:
        """For a question to which Git's answer may be to fail."""
        try:
            return self.read(*args).strip()
        except GitError:
            return ""

    def write(self, *args: str, given: str = "") -> None:
        """Writing the index can run filters, and the configuration can name hooks."""
        settings: dict[str, str] = {}
        for key in self.read("config", "--list", "--name-only", "-z").split("\0"):
            section, name = key.partition(".")[0], key.rpartition(".")[0]
            if section != name:
                settings |= {f"{name}.{k}": v for k, v in _SWITCHED_OFF.get(section, {}).items()}
        _git(self.top, args, settings, given, self.own)


def _git(
    top: Path, args: tuple[str, ...], more: dict[str, str], given: str, own: Path | None = None
) -> str:
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in (*_PASSED_ON, "GIT_CONFIG_NOSYSTEM")
    }
    env |= {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
    env |= {"GIT_DIR": str(own), "GIT_WORK_TREE": str(top)} if own else {}
    for number, (key, value) in enumerate((_SETTINGS | more).items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=top,
            env=env,
            input=os.fsencode(given),
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            start_new_session=True,  # Our own death must not leave its locks behind.
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(str(error)) from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0])
    return os.fsdecode(done.stdout)
