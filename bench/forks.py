"""What forks cost: with a large repository, side by side, and late in a long run."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.measure import Measure, make_messages, timed
from bench.shell import make_repository
from ledger import Ledger, Run
from ledger.tools import Workspace

FILES, EVENTS = 10_000, 100_000


def measure(folder: Path) -> Iterator[Measure]:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    yield _against_worktrees(folder)
    yield _side_by_side(folder)
    yield _late_in_a_run(folder)


def _against_worktrees(folder: Path) -> Measure:
    make_repository(root := folder / "large/tree", FILES)

    def add_worktrees(round: int) -> None:
        for number in range(4):
            add = ["git", "worktree", "add", "--detach", f"../worktree-{round}-{number}"]
            subprocess.run(add, cwd=root, check=True, capture_output=True)

    def fork_four(run: Run) -> None:
        for number in range(4):
            run.fork(f"{run.name}-{number}").close()

    # Nothing is removed between rounds, since ext4 is slow to reuse inodes that were just freed.
    pairs = []
    with Ledger(folder / "large.db", Workspace(root, shell=True).tools) as ledger:
        for round in range(5):
            with ledger.run(f"round-{round}") as run:
                os.sync()
                ours = timed(fork_four, run)
                os.sync()
                pairs.append((ours, timed(add_worktrees, round)))
        with ledger.run("last") as run, run.fork("used") as fork:
            assert fork.call("read_file", {"path": "d9/d99/f9.py"}).unwrap()
            first = timed(lambda: fork.call("shell", {"command": "true"}).unwrap())
    ours, theirs = map(median, zip(*pairs, strict=True))
    detail = f"{ours:.2f} s against {theirs:.2f} s; a fork's first command {first:.1f} s"
    return Measure(f"4 forks of {FILES:,} files, against 4 worktrees", ours / theirs, 1, detail)


def _side_by_side(folder: Path) -> Measure:
    make_repository(root := folder / "small/tree", 100)

    def wait(fork: Run) -> None:
        assert fork.call("shell", {"command": "sleep 1; touch done"}).unwrap()["exit_code"] == 0

    times = []
    with Ledger(folder / "small.db", Workspace(root, shell=True).tools) as ledger:
        for round in range(5):
            with ledger.run(f"round-{round}") as run:
                started = time.perf_counter()
                assert run.explore("wait", [wait] * 4).report.clean
                times.append(time.perf_counter() - started)
            (root / "done").unlink()
    detail = f"with their copies of 100 files, and the adoption; the slowest {max(times):.2f} s"
    return Measure("4 alternatives that wait a second, in seconds", median(times), 1.5, detail)


def _append(run: Run, count: int) -> None:
    run.transact(lambda tx: [tx.append(each) for each in make_messages(count)])


def _late_in_a_run(folder: Path) -> Measure:
    with Ledger(folder / "long.db") as ledger, ledger.run("a") as short, ledger.run("b") as long:
        _append(short, 100)
        for _ in range(EVENTS // 1000):
            _append(long, 1000)

        def fork(run: Run, number: int) -> float:
            return timed(lambda: run.fork(f"{run.name}-{number}").close())

        pairs = [(fork(long, number), fork(short, number)) for number in range(51)]
    late, early = (median(each) * 1000 for each in zip(*pairs, strict=True))
    detail = f"{late:.1f} ms against {early:.1f} ms"
    return Measure(f"a fork at {EVENTS:,} events, against one at 100", late / early, 1.2, detail)
