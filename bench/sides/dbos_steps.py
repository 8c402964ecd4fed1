"""DBOS: one workflow, with a step for each message or call. Both include its runtime.

A step is one commit, made after the function returns: it logs no attempt. Resuming is given its
cheapest form, `list_workflow_steps` on a DBOS that is launched already. A real recovery replays
the workflow, with a query for each step. A fork is `fork_workflow`, and the same listing.
"""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from bench.measure import Message
from bench.sides import Side

# DBOS reaches out only with a Conductor key, an OTLP endpoint or these variables, which it reads
# when it is imported. It gets none of them. Since release 3 it has no admin server.
for name in [name for name in os.environ if name.startswith("DBOS")]:
    del os.environ[name]

from dbos import DBOS, SetWorkflowID  # noqa: E402

__all__ = ["DBOS", "SetWorkflowID", "Store", "launch"]

_turns = SimpleQueue[Sequence[Any] | None]()
_seconds = SimpleQueue[float]()


def launch(url: str) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()


@DBOS.step()
def say(message: Message) -> Message:
    return message


@DBOS.step()
def charge(args: dict[str, Any]) -> dict[str, str]:
    return {"id": "charge"}


@DBOS.workflow()
def take_turns(step_name: str) -> None:
    step = {"say": say, "charge": charge}[step_name]
    while items := _turns.get():
        start = time.perf_counter()
        for item in items:
            step(item)
        _seconds.put((time.perf_counter() - start) / len(items))


class Store(Side):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        if self.file:  # Left to itself it keeps a rollback journal, which is slower.
            with closing(sqlite3.connect(self.file)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
        launch(url)

    def open(self) -> None:
        self.workflow: str | None = None

    def end(self) -> None:
        super().end()
        DBOS.destroy()

    def turn(self, step_name: str, items: Sequence[Any]) -> float:
        if self.workflow != step_name:
            self.workflow = step_name
            with SetWorkflowID(step_name):
                self.closing.callback(DBOS.start_workflow(take_turns, step_name).get_result)
            self.closing.callback(_turns.put, None)
        _turns.put(items)
        return _seconds.get(timeout=600)

    def append(self, messages: Sequence[Message]) -> float:
        return self.turn("say", messages)

    def call(self, orders: Sequence[dict[str, Any]]) -> float:
        return self.turn("charge", orders)

    def read(self, workflow: str = "say") -> list[Any]:
        return [step["output"] for step in DBOS.list_workflow_steps(workflow)]

    def fork(self, keep: int) -> list[Any]:
        # No process has this version, so the fork is not run behind the other sides' backs.
        fork = DBOS.fork_workflow("say", keep + 1, application_version="parked")
        return self.read(fork.workflow_id)
