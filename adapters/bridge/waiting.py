"""A message waits for the answers to those that came before it in its conversation."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from ledger import InvalidValue, Ledger, Run, RunBusy

WAIT_SECONDS = 30
_TRY_SECONDS = 1
"""Each try at opening a run reads its log afresh, and then only polls for what is new."""

_LOCK = threading.Lock()
_LINES: dict[tuple[Ledger, str], list[object]] = {}


def check_wait(wait: float) -> float:
    if isinstance(wait, bool) or not isinstance(wait, int | float) or not wait >= 0:
        raise InvalidValue(f"wait= must be a number of seconds, 0 or more, not {wait!r}.")
    return wait


def unopened_run(ledger: Ledger, name: str, wait: float) -> Run:
    return ledger.arun(name, wait=min(check_wait(wait), _TRY_SECONDS))


async def open_in_turn(
    ledger: Ledger, run: Run, wait: float, first: Callable[[], Awaitable[None]]
) -> None:
    """Open the run once it has no other writer. In one process, the first to come goes first."""
    deadline = time.monotonic() + wait
    with _in_line(ledger, run.name) as (line, place):
        await first()
        while True:
            try:
                if line[0] is place:
                    await run
                    return
            except RunBusy:
                pass
            if time.monotonic() >= deadline:
                raise RunBusy(
                    f"Conversation {run.name!r} was still busy after {wait:g} seconds, so this "
                    "message was not taken. Send it again, or raise wait=. If your own code has "
                    "the run open, close it first, or give the adapter that Run."
                )
            await asyncio.sleep(0.02)


@contextmanager
def _in_line(ledger: Ledger, name: str) -> Iterator[tuple[list[object], object]]:
    """Those who wait may be on different event loops, so no lock of asyncio's would do."""
    with _LOCK:
        line = _LINES.setdefault((ledger, name), [])
        line.append(place := object())
    try:
        yield line, place
    finally:
        with _LOCK:
            line.remove(place)
            if not line:
                del _LINES[ledger, name]
