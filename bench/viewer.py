"""Opening a long run from the list of runs, in a new `ledger ui` that has never read that run.

The time runs from asking for the page to Chromium's load event, or without Chromium to the last
byte of the HTML. Starting the command and the browser, and showing the list, are not timed.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import httpx

from bench.measure import Measure, make_messages, timed
from ledger import Ledger, tool
from tests.support import chromium
from tests.support.viewer import viewer

EVENTS, SAMPLES = 10_000, 5
PAGE = "run?name=bench"


@tool(target="page")
def change(page: int) -> str:
    return "Changed."


@change.undo
def change_back() -> None:
    pass


def measure(folder: Path) -> Iterator[Measure]:
    made = _make_run(db := folder / "viewer.db")
    served = median(_fetch(db) for _ in range(SAMPLES))
    name, detail = f"Open {EVENTS:,} events in the viewer, s", f"the HTML in {served:.2f} s; {made}"
    if not chromium.PROGRAM:
        yield Measure(name, served, 1, f"no Chromium, so only {detail}")
        return
    samples = []
    with chromium.launch() as browser:
        for _ in range(SAMPLES):
            with viewer(db) as address, closing(browser.new_page()) as page:
                page.goto(address)
                samples.append(timed(page.goto, address + PAGE))
                assert page.locator(".line[aria-current]").is_visible()
    yield Measure(name, median(samples), 1, f"in Chromium; {detail}")


def _make_run(db: Path) -> str:
    """Messages of 1 KB and writes by turns. Of every 50 turns, the last 5 are backtracked."""
    with Ledger(db, [change]) as ledger, ledger.run("bench") as run:
        for turn, message in enumerate(make_messages(EVENTS)):
            if turn % 50 == 45:
                run.checkpoint("try")
            run.append(message)
            run.call(change, {"page": turn})
            if turn % 50 == 49:
                run.backtrack("try", reason="It led nowhere.")
            if run.head >= EVENTS:
                break
        return f"{len(run.effects):,} effects"


def _fetch(db: Path) -> float:
    with viewer(db) as address, httpx.Client(trust_env=False) as client:
        client.get(address)
        return timed(lambda: client.get(address + PAGE).raise_for_status())
