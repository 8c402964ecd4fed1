"""What an operator asks of a store of 100,000 runs, to the same of 1,000. Then `ledger stats`.

Each store has 50 effects that wait for approval. The two are asked in turns, and the first round
is not counted. A page is the HTML from a running `ledger ui`, and a command is a whole process.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from bench import many_runs
from bench.measure import Measure, ratio, timed
from ledger import Ledger
from ledger.adapters.views.stats import gather
from tests.support.command import PROGRAM
from tests.support.viewer import viewer

MANY, FEW, UNRESOLVED, COUNTED, ROUNDS = 100_000, 1_000, 50, 10_000, 21
STATS_SECONDS = 0.6

Work = Callable[[], object]


def measure(folder: Path) -> Iterator[Measure | str]:
    for runs in (MANY, FEW):
        many_runs.fill(folder / f"{runs}.db", runs, UNRESOLVED)
    many_runs.fill(folder / f"{COUNTED}.db", COUNTED)
    yield from _compare(folder / f"{MANY}.db", folder / f"{FEW}.db")
    yield from _count(folder / f"{COUNTED}.db", folder / "empty.db")


def _compare(many: Path, few: Path) -> Iterator[Measure | str]:
    yield f"{MANY:,} runs to {FEW:,}, with {UNRESOLVED} unresolved effects in each, on SQLite."
    with ExitStack() as stack:
        of_many, of_few = (_questions(stack, each) for each in (many, few))
        for name in of_many:
            slow, quick = _in_turns(of_many[name], of_few[name])
            detail = f"{median(slow) * 1000:.0f} ms and {median(quick) * 1000:.0f} ms"
            yield Measure(name, ratio(slow, quick, ROUNDS), 2, detail)


def _questions(stack: ExitStack, db: Path) -> dict[str, Work]:
    ledger = stack.enter_context(Ledger(db, read_only=True))
    address = stack.enter_context(viewer(db))
    client = stack.enter_context(httpx.Client(trust_env=False))
    assert len(ledger.effects(unresolved=True)) == UNRESOLVED
    return {
        "The first page of runs": lambda: client.get(address).raise_for_status(),
        "The inbox": lambda: client.get(f"{address}inbox").raise_for_status(),
        "ledger.effects(unresolved=True)": lambda: ledger.effects(unresolved=True),
        "ledger audit --unresolved": partial(_command, "audit", "--unresolved", db=db, code=1),
    }


def _count(db: Path, empty: Path) -> Iterator[Measure | str]:
    Ledger(empty).close()
    with Ledger(db, read_only=True) as ledger:
        commands = (partial(_command, "stats", db=each) for each in (db, empty))
        whole, start_up, counting = map(median, _in_turns(*commands, lambda: gather(ledger)))
    detail = f"{start_up:.2f} s of an empty store"
    yield Measure(f"ledger stats of {COUNTED:,} runs, s", whole, STATS_SECONDS, detail)
    yield f"  The counting alone takes {counting:.2f} s."


def _command(*words: str, db: Path, code: int = 0) -> None:
    # An installed package has its bytecode. Here the round that is not counted writes it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{db.parent}/pyc"}
    done = subprocess.run([PROGRAM, *words, "--db", db], env=env, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (code, b""), done.stderr


def _in_turns(*works: Work) -> list[tuple[float, ...]]:
    rounds = [[timed(each) for each in works] for _ in range(ROUNDS + 1)]
    return list(zip(*rounds[1:], strict=True))
