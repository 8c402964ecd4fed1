"""What a worker costs while it has nothing to do in 10,000 runs, and how soon it wakes.

It has `on_attention` and the default settings. The figure is this process's CPU time, and for
PostgreSQL that of the server too, in a minute. That takes in one full reading of its lists.
"""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import psutil
import sqlalchemy as sa

from bench import copies
from bench.measure import Measure
from ledger import Ledger, Run, tool
from ledger.log.events import Entry
from tests.support.postgres import find_binaries, own_server

RUNS, SECONDS, DELIVERIES = 10_000, 60, 11

_delivered = SimpleQueue[float]()
_names = (f"new-{number}" for number in count())


@tool(target="order")
def charge(order: int, lost: bool = False) -> None:
    if lost:
        raise TimeoutError("no reply")


@tool(target="order", approval=True)
def refund(order: int) -> None:
    pass


@tool(target="order", outbox=True)
def send(order: int) -> None:
    _delivered.put(time.perf_counter())


def _queue_behind_a_doubt(run: Run) -> None:
    run.call(charge, {"order": 1, "lost": True})
    run.call(send, {"order": 1})
    run.commit(wait=False)


Pattern = Callable[[Run], object]
SETTLED: list[Pattern] = [lambda run: run.call(charge, {"order": 1})]
WAITING: list[Pattern] = [
    lambda run: run.call(refund, {"order": 1}),
    lambda run: run.call(charge, {"order": 1, "lost": True}),
    lambda run: run.set_question("Which order?"),
    _queue_behind_a_doubt,
]


def measure(folder: Path) -> Iterator[Measure | str]:
    yield from _idle("settled, SQLite", folder / "settled.db", SETTLED)
    yield from _idle("all waiting, SQLite", folder / "waiting.db", WAITING)
    if find_binaries() is None:
        yield "Skipped the rest: PostgreSQL is not installed."
        return
    with own_server(durable=True) as server:
        yield from _idle("all waiting, PostgreSQL", server.url, WAITING)


def _idle(name: str, where: Path | str, patterns: list[Pattern]) -> Iterator[Measure | str]:
    heard, stop = set[str](), threading.Event()
    tools = [charge, refund, send]
    with (
        Ledger(where, tools) as agents,
        Ledger(where, tools, on_attention=lambda each: heard.add(each.run)) as worker,
    ):
        _fill(agents, patterns)
        (thread := threading.Thread(target=worker.work, kwargs={"stop": stop})).start()
        try:
            began, at_first = time.monotonic(), _wait_for_a_delivery(agents)
            while len(heard) < RUNS * (patterns is WAITING) or _percent_busy(agents, 2) > 10:
                assert thread.is_alive()
                assert time.monotonic() - began < 1200, "The worker does not come to rest."
                time.sleep(1)
            caught_up = time.monotonic() - began
            percent = _percent_busy(agents, SECONDS)
            waits = [_wait_for_a_delivery(agents, e / DELIVERIES / 2) for e in range(DELIVERIES)]
        finally:
            stop.set()
            thread.join()
    yield Measure(f"idle worker, % of a core, {name}", percent, 1, "")
    yield (
        f"  A delivery then waits {median(waits):.2f} s, and at most {max(waits):.2f} s. It came "
        f"to rest after {caught_up:.0f} s, and a delivery in that time waited {at_first:.2f} s."
    )


def _percent_busy(ledger: Ledger, seconds: float) -> float:
    servers = []
    if not ledger._store.database.file:
        pids = sa.select(sa.column("pid")).select_from(sa.table("pg_stat_activity"))
        rows = ledger._store.fetch(pids.where(sa.text("backend_type = 'client backend'")))
        servers = [psutil.Process(pid) for (pid,) in rows]

    def used() -> float:
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in servers)

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds * 100


def _wait_for_a_delivery(ledger: Ledger, after: float = 1) -> float:
    time.sleep(after)
    with ledger.run(next(_names)) as run:
        run.call(send, {"order": 1})
        began = time.perf_counter()
        run.commit(wait=False)
    return _delivered.get(timeout=600) - began


def _record(pattern: Pattern) -> list[Entry]:
    with Ledger(":memory:") as ledger:
        with ledger.run("NAME") as run:
            run.append({"role": "user", "content": "Hello."})
            pattern(run)
        return copies.log_of(ledger)


def _fill(ledger: Ledger, patterns: list[Pattern]) -> None:
    logs = [_record(each) for each in patterns]
    copies.store_all(ledger, (copies.copy(logs[each % len(logs)], each) for each in range(RUNS)))
