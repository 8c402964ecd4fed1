"""Real `ledger worker` processes, and a supervisor that replaces those that end."""

import os
import signal
import time
from collections import Counter
from pathlib import Path

from tests.load import destination
from tests.support import processes
from tests.support.command import PROGRAM

ROOT = Path(__file__).parents[2]
STARTED = "The worker has started"


class Fleet:
    def __init__(self, url, folder, size, lease_seconds):
        self.folder, self.lease_seconds, self.logs = folder, lease_seconds, {}
        self.command = [PROGRAM, "worker", "--db", url, "--lease", str(lease_seconds)]
        self.command += ["--tools", f"{destination.__name__}:TOOLS"]
        self.command += ["--deps", f"{destination.__name__}:deps"]
        self.workers = [self._start(place) for place in range(size)]
        self.thaw_at, self.leaving, self.exits = {}, set(), Counter()

    def _start(self, place):
        # Two to a "machine". Only those that share a temporary folder see each other's lock files.
        (machine := self.folder / f"machine-{place // 2}").mkdir(exist_ok=True)
        env = os.environ | {"TMPDIR": str(machine), destination.FOLDER: str(self.folder)}
        path = self.folder / f"worker-{len(self.logs)}.log"
        with path.open("w") as log:
            worker = processes.Popen(self.command, env=env, cwd=ROOT, stdout=log, stderr=log)
        self.logs[worker] = path
        return worker

    def _said(self, worker, text):
        with self.logs[worker].open() as log:
            return text in log.read(1000)

    def tend(self):
        for worker, moment in list(self.thaw_at.items()):
            if time.monotonic() > moment:
                worker.send_signal(signal.SIGCONT)
                del self.thaw_at[worker]
        for place, worker in enumerate(self.workers):
            if worker.poll() is not None:
                # One that finds the server away as it starts says so, and leaves.
                if worker.returncode != 2 or self._said(worker, STARTED):
                    self.exits[worker.returncode] += 1
                self.workers[place] = self._start(place)

    def busiest(self, requests):
        """The worker that sent last, of those that nothing has been done to."""
        sound = [each for each in self.workers if each not in {*self.thaw_at, *self.leaving}]
        by_pid = {each.pid: each for each in sound if each.poll() is None}
        return next((by_pid[each.pid] for each in reversed(requests) if each.pid in by_pid), None)

    def end(self, worker, number):
        self.leaving.add(worker)
        worker.send_signal(number)

    def freeze(self, worker):
        self.thaw_at[worker] = time.monotonic() + self.lease_seconds * 2
        worker.send_signal(signal.SIGSTOP)

    def is_up(self):
        """Whether every worker is sound, and has got far enough to handle a signal."""
        is_sound = not self.thaw_at and self.leaving.isdisjoint(self.workers)
        return is_sound and all(self._said(worker, STARTED) for worker in self.workers)

    def shut_down(self):
        for worker in self.workers:
            worker.terminate()
        self.exits.update(worker.wait(60) for worker in self.workers)

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
