"""Simulated time, and processes that take turns in it.

Each task is a greenlet that runs until it pauses: before and after a commit, on the way to a
destination and back, and in any sleep. The task that is due first runs next, and every duration
is drawn from the seed, so a seed fixes the whole interleaving. A crashed process is one whose
tasks are never resumed: no handler or `finally` of the core runs, as after SIGKILL.
"""

import heapq
import itertools
import math
import traceback
from collections import Counter
from dataclasses import dataclass

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_800_000_000
LEASE_SECONDS = 5
MAX_STEPS = 20_000


@dataclass(eq=False)
class Process:
    name: str
    site: str | None = None
    """The destination that its tools really act on, if they name one."""
    dead: bool = False
    lost_the_store: bool = False
    """It has crashed or been refused a commit, so it may have known things that it never logged."""
    lease_ends: float = math.inf
    frozen_until: float = 0
    missed_at: float = -math.inf
    """When another process last found that its lease had ended."""
    committing: "Task | None" = None
    """Its other tasks must wait for this one, as threads do for a journal's lock."""


class Task(greenlet):
    process: Process | None = None
    due = 0.0
    intent = None
    """What its program is asking of the ledger. The model reads this when that commits."""
    decided = 0
    """How many events the store had when it drafted the commit that it is making."""


class Scheduler:
    def __init__(self, random, weather, crash_at=None):
        self.random, self.weather, self.crash_at = random, weather, crash_at
        self.now = 0.0
        self.skew = 0.0
        self.clock_was_set = False
        self.calm = False
        self.boundaries = 0
        self.trace = []
        self.faults = []
        self.reopened = Counter()
        self.violation = None
        self._over = False
        self._queue, self._tasks, self._ties = [], [], itertools.count()

    # Keeping the record.

    def say(self, text):
        process = getattr(getcurrent(), "process", None)
        if self.violation is None:
            self.trace.append((self.now, process.name if process else "world", text))

    def fault(self, name):
        self.faults.append(name)
        self.say(f"FAULT: {name}")

    def fail(self, promise, text):
        """End the schedule at the next pause. An exception would be taken for a tool's own."""
        if self.violation is None and not self._over:
            self.say(f"VIOLATION of {promise!r}: {text}")
            self.violation = (promise, text)

    def chance(self, probability):
        """Whether a fault strikes. None does once the weather is calm."""
        return not self.calm and self.random.random() < probability

    # Time.

    def clock(self):
        """What the ledger is told the time is."""
        return EPOCH + self.now + self.skew

    def lives(self, process):
        woke = not process.dead and self.now >= process.frozen_until
        if not (alive := woke or self.now < process.lease_ends):
            process.missed_at = self.now
        return alive

    def sleep(self, seconds):
        if self._over:
            raise GreenletExit
        task = getcurrent()
        self._enqueue(task, self.now + seconds)
        task.parent.switch()

    def doze(self, seconds):
        """The core's `time.sleep`. It oversleeps, which keeps its polling loops short."""
        self.sleep(seconds + self.random.uniform(0.2, 2))

    def strikes(self, fault):
        if struck := self.chance(getattr(self.weather, fault)):
            self.fault(fault.replace("_", " "))
        return struck

    def meddle_with_the_clock(self):
        if self.chance(self.weather.clock_jump):
            step = self.random.choice([-3600, -60, -4, 4, 60, 3600])
            self.fault(f"clock set {'forward' if step > 0 else 'back'}")
            self.skew, self.clock_was_set = self.skew + step, True

    def kill(self, process):
        process.dead = process.lost_the_store = True
        # On this machine a file lock tells at once. Elsewhere only the lease does.
        process.lease_ends = self.now + self.random.choice([0, LEASE_SECONDS])

    def pause(self, where):
        """A point at which others may run, and this process may crash or freeze."""
        process, doomed = getcurrent().process, False
        if "commit" in where and not self.calm:
            self.boundaries += 1
            doomed = self.boundaries == self.crash_at
        if doomed or self.chance(self.weather.crash):
            self.fault(f"crash {where}")
            self.kill(process)
        elif self.chance(self.weather.freeze):
            self.fault("freeze")
            process.lease_ends = self.now + LEASE_SECONDS
            process.frozen_until = self.now + self.random.choice([3, 8, 20, 40, 130])
        self.sleep(self.random.expovariate(1 / self.weather.pace))

    # Tasks.

    def spawn(self, function, process=None, after=0):
        def run():
            try:
                function()
            except Exception:
                self.fail("no surprise", traceback.format_exc())

        task = Task(run, self._main)
        task.process = process
        self._tasks.append(task)
        self._enqueue(task, self.now + after)
        return task

    def join(self, *tasks):
        """Wait until each has ended or crashed."""
        for task in tasks:
            while not (task.dead or task.process.dead):
                self.sleep(max(task.due - self.now, 0) + 0.3)

    def _enqueue(self, task, due):
        task.due = due
        heapq.heappush(self._queue, (due, next(self._ties), task))

    def __enter__(self):
        self._main = getcurrent()
        return self

    def run(self):
        """Go on until every task has ended or crashed, or a promise is broken."""
        for _ in range(MAX_STEPS):
            if self.violation or not self._queue:
                return
            self.now, _, task = heapq.heappop(self._queue)
            process = task.process
            if process is None:
                task.switch()
            elif process.dead:
                continue
            elif process.frozen_until > self.now:
                self._enqueue(task, process.frozen_until)
            elif process.committing not in (None, task):
                self._enqueue(task, process.committing.due)
            else:
                task.switch()
        self.fail("no needless stall", f"It was still going after {MAX_STEPS} steps.")

    def __exit__(self, *_):
        self._over = True
        for task in self._tasks:
            while not task.dead:
                task.throw()
