"""The shell tool: take a baseline, run the command, compare, and log the difference."""

import logging
import os
import re
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Annotated, Any, NoReturn

from pydantic import Field

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, Tool, UndoChange, quote, tool
from ledger.log.lifecycle import WRITTEN_OFF
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.git.trace import Trace
from ledger.tools.kit import failure_is_doubt, is_settled
from ledger.tools.shell import process
from ledger.tools.shell.baseline.baseline import Baseline, Outline
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.comparing import Ran, capture
from ledger.tools.shell.process import Launcher
from ledger.tools.shell.reach.findings import Reach
from ledger.tools.shell.reach.git import PUSHED
from ledger.tools.shell.reach.script import reach_of
from ledger.tools.shell.undoing import already_there, is_redo, redo, undo_from_capture

logger = logging.getLogger("ledger")

Command = Annotated[str, Field(min_length=1)]

SANDBOXED = (
    " It can write only the workspace and a private /tmp, and has no network and no Unix sockets."
    " If it needs more, set outside=true. What it does outside can never be undone."
)
_CONFINED = re.compile(r"Read-only file system|unreachable|resol(ve|ution)|not permitted")
_STORE_LOST = (
    "A command removed or replaced the ledger's own store, %s, so nothing more can be logged or "
    "undone. Keep the store outside the workspace."
)


@dataclass
class Shell:
    root: Root
    baseline: Baseline
    launcher: Launcher
    confined: Callable[[str], bool] | None
    timeout: float
    max_saved_bytes: int
    _turns: dict[int, threading.Lock] = field(default_factory=dict)

    @property
    def _turn(self) -> threading.Lock:
        """Stores may share a workspace, and a ledger's lock covers one. A fork gets its own."""
        return self._turns.setdefault(os.getpid(), threading.Lock())

    def vouch(self, effect: Effect) -> dict[str, bool]:
        return {"confined": bool(self.confined and self.confined(effect.args["command"]))}

    def reach_of(self, command: str) -> Reach:
        return reach_of(command, self.root.path, self.launcher.environment(), real=self.root.real)

    def warm_up(self, effect: Effect) -> None:
        """The first scan is slow, and a crash before the attempt is logged leaves no doubt."""
        with self._turn:
            if not self.baseline.is_cold:
                return
            with self.baseline.taken(store := StoreFiles(effect.store_file)):
                if store.is_within(str(self.root.path)) and not self.launcher.sandbox:
                    logger.warning(
                        "The store %s is in the workspace, where a command such as git clean "
                        "would remove it. Keep it outside.",
                        effect.store_file,
                    )

    def run(self, command: str, effect: Effect, *, outside: bool) -> dict[str, Any]:
        store = StoreFiles(effect.store_file)
        with self._turn, ExitStack() as stack:
            try:
                reach = self.reach_of(command)
                trace = stack.enter_context(self.open_trace())
                stack.enter_context(self.baseline.taken(store))
                protected, started = store.paths_within(self.root.path), time.time_ns()
                self.before_start(effect, started)
                running = self.launcher.start(
                    command, outside=outside, protected=protected, trace=trace.name
                )
            except (OSError, ValueError, sqlite3.Error) as error:
                raise NotApplied(f"The command could not be started: {error}.") from error
            ended = process.finish(running, self.timeout)
            if not store.is_intact():
                logger.error(_STORE_LOST, effect.store_file)
                raise InDoubt(_STORE_LOST % effect.store_file)
            captured = self.capture(effect, reach, trace, started)

        result = {"exit_code": ended.exit_code, "output": ended.output, **captured.log(effect)}
        if ended.interruption:
            raise ended.interruption from PartlyApplied(result, "It was interrupted.")
        return result | ({"timed_out": True} if ended.exit_code is None else {})

    def open_trace(self) -> AbstractContextManager[IO[bytes]]:
        """An empty file, in which Git is to list what the command has it do."""
        return tempfile.NamedTemporaryFile(prefix="ledger-git-")

    def before_start(self, effect: Effect, now_ns: int) -> None:
        """The baseline has been taken."""

    def capture(self, effect: Effect, reach: Reach, trace: IO[bytes], started_ns: int) -> Capture:
        seen, traced = self.baseline.compare(), Trace(trace, self.root.real)
        _add_what_git_did(reach, traced, seen.before)
        ran = Ran(started_ns, reach, traced.runs_in, self._is_sandboxed(effect))
        captured = capture(self.root, self.baseline, seen, ran, self.max_saved_bytes)
        captured.notes += self.notes_on(effect, reach)
        return captured

    def notes_on(self, effect: Effect, reach: Reach) -> list[UndoChange]:
        is_vouched = self._is_sandboxed(effect) or effect.saved["confined"]
        return notes_on(reach, is_vouched=is_vouched, left_sandbox=bool(effect.args.get("outside")))

    def _is_sandboxed(self, effect: Effect) -> bool:
        return bool(self.launcher.sandbox) and not effect.args.get("outside")

    def check(self, effect: Effect) -> Any:
        if effect.status in WRITTEN_OFF:
            raise NotApplied("Nothing shows that the command ran.")
        if is_settled(effect):
            with failure_is_doubt():
                captured = Capture.of(effect, self.root)
            captured.patch.confirm("after")
            return effect.result
        if not is_redo(effect):
            self.find_interrupted(effect)
        return redo(effect, self.root, resumed=True)

    def find_interrupted(self, effect: Effect) -> NoReturn:
        raise InDoubt("Nothing shows how far the command got.")


def shell_tool(shell: Shell) -> Tool:
    def plain(command: Command, effect: Effect) -> dict[str, Any]:
        return shell.run(command, effect, outside=False)

    def sandboxed(command: Command, effect: Effect, outside: bool = False) -> dict[str, Any]:
        return shell.run(command, effect, outside=outside)

    is_sandboxed = shell.launcher.sandbox is not None
    made = tool(
        sandboxed if is_sandboxed else plain,
        name="shell",
        description=f"Run a {shell.launcher.shell[0].rpartition('/')[2]} command in the workspace, "
        f"with no input, for at most {shell.timeout:g} seconds. Whatever it leaves running is "
        f"killed.{SANDBOXED * is_sandboxed}",
        lock=shell.root.target(),
        repeatable=True,
        lag=0,
        not_applied=(),
        failure=lambda result: result["exit_code"] != 0,
        as_text=partial(_as_lines, is_sandboxed=is_sandboxed),
    )

    @made.prepare
    def prepare(effect: Effect) -> dict[str, Any]:
        if is_redo(effect):
            return {**shell.vouch(effect), "already": already_there(effect, shell.root)}
        shell.warm_up(effect)
        return shell.vouch(effect)

    made.check(shell.check)
    undo_from_capture(made, shell.root)
    return made


def notes_on(reach: Reach, *, is_vouched: bool, left_sandbox: bool) -> list[UndoChange]:
    """What an undo must say of a command's doings beyond the workspace."""
    if is_vouched and not left_sandbox:
        return []
    outside = reach.outside or (
        {"outside=true": "let it leave the sandbox"} if left_sandbox else {}
    )
    notes = [UndoChange(name, "outside", did) for name, did in outside.items()]
    return notes + [UndoChange(name, "unknown") for name in reach.unknown]


def _add_what_git_did(reach: Reach, trace: Trace, before: Outline) -> None:
    """A script's push is as much a push as any. Git run in other repositories does not count."""
    for state in before.repositories.values():
        if it := state.repository:
            reach.unknown.update({f"the {name} hook": None for name in sorted(trace.hooks[it.top])})
            if any(each.verb == "push" for each in trace.runs_in(it.top)):
                reach.outside["git push"] = PUSHED


def _as_lines(result: dict[str, Any], *, is_sandboxed: bool) -> str:
    code, output = result["exit_code"], result["output"].removesuffix("\n")
    lines = [output] * bool(output)
    lines.append("[It ran out of time, and was killed.]" if code is None else f"[Exit code {code}]")
    if is_sandboxed and code and _CONFINED.search(output):
        lines.append("[If the sandbox stopped it, call again with outside=true.]")
    if changed := result["changed"]:
        names = (each if each.isprintable() else quote(each) for each in changed)
        lines.append(f"[Changed: {', '.join(names)}]")
    return "\n".join(lines)
