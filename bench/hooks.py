"""What the two hooks round a coding host's call add to it, in a large repository."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median

from bench.measure import Measure, timed
from bench.shell import COMMAND, FILE, make_repository, snapshot
from ledger import Ledger
from ledger.adapters.hosts import installing
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.hosts import HOSTS

FILES, ROUNDS = 10_000, 31


def measure(folder: Path) -> Iterator[Measure]:
    os.environ.update(XDG_CACHE_HOME=str(folder / "cache"), XDG_DATA_HOME=str(folder / "data"))
    make_repository(root := folder / "tree", FILES)
    installing.install(home := Home.of(root), HOSTS["claude"])
    hook, ids = installing.command_of(home, HOSTS["claude"]), count()

    def send(name: str, **fields: object) -> float:
        event = json.dumps({"hook_event_name": name, "session_id": "bench", **fields}).encode()
        return timed(subprocess.run, hook, shell=True, input=event, cwd=root, check=True)

    def around(tool: str, args: dict[str, str], act: Callable[[], object]) -> float:
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": str(next(ids))}
        before = send("PreToolUse", **call)
        act()
        return before + send("PostToolUse", **call)

    def edit() -> float:
        args = {"file_path": str(root / FILE), "content": os.urandom(1024).hex()}
        return around("Write", args, lambda: (root / FILE).write_text(args["content"]))

    def command() -> float:
        return around(
            "Bash", {"command": COMMAND}, lambda: subprocess.run(COMMAND, shell=True, cwd=root)
        )

    def start_python() -> float:
        return timed(subprocess.run, [sys.executable, "-IS", "-c", "pass"], check=True)

    try:
        cold = send("UserPromptSubmit", prompt="Go")
        command()
        snapshot(root)
        os.sync()
        rounds = [(edit(), command(), start_python(), timed(snapshot, root)) for _ in range(ROUNDS)]
    finally:
        home.tell_server("stop")
    with Ledger(home.db, read_only=True) as ledger:
        assert [each.result["changed"] for each in ledger.effects()] == [[FILE]] * (2 * ROUNDS + 1)
    edits, commands, python, shadow = (median(each) * 1000 for each in zip(*rounds, strict=True))
    detail = f"{edits:.0f} ms; a start of Python is {python:.1f} ms; the first hook {cold:.1f} s"
    yield Measure("hooks round an edit, in starts of Python", edits / python, 4, detail)
    detail = f"{commands:.0f} ms; a snapshot is {shadow:.0f} ms"
    yield Measure(
        "round a command, to 4 starts and a snapshot", commands / (4 * python + shadow), 1, detail
    )
