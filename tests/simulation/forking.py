"""Schedules in which a run forks, explores, adopts and drops, and goes back to redo a branch."""

import itertools
import threading
import traceback
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from greenlet import getcurrent

from ledger import (
    EffectMovedOn,
    Fenced,
    NotAllowed,
    RunAbandoned,
    RunBusy,
    RunClosed,
    StoreError,
    UnknownCheckpoint,
)
from ledger.flow import Returned, run_blocking
from tests.simulation.aftermath import Aftermath
from tests.simulation.ending import MAX_ROUNDS
from tests.simulation.lineage import Explore, Fork, Rewind, Say, Settle
from tests.simulation.machine import Interrupt
from tests.simulation.model import DOUBTS
from tests.simulation.programs import intend
from tests.simulation.promises import LIE, STALL
from tests.simulation.scheduler import LEASE_SECONDS, Process
from tests.simulation.world import LAG_SECONDS, SITES, Spec, tool_for

ROOT = "a"
MAX_DEPTH = 2
MOVES = {
    "call": 9,
    "say": 3,
    "fork": 3,
    "delegate": 0.7,
    "subagent": 1,
    "adopt": 3,
    "drop": 1,
    "explore": 2,
    "backtrack": 2.5,
    "waver": 1.5,
    "redo": 1,
    "undo": 0.4,
    "commit": 1.5,
    "recover": 0.4,
    "think": 0.7,
}
REFUSALS = (NotAllowed, RunAbandoned, RunBusy)
ENDS = (Fenced, RunClosed, StoreError)


def play_forks(machine, scheduler):
    """Returns the statuses that were claimed."""
    stage = _Stage(machine, scheduler)
    with (
        machine.boot(scheduler, stage.world.committed),
        patch("ledger.flow._in_threads", partial(_in_tasks, scheduler)),
    ):
        stage.start_all()
        scheduler.run()
        scheduler.calm = True
        scheduler.say("the faults stop")
        stage.start("closer", stage.finish)
        scheduler.run()
    return stage.world.claims


def _in_tasks(scheduler, step):
    """The threads of `explore`. Like them, one that takes too long is left running."""
    ended = [None] * len(step.flows)

    def run(number, flow):
        try:
            ended[number] = Returned(run_blocking(flow))
        except (Exception, Interrupt) as error:
            ended[number] = Returned(error=error)

    process, deadline = getcurrent().process, scheduler.now + (step.seconds or float("inf"))
    for task in [scheduler.spawn(partial(run, *each), process) for each in enumerate(step.flows)]:
        while not task.dead and scheduler.now < deadline:
            scheduler.sleep(max(min(task.due, deadline) - scheduler.now, 0) + 0.3)
    return list(ended)


def _draw_spec(random):
    spec = Spec.draw(random)
    # A write that is made of what it read must be the only one in its turn, and have an undo.
    return spec._replace(
        once=random.choice([False, False, False, True, "ledger"]),
        outbox=random.random() < 0.15,
        reads_first=spec.undo and random.random() < 0.5,
    )


class _Stage:
    def __init__(self, machine, scheduler):
        self.machine, self.scheduler = machine, scheduler
        random = self.random = scheduler.random
        self.specs = [_draw_spec(random) for _ in range(random.randint(1, 3))]
        self.world = Aftermath(scheduler, self.specs, machine.name_of)
        self.lines = self.world.lineage.lines
        self.site = random.choice([None, SITES[0]])
        self.orders = random.choice(["", "x", "x", "xy", "xyz"])
        """The targets. With none, each call has its own."""
        self.moves = {move: odds * random.choice([0.2, 1, 1, 2]) for move, odds in MOVES.items()}
        self.moves_left, self.numbers = random.randint(10, 28), itertools.count(1)
        self.unfinished = None
        """The root's exploration that was cut short. Its next process begins with that."""

    def start(self, role, program):
        process = Process(f"{role}-{next(self.numbers)}", self.site)
        tools = [tool_for(spec, self.site) for spec in dict.fromkeys(self.specs)]
        return self.machine.start(process, tools, self.world, program)

    def start_all(self):
        for role, program, odds in [
            ("agent", self._act, 1),
            ("rival", self._act, 0.2),
            ("worker", self._work, 0.5),
            ("person", self._decide, 0.5),
        ]:
            if self.random.random() < odds:
                self.scheduler.spawn(partial(self._keep_starting, role, program))

    def _keep_starting(self, role, program):
        for _ in range(12):
            if self.moves_left <= 0:
                return
            self.scheduler.join(self.start(role, program))
            self.scheduler.sleep(self.random.expovariate(1 / 3))

    def _work(self, ledger):
        stop = threading.Event()
        self.scheduler.spawn(stop.set, after=self.random.choice([2, 6, 15]))
        ledger.work(stop=stop)

    def _decide(self, ledger):
        if not (listed := ledger.effects(unresolved=True)):
            return
        effect = self.random.choice(listed)
        self.scheduler.sleep(self.random.expovariate(1))  # Its fork may be adopted meanwhile.
        with suppress(EffectMovedOn, NotAllowed):
            if effect.status in DOUBTS:
                applied = self.world.look_into(effect)
                ledger.resolve(effect, applied=applied, evidence="looked", by="person")
            elif effect.status == "awaiting_approval":
                ledger.approve(effect, by="person")
            else:
                ledger.retry(effect, by="person")

    def _act(self, ledger):
        with suppress(RunBusy, Fenced), ledger.run(ROOT) as run:
            self._resume(run)
            self._play(run, self.moves_left)

    def _resume(self, run):
        if self.unfinished:
            with suppress(*REFUSALS):
                self.unfinished(run)
            self.unfinished = None

    def _play(self, run, moves, first=()):
        self.world.state_is(run)
        for move in [*first, *self.random.choices(list(self.moves), self.moves.values(), k=moves)]:
            if self.moves_left <= 0 and move not in first:
                break
            self.moves_left -= 1
            intend(move)
            self.scheduler.say(f"chooses to {move} in {run.name}")
            try:
                getattr(self, move)(run, self.lines[run.name])
            except REFUSALS as refusal:
                self.scheduler.say(f"is refused: {refusal}")
            except UnknownCheckpoint:  # It has picked an offset of the writer that took over.
                if self.lines[run.name].writer is getcurrent().process:
                    raise
            intend(None)

    # The moves. Any run or fork may make any of them.

    def call(self, run, line):
        spec, ticket = self.random.choice(self.specs), f"t{next(self.numbers)}"
        order = self.random.choice(self.orders or [ticket])
        outcome = run.call(spec.name, {"order": order, "ticket": ticket})
        self.scheduler.say(f"hears that {spec.name}({order}, {ticket}) is {outcome.status}")

    def say(self, run, line):
        intend(said := Say(self.random.choice([None, None, "k", "l"]), f"m{next(self.numbers)}"))
        run.set(*said) if said.key else run.append(said.text)
        self.world.state_is(run)

    def fork(self, run, line):
        if run.name.count(".") < MAX_DEPTH:
            at = self.random.choice(list(line.paths)) if self.random.random() < 0.25 else None
            intend(Fork(at))
            with run.fork(f"{run.name}.{self.random.randint(1, 4)}", at) as fork:
                self._play(fork, self.random.randint(0, 3), ["call"])

    def subagent(self, run, line):
        """Only in a fork, since the other schedules have the rest."""
        if line.parent and run.name.count(".") < MAX_DEPTH:
            with run.child(f"{run.name}.s{next(self.numbers)}") as child:
                self._play(child, self.random.randint(0, 1), ["call"])

    def delegate(self, run, line):
        """Another process works in a fork, whatever its parent does meanwhile."""

        def assist(name, ledger):
            with suppress(RunBusy, Fenced), ledger.run(name) as fork:
                self._play(fork, 2, ["call"])

        if names := [each.name for each in line.open_forks() if "/" not in each.name]:
            self.start("helper", partial(assist, self.random.choice(names)))

    def adopt(self, run, line):
        if fork := self._pick_fork(line):
            self._settle(run, "adopted", fork)

    def drop(self, run, line):
        if fork := self._pick_fork(line):
            self._settle(run, "dropped", fork)

    def _pick_fork(self, line):
        """Now and then, one that is over."""
        ever = [
            each for each in self.lines.values() if each.parent is line and each.tie.kind == "fork"
        ]
        forks = ever if self.random.random() < 0.1 else line.open_forks()
        return forks and self.random.choice(forks)

    def _settle(self, run, kind, fork):
        intend(Settle(kind, fork.name))
        report = run.adopt(fork.name) if kind == "adopted" else run.drop(fork.name, reason="worse")
        self.scheduler.say(f"has {kind} {fork.name}, unless {report.conflicts}")
        self.world.settled(run, fork, report)

    def explore(self, run, line):
        if run.name.count(".") >= MAX_DEPTH:
            return
        random, name = self.random, f".e{next(self.numbers)}"
        scores = {
            f"{run.name}/{name}/{each}": random.choice([None, 1, 2, 2, 3])
            for each in "pqr"[: random.randint(2, 3)]
        }
        options = {"timeout": random.choice([None] * 4 + [6]), "resumable": random.random() < 0.3}
        explore = partial(self._explore, Explore(name, scores), options)
        if line.parent:
            explore(run)
        else:
            self.unfinished = explore
            self._resume(run)

    def _explore(self, plan, options, run):
        intend(plan)
        alternatives = {each.rpartition("/")[2]: self._alternative for each in plan.scores}
        result = run.explore(
            plan.name, alternatives, score=lambda fork, _: plan.scores[fork.name], **options
        )
        self.scheduler.say(f"has explored {plan.name}: {result.winner}, {result.report.conflicts}")
        self.world.explored(run, plan, result)

    def _alternative(self, fork):
        try:
            self._play(fork, self.random.randint(0, 2), ["call"])
        except ENDS:
            raise
        except Exception:  # `explore` would only rule it out.
            self.scheduler.fail("no surprise", traceback.format_exc())

    def backtrack(self, run, line):
        """Often to a branch that it has left."""
        left = [offset for offset, path in line.paths.items() if set(path) - set(line.path)]
        self._go(run, self.random.choice(self.random.choice([left, None]) or list(line.paths)))

    def waver(self, run, line):
        """Take a call back, and then return to it."""
        before = run.head
        self.call(run, line)
        for to in (before, run.head):
            self._go(run, max(each for each in line.paths if each <= to))

    def _go(self, run, to):
        intend(Rewind(run.name, to))
        redo = self.random.random() < 0.6
        self.scheduler.say(f"backtracks {run.name} to {to}, with redo={redo}")
        self.world.reported(run, run.backtrack(to, reason="a dead end", redo=redo))

    def redo(self, run, line):
        effects = [each for each in run.effects if each.status in ("undone", "discarded")]
        if effects := effects if self.random.random() < 0.9 else run.effects:
            for effect in [self.random.choice(effects)] * self.random.randint(1, 2):
                run.redo(effect)

    def undo(self, run, line):
        """Not of a shelf's write: to undo that from under one's own later write is allowed."""
        if effects := [e for e in run.effects if not self.world.works[e.id].spec.reads_first]:
            intend(("undo", (effect := self.random.choice(effects)).id))
            run.undo(effect)

    def commit(self, run, line):
        run.commit(wait=self.random.random() < 0.7)

    def recover(self, run, line):
        run.recover()

    def think(self, run, line):
        self.scheduler.sleep(self.random.choice([1, 4, 12, 100]))

    # The end.

    def finish(self, ledger):
        """End every fork and commit. Then recover, with no person, until nothing more changes."""
        scheduler, self.moves_left = self.scheduler, 0
        scheduler.sleep(LEASE_SECONDS)
        with ledger.run(ROOT) as run:
            self._resume(run)
            for fork in self.lines[ROOT].open_forks():
                if self.random.random() < 0.6:
                    self._settle(run, "adopted", fork)
                if not fork.is_over:
                    self._settle(run, "dropped", fork)
            intend(None)
            run.commit()
        by_worker = self.random.random() < 0.5
        for _ in range(MAX_ROUNDS):
            before = [each.status for each in self.world.works.values()]
            scheduler.sleep(LAG_SECONDS + 3)
            ledger.work(once=True) if by_worker else ledger.run(ROOT).close()
            if before == [each.status for each in self.world.works.values()]:
                break
        else:
            scheduler.fail(STALL, "Recovery never comes to rest.")
        self.world.judge(ledger.effects())
        with ledger.run(ROOT) as run:
            intend(Rewind(ROOT, run.head))
            self.world.reported(run, run.backtrack(run.head, reason="to get a report"))
        if self.random.random() < 0.2 and (problems := ledger.verify().problems):
            scheduler.fail(LIE, str(problems))
