"""Schedules in which the store is backed up and put back, under agents, a worker and a person."""

import itertools
import threading
from contextlib import suppress
from functools import partial

from ledger import EffectMovedOn, Fenced, NotAllowed, RunBusy, UnknownEffect, UnknownRun
from tests.simulation.ending import MAX_ROUNDS
from tests.simulation.hindsight import Hindsight
from tests.simulation.model import DOUBTS
from tests.simulation.promises import LIE, STALL
from tests.simulation.scheduler import Process
from tests.simulation.world import LAG_SECONDS, SITES, Spec, tool_for

MOVES = {"call": 6, "commit": 3, "backtrack": 1.2, "undo": 0.7, "recover": 0.7, "think": 2}


def play_restores(machine, scheduler):
    """Returns the statuses that were claimed."""
    stage = _Stage(machine, scheduler)
    with machine.boot(scheduler, stage.world.committed):
        stage.start_all()
        scheduler.run()
        scheduler.calm = True
        scheduler.say("the faults stop")
        stage.start("closer", stage.finish)
        scheduler.run()
    return stage.world.claims


class _Stage:
    def __init__(self, machine, scheduler):
        self.machine, self.scheduler = machine, scheduler
        random = self.random = scheduler.random
        self.specs = [
            Spec.draw(random)._replace(outbox=random.random() < 0.7, once=False) for _ in range(2)
        ]
        self.world = Hindsight(scheduler, self.specs)
        self.site = random.choice([None, SITES[0]])
        self.runs = ["a", "b"][: random.randint(1, 2)]
        self.moves_left = {name: random.randint(6, 14) for name in self.runs}
        self.numbers, self.processes = itertools.count(1), []
        self.closed = False
        """Nothing may open the store until the operator has said that it was restored."""
        self._side_file_was_lost = False

    def start(self, role, program):
        self.processes.append(process := Process(f"{role}-{next(self.numbers)}", self.site))
        tools = [tool_for(spec, self.site) for spec in dict.fromkeys(self.specs)]
        return self.machine.start(process, tools, self.world, program)

    def start_all(self):
        spawn = self.scheduler.spawn
        for name in self.runs:
            spawn(partial(self._keep_starting, "agent", partial(self._act, name), name))
        for role, program in [("worker", self._work), ("person", self._decide)]:
            if self.random.random() < 0.6:
                spawn(partial(self._keep_starting, role, program, *self.runs))
        spawn(self._operate)

    def _keep_starting(self, role, program, *runs):
        for _ in range(8):
            if not any(self.moves_left[name] > 0 for name in runs):
                return
            if not self.closed:
                self.scheduler.join(self.start(role, program))
            self.scheduler.sleep(self.random.expovariate(1 / 3))

    # The operator.

    def _operate(self):
        random, backup = self.random, None
        for first in (True, False)[: random.randint(1, 2)]:
            if first or random.random() < 0.6:
                self._let_them_commit(random.randint(1, 5))
                self.scheduler.say("backs the store up")
                backup = self.machine.back_up(), self.world.backed_up()
            if random.random() < 0.7:
                self._wait_for(self.world.landed, 1)
            self._let_them_commit(random.randint(0, 4))
            self.scheduler.meddle_with_the_clock()
            self._restore(*backup)

    def _let_them_commit(self, count):
        self._wait_for(self.world.claims, count)

    def _wait_for(self, growing, count):
        enough = len(growing) + count
        for _ in range(300):
            if len(growing) >= enough:
                return
            self.scheduler.sleep(self.scheduler.weather.pace)

    def _restore(self, backup, memory):
        ways = ["after a stop", "with no side file"]
        # One that is still dealing with the first restore could not tell that there was a second.
        how = self.random.choice(
            ways if self.world.restores else [*ways, *["under live processes"] * 2]
        )
        if self._side_file_was_lost:  # And so it knows nothing of what was sent before that.
            how = "with no side file"
        self.scheduler.fault(f"restore {how}")
        if how != "under live processes":
            for process in self.processes:
                if not process.dead:
                    self.scheduler.kill(process)
        self.machine.restore(backup)
        self.world.restored(*memory)
        if how == "with no side file":
            self.machine.side_file.unlink(missing_ok=True)
            self.closed = self._side_file_was_lost = True
            while self.closed:
                self.scheduler.join(self.start("operator", self._say_so))

    def _say_so(self, ledger):
        ledger.restored(by="operator")
        self.closed = False

    # Those who use the store.

    def _act(self, name, ledger):
        with suppress(RunBusy, Fenced), ledger.run(name) as run:
            run.checkpoint(label := f"p{next(self.numbers)}")
            while self.moves_left[name] > 0:
                self.moves_left[name] -= 1
                [move] = self.random.choices(list(MOVES), MOVES.values())
                self.scheduler.say(f"chooses to {move}")
                with suppress(NotAllowed):
                    self._move(run, move, label)

    def _move(self, run, move, label):
        random = self.random
        match move:
            case "call":
                spec, ticket = random.choice(self.specs), f"t{next(self.numbers)}"
                self.scheduler.say(f"calls {spec.name}")
                run.call(spec.name, {"order": ticket, "ticket": ticket})
            case "commit":
                run.commit(wait=random.random() < 0.7)
            case "backtrack":
                run.backtrack(random.choice([label, "start"]), reason="a dead end")
            case "undo" if run.effects:
                run.undo(random.choice(run.effects))
            case "recover":
                run.recover()
            case "think":
                self.scheduler.sleep(random.choice([1, 4, 12, 100]))

    def _work(self, ledger):
        stop = threading.Event()
        self.scheduler.spawn(stop.set, after=self.random.choice([2, 6, 15]))
        ledger.work(stop=stop)

    def _decide(self, ledger):
        if not (listed := ledger.effects(unresolved=True)):
            return
        effect = self.random.choice(listed)
        with suppress(EffectMovedOn, NotAllowed, UnknownEffect, UnknownRun):
            if effect.status in DOUBTS:
                applied = self.world.look_into(effect)
                ledger.resolve(effect, applied=applied, evidence="looked", by="person")
            elif effect.status == "awaiting_approval":
                ledger.approve(effect, by="person")
            else:
                ledger.retry(effect, by="person")

    # The end.

    def finish(self, ledger):
        """Recover with no person, until a pass that comes after every lag changes nothing."""
        scheduler, by_worker = self.scheduler, self.random.random() < 0.5
        scheduler.sleep(2 * 3600)  # For a clock that was set back.
        for _ in range(MAX_ROUNDS):
            before = len(self.world.claims)
            if by_worker:
                ledger.work(once=True)
            else:
                for name in self.runs:
                    ledger.run(name).close()
            if len(self.world.claims) == before:
                break
            scheduler.sleep(LAG_SECONDS + 3)
        else:
            scheduler.fail(STALL, "Recovery never comes to rest.")
        self.world.judge(ledger.effects())
        if self.random.random() < 0.2 and (problems := ledger.verify().problems):
            scheduler.fail(LIE, str(problems))
