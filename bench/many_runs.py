"""A store of many short runs, as a support desk would have."""

import os
from pathlib import Path

from ledger import Ledger, NotApplied, tool
from ledger.log.chain import Chain
from ledger.log.events import MICROS, Entry, seal_of
from ledger.store import derived, schema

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
        return list(ledger._store.entries(ledger.runs()[0].id, 0, lean=False))


def fill(db: Path | str, runs: int, unresolved: int | None = None) -> None:
    """Copies of real runs, a minute apart and sealed anew. Making each would take minutes.

    The `unresolved` are spread evenly. By default there is one in every 20 runs.
    """
    patterns = [_record(each) for each in range(PATTERNS)]
    apart = runs // unresolved if unresolved else PATTERNS

    def pattern_of(number: int) -> list[Entry]:
        is_passed_over = number % PATTERNS == WAITING and number % apart != WAITING
        return patterns[WAITING + 2 if is_passed_over else number % PATTERNS]

    with Ledger(db) as ledger:
        store = ledger._store

        def write(connection):
            for number in range(runs):
                chain, rows = Chain(store.new_run_id()), []
                for entry in _copy(pattern_of(number), number, runs - number):
                    seal = seal_of(chain.hash, chain.run, entry, os.urandom)
                    assert chain.extend(entry, seal) is None
                    rows.append((chain.run, *entry, *seal))
                tables = derived.rows_of(chain.run, chain.profile, chain.records)
                store.put(connection, {**tables, schema.events.name: rows})

        store.database.write(write)


def _copy(entries: list[Entry], number: int, minutes_ago: int) -> list[Entry]:
    ids = {e.effect: f"{number:05x}{e.effect[5:]}" for e in entries if e.effect}
    words = {"NAME": f"run-{number}", "CUSTOMER": str(number // RUNS_PER_CUSTOMER), **ids}
    words["TASK"] = f"task-{number // 3 % TASKS}"
    copies = []
    for entry in entries:
        text = entry.content or ""
        for old, new in words.items():
            text = text.replace(old, new)
        at = entry.at - minutes_ago * 60 * MICROS
        entry = entry._replace(on_branch=bool(entry.on_branch))  # SQLite gives a number.
        copies.append(entry._replace(content=text, effect=ids.get(entry.effect), at=at))
    return copies


def describe(db: Path) -> str:
    with Ledger(db, read_only=True) as ledger:
        runs, unresolved = ledger.runs(), len(ledger.effects(unresolved=True))
    events, effects = (sum(getattr(each, name) for each in runs) for name in ("events", "effects"))
    return f"{len(runs):,} runs, {events:,} events and {effects:,} effects, {unresolved} unresolved"
