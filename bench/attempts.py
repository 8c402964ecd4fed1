"""Whether an attempt costs more after thousands at the same delivery, on SQLite.

An effect with 5,000 attempts takes turns with one that has 500, each in a store of its own.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from statistics import median

from bench.measure import Measure, ratio, timed
from ledger import Effect, Ledger, NotApplied, Run, Settings, tool

MANY, FEW = 5000, 500
TRIES, ROUNDS = 10, 20
"""Each round is one recovery, which makes that many attempts."""

FAILURES: dict[str, list[Callable[[], Exception]]] = {
    "refused": [lambda: NotApplied("503", retry=True)],
    "unanswered": [TimeoutError],
    "each in turn": [TimeoutError, lambda: NotApplied("503", retry=True)],
}


def measure(folder: Path) -> Iterator[Measure]:
    for name, failures in FAILURES.items():
        with ExitStack() as stack:
            runs = []
            for attempts in (MANY, FEW):
                ledger = Ledger(
                    folder / f"{name}-{attempts}.db", settings=Settings(backoff_seconds=0)
                )
                runs.append(_failing(stack.enter_context(ledger), failures, attempts))
            rounds = [[timed(run.recover) / TRIES for run in runs] for _ in range(ROUNDS)]
            made = [_attempts_at(run.effects[0]) - ROUNDS * TRIES // 2 for run in runs]
            assert made == [MANY, FEW], made
        many, few = zip(*rounds, strict=True)
        detail = f"{median(many) * 1000:.2f} ms against {median(few) * 1000:.2f} ms"
        yield Measure(f"attempt {MANY:,} to attempt {FEW}, {name}", ratio(many, few), 1.5, detail)


def _failing(ledger: Ledger, failures: list[Callable[[], Exception]], attempts: int) -> Run:
    """A run whose delivery will have had this many attempts halfway through the rounds."""
    coming = cycle(failures)

    @tool(outbox=True, idempotent=True, destination="shop", target="order", attempts=TRIES)
    def send(order: int) -> None:
        raise next(coming)()

    run = ledger.run("bench")
    run.call(send, {"order": 1})
    run.commit(wait=False)
    for _ in range(attempts // TRIES - ROUNDS // 2):
        run.recover()
    return run


def _attempts_at(effect: Effect) -> int:
    return sum(each.kind == "attempted" for each in effect.history)
