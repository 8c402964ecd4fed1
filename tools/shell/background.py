"""Commands that run on, such as a development server. They end with this process at the latest."""

import os
import socket
import subprocess
import threading
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ledger import Effect, NotApplied, PartlyApplied, Tool, UndoChange, UndoConflict, tool
from ledger.tools.files.root import StoreFiles
from ledger.tools.files.undoing import Plan, attach_undo
from ledger.tools.shell.group import GRACE_SECONDS, Group
from ledger.tools.shell.process import Output
from ledger.tools.shell.tool import SANDBOXED, Command, Shell, notes_on

MAX_RUNNING = 16


class _Process:
    """A thread reads its output as it comes, so that it never waits on a full pipe."""

    def __init__(self, started: subprocess.Popen[bytes], run: str) -> None:
        self.run, self.group = run, Group.of(started.pid)
        self._started, self._output, self._news = started, Output(), threading.Condition()
        self.exit_code: int | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        assert self._started.stdout is not None
        with self._started:  # Leaving this closes its input, which kills the rest of its group.
            while chunk := os.read(self._started.stdout.fileno(), 2**16):
                with self._news:
                    self._output.add(chunk)
                    self._news.notify_all()
            code = self._started.wait()
        with self._news:
            self.exit_code = code
            self._news.notify_all()

    def read(self, seconds: float, *, to_the_end: bool = False) -> str:
        def is_ready() -> bool:
            return self.exit_code is not None or (not to_the_end and bool(str(self._output)))

        with self._news:
            self._news.wait_for(is_ready, seconds)
            text, self._output = str(self._output).removesuffix("\n"), Output()
            state = "Still running" if self.exit_code is None else f"Exit code {self.exit_code}"
        return f"{text}\n[{state}]".removeprefix("\n")


@dataclass
class _Stop:
    group: Group
    is_needed = True

    def carry_out(self) -> None:
        self.group.stop()

    def pretend(self) -> None:
        pass


def background_tools(shell: Shell) -> list[Tool]:
    processes: dict[str, _Process] = {}
    root, launcher = shell.root, shell.launcher

    def start(command: str, effect: Effect, *, outside: bool) -> dict[str, Any]:
        if sum(each.exit_code is None for each in list(processes.values())) >= MAX_RUNNING:
            raise NotApplied(f"{MAX_RUNNING} processes are running already. Stop one first.")
        reach = shell.reach_of(command)
        try:
            protected = StoreFiles(effect.store_file).paths_within(root.path)
            started = launcher.start(command, outside=outside, protected=protected)
        except (OSError, ValueError) as error:
            raise NotApplied(f"The command could not be started: {error}.") from error
        processes[effect.id] = process = _Process(started, effect.run)
        notes = notes_on(reach, is_vouched=effect.saved["confined"], left_sandbox=outside)
        if launcher.sandbox and not outside:  # What it writes in the root is still not captured.
            notes = [UndoChange(each.name, "unknown") for each in notes]
        for path in sorted(each for each in reach.written if each.is_relative_to(root.path)):
            notes.append(
                UndoChange(root.name_of(path), "left", "a background process may write it")
            )
        return {"process": effect.id, "group": vars(process.group), "notes": [*map(list, notes)]}

    def plain(command: Command, effect: Effect) -> dict[str, Any]:
        return start(command, effect, outside=False)

    def sandboxed(command: Command, effect: Effect, outside: bool = False) -> dict[str, Any]:
        return start(command, effect, outside=outside)

    start_process = tool(
        sandboxed if launcher.sandbox else plain,
        name="start_process",
        description="Start a command that runs on, such as a server. A backtrack stops it, but "
        "does not undo what it wrote."
        + f"{SANDBOXED} Nothing can connect to a server in the sandbox."
        * bool(launcher.sandbox),
        repeatable=True,
        lag=0,
        not_applied=(),
        as_text=lambda result: f"Started process {result['process']}. See read_process.",
    )
    start_process.prepare(shell.vouch)

    def plan_stop(plan: Plan) -> None:
        if not (isinstance(result := plan.effect.result, dict) and "group" in result):
            raise UndoConflict("Which process it started was never logged. Stop it by hand.")
        group = Group(**result["group"])
        if group.host != socket.gethostname() and result["process"] not in processes:
            raise UndoConflict(f"It was started on {group.host}. Undo it there.")
        if group.is_running:
            plan.say(f"process {result['process']}", "stopped")
            plan.disk.stopped.add(group.id)
            plan.steps.append(_Stop(group))
        for each in result["notes"]:
            plan.say(*each)

    attach_undo(start_process, plan_stop, lambda effect: None)

    def find(process: str, effect: Effect) -> _Process:
        if (found := processes.get(process)) is None or found.run != effect.run:
            raise NotApplied(
                f"This run has no process {process!r}. Give the id from start_process. A process "
                "ends when the agent's program does, so after a restart, start it again."
            )
        return found

    @tool(read_only=True, poll=1)
    def read_process(
        process: str, effect: Effect, wait: Annotated[float, Field(ge=0, le=60)] = 2
    ) -> str:
        """What a process has printed since it was last read. It waits `wait` seconds for some."""
        return find(process, effect).read(wait)

    @tool(repeatable=True, lag=0, not_applied=())
    def stop_process(process: str, effect: Effect) -> str:
        """Stop a process, and return the last of its output."""
        (found := find(process, effect)).group.stop()
        return found.read(GRACE_SECONDS, to_the_end=True)

    @stop_process.prepare
    def was_running(process: str, effect: Effect) -> bool:
        return find(process, effect).exit_code is None

    @stop_process.undo
    def leave_stopped(process: str, effect: Effect) -> None:
        if effect.saved and any(each.id == process for each in effect.since("start")):
            effect.add_change(f"process {process}", "left", "it was not started again")
            raise PartlyApplied(
                reason=f"Process {process} stays stopped. Start it if it is needed."
            )

    stop_process.preview_undo(leave_stopped)
    stop_process.check_undo(leave_stopped)
    return [start_process, read_process, stop_process]
