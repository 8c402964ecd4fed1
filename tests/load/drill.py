"""Agents and workers share one PostgreSQL while processes, connections and the server fail.

What the log says is then compared with what the destination saw.
"""

import random
import signal
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

import psycopg

from ledger import Ledger
from tests.load.destination import POISONED, TOOLS, landed, read_requests
from tests.load.fleet import Fleet
from tests.support.postgres import own_server

FAULTS = ("kill", "freeze", "drop connections", "terminate")
BATCH = 5
STALL_SECONDS = 90

DROP = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid != pg_backend_pid()
"""
# Only a doubt at the plain destination is a reason for a run to stop short.
MOVABLE = f"""
    SELECT count(*) FROM (
        SELECT DISTINCT ON (run) tool, status
        FROM ledger_effects JOIN ledger_runs ON ledger_runs.id = run
        WHERE status != 'applied' AND name != '{POISONED}' ORDER BY run, "offset"
    ) AS next WHERE (tool, status) != ('plain', 'in_doubt')
"""


@dataclass(frozen=True)
class Plan:
    tools: tuple[str, ...]
    """The runs take these in turn."""
    workers: int = 8
    runs: int = 200
    deliveries: int = 10_000
    rounds: int = 8
    """How often each of the `FAULTS` strikes. The server crashes once."""
    lease_seconds: float = 5
    durable: bool = True
    seed: int = 0


class Drill(ExitStack):
    def __init__(self, plan, folder):
        super().__init__()
        self.plan, self.folder = plan, folder
        self.length = plan.deliveries // plan.runs
        self.tool_of = {f"run-{n}": plan.tools[n % len(plan.tools)] for n in range(plan.runs)}
        self.counts, self.problems = Counter(), []
        (folder / "requests").touch()

    def run(self):
        plan, folder = self.plan, self.folder
        with self:
            agents = self.enter_context(ThreadPoolExecutor(1))
            self.server = self.enter_context(own_server(durable=plan.durable))
            self.ledger = Ledger(self.server.url, TOOLS, deps=lambda name, tags: folder)
            self.enter_context(self.ledger)
            runs = self._open_runs()
            self._feed(runs, range(self.length // 2))  # A backlog, so that all workers are busy.
            self.fleet = Fleet(self.server.url, folder, plan.workers, plan.lease_seconds)
            self.enter_context(closing(self.fleet))

            feeding = agents.submit(self._feed, runs, range(self.length // 2, self.length))
            self._strike()
            self._wait_for("the agents to finish", feeding.done)
            feeding.result()
            self._wait_for("the outbox to drain", lambda: self._sql(MOVABLE) == [(0,)])
            self._wait_for("the workers to recover", self.fleet.is_up)
            self.fleet.shut_down()

            self._judge_workers()
            self._judge_log()
            self._settle_doubts()
            self._judge_destination()
        return self

    def _open_runs(self):
        with self.ledger.run(POISONED) as run:
            run.call("keyed", {"number": 0})
            run.commit(wait=False)
        return [self.ledger.run(name) for name in self.tool_of]

    def _feed(self, runs, numbers):
        """The agents commit a few at a time, and race with the workers for their logs."""
        for first in range(0, len(numbers), BATCH):
            for index, run in enumerate(runs):
                for number in numbers[first : first + BATCH]:
                    # Whatever else the kills hit, each destination gets one on each side of a send.
                    # They come first, or a doubt could hold them back for this process to send.
                    side = index // len(self.plan.tools) if number == 0 else None
                    args = {"number": number, "die": {0: "before", 1: "after"}.get(side, "")}
                    run.call(self.tool_of[run.name], args)
                run.commit(wait=False)

    # Faults.

    def _strike(self):
        """Spread the faults over the deliveries, short of those that doubts may hold back."""
        faults = [*FAULTS * self.plan.rounds]
        random.Random(self.plan.seed).shuffle(faults)
        faults.insert(len(faults) // 2, "crash the server")
        for number, fault in enumerate(faults, 1):
            due = 0.6 * self.plan.deliveries * number / len(faults)
            worker = self._wait_for(f"a worker to {fault}", lambda due=due: self._victim(due))
            self.counts[fault] += 1
            if fault == "freeze":
                self.fleet.freeze(worker)
            elif fault == "drop connections":
                self._sql(DROP)
            elif fault == "crash the server":
                self.server.crash()
                time.sleep(self.plan.lease_seconds / 5)
                self.server.recover()
            else:
                self.fleet.end(worker, signal.SIGKILL if fault == "kill" else signal.SIGTERM)

    def _victim(self, due):
        requests = read_requests(self.folder)
        return len(requests) >= due and self.fleet.busiest(requests)

    def _wait_for(self, what, condition):
        sent, deadline = None, None
        while not (found := condition()):
            if sent != (sent := (self.folder / "requests").stat().st_size):
                deadline = time.monotonic() + STALL_SECONDS
            assert time.monotonic() < deadline, f"Stalled, waiting for {what}. See {self.folder}."
            time.sleep(0.1)
            self.fleet.tend()
        return found

    def _sql(self, statement):
        with psycopg.connect(self.server.url, autocommit=True) as connection:
            return connection.execute(statement).fetchall()

    # Verdicts.

    def _expect(self, what, found, expected):
        if found != expected:
            self.problems.append(f"{what}: found {found}, expected {expected}")

    def _judge_workers(self):
        self.counts["kill inside the tool"] = len(list(self.folder.glob("died-*")))
        exits = {
            0: self.plan.workers + self.counts["terminate"],
            -signal.SIGKILL: self.counts["kill"] + self.counts["kill inside the tool"],
        }
        self._expect("Exit codes", dict(self.fleet.exits), exits)

    def _judge_log(self):
        """Before any person has acted: all that was sent is applied, or is a listed doubt."""
        requests, statuses = read_requests(self.folder), defaultdict(list)
        arrived = landed(requests)
        listed = {each.run for each in self.ledger.effects(unresolved=True, status="in_doubt")}
        for effect in self.ledger.iter_effects():
            statuses[effect.run].append(effect.status.value)
        self._expect("The poisoned run", statuses.pop(POISONED), ["queued"])
        for run, found in statuses.items():
            done = found.count("applied")
            expected = (["applied"] * done + ["in_doubt"] * (run in listed)) + ["queued"] * len(
                found
            )
            self._expect(f"Statuses of {run}", found, expected[: self.length])
            reach = done + (run in listed and len(arrived[run]) > done)
            self._expect(f"What {run} had sent", arrived[run], list(range(reach)))
        self._expect("Doubts with a key", [r for r in listed if self.tool_of[r] == "keyed"], [])
        self.counts["doubts listed"] = len(listed)
        self.counts["workers that delivered"] = len({each.pid for each in requests})

    def _settle_doubts(self):
        """A person looks each doubt up at the destination, and a worker sends the rest."""
        keys = {each.key for each in read_requests(self.folder)}
        for effect in self.ledger.effects(unresolved=True, status="in_doubt"):
            self.counts["doubts that had landed"] += effect.key in keys
            effect = self.ledger.resolve(effect, applied=effect.key in keys, evidence="Looked.")
            if effect.status == "failed":
                self.ledger.retry(effect)
        self.ledger.hold(POISONED)
        self.ledger.work(once=True)

    def _judge_destination(self):
        requests = read_requests(self.folder)
        arrived = landed(requests)
        for run in self.tool_of:
            self._expect(f"What {run} sent", arrived[run], list(range(self.length)))
        self.counts["landed"] = sum(map(len, arrived.values()))
        self.counts["resends that a key absorbed"] = len(requests) - self.counts["landed"]
        self._expect("Applied", len(self.ledger.effects(status="applied")), self.plan.deliveries)
        self._expect("Verification", self.ledger.verify().problems, [])
