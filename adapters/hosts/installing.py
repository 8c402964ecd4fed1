"""Putting the hook in a project's settings and taking it out, with all else left as it was."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ledger import InvalidValue, Ledger
from ledger.adapters.hosts import ledger_hook
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.hosts import Host
from ledger.adapters.hosts.json_text import JsonText
from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.text import BOM
from ledger.tools.git.repository import GitError, Repository

MAX_BYTES = 2**22

# Python exits 2 if a script is missing, and a host would take that for a refusal of everything.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); import ledger_hook; ledger_hook.main()"
_HURRIED = {"Interrupt": 3, "SessionEnd": 3}
"""Codex allows these no more seconds."""


def command_of(home: Home, host: Host) -> str:
    folder = Path(ledger_hook.__file__).parent
    return shlex.join(
        [sys.executable, "-IS", "-c", _PROGRAM, str(folder), host.name, str(home.folder)]
    )


def _group(home: Home, host: Host, event: str) -> dict[str, Any]:
    seconds = _HURRIED.get(event, ledger_hook.ANSWER_SECONDS + 60)
    return {"hooks": [{"type": "command", "command": command_of(home, host), "timeout": seconds}]}


class Settings:
    """One of a host's settings files, which need not exist."""

    def __init__(self, path: Path) -> None:
        self.path, self.original = path, None
        try:
            with suppress(FileNotFoundError), path.open("rb") as file:
                self.original = file.read(MAX_BYTES + 1)
            if len(self.original or b"") > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            text = (self.original or b"").decode()
            self._bom, text = BOM * text.startswith(BOM), text.removeprefix(BOM)
            self.text = JsonText(text if text.strip() else "{}\n")
            hooks = self.text.value().get("hooks", {})
            if not (isinstance(hooks, dict) and all(isinstance(e, list) for e in hooks.values())):
                raise ValueError('its "hooks" must give a list for each event')
        except (ValueError, RecursionError) as error:
            why = "it is not UTF-8" if isinstance(error, UnicodeError) else error
            raise InvalidValue(
                f"{path} was left alone, since {why}. Mend it, and try again."
            ) from None

    @property
    def data(self) -> bytes:
        return f"{self._bom}{self.text}".encode()

    def hooks(self) -> Iterator[tuple[tuple[str, str, int, str, int], str]]:
        """The path and the command of each."""
        for event, groups in self.text.value().get("hooks", {}).items():
            for at, group in enumerate(groups):
                listed = group.get("hooks") if isinstance(group, dict) else None
                for place, each in enumerate(listed if isinstance(listed, list) else ()):
                    command = each.get("command") if isinstance(each, dict) else None
                    yield ("hooks", event, at, "hooks", place), str(command)

    def ours(self) -> dict[str, str]:
        return {path[1]: command for path, command in self.hooks() if _PROGRAM in command}

    def remove_ours(self) -> None:
        """What held only our hook goes with it."""
        for path in reversed([path for path, command in self.hooks() if _PROGRAM in command]):
            for inner, holder in (path, path[:4]), (path[:3], path[:2]), (path[:2], path[:1]):
                self.text.remove(inner)
                if self.text.value(holder) or self.text.has_comments(holder):
                    break
            else:
                self.text.remove(path[:1])

    def add(self, event: str, group: dict[str, Any]) -> None:
        """It goes last, since Codex knows which hooks are trusted by their places."""
        if "hooks" not in self.text.value():
            self.text.add((), {event: [group]}, "hooks")
        elif event not in self.text.value(["hooks"]):
            self.text.add(["hooks"], [group], event)
        else:
            self.text.add(["hooks", event], group)

    def save(self, data: bytes) -> None:
        real = self.path.resolve()
        real.parent.mkdir(exist_ok=True)
        node = (
            Node.of(real, real.lstat(), b"")
            if real.exists()
            else Node("file", nodes.new_file_mode())
        )
        nodes.place(real, node, data, "settings")


def is_current(home: Home, host: Host) -> bool:
    return Settings(home.root / host.settings).ours() == dict.fromkeys(
        host.events, command_of(home, host)
    )


def install(home: Home, host: Host) -> bool:
    """Returns whether anything had to change."""
    settings = Settings(home.root / host.settings)
    home.create()
    Ledger(home.db).close()
    if is_current(home, host):
        return False
    was_there = bool(settings.ours())
    settings.remove_ours()
    for event in host.events:
        settings.add(event, _group(home, host, event))
    if not was_there:
        before = None if settings.original is None else settings.original.decode()
        said = {"before": before, "after": settings.data.decode()}
        _receipt(home, host).write_text(
            json.dumps(said | {"made_folder": not settings.path.parent.exists()})
        )
    settings.save(settings.data)
    if settings.original is None:  # It names this machine's paths, so it is not for a commit.
        _exclude(home.root, host, is_wanted=True)
    home.fired(host.name).unlink(missing_ok=True)
    return True


def uninstall(home: Home, host: Host) -> bool:
    """If nobody has touched the file since, it gets back its very bytes."""
    settings, receipt = Settings(home.root / host.settings), {}
    if not settings.ours():
        return False
    with suppress(OSError, ValueError):
        receipt = json.loads(_receipt(home, host).read_text())
    is_untouched = settings.data.decode() == receipt.get("after")
    settings.remove_ours()
    if (
        receipt.get("before") is None
        and not settings.text.value()
        and not settings.text.has_comments(())
    ):
        settings.path.resolve().unlink()
        if receipt.get("made_folder"):
            nodes.remove_if_empty(settings.path.parent)
        _exclude(home.root, host, is_wanted=False)
    else:
        settings.save(receipt["before"].encode() if is_untouched else settings.data)
    _receipt(home, host).unlink(missing_ok=True)
    return True


def has_other_hooks(root: Path, host: Host, event: str, tool: str) -> bool:
    names = [tool, *["Edit", "Write"] * (tool == "apply_patch")]  # Codex matches it by those too.
    for name in (host.settings, *host.other_settings):
        with suppress(InvalidValue, OSError, RuntimeError, re.error):
            settings = Settings(root / Path(name).expanduser())
            for path, command in settings.hooks():
                if path[1] == event and _PROGRAM not in command:
                    matcher = str(settings.text.value(path[:3]).get("matcher") or "*")
                    if matcher == "*" or any(re.search(matcher, each) for each in names):
                        return True
    return False


def _receipt(home: Home, host: Host) -> Path:
    return home.folder / f"{host.name}.installed"


def _exclude(root: Path, host: Host, *, is_wanted: bool) -> None:
    lines = os.fsencode(f"\n# Ledger's hooks\n/{host.settings}\n")
    with suppress(GitError, OSError):
        file = Repository.at(root).common / "info/exclude"
        old = file.read_bytes() if file.exists() else b""
        if (new := old.replace(lines, b"") + lines * is_wanted) != old:
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(new)
