"""Asking questions of a store of a million events, and the memory of checking and exporting it."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from bench import copies
from bench.measure import Measure, timed
from ledger import Ledger, tool
from ledger.log.events import Entry

RUNS, EFFECTS, EVENTS = 1000, 100, 1000
RUNS_PER_CUSTOMER, RUNS_PER_DOUBT = 5, 10


@tool(target="order")
def charge(order: int, lost: bool) -> dict[str, int]:
    if lost:
        raise TimeoutError("no reply")
    return {"id": order}


def record_run(*, with_doubt: bool) -> list[Entry]:
    with Ledger(":memory:") as ledger:
        with ledger.run("NAME", tags={"customer": "CUSTOMER"}) as run:
            for order in range(EFFECTS):
                run.call(charge, {"order": order, "lost": with_doubt and not order})
            while run.append({"role": "user", "content": "x" * 256}) < EVENTS - 2:
                pass
        return copies.log_of(ledger)


def fill(ledger: Ledger) -> None:
    patterns = [record_run(with_doubt=each) for each in (False, True)]
    for number in range(RUNS):
        pattern = patterns[number % RUNS_PER_DOUBT == 0]
        words = {"CUSTOMER": str(number // RUNS_PER_CUSTOMER)}
        copies.store_all(ledger, [copies.copy(pattern, number, words)])


def peak_of(*words: object) -> tuple[float, float]:
    """The command's peak memory in MB, and its seconds."""
    # A child's peak starts at its parent's size, so a small process goes in between.
    relay = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", relay, Path(sys.executable).with_name("ledger"), *words]
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    unit = 1 if sys.platform == "darwin" else 1024
    return int(done.stdout) * unit / 1e6, time.monotonic() - began


def measure(folder: Path) -> Iterator[Measure | str]:
    with Ledger(path := folder / "audit.db") as ledger:
        fill(ledger)
    with Ledger(path, read_only=True) as ledger:
        events, effects = (sum(getattr(e, n) for e in ledger.runs()) for n in ("events", "effects"))
        yield f"{events:,} events and {effects:,} effects in {RUNS:,} runs, on SQLite."
        questions: dict[str, Callable[[], list[object]]] = {
            "audit by tag": lambda: ledger.effects(tags={"customer": "77"}),
            "audit --unresolved": lambda: ledger.effects(unresolved=True),
        }
        for name, ask in questions.items():
            first, *later = (timed(ask) * 1000 for _ in range(12))
            detail = f"{len(ask())} effects; the first time {first:.0f} ms"
            yield Measure(f"{name}, ms", median(later), 100, detail)
    for name in ("verify", "export"):
        megabytes, seconds = peak_of(name, "--db", path)
        yield Measure(f"{name}, peak MB", megabytes, 200, f"{seconds:.0f} s")
