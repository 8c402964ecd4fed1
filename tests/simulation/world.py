"""The destinations, the unreliable network on the way to them, and the tools that use both.

The tools are honest, as the promises require: each says only what its destination told it. The
destinations keep their record on the model's attempts, so that every landing has a known sender.
"""

import functools
import traceback
from datetime import timedelta
from typing import NamedTuple

from greenlet import getcurrent

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, UndoConflict, tool
from tests.simulation.machine import Interrupt

LAG_SECONDS = 10
KEY_SECONDS = 100
ORDERS = ["x", "x/1", "y"]
FILES = ["f", "g"]
SITES = ["east", "west"]


class Spec(NamedTuple):
    """How a tool is declared, which is the truth about its destination."""

    keys: bool | int = False
    lookup: bool = False
    undo: bool = False
    lag: int = 0
    outbox: bool = False
    approval: bool = False
    once: bool | str = False
    reads_first: bool = False
    """Its `.prepare` reads the target, and it writes back what it made of that."""
    file: bool = False

    @classmethod
    def draw(cls, random):
        return cls(
            keys=random.choice([False, False, True, KEY_SECONDS]),
            lookup=random.random() < 0.5,
            undo=random.random() < 0.75,
            lag=random.choice([0, LAG_SECONDS, LAG_SECONDS]),
            outbox=random.random() < 0.3,
            approval=random.random() < 0.12,
            once=random.choice([False] * 6 + [True, "ledger"]),
            reads_first=random.random() < 0.3,
        )

    @property
    def prepares(self):
        return self.reads_first or self.file

    @property
    def name(self):
        words = (name if on is True else f"{name}{on}" for name, on in self._asdict().items() if on)
        return "_".join(words) or "plain"


WRITE_FILE = Spec(lookup=True, undo=True, file=True)


def site_of(deps):
    """A destination that is asked for, where a string would be declared."""
    return getcurrent().process.site


@functools.cache
def tool_for(spec, destination):
    def act(order: str, ticket: str, effect: Effect):
        return effect.deps.send(effect, undoing=False)

    def file_target(order, effect: Effect):
        return World.current.machine.write_file._targets(_file_args(effect), lambda: effect)

    made = tool(
        act,
        name=spec.name,
        destination=destination,
        target=file_target if spec.file else "order",
        idempotent=spec.keys if isinstance(spec.keys, bool) else timedelta(seconds=spec.keys),
        lag=spec.lag,
        outbox=spec.outbox,
        approval=spec.approval,
        once=spec.once,
        attempts=2,
    )
    if spec.undo:
        made.undo(lambda effect: effect.deps.send(effect, undoing=True))
    if spec.lookup:
        made.check(lambda effect: effect.deps.look(effect, undoing=False))
    if spec.lookup and spec.undo:
        made.check_undo(lambda effect: effect.deps.look(effect, undoing=True))
    if spec.file:
        made.prepare(lambda effect: effect.deps.prepare(effect))
    if spec.reads_first:
        made.prepare(lambda effect: effect.deps.read_version(effect))
    return made


def _file_args(effect):
    return {"path": effect.args["order"], "content": effect.args["ticket"]}


def receipt(attempt):
    return f"receipt-{attempt.row.effect}-{attempt.row.attempt}"


def loud(method):
    """The core would log a mistake in the simulator as a doubt, and carry on."""

    @functools.wraps(method)
    def run(world, *args, **kwargs):
        try:
            return method(world, *args, **kwargs)
        except (NotApplied, PartlyApplied, InDoubt, TimeoutError):
            raise
        except Exception:
            world.scheduler.fail("no surprise", traceback.format_exc())
            raise

    return run


class World:
    current = None
    """A target function gets no deps."""

    def __init__(self, machine, scheduler, model, promises):
        self.machine, self.scheduler = machine, scheduler
        self.model, self.promises = model, promises
        self._closed_keys, self._replaced, self._landed = set(), {}, []
        World.current = self

    # Requests.

    @loud
    def send(self, effect, undoing):
        key = effect.undo_key if undoing else effect.key
        if not (attempt := self.promises.entered(effect, undoing, key)):
            raise NotApplied("The schedule is over.")
        try:
            return self._request(effect, attempt)
        finally:
            attempt.left = True

    def _request(self, effect, attempt):
        scheduler, fact = self.scheduler, self.model.facts[effect.id]
        arrive = functools.partial(self._arrive, fact, attempt, effect)

        scheduler.pause("before a request")
        if fact.spec.file:
            self.meddle()
        if scheduler.strikes("request_lost"):
            raise TimeoutError("no reply")
        if delay := self._delay(fact.spec):
            scheduler.spawn(arrive, after=delay)
            scheduler.pause("during a request")
            raise TimeoutError("no reply")
        answer = self._refusal(fact, attempt) or arrive()
        scheduler.pause("after a request")
        if scheduler.strikes("reply_late"):
            scheduler.sleep(scheduler.random.choice([2, 8, 25]))
        if scheduler.strikes("reply_lost"):
            raise TimeoutError("no reply")
        if scheduler.strikes("interrupt"):
            raise Interrupt

        if isinstance(answer, NotApplied):
            attempt.cleared_by = "its destination"
            if answer.final:
                self._clear(fact, attempt.undoing, attempt.key)
        attempt.returned = not isinstance(answer, NotApplied | InDoubt)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _delay(self, spec):
        """How long after its sender gives up a request arrives, if it is held up at all."""
        if spec.lag and self.scheduler.strikes("request_late"):
            return self.scheduler.random.uniform(0.1, spec.lag - 0.1)
        if not spec.file and self.scheduler.strikes("request_overdue"):
            return spec.lag + self.scheduler.random.uniform(1, 40)
        return 0

    def _refusal(self, fact, attempt):
        if not self.scheduler.strikes("refusal"):
            return None
        if attempt.undoing:
            self.scheduler.fault("undo fails")
        match self.scheduler.random.choice(["busy", "throttled", "declined", "final"]):
            case "busy":
                return NotApplied("busy", retry=True)
            case "throttled":
                return NotApplied("throttled", retry=True, after=2)
            case "final" if self._close_key(fact, attempt.key):
                return NotApplied("declined for good", final=True)
        return UndoConflict("it has changed") if attempt.undoing else NotApplied("declined")

    def _close_key(self, fact, key):
        """Promise that nothing under the key happened or will, if that is true."""
        if fact.spec.file or self._found(fact, key):
            return False
        self._closed_keys.add(key)
        return True

    def _clear(self, fact, undoing, key):
        for each in fact.tries(undoing):
            if each.key == key:
                each.cleared_by = "its destination"

    def _found(self, fact, key):
        return [each for each in fact.attempts if each.key == key and each.landed_at is not None]

    def _arrive(self, fact, attempt, effect):
        """The destination's own work, which takes no time. Returns its answer."""
        if attempt.key in self._closed_keys:
            return NotApplied("declined for good", final=True)
        now, keys = self.scheduler.now, fact.spec.keys
        for earlier in self._found(fact, attempt.key):
            if keys is True or now < earlier.landed_at + keys:
                return self._answer(earlier)
        if fact.spec.file:
            return self._change_file(fact, attempt, effect)
        attempt.whole = not self.scheduler.strikes("partial")
        self._land(fact, attempt)
        if fact.spec.reads_first and not attempt.undoing:
            self.promises.wrote_back(fact, attempt, self._landed[effect.saved :])
        return self._answer(attempt)

    def _land(self, fact, attempt):
        attempt.landed_at, attempt.in_turn = self.scheduler.now, not attempt.ended
        self._landed.append((fact, attempt))
        self.scheduler.say(f"{'the undo of ' * attempt.undoing}{fact} lands")

    def _answer(self, landed):
        return receipt(landed) if landed.whole else PartlyApplied(receipt(landed))

    def read_version(self, effect):
        version = len(self._landed)
        self.scheduler.pause("after a prepare")
        return version

    # Checks.

    @loud
    def look(self, effect, undoing):
        scheduler, fact = self.scheduler, self.model.facts[effect.id]
        key = effect.undo_key if undoing else effect.key
        started = scheduler.clock()
        doubts = [(each, each.doubted_at) for each in fact.tries(undoing) if each.doubted_at]
        fact.looks += 1
        self.promises.reached(fact)
        scheduler.pause("before a check")
        if self.scheduler.strikes("check_fails"):
            raise scheduler.random.choice([TimeoutError("no reply"), NotApplied(retry=True)])

        if fact.spec.file:
            answer = self._file_hook("check_undo" if undoing else "check", effect)
        elif found := self._found(fact, key):
            answer = self._answer(found[0])
        else:
            answer = NotApplied("not found", final=scheduler.chance(0.1))
            if answer.final:
                self._close_key(fact, key)
        scheduler.say(f"a check of {fact} answers {answer!r}")
        fact.inconclusive = isinstance(answer, InDoubt)
        scheduler.pause("after a check")

        if isinstance(answer, NotApplied):
            for attempt, doubted_at in doubts:
                if not fact.spec.lag or started >= doubted_at + fact.spec.lag:
                    attempt.cleared_by = attempt.cleared_by or "check"
            if answer.final:
                self._clear(fact, undoing, key)
        if isinstance(answer, Exception):
            raise answer
        return answer

    # Files. The hooks are those of the bundled `write_file`, on a real folder.

    def _file_hook(self, name, effect):
        hook = self.machine.write_file._hooks[name]
        try:
            return hook.bind(lambda: _file_args(effect), lambda: effect)()
        except (NotApplied, PartlyApplied, InDoubt) as answer:
            return answer

    def _read(self, name):
        file = self.machine.folder / name
        return file.read_text() if file.exists() else None

    @loud
    def prepare(self, effect):
        saved = self._file_hook("prepare", effect)
        self.scheduler.pause("after a prepare")
        return saved

    def _change_file(self, fact, attempt, effect):
        before = self._read(fact.call.order)
        answer = self._file_hook("undo" if attempt.undoing else "call", effect)
        # A retry can find the text of an attempt that was written off, and write it over itself.
        over_itself = before == fact.call.ticket and not isinstance(answer, Exception)
        if (after := self._read(fact.call.order)) != before or over_itself:
            self._land(fact, attempt)
            if attempt.undoing:
                # The stated limit: a request that outlasts `lag` is not known to have landed, so
                # the next attempt saves its text as what was there.
                was_late = not all(each.in_turn for each in fact.landings(undoing=False))
                replaced = after if was_late and after == before else self._replaced.get(fact)
                self.promises.file_restored(fact, before, after, replaced)
            else:
                self._replaced[fact] = before
        return answer

    def meddle(self):
        """Someone else edits a file."""
        if self.scheduler.strikes("outside_edit"):
            name = self.scheduler.random.choice(FILES)
            (self.machine.folder / name).write_text(f"theirs, at {self.scheduler.now}")
