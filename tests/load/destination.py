"""Where the drill's deliveries go: a file outside the database, with one line for each request.

It takes no lock, so a frozen worker cannot hold another up here. Whether a request *landed* is
worked out on reading: at the keyed destination only the first with its key does.
"""

import os
import signal
import time
from collections import defaultdict, namedtuple
from contextlib import suppress
from pathlib import Path

from ledger import Effect, tool

FOLDER = "LEDGER_DRILL_FOLDER"
POISONED = "poisoned"

Request = namedtuple("Request", "tool run number key pid")


def deps(name, tags):
    if name == POISONED:
        raise RuntimeError("This run has no credentials.")
    return Path(os.environ[FOLDER])


def send(number: int, effect: Effect, die: str = ""):
    """`die` is "before" or "after" the request, to kill the first worker that gets there."""

    def pass_point(point):
        time.sleep(0.004)  # So that kills and freezes from outside often fall in here too.
        with suppress(FileExistsError):
            if die == point and FOLDER in os.environ:  # Only a worker has that variable.
                (effect.deps / f"died-{effect.id}").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    pass_point("before")
    with (effect.deps / "requests").open("ab", buffering=0) as file:
        file.write(f"{effect.tool} {effect.run} {number} {effect.key} {os.getpid()}\n".encode())
    pass_point("after")


TOOLS = [
    tool(send, name="keyed", outbox=True, target="number", idempotent=True),
    tool(send, name="plain", outbox=True, target="number"),
]


def read_requests(folder):
    *whole, _ = (folder / "requests").read_text().split("\n")
    return [
        Request(tool, run, int(number), key, int(pid))
        for tool, run, number, key, pid in map(str.split, whole)
    ]


def landed(requests):
    """For each run, the numbers that arrived, in the order that they did."""
    numbers, keys = defaultdict(list), set()
    for each in requests:
        if each.tool == "plain" or each.key not in keys:
            numbers[each.run].append(each.number)
        keys.add(each.key)
    return numbers
