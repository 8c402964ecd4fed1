"""The shell tool: take a baseline, run the command, compare, and log the difference."""

import logging
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from ledger import Effect, InDoubt, NotApplied, Tool, quote, tool
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.files.undoing import Plan, attach_undo
from ledger.tools.git.trace import Trace
from ledger.tools.kit import failure_is_doubt
from ledger.tools.shell import process
from ledger.tools.shell.baseline.baseline import Baseline
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.comparing import Ran, capture
from ledger.tools.shell.process import Launcher
from ledger.tools.shell.reach.findings import Reach
from ledger.tools.shell.reach.git import PUSHED
from ledger.tools.shell.reach.script import reach_of

logger = logging.getLogger("ledger")

MAX_NAMED = 50

Command = Annotated[str, Field(min_length=1)]

SANDBOXED = (
    " It can write only the workspace and a private /tmp, and has no network and no Unix sockets."
    " If it needs more, set outside=true. What it does outside can never be undone."
)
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
    _turn: threading.Lock = field(default_factory=threading.Lock)
    """The ledger's lock covers one store, and stores may share a workspace."""

    def vouch(self, effect: Effect) -> dict[str, bool]:
        return {"confined": bool(self.confined and self.confined(effect.args["command"]))}

    def warm_up(self, effect: Effect) -> None:
        """The first scan is slow, and a crash before the attempt is logged leaves no doubt."""
        with self._turn:
            if not self.baseline.is_cold:
                return
            with self.baseline.taken(store := StoreFiles(effect)):
                if store.is_within(str(self.root.path)) and not self.launcher.sandbox:
                    logger.warning(
                        "The store %s is in the workspace, where a command such as git clean "
                        "would remove it. Keep it outside.",
                        effect.store_file,
                    )

    def run(self, command: str, effect: Effect, *, outside: bool) -> dict[str, Any]:
        store, is_sandboxed = StoreFiles(effect), bool(self.launcher.sandbox) and not outside
        with self._turn, ExitStack() as stack:
            try:
                trace = stack.enter_context(tempfile.NamedTemporaryFile(prefix="ledger-git-"))
                reach = reach_of(command, self.root.path, self.launcher.environment())
                before, started = stack.enter_context(self.baseline.taken(store)), time.time_ns()
                protected = store.paths_within(self.root.path)
                running = self.launcher.start(
                    command, outside=outside, protected=protected, trace=trace.name
                )
            except (OSError, ValueError, sqlite3.Error) as error:
                raise NotApplied(f"The command could not be started: {error}.") from error
            ended = process.finish(running, self.timeout)
            if not store.is_intact():
                logger.error(_STORE_LOST, effect.store_file)
                raise InDoubt(_STORE_LOST % effect.store_file)
            ran = Ran(before, started, reach, Trace(trace), is_sandboxed)
            _add_what_git_did(ran)
            captured = capture(self.root, self.baseline, ran, effect, self.max_saved_bytes)

        if outside:
            reach.outside = reach.outside or {"outside=true": "let it leave the sandbox"}
        if outside or not (is_sandboxed or effect.saved["confined"]):
            note_reach(captured, reach)
        result = _result(ended.exit_code, ended.output, captured, effect)
        return result | ({"timed_out": True} if ended.exit_code is None else {})

    def redo(self, effect: Effect) -> dict[str, Any]:
        """Bring back what the undo took away. The command itself does not run again."""
        assert effect.original is not None
        captured = Capture.of(original := effect.original, self.root).as_far_as_undone(original)
        plan = Plan(effect, effect.key, resumed=False, kept=())
        with self._turn:
            captured.reversed().plan(plan)
            if plan.obstacles:
                raise NotApplied(f"{plan.why_not()} Nothing was touched.")
            for digest in captured.digests():  # Its own undo will need them.
                effect.put_blob(plan.copy(digest))
            plan.carry_out()
        said = "Its changes were put back, and the command did not run again.\n"
        return _result(original.result["exit_code"], said, captured, effect)

    def confirm_undone(self, effect: Effect) -> None:
        with failure_is_doubt():
            captured = Capture.of(effect, self.root)
        captured.patch.confirm("before")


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
        failure=lambda result: result["exit_code"] != 0,
        as_text=_as_lines,
    )

    @made.prepare
    def prepare(effect: Effect) -> dict[str, bool]:
        shell.warm_up(effect)
        return shell.vouch(effect)

    attach_undo(
        made, lambda plan: Capture.of(plan.effect, shell.root).plan(plan), shell.confirm_undone
    )
    made.redo(shell.redo)
    return made


def note_reach(captured: Capture, reach: Reach) -> None:
    for name, did in reach.outside.items():
        captured.note([name], "outside", did)
    captured.note(reach.unknown, "unknown")


def _add_what_git_did(ran: Ran) -> None:
    """A script's push is as much a push as any. Git run in other repositories does not count."""
    for state in ran.before.repositories.values():
        if it := state.repository:
            ran.reach.unknown.update(
                {f"the {e} hook": None for e in sorted(ran.trace.hooks[it.top])}
            )
            if "push" in ran.trace.commands[it.top]:
                ran.reach.outside["git push"] = PUSHED


def _result(code: int | None, output: str, captured: Capture, effect: Effect) -> dict[str, Any]:
    changed = captured.changed()
    if len(changed) > MAX_NAMED:
        changed[MAX_NAMED:] = [f"[and {len(changed) - MAX_NAMED} more]"]
    return {
        "exit_code": code,
        "output": output,
        "changed": changed,
        "capture": captured.log(effect),
    }


def _as_lines(result: dict[str, Any]) -> str:
    code, output = result["exit_code"], result["output"].removesuffix("\n")
    lines = [output] * bool(output)
    lines.append("[It ran out of time, and was killed.]" if code is None else f"[Exit code {code}]")
    if changed := result["changed"]:
        names = (each if each.isprintable() else quote(each) for each in changed)
        lines.append(f"[Changed: {', '.join(names)}]")
    return "\n".join(lines)
