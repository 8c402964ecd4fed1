"""Whether a turn costs more in a long run, if a web service opens the run for each one. SQLite."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import mean, median
from time import perf_counter

from agents import SQLiteSession

from bench.measure import Measure, make_messages, ratio, timed
from ledger import Ledger, Run, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent

SHORT, LONG, LAST = 20, 20_000, 50
ROUNDS = 200
_numbers = count()


@tool(target="ticket")
def open_ticket(ticket: int) -> str:
    return "opened"


def _turn(run: Run) -> None:
    number = next(_numbers)
    run.append(*make_messages(1, number))
    run.call(open_ticket, {"ticket": number}, call_id=str(number)).unwrap()


def _chat(ledger: Ledger, name: str, turns: int = 1) -> None:
    with ledger.run(name) as run:
        for _ in range(turns):
            _turn(run)


def _backtrack(run: Run) -> None:
    here = run.checkpoint("here")
    run.append("A wrong turn.")
    run.backtrack(here, reason="bench")
    run.take_notice()


def _rewrite(run: Run) -> None:
    run.rewrite(run.context(last=LAST))
    run.take_notice()


GROWING: dict[str, Callable[[Run], object]] = {
    "reading its state": lambda run: run.state.messages,
    "a backtrack and its notice": _backtrack,
    "a rewrite and its notice": _rewrite,
}


def _what_still_grows(ledger: Ledger) -> Iterator[str]:
    def reopened(name: str, act: Callable[[Run], object]) -> None:
        with ledger.run(name) as run:
            act(run)

    _chat(ledger, "middling", LONG // 10)
    for what, act in GROWING.items():
        seconds = median(timed(reopened, "middling", act) for _ in range(5))
        yield f"At {LONG // 10:,} turns, reopening for {what} takes {seconds * 1000:.0f} ms."
    agent = Agent(ScriptedModel(*["Done."] * 205))

    def send(number: int) -> float:
        return timed(reopened, "talk", lambda run: agent.send(run, f"Message {number}."))

    seconds = median([send(number) for number in range(205)][-5:])
    yield f"At 200 messages, reopening for agent.send takes {seconds * 1000:.0f} ms."


def measure(folder: Path) -> Iterator[Measure | str]:
    with Ledger(folder / "agent.db", [open_ticket]) as ledger:
        _chat(ledger, "long", LONG)
        long, short = [], []
        for number in range(ROUNDS):
            if number % SHORT == 0:  # A short run soon stops being one.
                _chat(ledger, name := f"short-{number}", SHORT // 2)
            long.append(timed(_chat, ledger, "long"))
            short.append(timed(_chat, ledger, name))
        detail = f"{mean(long) * 1000:.2f} ms against {mean(short) * 1000:.2f} ms"
        yield Measure(
            f"a reopened turn, at {LONG:,} turns to {SHORT}", ratio(long, short), 1.5, detail
        )
        yield asyncio.run(_last_messages(ledger, folder))
        yield from _what_still_grows(ledger)


async def _last_messages(ledger: Ledger, folder: Path) -> Measure:
    session = SQLiteSession("long", folder / "session.db")
    await session.add_items(ledger.state("long").messages)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        async with ledger.run("long") as run:
            began = perf_counter()
            mine = await run.acontext(last=LAST, notify=False)
            ours.append(perf_counter() - began)
        began = perf_counter()
        others = await session.get_items(LAST)
        theirs.append(perf_counter() - began)
        assert mine == others
    session.close()
    detail = f"{median(ours) * 1000:.2f} ms against {median(theirs) * 1000:.2f} ms"
    return Measure(f"its last {LAST} messages, to SQLiteSession", ratio(ours, theirs), 1.5, detail)
