"""Opening a long run, and each page of a store of 10,000 runs, in a new `ledger ui`.

The time runs from asking for the page to Chromium's load event, or without Chromium to the last
byte of the HTML. Starting the command and the browser is not timed. No page has been opened before.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import httpx

from bench import many_runs
from bench.measure import Measure, make_messages, timed
from ledger import Ledger, tool
from tests.support import chromium
from tests.support.viewer import viewer

EVENTS, RUNS, SAMPLES = 10_000, 10_000, 5
PAGES = {
    "Runs": "",
    "Runs, by last event": "?sort=changed",
    "Runs, searched": "?q=customer=77",
    "Effects": "effects",
    "Effects of a customer": "effects?tag=customer=77&since=7d",
    "Effects at a destination": "effects?destination=bank",
    "Inbox": "inbox",
    "Statistics": "stats",
    "Statistics by customer": "stats?group-by=customer",
    "One run": "run?name=run-77",
}


@tool(target="page")
def change(page: int) -> str:
    return "Changed."


@change.undo
def change_back() -> None:
    pass


def measure(folder: Path) -> Iterator[Measure | str]:
    made = _make_run(long := folder / "long.db")
    many_runs.fill(many := folder / "many.db", RUNS)
    yield f"One run has {made}. The other store has {many_runs.describe(many)}."
    pages = {f"Open {EVENTS:,} events in the viewer": (long, {"": "run?name=bench"})}
    pages[f"{RUNS:,} runs: "] = (many, PAGES)
    for title, (db, paths) in pages.items():
        served = _time_pages(db, paths, None)
        with ExitStack() as stack:
            browser = chromium.PROGRAM and stack.enter_context(chromium.launch())
            shown = _time_pages(db, paths, browser) if browser else served
        for name in paths:
            how = "in Chromium;" if browser else "no Chromium, so only"
            yield Measure(
                f"{title}{name}, s", shown[name], 1, f"{how} the HTML in {served[name]:.2f} s"
            )


def _time_pages(db: Path, paths: Mapping[str, str], browser: Any) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(SAMPLES):
        with viewer(db) as address, ExitStack() as stack:
            fetch: Callable[[str], Any] = (
                stack.enter_context(closing(browser.new_page())).goto
                if browser
                else stack.enter_context(httpx.Client(trust_env=False)).get
            )
            fetch(f"{address}static/icon.svg")  # It starts the browser's process for this site.
            for name, path in paths.items():
                samples[name].append(timed(_open, fetch, address + path))
    return {name: median(times) for name, times in samples.items()}


def _open(fetch: Callable[[str], Any], address: str) -> None:
    answer = fetch(address)
    assert answer.is_success if isinstance(answer, httpx.Response) else answer.ok, address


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
