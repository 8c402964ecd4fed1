"""What capturing a command's changes adds to running it, in a large tree."""

import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.measure import Measure, timed
from ledger import Ledger
from ledger.tools import Workspace

FILES = 10_000
COMMAND = "echo more >> d0/d0/f0.py"
IGNORED = ["__pycache__/", "*.py[cod]", "/build/", "**/cache/*", *(f"*.x{n}" for n in range(46))]


def measure(folder: Path) -> Iterator[Measure]:
    root, noise = folder / "tree", random.Random(0)
    for number in range(FILES):
        file = root / f"d{number // 1000}/d{number // 10 % 100}/f{number % 10}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(noise.randbytes(1024).hex())
    (root / ".gitignore").write_text("\n".join(IGNORED))

    tools = Workspace(root, shell=True).tools
    with Ledger(folder / "shell.db", tools) as ledger, ledger.run("bench") as run:

        def call() -> None:
            assert run.call("shell", {"command": COMMAND}).unwrap()["changed"] == ["d0/d0/f0.py"]

        first = timed(call)
        extra = [
            timed(call) - timed(subprocess.run, COMMAND, shell=True, cwd=root) for _ in range(21)
        ]
    detail = f"slowest {max(extra) * 1000:.0f} ms; the first scan {first:.1f} s"
    yield Measure(f"shell command in {FILES:,} files, extra ms", median(extra) * 1000, 300, detail)
