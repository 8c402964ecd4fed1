"""Running the `ledger` command as a user does."""

import os

from tests.support import processes

PROGRAM = processes.PROGRAM


def ledger_command(*args, code=0, env=None, cwd=None, input=""):
    done = processes.run(
        [PROGRAM, *map(str, args)],
        capture_output=True,
        encoding="utf-8",
        env={name: value for name, value in os.environ.items() if name != "LEDGER_DB"}
        | (env or {}),
        cwd=cwd,
        input=input,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if code == 2 else done.stdout
