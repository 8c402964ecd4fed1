"""The ledger against raw sqlite3 at the same durability: WAL, with `synchronous=FULL`.

The two take turns, operation by operation, so that both meet the same disk and the same noise.
"""

import gc
import json
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from ledger import Ledger, tool

MESSAGE_BYTES = 1024
WARM_UP = 1000
"""Messages written to another run first. A new WAL file is slower while it grows, on both sides."""


class Measure(NamedTuple):
    name: str
    figure: float
    target: float
    detail: str


def timed(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def make_messages(count: int) -> list[dict[str, str]]:
    noise = random.Random(0)
    padding = MESSAGE_BYTES - len('{"role":"user","content":""}')
    return [{"role": "user", "content": noise.randbytes(padding // 2).hex()} for _ in range(count)]


class Raw:
    """The least that a durable log can do: one INSERT of JSON for each entry."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.executescript(
            "PRAGMA page_size=8192; PRAGMA journal_mode=WAL;"
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"
            "CREATE TABLE IF NOT EXISTS log (run, step, body, PRIMARY KEY (run, step))"
        )
        self.steps = 0

    def append(self, value: object, run: int = 1) -> None:
        self.steps += 1
        body = json.dumps(value, separators=(",", ":"))
        self.connection.execute("INSERT INTO log VALUES (?, ?, ?)", (run, self.steps, body))

    def call(self, args: object) -> None:
        self.append({"attempt": args})
        self.append({"outcome": {"id": "charge"}})

    def read(self) -> list[Any]:
        rows = self.connection.execute("SELECT body FROM log WHERE run = 1 ORDER BY step")
        return [json.loads(body) for (body,) in rows]

    def close(self) -> None:
        self.connection.close()


def ratio(name: str, target: float, pairs: list[tuple[float, float]]) -> Measure:
    """The middle one of eleven stretches. Within a stretch the times are means, so that WAL
    checkpoints and garbage collection count, and a stall of the machine spoils only its own."""
    size = len(pairs) // 11
    stretches = [pairs[start : start + size] for start in range(0, 11 * size, size)]
    means = [[mean(times) for times in zip(*each, strict=True)] for each in stretches]
    ours, raw = sorted(means, key=lambda pair: pair[0] / pair[1])[5]
    return Measure(name, ours / raw, target, f"{ours * 1000:.3f} ms against {raw * 1000:.3f} ms")


def measure(folder: Path, count: int) -> Iterator[Measure]:
    messages = make_messages(count)
    yield from appends(folder, messages)
    size, payload = (folder / "ledger.db").stat().st_size, (count + WARM_UP) * MESSAGE_BYTES
    yield Measure("disk, to payload", size / payload, 1.4, f"{size:,} bytes for {payload:,}")
    yield resume(folder, messages)
    yield from fork(folder, count)
    yield calls(folder, count // 2)


def appends(folder: Path, messages: list[dict[str, str]]) -> Iterator[Measure]:
    with Ledger(folder / "ledger.db") as ledger, closing(Raw(folder / "raw.db")) as raw:
        with ledger.run("warm-up") as run:
            for each in make_messages(WARM_UP):
                run.append(each)
                raw.append(each, run=0)
        run = ledger.run("bench")
        pairs = [(timed(run.append, each), timed(raw.append, each)) for each in messages]
    yield ratio("append, to one raw INSERT", 1.5, pairs)
    tenth = len(pairs) // 10
    first, last = (median(a / b for a, b in part) for part in (pairs[:tenth], pairs[-tenth:]))
    detail = f"median ratio {first:.2f} at first, {last:.2f} at last"
    yield Measure("append, last tenth to first", last / first, 1.1, detail)


def resume(folder: Path, messages: list[dict[str, str]]) -> Measure:
    def ours() -> list[Any]:
        with Ledger(folder / "ledger.db") as ledger, ledger.run("bench") as run:
            return run.state.messages

    def raw() -> list[Any]:
        with closing(Raw(folder / "raw.db")) as log:
            return log.read()

    assert ours() == raw() == messages
    pairs = []
    for _ in range(22):
        gc.collect()
        pairs.append((timed(ours), timed(raw)))
    return ratio("open, resume and close, to reading the rows", 2, pairs)


def fork(folder: Path, count: int) -> Iterator[Measure]:
    def logged() -> tuple[int, int]:
        with closing(sqlite3.connect(folder / "ledger.db")) as store:
            query = "SELECT count(*), sum(length(content)) FROM ledger_events"
            events, size = store.execute(query).fetchone()
        return events, size

    with Ledger(folder / "ledger.db") as ledger, ledger.run("bench") as run:
        steps: dict[str, Callable[[], object]] = {
            "checkpoint": lambda: run.checkpoint("here"),
            "fork to the middle": lambda: run.backtrack(count // 2, reason="bench"),
        }
        for name, step in steps.items():
            before, seconds, after = logged(), timed(step), logged()
            detail = f"{after[0] - before[0]} event, {seconds * 1000:.1f} ms"
            yield Measure(f"{name}, bytes of content", after[1] - before[1], 100, detail)


def calls(folder: Path, count: int) -> Measure:
    @tool(target="order")
    def charge(order: str, cents: int) -> dict[str, str]:
        return {"id": "charge"}

    with Ledger(folder / "ledger.db") as ledger, closing(Raw(folder / "raw-calls.db")) as raw:
        run = ledger.run("bench")
        each_args = [{"order": str(number), "cents": 500} for number in range(count)]
        pairs = [(timed(run.call, charge, args), timed(raw.call, args)) for args in each_args]
        assert [effect.status for effect in run.effects] == ["applied"] * count
    return ratio("write call, to two raw commits", 2.5, pairs)
