"""`ledger run --verify`: a command that decides whether the task is done."""

import subprocess
from dataclasses import dataclass

from ledger import Run, Status
from ledger.adapters.cli.toolkit import Toolkit

MAX_OUTPUT_CHARS = 3000


@dataclass(frozen=True)
class Check:
    command: str
    kit: Toolkit

    def __call__(self, answer: str, run: Run) -> bool | str:
        return self._in_fork(run) if run.view.in_fork and self.kit.workspace else self._here()

    def _here(self) -> bool | str:
        done = subprocess.run(
            self.command,
            shell=True,
            cwd=self.kit.workspace and self.kit.workspace.expanduser(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        return done.returncode == 0 or self._failure(f"exited {done.returncode}", done.stdout)

    def _in_fork(self, fork: Run) -> bool | str:
        """Only the fork's shell knows its copy, and what makes a command there test that code."""
        outcome = fork.call("shell", {"command": self.command})
        if outcome.status != Status.APPLIED:
            return self._failure("could not be run", str(outcome))
        code, output = outcome.result["exit_code"], outcome.result["output"]
        ended = "ran out of time (see --timeout)" if code is None else f"exited {code}"
        return code == 0 or self._failure(ended, output)

    def _failure(self, how: str, output: str) -> str:
        return f"`{self.command}` {how}:\n{output[-MAX_OUTPUT_CHARS:]}"
