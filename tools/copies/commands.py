"""Running commands in a fork's copy."""

import re
import subprocess
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

from ledger import Effect, NotApplied, PartlyApplied
from ledger.tools.copies import mounts, relocating
from ledger.tools.copies.home import BACKGROUND
from ledger.tools.copies.root import CopiedRoot, is_within
from ledger.tools.files import nodes
from ledger.tools.files.patch import Patch
from ledger.tools.files.root import StoreFiles, failure_is_not_applied
from ledger.tools.kit import is_settled
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.comparing import BIG_TREE
from ledger.tools.shell.group import Group
from ledger.tools.shell.process import Launcher
from ledger.tools.shell.reach.findings import Reach
from ledger.tools.shell.sandbox import View
from ledger.tools.shell.tool import Shell

_CUT_SHORT = "It was cut short, and its output is lost."


@dataclass(frozen=True)
class CopyLauncher(Launcher):
    copy: CopiedRoot

    def environment(self) -> dict[str, str]:
        env, layout = super().environment(), self.copy.home.layout()
        if layout is None or layout.is_bound:
            return env
        return relocating.environment(layout, self.copy.original, env)

    def view(self) -> View | None:
        layout = self.copy.layout()
        if layout.is_bound or self.sandbox:
            return mounts.view_of(self.copy.home, layout, self.copy.original)
        return None

    def start(
        self,
        command: str,
        *,
        outside: bool = False,
        protected: Iterable[Path] = (),
        trace: str | None = None,
    ) -> subprocess.Popen[bytes]:
        self.own_what_cannot_be_mounted()
        if not (layout := self.copy.layout()).is_bound:
            command = relocating.respeller(layout, self.copy.original)(command)
        if trace is None:
            (self.copy.home / BACKGROUND).touch()
        started = super().start(command, outside=outside, protected=protected, trace=trace)
        with suppress(OSError):  # It is running, so this must not pass for a failure to start.
            self.copy.home.remember(Group.of(started.pid))
        return started

    def own_what_cannot_be_mounted(self) -> None:
        layout = self.copy.layout()
        if layout.borrowed and not (layout.is_bound and mounts.can_overlay()):
            self.copy.own(lambda tree: True)


class CopyShell(Shell):
    """Nobody else writes in a copy, so what an interrupted command changed can still be found."""

    root: CopiedRoot
    launcher: CopyLauncher

    def warm_up(self, effect: Effect) -> None:
        """The baseline must not take the copying of a tree for a command's doing."""
        with failure_is_not_applied("."):
            self.launcher.own_what_cannot_be_mounted()
            reach = self.reach_of(effect.args["command"])
            # A mount can be neither removed nor moved. Git only says that it writes somewhere.
            written = [self.root.name_of(e) for e in reach.written if self.root.path in e.parents]
            cleans = (" ".join(each.args) for each in reach.git if each.verb == "clean")
            takes_all = any(re.search(r"(^| )-\w*[xX]", each) for each in cleans)
            self.root.own(lambda tree: takes_all or any(is_within(tree, e) for e in written))
        super().warm_up(effect)

    def open_trace(self) -> AbstractContextManager[IO[bytes]]:
        return (self.root.home / "trace").open("w+b")

    def before_start(self, effect: Effect, now_ns: int) -> None:
        started = {"key": effect.key, "at": now_ns, "trees": self._borrowed_trees()}
        self.root.home.write("command.json", started)
        (self.root.home / "started").mkdir(exist_ok=True)
        (self.root.home / f"started/{effect.key}").touch()

    def capture(self, effect: Effect, reach: Reach, trace: IO[bytes], started_ns: int) -> Capture:
        captured = super().capture(effect, reach, trace, started_ns)
        before, after = self.root.home.read("command.json")["trees"], self._borrowed_trees()
        captured.note((e for e in before if after.get(e, before[e]) != before[e]), "left", BIG_TREE)
        return captured

    def run(self, command: str, effect: Effect, *, outside: bool) -> dict[str, Any]:
        try:
            return super().run(command, effect, outside=outside)
        except Exception as error:
            if self.root.home.is_made or isinstance(error, NotApplied):
                raise
            self.find_interrupted(effect)  # Its fork was dropped while it ran.

    def check(self, effect: Effect) -> Any:
        if self.root.home.is_made:
            return super().check(effect)
        return effect.result if is_settled(effect) else self.find_interrupted(effect)

    def find_interrupted(self, effect: Effect) -> NoReturn:
        home, store = self.root.home, StoreFiles(effect.store_file)
        reach = self.reach_of(effect.args["command"])
        if not home.is_made:
            captured = Capture(Patch(self.root, {}), notes=self.notes_on(effect, reach))
        elif (started := home.read("command.json")) is None or started["key"] != effect.key:
            if not (home / f"started/{effect.key}").exists():
                raise NotApplied("It was interrupted before the command started.")
            super().find_interrupted(effect)  # The baseline is a later command's.
        else:
            with self._turn, self.baseline.resumed(store) as is_there:
                if not is_there:
                    super().find_interrupted(effect)
                with (home / "trace").open("rb") as trace:
                    captured = self.capture(effect, reach, trace, started["at"])
        result = {"exit_code": None, "output": "", **captured.log(effect)}
        raise PartlyApplied(result, _CUT_SHORT)

    def _borrowed_trees(self) -> dict[str, str]:
        """For each, a digest of what has been written over it, apart from caches."""
        written = mounts.written_over(self.root.home, self.root.layout())
        return {tree: nodes.digest_of(ascii(each).encode()) for tree, each in written.items()}
