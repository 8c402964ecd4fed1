"""A turn of a long chat under each framework, as a web service takes it.

A *cold* turn opens the run and closes it again, and both are timed. The process lives on, so the
LangGraph and pydantic-ai adapters remember the messages that they have parsed. Each is therefore
also timed with nothing remembered, as after a restart. The models answer at once.

The figures are of medians, since a full garbage collection takes longer than a turn and falls on
either side. The means, which count those and the writing of snapshots, are given too.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import count, cycle
from pathlib import Path
from random import Random
from statistics import mean, median
from typing import Any, TypeVar

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import FunctionModel

from bench.measure import Measure, own_process, timed
from ledger import Ledger
from ledger.adapters.bridge.conversation import Prompted
from ledger.adapters.langgraph import LedgerSaver
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.pydantic_ai import LedgerCapability

CHARS, LONG, VERY_LONG, LAST = 200, 2000, 20_000, 50

T = TypeVar("T")
Times = tuple[float, ...]

_numbers = count()


def text(chars: int = CHARS) -> str:
    return Random(next(_numbers)).randbytes(chars // 2).hex()


def by_turns(rounds: int, *sides: Callable[[], object]) -> list[Times]:
    """Each side's times in milliseconds, after a round to warm up."""
    times = [[timed(side) * 1000 for side in sides] for _ in range(rounds + 1)]
    return list(zip(*times[1:], strict=True))


def ratio(these: Times, those: Times) -> float:
    return median(these) / median(those)


def against(these: Times, those: Times) -> str:
    by_means = mean(these) / mean(those)
    return f"{median(these):.3g} against {median(those):.3g} ms ({by_means:.2f} by means)"


def langgraph(folder: Path, turns: int, threads: int, rounds: int) -> Measure:
    """Short threads are used by turns, so that none grows much while it is timed."""
    graph = StateGraph(MessagesState)
    graph.add_node("answer", lambda _: {"messages": [("ai", text())]})
    graph.add_edge(START, "answer")
    names = [f"chat-{number}" for number in range(threads)]

    def chat(app: Any, name: str) -> Any:
        return app.invoke({"messages": [("user", text())]}, {"configurable": {"thread_id": name}})

    def cold(app: Any, name: str) -> None:
        with app.checkpointer.run(name):
            chat(app, name)

    with (
        Ledger(folder / f"graph-{turns}.db") as ledger,
        closing(sqlite3.connect(folder / f"stock-{turns}.db", check_same_thread=False)) as file,
    ):
        file.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;")
        saver = LedgerSaver(ledger, idle=0)
        ours, stock = graph.compile(saver), graph.compile(SqliteSaver(file))
        for name in names:
            with saver.run(name):
                for _ in range(turns):
                    state = chat(ours, name)
            # The stock saver reads only its last checkpoint, and 2,000 turns would write 10 GB.
            stock.update_state({"configurable": {"thread_id": name}}, state, "answer")
        new = [graph.compile(LedgerSaver(ledger, idle=0)) for _ in range(rounds + 1)]
        here, there = cycle(names), cycle(names)
        kept, first, afresh, second = by_turns(
            rounds,
            lambda: cold(ours, next(here)),
            lambda: chat(stock, next(there)),
            lambda: cold(new.pop(), next(here)),
            lambda: chat(stock, next(there)),
        )
    return Measure(
        f"Cold LangGraph turn at {turns:,} / stock saver",
        ratio(kept, first),
        1,
        f"{against(kept, first)}; in a new saver {ratio(afresh, second):.2f}",
    )


def log_chat(ledger: Ledger, name: str, messages: list[Any]) -> None:
    """Log what an adapter would for these turns, without the time that the framework would take."""
    prompted = Prompted(turn=0, after_erasure=False, after_notice=False)
    with ledger.run(name) as run:
        pairs = list(zip(messages[::2], messages[1::2], strict=True))
        run.transact(lambda tx: [(tx.log(prompted), tx.append(a), tx.append(b)) for a, b in pairs])


def pydantic(folder: Path) -> Measure:
    model = FunctionModel(lambda *_: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text())]))
    bare = pydantic_ai.Agent(model)
    history = [each for _ in range(LONG) for each in bare.run_sync(text()).all_messages()]
    stored, rounds = ModelMessagesTypeAdapter.dump_json(history), 15
    with ExitStack() as stack:
        ledgers = [stack.enter_context(Ledger(folder / "pydantic.db")) for _ in range(rounds + 2)]
        log_chat(ledgers[0], "chat", ModelMessagesTypeAdapter.dump_python(history, mode="json"))
        ours, *new = [
            pydantic_ai.Agent(model, capabilities=[LedgerCapability(each, "chat")])
            for each in ledgers
        ]

        def from_json() -> None:
            bare.run_sync(text(), message_history=ModelMessagesTypeAdapter.validate_json(stored))

        kept, in_memory = by_turns(
            rounds,
            lambda: ours.run_sync(text()),
            lambda: bare.run_sync(text(), message_history=history),
        )
        afresh, parsing, again = by_turns(
            5,
            lambda: new.pop().run_sync(text()),
            from_json,
            lambda: bare.run_sync(text(), message_history=history),
        )
    return Measure(
        f"Cold pydantic-ai turn at {LONG:,} / bare",
        ratio(kept, in_memory),
        1.2,
        f"{against(kept, in_memory)}; in a new Ledger {ratio(afresh, again):.2f}, or "
        f"{ratio(afresh, parsing):.2f} of a bare turn that parses its history",
    )


def openai(folder: Path) -> Iterator[Measure]:
    roles = cycle(["user", "assistant"])
    items: list[Any] = [{"role": next(roles), "content": text()} for _ in range(2 * VERY_LONG)]
    settings = agents.SessionSettings(limit=LAST)
    with asyncio.Runner() as loop, Ledger(folder / "openai.db") as ledger:
        log_chat(ledger, "long", items)
        log_chat(ledger, "short", items[: 2 * LAST])

        def theirs() -> Any:
            return closing(agents.SQLiteSession("long", folder / "session.db"))

        async def read_ours() -> None:
            async with LedgerSession(ledger, "long") as session:
                await session.get_items(LAST)

        async def read_theirs() -> None:
            with theirs() as session:
                await session.get_items(LAST)

        async def turn(name: str) -> None:
            agent = agents.Agent("chat", model=ScriptedModel([[assistant_message(text())]]))
            async with LedgerSession(ledger, name, session_settings=settings) as session:
                options = session.options(run_config=agents.RunConfig(tracing_disabled=True))
                await agents.Runner.run(session.wrap(agent), text(), **options)

        with theirs() as stock, LedgerSession(ledger, "long") as ours:
            loop.run(stock.add_items(items))
            assert loop.run(ours.get_items(LAST)) == loop.run(stock.get_items(LAST))
            reads = by_turns(
                200, lambda: loop.run(ours.get_items(LAST)), lambda: loop.run(stock.get_items(LAST))
            )
        openings = by_turns(50, lambda: loop.run(read_ours()), lambda: loop.run(read_theirs()))
        turns = by_turns(50, lambda: loop.run(turn("long")), lambda: loop.run(turn("short")))
    yield Measure(
        f"LedgerSession's last {LAST} / SQLiteSession",
        ratio(reads[0], reads[1]),
        1.5,
        f"{against(*reads)} at {VERY_LONG:,} turns; with opening and closing {against(*openings)}",
    )
    yield Measure(
        f"Its cold turn with a limit, {VERY_LONG:,} turns / {LAST}",
        ratio(turns[0], turns[1]),
        1.5,
        against(*turns),
    )


def _openai(folder: Path) -> list[Measure]:
    return list(openai(folder))


def _alone(work: Callable[..., T], *args: object) -> T:
    """So that what one measure leaves in memory does not weigh on the next."""
    with own_process() as process:
        return process.submit(work, *args).result()


def measure(folder: Path) -> Iterator[Measure]:
    for turns, threads, rounds in ((20, 15, 30), (200, 3, 30), (LONG, 1, 20)):
        yield _alone(langgraph, folder, turns, threads, rounds)
    yield _alone(pydantic, folder)
    yield from _alone(_openai, folder)
