"""A worker draining an outbox of instant tools on PostgreSQL, against raw pairs of commits.

The two take turns on one server that syncs, so that both meet the same disk and the same noise.
The worker's time includes finding the runs, taking each, and reading its log.
"""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median

import psycopg

from bench.measure import Measure, make_messages, ratio, timed
from ledger import Ledger, tool
from tests.support.postgres import find_binaries, own_server

RUNS, EACH, TURNS = 4, 50, 50
"""In all, 200 runs and 10,000 deliveries."""
LONG_RUN = 10_000


@tool(outbox=True, target="number")
def send(number: int) -> None:
    pass


def measure(folder: Path) -> Iterator[Measure | str]:
    if find_binaries() is None:
        yield "Skipped: PostgreSQL is not installed."
        return
    with (
        own_server(durable=True) as server,
        psycopg.connect(server.url, autocommit=True) as raw,
        Ledger(server.url, [send]) as agents,
        Ledger(server.url, [send]) as worker,
    ):
        raw.execute("CREATE TABLE log (run int, step int, body text, PRIMARY KEY (run, step))")
        steps, names = count(), map(str, count())

        def pairs(deliveries: int) -> None:
            for number in range(deliveries):
                for body in ({"attempt": {"number": number}}, {"outcome": None}):
                    row = (next(steps), json.dumps(body))
                    raw.execute("INSERT INTO log VALUES (1, %s, %s)", row)

        def drain(deliveries: int) -> None:
            statuses = [each.status for each in worker.work(once=True)]
            if statuses != ["applied"] * deliveries:
                raise AssertionError(f"The worker did not deliver all {deliveries}: {statuses}")

        def compare(runs: int, each: int, turns: int) -> tuple[float, str]:
            ours, theirs, size = [], [], runs * each
            for _ in range(turns):
                for _ in range(runs):
                    _queue(agents, next(names), each)
                ours.append(timed(drain, size))
                theirs.append(timed(pairs, size))
            rates = (size / median(times) for times in (ours, theirs))
            return ratio(ours, theirs), "{:,.0f} a second, against {:,.0f}".format(*rates)

        figure, rates = compare(RUNS, EACH, TURNS)
        yield Measure("Outbox drain, time to that of two raw commits", figure, 3, rates)
        figure, rates = compare(50, 1, 10)
        yield f"With one delivery in each run, the figure is {figure:.1f}: {rates}."

        with agents.run("long") as run:
            for message in make_messages(LONG_RUN):
                run.append(message)
        _queue(agents, "long", 1)
        yield f"A first visit to a run of {LONG_RUN:,} messages: {timed(drain, 1) * 1000:.0f} ms."


def _queue(ledger: Ledger, name: str, deliveries: int) -> None:
    with ledger.run(name) as run:
        for number in range(deliveries):
            run.call(send, {"number": number})
        run.commit(wait=False)
