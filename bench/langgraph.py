"""`LedgerSaver` against LangGraph's SQLite saver, on a message list that grows by 1 KB a step.

Both use WAL with `synchronous=FULL`, and save each step before the next. They take turns, step by
step, so that both meet the same disk and the same noise.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

from bench.measure import MESSAGE_BYTES, Measure, make_messages, timed
from ledger import Ledger
from ledger.adapters.langgraph import LedgerSaver

STEPS, WINDOW = 1000, 50


def steps(saver: BaseCheckpointSaver[Any]) -> Iterator[Any]:
    """A step's checkpoint is saved when the next step is asked for."""
    messages = make_messages(STEPS)
    graph = StateGraph(MessagesState)
    graph.add_node("talk", lambda state: {"messages": [messages[len(state["messages"])]]})
    graph.add_edge(START, "talk")
    graph.add_conditional_edges("talk", lambda s: "talk" if len(s["messages"]) < STEPS else END)
    return graph.compile(saver).stream(
        {"messages": []},
        {"configurable": {"thread_id": "bench"}, "recursion_limit": STEPS + 1},
        durability="sync",
    )


def measure(folder: Path) -> Iterator[Measure]:
    files = folder / "langgraph.db", folder / "stock.db"
    with (
        Ledger(files[0]) as ledger,
        closing(sqlite3.connect(files[1], check_same_thread=False)) as connection,
    ):
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;")
        saver = LedgerSaver(ledger)
        with saver.run("bench"):
            sides = steps(saver), steps(SqliteSaver(connection))
            turns = [[timed(next, side, None) * 1000 for side in sides] for _ in range(STEPS + 1)]
        reading = timed(saver.get_tuple, {"configurable": {"thread_id": "bench"}}) * 1000
    ours, stock = zip(*turns, strict=True)
    size, stock_size = (each.stat().st_size / (STEPS * MESSAGE_BYTES) for each in files)

    yield Measure("LangGraph on disk / payload", size, 5, f"the stock saver: {stock_size:.0f}")
    yield Measure(
        f"LangGraph, {STEPS:,} steps / stock saver",
        sum(ours) / sum(stock),
        1,
        f"{mean(ours):.1f} against {mean(stock):.1f} ms a step; first {WINDOW}: "
        f"{median(ours[:WINDOW]):.1f} against {median(stock[:WINDOW]):.1f}; last {WINDOW}: "
        f"{median(ours[-WINDOW:]):.1f} against {median(stock[-WINDOW:]):.1f}; "
        f"reading the closed thread {reading:.0f} ms",
    )
