"""The random programs: agents, a worker, a person, and whoever edits files and sets the clock."""

import itertools
import threading
from contextlib import suppress
from functools import partial

from greenlet import getcurrent

from ledger import (
    BehindBarrier,
    CallMismatch,
    EffectMovedOn,
    Fenced,
    NotAllowed,
    RunAbandoned,
    RunBusy,
    StoreError,
)
from tests.simulation.machine import Interrupt
from tests.simulation.model import DOUBTS, UNSENT, Backtrack, Call
from tests.simulation.scheduler import Process
from tests.simulation.world import (
    FILES,
    ORDERS,
    SITES,
    WRITE_FILE,
    Spec,
    receipt,
    site_of,
    tool_for,
)

LABELS = ["p", "q", "r"]
MOVES = {
    "call": 10,
    "parallel": 1.5,
    "repeat": 2,
    "append": 2,
    "checkpoint": 3,
    "commit": 3,
    "backtrack": 4,
    "context": 2,
    "rewrite": 0.3,
    "undo": 0.7,
    "recover": 1,
    "child": 1.5,
    "think": 1.5,
    "leave": 0.4,
}


def intend(intent):
    getcurrent().intent = intent


class Cast:
    """What one schedule's programs share: its tools, its targets, and ways to start processes."""

    def __init__(self, machine, world):
        self.machine, self.world, self.model = machine, world, world.model
        self.scheduler, self.promises = world.scheduler, world.promises
        random = self.random = self.scheduler.random
        self.specs = [Spec.draw(random) for _ in range(random.randint(1, 3))]
        self.sites = random.choice([[None], [None], SITES[:1], SITES[:1], SITES])
        self._asks_deps = self.sites != [None] and random.random() < 0.3
        if len(self.sites) == 1 and random.random() < 0.25:
            self.specs += [WRITE_FILE] * 3
        self.orders = random.sample(ORDERS, random.randint(1, 3))
        self.moves = {
            move: weight * random.choice([0.2, 1, 1, 2]) for move, weight in MOVES.items()
        }
        self.numbers = itertools.count(1)
        self.agents_at_work = 0
        self.calls = []

    def tools(self, site):
        """Every site has the same names for its tools."""
        destination = site_of if self._asks_deps else site
        return [tool_for(spec, destination) for spec in dict.fromkeys(self.specs)]

    def start(self, role, program):
        """Run `program(ledger)` in a new process."""
        site = self.random.choice(self.sites)
        process = Process(f"{role}-{next(self.numbers)}{site[0] if site else ''}", site)
        return self.machine.start(process, self.tools(site), self.world, program)

    def run_to_end(self, role, program):
        self.scheduler.join(self.start(role, program))

    def start_all(self):
        random, spawn = self.random, self.scheduler.spawn
        placed = self.sites != [None]
        spawn(Agent(self, "a", random.randint(5, 12 if placed else 18)).supervise)
        if random.random() < 0.4:  # A second writer, which takes over when the first is silent.
            spawn(Agent(self, "a", random.randint(2, 6)).supervise, after=random.uniform(0, 8))
        for name, odds in [("b", 0.8), ("c", 0.3)] if placed else [("b", 0.15)]:
            if random.random() < odds:
                spawn(Agent(self, name, random.randint(2, 7)).supervise)
        for odds, program in [(0.5, self.work), (0.6, self.decide), (1, self.meddle)]:
            if random.random() < odds:
                spawn(partial(self._while_agents_work, program), after=random.uniform(0, 3))

    def _while_agents_work(self, program):
        for _ in range(12):
            if not self.agents_at_work:
                return
            program()
            self.scheduler.sleep(self.random.expovariate(1 / 4))

    def work(self):
        if any(fact.status not in ("applied", "staged") for fact in self.model.facts.values()):
            stop = threading.Event()
            self.scheduler.spawn(stop.set, after=self.random.choice([2, 6, 15]))
            self.run_to_end("worker", lambda ledger: ledger.work(stop=stop))

    def meddle(self):
        if WRITE_FILE in self.specs:
            self.world.meddle()
        self.scheduler.meddle_with_the_clock()

    def decide(self):
        troubled = DOUBTS | {"awaiting_approval", "failed", "partial", "undo_failed"}
        if self.random.random() < 0.2:
            troubled |= UNSENT
        facts = [each for each in self.model.facts.values() if each.status in troubled]
        facts += [each for each in self.model.facts.values() if each.left_standing]
        if self.model.runs and self.random.random() < 0.04:
            self.run_to_end("person", self._hold)
        elif facts:
            self.run_to_end("person", partial(self._decide_on, self.random.choice(facts)))

    def _hold(self, ledger):
        name = self.random.choice(list(self.model.runs))
        ledger.hold(name, by="person")
        self.scheduler.sleep(3)
        ledger.release(name, by="person")

    def _decide_on(self, fact, ledger):
        effect = ledger.effect(fact.id)
        likely = {
            "awaiting_approval": ["approve"] * 6 + ["reject"],
            "in_doubt": ["resolve"] * 8,
            "undo_in_doubt": ["resolve"] * 8,
            "failed": ["retry"] * 5,
            "undo_failed": ["retry"] * 5,
        }.get(effect.status, [])
        decision = self.random.choice([*likely, "approve", "retry", "discard", "acknowledge"])
        details = self.look_into(fact, effect) if decision == "resolve" else {}
        self.scheduler.sleep(self.random.expovariate(1))
        if details is not None:
            self.scheduler.say(f"decides to {decision} {fact} {details}")
            with suppress(EffectMovedOn, NotAllowed):
                getattr(ledger, decision)(effect, by="person", **details)

    def look_into(self, fact, effect):
        """An honest verdict on the world as it is now. There is none for "partly"."""
        undoing = effect.status == "undo_in_doubt"
        intend(fact.tries(undoing))
        if not (landings := fact.landings(undoing)):
            return {"applied": False, "evidence": "looked"}
        if not landings[0].whole:
            return None
        return {"applied": True, "evidence": "looked", "result": receipt(landings[0])}


class Agent:
    """Makes a number of random moves on a run, in as many processes as that takes."""

    def __init__(self, cast, name, moves):
        self.cast, self.name, self.moves_left = cast, name, moves
        self.scheduler, self.random = cast.scheduler, cast.random
        self.model, self.promises = cast.model, cast.promises
        self.calls = []
        cast.agents_at_work += 1

    def supervise(self):
        for _ in range(10):
            self.cast.run_to_end("agent", self._live)
            if self.moves_left <= 0:
                break
            self.scheduler.sleep(self.random.expovariate(1 / 3))
        self.cast.agents_at_work -= 1

    def _live(self, ledger):
        with suppress(RunBusy, Fenced), ledger.run(self.name) as run:
            if self.calls and self.random.random() < 0.6:  # It starts again where it was.
                self._make(run, self.calls[-1])
            self._play(run, self.moves_left)

    def _play(self, run, moves):
        names, weights = zip(*self.cast.moves.items(), strict=True)
        for move in self.random.choices(names, weights, k=moves):
            if self.moves_left <= 0 or move == "leave":
                break
            self.moves_left -= 1
            intend(move)
            try:
                getattr(self, move)(run)
            except (BehindBarrier, NotAllowed, RunAbandoned) as refusal:
                self.scheduler.say(f"is refused: {type(refusal).__name__}")
            except StoreError:
                if self.random.random() < 0.5:  # Otherwise it carries on regardless.
                    raise
        intend("close")

    # The moves.

    def call(self, run):
        random, number = self.random, next(self.cast.numbers)
        spec = random.choice(self.cast.specs)
        order = random.choice(FILES if spec.file else self.cast.orders)
        call_id = f"c{number}" if random.random() < 0.4 else None
        self.calls.append(call := Call(spec, order, f"t{number}", call_id, random.random() < 0.1))
        self.cast.calls.append(call)
        self._make(run, call)

    def repeat(self, run):
        if calls := self.random.choice([self.calls, self.cast.calls]):  # Its own, or anyone's.
            self._make(run, self.random.choice(calls[-3:]))

    def _make(self, run, call):
        if call.spec.file:  # Each write has its own text, so a file shows whose work it holds.
            call = call._replace(ticket=f"t{next(self.cast.numbers)}", call_id=None)
        since, args = self.model.tick, {"order": call.order, "ticket": call.ticket}
        intend(call := call._replace(run=run.name, site=getcurrent().process.site, since=since))
        self.scheduler.say(f"calls {call.spec.name}{call[1:5]} in {run.name}")
        try:
            outcome = run.call(call.spec.name, args, call_id=call.call_id, again=call.again)
        except CallMismatch:
            self.promises.mismatched(call)
            return
        self.scheduler.say(f"hears that {call.ticket} is {outcome.status}")
        self.promises.called(call, outcome, since)

    def parallel(self, run):
        def other_thread():
            with suppress(Fenced, RunAbandoned, StoreError, Interrupt):
                self.call(run)

        thread = self.scheduler.spawn(other_thread, getcurrent().process)
        try:
            self.random.choice([self.call, self.backtrack, self.commit])(run)
        finally:
            self.scheduler.join(thread)

    def append(self, run):
        intend(message := f"m{next(self.cast.numbers)}")
        run.append(message)

    def checkpoint(self, run):
        intend(label := self.random.choice(LABELS))
        run.checkpoint(label, barrier=self.random.random() < 0.04)

    def commit(self, run):
        intend("commit")
        self.scheduler.say(f"commits {run.name}")
        run.commit(wait=self.random.random() < 0.6)

    def backtrack(self, run):
        random, story = self.random, self.model.runs[run.name]
        facts = [self.model.facts[effect.id] for effect in run.effects]
        to = random.choice([*story.labels, random.choice(list(story.paths))])
        keep = random.sample(facts, 1) if facts and random.random() < 0.2 else []
        since = self.model.tick
        if random.random() < 0.05:
            run.backtrack(to, reason="a dead end", dry_run=True)
            self.promises.previewed(since)
        intend(Backtrack(to, tuple(keep), run.name, since))
        self.scheduler.say(f"backtracks {run.name} to {to!r}, keeping {[e.id for e in keep]}")
        report = run.backtrack(to, reason="a dead end", keep=[fact.id for fact in keep])
        self.promises.backtracked(run.name, report, since)
        self.promises.state_is(run.name, run.state.messages)

    def context(self, run):
        since = self.model.tick
        self.promises.told(run.name, run.context(), since)
        self.promises.state_is(run.name, run.state.messages)

    def rewrite(self, run):
        run.rewrite(["a summary"])

    def undo(self, run):
        if effects := run.effects:
            effect = self.random.choice(effects)
            self.scheduler.say(f"asks to undo {effect.id}")
            run.undo(effect)

    def recover(self, run):
        run.recover()

    def child(self, run):
        if run.name.count("/") < 2:
            intend(name := f"{run.name}/{self.random.choice('112')}")
            with suppress(RunBusy), run.child(name) as child:
                self._play(child, self.random.randint(1, 4))

    def think(self, run):
        self.scheduler.sleep(self.random.choice([1, 4, 12, 100]))
