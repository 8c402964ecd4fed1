"""A store of many short runs, as a support desk would have."""

from collections.abc import Iterator
from pathlib import Path

from bench import copies
from ledger import Ledger, NotApplied, tool
from ledger.log.events import Entry

TASKS, RUNS_PER_CUSTOMER, PATTERNS, WAITING = 40, 5, 20, 7


@tool(read_only=True)
def look_up(order: int) -> dict[str, int]:
    return {"cents": 900}


@tool(target="order", destination="bank")
def charge(order: int, is_declined: bool = False) -> dict[str, int]:
    if is_declined:
        raise NotApplied("The card was declined.")
    return {"id": order}


charge.undo(lambda: None)


@tool(outbox=True)
def mail(to: str) -> None: ...


@tool(approval=True)
def refund(order: int) -> None: ...


def _record(pattern: int) -> list[Entry]:
    """Of 20 runs, five backtrack, four have a failure and one waits for approval."""
    with Ledger(":memory:") as ledger:
        with ledger.run("NAME", tags={"customer": "CUSTOMER", "task": "TASK"}) as run:
            run.append({"role": "user", "content": "Where is my order? " * 10})
            run.call(look_up, {"order": 1})
            run.checkpoint("pay")
            if pattern % 4 == 0:
                run.call(charge, {"order": 1})
                run.backtrack("pay", reason="That is the wrong order.")
            run.call(charge, {"order": 2, "is_declined": pattern % 5 == 1})
            run.call(mail, {"to": "customer@example.com"})
            run.commit()
            if pattern == WAITING:
                run.call(refund, {"order": 2})
            run.append({"role": "assistant", "content": "It is on its way. " * 10})
        return copies.log_of(ledger)


def fill(db: Path | str, runs: int, unresolved: int | None = None) -> None:
    """Copies of real runs, a minute apart.

    The `unresolved` are spread evenly. By default there is one in every 20 runs.
    """
    patterns = [_record(each) for each in range(PATTERNS)]
    apart = runs // unresolved if unresolved else PATTERNS

    def pattern_of(number: int) -> list[Entry]:
        is_passed_over = number % PATTERNS == WAITING and number % apart != WAITING
        return patterns[WAITING + 2 if is_passed_over else number % PATTERNS]

    def log(number: int) -> Iterator[Entry]:
        words = {
            "CUSTOMER": str(number // RUNS_PER_CUSTOMER),
            "TASK": f"task-{number // 3 % TASKS}",
        }
        return copies.copy(pattern_of(number), number, words, seconds_ago=(runs - number) * 60)

    with Ledger(db) as ledger:
        copies.store_all(ledger, map(log, range(runs)))


def describe(db: Path) -> str:
    with Ledger(db, read_only=True) as ledger:
        runs, unresolved = ledger.runs(), len(ledger.effects(unresolved=True))
    events, effects = (sum(getattr(each, name) for each in runs) for name in ("events", "effects"))
    return f"{len(runs):,} runs, {events:,} events and {effects:,} effects, {unresolved} unresolved"
