"""What a trivial command costs in a large repository, beside a shadow Git snapshot around it."""

import os
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.measure import Measure, timed
from ledger import Ledger
from ledger.tools import Workspace

FILE = "d0/d0/f0.py"
COMMAND = f"echo more >> {FILE}"
IGNORED = ["__pycache__/", "*.py[cod]", "/build/", "**/cache/*", *(f"*.x{n}" for n in range(46))]
IDENTITY = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]

REOPEN = """
import sys, time
from ledger import Ledger
from ledger.tools import Workspace

root, store = sys.argv[1:]
read = []
sys.addaudithook(lambda event, args: event == "open" and read.append(str(args[0])))
with Ledger(store, Workspace(root, shell=True).tools) as ledger, ledger.run("again") as run:
    started = time.perf_counter()
    run.call("shell", {"command": "true"}).unwrap()
    print(time.perf_counter() - started, sum(e.startswith(f"{root}/d") for e in read))
"""


def measure(folder: Path) -> Iterator[Measure]:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    for files in (10_000, 100_000):
        yield from _measure(folder / str(files), files)


def _git(root: Path, *args: str) -> None:
    subprocess.run(["git", *IDENTITY, *args], cwd=root, check=True, capture_output=True)


def make_repository(root: Path, files: int) -> None:
    noise = random.Random(0)
    for number in range(files):
        file = root / f"d{number // 1000}/d{number // 10 % 100}/f{number % 10}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(noise.randbytes(1024).hex())
    (root / ".gitignore").write_text("\n".join(IGNORED))
    _git(root, "init")
    _git(root, "add", "-A")
    _git(root, "commit", "-qm", "All")
    _git(root, "init", "--bare", "../shadow")


def snapshot(root: Path) -> None:
    for args in (["add", "-A"], ["write-tree"]):
        _git(root, "--git-dir=../shadow", "--work-tree=.", *args)


def _measure(folder: Path, files: int) -> Iterator[Measure]:
    make_repository(root := folder.resolve() / "tree", files)

    def with_shadow_git() -> None:
        snapshot(root)
        subprocess.run(COMMAND, shell=True, cwd=root, check=True)
        snapshot(root)

    store, name = folder / "shell.db", f"shell in {files:,} files"
    with Ledger(store, Workspace(root, shell=True).tools) as ledger, ledger.run("bench") as run:

        def call(command: str = COMMAND) -> None:
            assert run.call("shell", {"command": command}).unwrap()["changed"] == [FILE]

        snapshot(root)
        os.sync()
        first = timed(call)
        os.sync()
        pairs = [(timed(call), timed(with_shadow_git)) for _ in range(21)]
        call(f"cp -p {FILE} t; tr 0-9 1-90 < t > {FILE}; touch -r t {FILE}; rm t")
        run.call("shell", {"command": "sleep 0.1"})
        run.call("shell", {"command": "true"})
    ours, theirs = (median(each) * 1000 for each in zip(*pairs, strict=True))
    detail = (
        f"{ours:.0f} ms against {theirs:.0f} ms; the first command {first:.1f} s; "
        "an edit that kept size and time was seen"
    )
    yield Measure(f"{name}, against shadow Git", ours / theirs, 0.5, detail)

    program = [sys.executable, "-c", REOPEN, root, store]
    seconds, read = subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout.split()
    yield Measure(f"{name}, files read on reopening", int(read), 0, f"{float(seconds):.2f} s")
