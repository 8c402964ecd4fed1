"""Whether a run gets slower or heavy as it grows: 100,000 messages and 10,000 effects, on SQLite.

The long run takes turns with a new one in a store of its own, and each figure is their ratio.
"""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median

from bench.measure import MESSAGE_BYTES, Measure, make_messages, own_process, ratio, timed
from ledger import Ledger, Run, tool

MESSAGES, EFFECTS = 100_000, 10_000
SAMPLES = 200
_orders = count()


@tool(target="order")
def charge(order: int, cents: int) -> dict[str, str]:
    return {"id": "charge"}


@charge.undo
def refund() -> None:
    pass


def append(run: Run) -> float:
    return timed(run.append, *make_messages(1, next(_orders)))


def call(run: Run) -> float:
    order = next(_orders)
    args = {"order": order, "cents": 500}
    return timed(lambda: run.call(charge, args, call_id=str(order)).unwrap())


def notice_of_change(run: Run) -> float:
    effect = run.call(charge, {"order": next(_orders), "cents": 500}).effect
    assert effect is not None
    run.hand_over(effect, lost=True)
    return timed(_take_notice, run)


def backtrack(run: Run) -> float:
    run.checkpoint("here")
    append(run), call(run)
    seconds = timed(run.backtrack, "here", reason="bench")
    run.take_notice()
    return seconds


def notice_of_backtrack(run: Run) -> float:
    run.checkpoint("here")
    append(run), call(run)
    run.backtrack("here", reason="bench")
    return timed(_take_notice, run)


def _take_notice(run: Run) -> None:
    assert run.take_notice()


STEPS: dict[str, Callable[[Run], float]] = {
    "append": append,
    "write call": call,
    "notice of a change": notice_of_change,
    "notice of a backtrack": notice_of_backtrack,
    "backtrack over one call": backtrack,
}


def measure(folder: Path) -> Iterator[Measure]:
    # A process's peak memory starts at its parent's, so a small one stands in between.
    with own_process() as relay:
        for part in (_write, _resume):
            yield from relay.submit(_apart, part, folder).result()


def _apart(part: Callable[[Path], list[Measure]], folder: Path) -> list[Measure]:
    with own_process() as process:
        return process.submit(part, folder).result()


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _grown_since(before: int) -> float:
    return (_peak_bytes() - before) / (MESSAGES * MESSAGE_BYTES)


def _write(folder: Path) -> list[Measure]:
    with Ledger(folder / "long.db") as first, Ledger(folder / "new.db") as second:
        long, new, before = first.run("bench"), second.run("bench"), _peak_bytes()
        for _ in range(EFFECTS):
            call(long)
            for _ in range(MESSAGES // EFFECTS):
                append(long)
        found = [Measure("peak memory while writing, to payload", _grown_since(before), 3, "")]
        for _ in range(1000):  # A new WAL file is slower while it grows.
            append(new)
        for name, step in STEPS.items():
            old, young = [], []
            for _ in range(SAMPLES // 2):  # Each goes first as often as the other.
                old.append(step(long))
                young += [step(new), step(new)]
                old.append(step(long))
            detail = f"{median(old) * 1000:.2f} ms against {median(young) * 1000:.2f} ms"
            found.append(Measure(f"{name}, long run to new", ratio(old, young), 1.2, detail))
        return found


def _resume(folder: Path) -> list[Measure]:
    with Ledger(folder / "long.db", [charge]) as ledger:
        before, began = _peak_bytes(), time.perf_counter()
        state = ledger.run("bench").state
        seconds, held = time.perf_counter() - began, _grown_since(before)
        assert len(state.messages) >= MESSAGES
    detail = f"in {seconds:.1f} s; {_grown_since(before):.2f} with the caller's parsed copy"
    return [Measure("peak memory on resuming, to payload", held, 3, detail)]
