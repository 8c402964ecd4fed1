"""The destination of a schedule with restores, which remembers what the store is made to forget.

The model follows a log that only grows, so it is of no use here. This judges by what landed.
"""

from collections import defaultdict
from dataclasses import dataclass

from greenlet import getcurrent

from ledger import NotApplied
from tests.simulation.machine import Interrupt
from tests.simulation.model import DOUBTS, UNDER_WAY, UNSENT
from tests.simulation.promises import GHOST, LEFT, LIE, ORDER, REPEAT, STALL
from tests.simulation.scheduler import EPOCH
from tests.simulation.world import KEY_SECONDS, loud

ATTEMPTS = ("called", "attempted", "undo_attempted")
HOLDING = {"awaiting_approval", "in_doubt", "failed"}


@dataclass(eq=False)
class Request:
    effect: str
    undoing: bool
    logged_at: float
    decided_at: float
    """By the ledger's clock. A freeze may come between this and its commit."""
    key: str | None = None
    landed_at: float | None = None
    cut_off_at: float | None = None
    """When it was first doubted, or the store was restored under it."""
    overruled: bool = False
    """A person found no sign of it, and then it landed."""
    by_its_call: bool = False
    """Its effect was sent by its call, and has waited in no outbox."""
    forgotten: bool = False
    """A backup had no word that it was to come."""


class Hindsight:
    def __init__(self, scheduler, specs):
        self.scheduler, self._specs = scheduler, {spec.name: spec for spec in specs}
        self.claims = []
        self.landed = []
        """The deliveries and undos that have landed, which are what a restore could repeat."""
        self.logged = set()
        """The (effect, kind) of each event that the store has now."""
        self._requests, self._latest, self._statuses = defaultdict(list), {}, {}
        self.restores = 0

    def _require(self, condition, promise, *words):
        if not condition:
            self.scheduler.fail(promise, " ".join(map(str, words)))

    # The store.

    def committed(self, row):
        self.scheduler.say(str(row))
        self._require(row.kind != "restored" or self.restores, STALL, "There was no restore.")
        if not row.effect:
            return
        self.claims.append(row.status)
        self.logged.add((row.effect, row.kind))
        self._statuses[row.effect] = row.status
        if row.kind == "kept":
            self.logged -= {(row.effect, "abandoned"), (row.effect, "undo_requested")}
        if row.kind in ATTEMPTS and row.attempt:
            undoing = row.kind == "undo_attempted"
            request = Request(row.effect, undoing, self.scheduler.now, row.at - EPOCH)
            earlier = self._requests[row.effect, undoing]
            request.by_its_call = earlier[0].by_its_call if earlier else row.kind == "called"
            earlier.append(request)
            self._latest[getcurrent()] = request, set(self.logged)
        elif row.kind == "doubted":
            self._cut_off(self._requests[row.effect, row.status.startswith("undo")])

    def backed_up(self):
        return set(self.logged), dict(self._statuses), self.scheduler.now

    def restored(self, logged, statuses, taken_at):
        self.logged, self._statuses = set(logged), dict(statuses)
        self.restores += 1
        for (effect, undoing), requests in self._requests.items():
            self._cut_off(requests)
            for each in requests:
                unasked = undoing and not self._is_unwanted(effect, logged)
                unlogged = each.by_its_call and statuses.get(effect) == "failed"
                each.forgotten |= unasked or (unlogged and each.logged_at >= taken_at)

    def _cut_off(self, requests):
        for each in requests:
            each.cut_off_at = each.cut_off_at or self.scheduler.now

    def _is_unwanted(self, effect, logged):
        return bool({(effect, "abandoned"), (effect, "undo_requested")} & logged)

    # The hooks.

    @loud
    def send(self, effect, undoing):
        scheduler, spec = self.scheduler, self._specs[effect.tool]
        request, logged = self._latest.pop(getcurrent(), (None, None))
        if request is None or (request.effect, request.undoing) != (effect.id, undoing):
            self._require(False, GHOST, effect.id, "was entered with no attempt in the log.")
            raise NotApplied("The schedule is over.")
        request.key = effect.undo_key if undoing else effect.key
        self._check_is_due(effect, spec, undoing, logged)

        scheduler.pause("before a request")
        if scheduler.strikes("request_lost"):
            raise TimeoutError("no reply")
        if spec.lag and scheduler.strikes("request_late"):
            delay = scheduler.random.uniform(0.1, spec.lag - 0.1)
            scheduler.spawn(lambda: self._arrive(spec, request), after=delay)
            raise TimeoutError("no reply")
        if scheduler.strikes("refusal"):
            raise NotApplied("busy", retry=undoing or scheduler.random.random() < 0.6)
        self._arrive(spec, request)
        scheduler.pause("after a request")
        if scheduler.strikes("reply_lost"):
            raise TimeoutError("no reply")
        if scheduler.strikes("interrupt"):
            raise Interrupt

    def _check_is_due(self, effect, spec, undoing, logged):
        require, id = self._require, effect.id
        if undoing:
            require(self._is_unwanted(id, logged), LEFT, id, "is undone, though it is wanted.")
            require(effect.saved or not spec.reads_first, LIE, id, "is undone from nothing saved.")
        else:
            require((id, "committed") in logged or not spec.outbox, ORDER, id, "is not committed.")
            require((id, "approved") in logged or not spec.approval, ORDER, id, "is not approved.")

    def _arrive(self, spec, request):
        now, earlier = self.scheduler.now, self._landings(request.effect, request.undoing)
        for each in earlier:
            if each.key == request.key and (spec.keys is True or now < each.landed_at + spec.keys):
                return
        request.landed_at = now
        if request.undoing or spec.outbox or spec.approval:
            self.landed.append(request)
        what = f"{'the undo of ' * request.undoing}{request.effect}"
        self.scheduler.say(f"{what} lands")
        if earlier:
            excused = any(self._is_beyond_the_limits(spec, each) for each in (*earlier, request))
            self._require(excused and spec.keys is not True, REPEAT, what, "landed twice.")

    def _landings(self, effect, undoing):
        return [each for each in self._requests[effect, undoing] if each.landed_at is not None]

    def _is_beyond_the_limits(self, spec, landing):
        if landing.overruled or landing.forgotten:
            return True
        starts = [landing.cut_off_at] if spec.lookup and landing.cut_off_at else []
        starts += (
            [landing.decided_at] if spec.keys == KEY_SECONDS and self._is_resend(landing) else []
        )
        by_the_clock = spec.lookup or spec.keys == KEY_SECONDS
        overdue = any(landing.landed_at > start + spec.lag for start in starts)
        return overdue or (by_the_clock and self.scheduler.clock_was_set)

    def _is_resend(self, request):
        return len(self._requests[request.effect, request.undoing]) > 1

    @loud
    def look(self, effect, undoing):
        self.scheduler.pause("before a check")
        if self.scheduler.strikes("check_fails"):
            raise TimeoutError("no reply")
        found = self._landings(effect.id, undoing)
        self.scheduler.say(f"a check of {effect.id} finds {len(found)}")
        self.scheduler.pause("after a check")
        if not found:
            raise NotApplied("not found")

    def read_version(self, effect):
        self.scheduler.pause("after a prepare")
        return "what was there"

    def look_into(self, effect):
        """A person's honest verdict: whether it has landed."""
        undoing = effect.status == "undo_in_doubt"
        if not (found := bool(self._landings(effect.id, undoing))):
            for each in self._requests[effect.id, undoing]:
                each.overruled = True
        return found

    # At the end.

    def judge(self, effects):
        for effect in effects:
            spec = self._specs[effect.tool]
            self._check_claim(effect, spec)
            ahead = [e for e in effects if e.run == effect.run and e.offset < effect.offset]
            self._check_nothing_stalls(effect, spec, ahead)

    def _check_claim(self, effect, spec):
        status, require = effect.status, self._require
        sent, undone = (self._landings(effect.id, undoing) for undoing in (False, True))
        if status == "applied" or status.startswith("undo"):
            require(sent, LIE, effect.id, "is", status, "but never landed.")
        require(undone or status != "undone", LIE, effect.id, "was never undone.")
        denied = sent if status in {*UNSENT, "failed", "discarded"} else []
        denied = undone if status in ("applied", "undo_failed") else denied
        excused = any(self._is_beyond_the_limits(spec, each) for each in denied)
        require(excused or not denied, LIE, effect.id, "is", status, "against what landed.")

    def _check_nothing_stalls(self, effect, spec, ahead):
        status, require, id = effect.status, self._require, effect.id
        require(status not in UNDER_WAY, STALL, id, "has nobody working on it.")
        if status == "queued":
            holding = (each.status in HOLDING and not each.abandoned for each in ahead)
            require(any(holding), STALL, id, "is first in line.")
        if spec.reads_first and (id, "restored") in self.logged:
            return  # What its check and undo work from went with the restore.
        require(status not in DOUBTS or not spec.lookup, STALL, id, "could be looked up.")
        by_person = any(each.actor == "person" for each in effect.history)
        stands = status == "applied" or (status == "undo_failed" and not by_person)
        if stands and spec.undo:
            require(not self._is_unwanted(id, self.logged), LEFT, id, "could be undone.")
