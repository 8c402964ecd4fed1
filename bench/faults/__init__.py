"""One task, killed at each moment in turn and started again, on the ledger, LangGraph and DBOS.

The task charges for flight A, learns that A is sold out, rewinds to the choice of flight, charges
for B and mails the booking. Each system has a module here whose `book` can be run again after a
kill. What is counted comes from the destination's own record.
"""

import multiprocessing
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import product
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from bench.faults.world import World
from bench.measure import Measure, table

COUNTS = ("kills", "finished", "waiting for a person", "duplicates", "ghosts")
PATIENCE_SECONDS = 60


class System(NamedTuple):
    label: str
    module: str
    refunds: bool


SYSTEMS = [
    System("Ledger", "on_ledger", True),
    System("LangGraph, rewind alone", "on_langgraph", False),
    System("LangGraph, with a refund step", "on_langgraph", True),
    System("DBOS, rewind alone", "on_dbos", False),
    System("DBOS, with a refund step", "on_dbos", True),
]

_processes = multiprocessing.get_context("forkserver")
_reaping = threading.Lock()
"""Starting a process reads the others' exit codes, and two threads that both read one lose it."""


def measure(folder: Path) -> Iterator[Measure | str]:
    _processes.set_forkserver_preload([f"{__name__}.{each.module}" for each in SYSTEMS])
    cases = list(product((True, False), SYSTEMS))
    with ThreadPoolExecutor(4) as pool:
        tallies = list(pool.map(lambda case: _kill_everywhere(folder, *case), cases))
    rows = [
        ["With keys" if keyed else "Without", system.label, *(tally[name] for name in COUNTS)]
        for (keyed, system), tally in zip(cases, tallies, strict=True)
    ]
    yield table([["Destination", "System", *map(str.capitalize, COUNTS)], *rows])

    keyed, plain = (tallies[cases.index((each, SYSTEMS[0]))] for each in (True, False))
    both = keyed + plain
    accounted = keyed["finished"] + plain["finished"] + plain["waiting for a person"]
    detail = f"in {both['kills']} kills"
    yield Measure("duplicates and ghosts", both["duplicates"] + both["ghosts"], 0, detail)
    yield Measure("tasks lost, or stalled despite keys", both["kills"] - accounted, 0, detail)


def _kill_everywhere(folder: Path, keyed: bool, system: System) -> Counter[str]:
    def new_world() -> World:
        return World(Path(mkdtemp(dir=folder)), keyed)

    _run(system, calm := new_world())
    assert _judge(calm) == Counter(finished=1, ghosts=not system.refunds), (system, _judge(calm))
    tally = Counter[str]()
    for moment in calm.recorded("moments"):
        world = new_world()
        _run(system, world._replace(kill_at=moment))
        _run(system, world)
        tally.update(_judge(world), kills=1)
    return tally


def _run(system: System, world: World) -> None:
    process = _processes.Process(target=_book, args=(system, world), daemon=True)
    with _reaping:
        process.start()
    wait([process.sentinel], PATIENCE_SECONDS)
    with _reaping:
        code = process.exitcode
    expected = -signal.SIGKILL if world.kill_at else 0
    assert code == expected, f"{system.label} ended with {code} in {world}"


def _book(system: System, world: World) -> None:
    import_module(f"{__name__}.{system.module}").book(world, system.refunds)


def _judge(world: World) -> Counter[str]:
    """A ghost is a charge for the abandoned flight that stands, and that nobody is told of."""
    landed, listed = Counter(world.recorded("landed")), world.recorded("listed")
    standing = max(0, landed["charge A"] - landed["refund A"])
    return Counter(
        {
            "finished": bool(landed["charge B"] and landed["mail B"] and not listed),
            "waiting for a person": bool(listed),
            "duplicates": landed.total() - len(landed),
            "ghosts": max(0, standing - listed.count("charge A")),
        }
    )
