"""The ledger against raw SQL and its peers, doing the same work at the same durability.

Each side has a process of its own, so that none pays for another's threads or garbage. Only one
works at a time. They take short turns in shuffled order, so that all meet the same disk and the
same noise.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.metadata import version
from statistics import median
from typing import Any

from bench import sides
from bench.measure import MESSAGE_BYTES, Measure, own_process, ratio, table

TURNS = 100
MESSAGES_A_TURN, CALLS_A_TURN = 100, 20
MESSAGES = TURNS * MESSAGES_A_TURN
READINGS = 7

LABELS = {
    "raw": "Raw SQL",
    "ours": "Ledger",
    "event_sourcing": "eventsourcing",
    "openai_session": "OpenAI Agents session",
    "graph_plain": "LangGraph, plain",
    "graph_delta": "LangGraph, DeltaChannel",
    "dbos_steps": "DBOS",
}
PACKAGES = ("eventsourcing", "openai-agents", "langgraph", "dbos")

Times = dict[str, list[float]]


def compare(
    create: Callable[[str], str], size_of: Callable[[str], int], targets: tuple[float, float]
) -> Iterator[Measure | str]:
    """`create` makes a side's database and returns its URL, and `size_of` gives its bytes.

    The `targets` are those of an append and a write call.
    """
    yield f"{MESSAGES:,} messages of {MESSAGE_BYTES:,} bytes. " + ", ".join(
        f"{name} {version(name)}" for name in PACKAGES
    )
    order = random.Random(0)
    with ExitStack() as stack:
        processes = {side: stack.enter_context(own_process()) for side in LABELS}
        for started in [p.submit(sides.start, side, create(side)) for side, p in processes.items()]:
            started.result()
        for process in processes.values():
            stack.callback(process.submit, sides.end)

        def in_turns(turns: int, job: Callable[..., float | None], *args: Any) -> Times:
            times: Times = {}
            for turn in range(turns):
                for side in order.sample(list(LABELS), len(LABELS)):
                    if (seconds := processes[side].submit(job, turn, *args).result()) is not None:
                        times.setdefault(side, []).append(seconds)
            return times

        appends = in_turns(TURNS, sides.append, MESSAGES_A_TURN)
        in_turns(1, sides.close)
        payload = MESSAGES * MESSAGE_BYTES
        disk = {side: size_of(side) / payload for side in LABELS if side != "graph_plain"}
        resumes = in_turns(READINGS, sides.resume)
        in_turns(1, sides.reopen)
        forks = in_turns(READINGS, sides.fork)
        calls = in_turns(TURNS, sides.call, CALLS_A_TURN)
        pairs = [
            processes["ours"].submit(sides.with_and_without_a_destination, CALLS_A_TURN)
            for _ in range(TURNS)
        ]
        placed, unplaced = zip(*(each.result() for each in pairs), strict=True)

    rows = [
        [
            label,
            *(_cell(times, side) for times in (appends, calls, resumes, forks)),
            f"{disk[side]:.2f}" if side in disk else "",
        ]
        for side, label in LABELS.items()
    ]
    yield table([["", "Append", "Write call", "Resume", "Fork", "Disk"], *rows])
    yield _to_raw("append, to one raw INSERT", appends, targets[0])
    yield _to_raw("write call, to two raw commits", calls, targets[1])
    more = ratio(placed, unplaced)
    yield f"A destination makes a write call take {more:.2f} times as long."
    yield _to_raw("resume, to reading and parsing the rows", resumes, 1.5)
    peer = min(_peers(forks), key=lambda side: median(forks[side]))
    to_peer = ratio(forks["ours"], forks[peer])
    yield Measure("backtrack and read state, to the fastest fork", to_peer, 0.1, LABELS[peer])
    peer = min(_peers(disk), key=disk.__getitem__)
    yield Measure("disk, to payload", disk["ours"], 1.3, f"{LABELS[peer]}: {disk[peer]:.2f}")


def _peers(figures: dict[str, Any]) -> list[str]:
    return [side for side in figures if side not in ("raw", "ours")]


def _cell(times: Times, side: str) -> str:
    if side not in times:
        return ""
    if "raw" not in times:
        return f"{median(times[side]) * 1000:.3g} ms"
    to_raw = ratio(times[side], times["raw"])
    return f"{to_raw * median(times['raw']) * 1000:.3g} ms ({to_raw:.2f})"


def _to_raw(name: str, times: Times, target: float) -> Measure:
    best, peer = min((ratio(times[side], times["raw"]), side) for side in _peers(times))
    return Measure(name, ratio(times["ours"], times["raw"]), target, f"{LABELS[peer]}: {best:.2f}")
