"""Kill a file tool, or its undo, at each call that it makes to change the disk, one per trial.

It forks, so it runs as a process of its own, where no other thread does.
"""

import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from ledger import Ledger
from ledger.tools import Workspace
from tests.support.folders import tree

EVENTS = {"open", *(f"os.{e}" for e in ("rename", "remove", "mkdir", "rmdir", "chmod", "symlink"))}


def trial(root, name, args, undoing, count):
    """Returns whether there was a call of that number to be killed at."""

    def opened():
        return Ledger(root.parent / "store.db", Workspace(root, shell=True, confined=bool).tools)

    def die(event, details):
        nonlocal count
        reading = event == "open" and not details[2] & (os.O_WRONLY | os.O_DIRECTORY)
        if event in EVENTS and not reading and (count := count - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    before, run_name = tree(root), f"{undoing}-{count}"
    if (child := os.fork()) == 0:
        run = opened().run(run_name)
        if undoing:
            run.call(name, args).unwrap()
        sys.addaudithook(die)
        run.backtrack("start", reason="") if undoing else run.call(name, args).unwrap()
        os._exit(0)
    killed = os.waitpid(child, 0)[1] == signal.SIGKILL

    with opened() as ledger, ledger.run(run_name) as run:
        status = run.effects[0].status if run.effects else "failed"
        assert status in (["undone"] if undoing else ["applied", "failed"]), run.effects
        assert (tree(root) == before) == (status != "applied"), (run_name, status)
        assert not list(root.rglob(".ledger-*")), run_name
        assert run.backtrack("start", reason="").clean, run.effects
    assert tree(root) == before, run_name
    return killed


if __name__ == "__main__":
    root, name, args = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    for repository in (root, root / "vendor"):
        shutil.rmtree(repository / ".git")
    for undoing in [True] if name == "shell" else [False, True]:
        print(next(n for n in itertools.count(1) if not trial(root, name, args, undoing, n)) - 1)
