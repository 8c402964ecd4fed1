"""The promises, checked as things happen: at each commit, each entry to a tool, and each return.

A claim is judged by the evidence that the ledger could have had, so one that turns out true by luck
fails too. `ending` judges what can only be judged once everything has come to rest.
"""

from greenlet import getcurrent

from tests.simulation.model import DOUBTS, LANDED, MAY_STAND, UNSENT, VOID, Backtrack
from tests.simulation.world import receipt

GHOST = "no ghost"
LIE = "no lie"
REPEAT = "no blind repeat"
LEFT = "nothing left behind"
SPARES = "undo spares other people's work"
STALL = "no needless stall"
# What the documentation promises beside those six.
STATE = "state follows the branch"
ORDER = "each waits its turn"
WRITER = "one writer"
PLACE = "the right destination"

WRITERS_EVENTS = {"appended", "checkpointed", "called", "backtracked", "notified", "committed"}


def held_back_by(fact, runs):
    """The unsettled effects of these runs that came later on its target."""
    return [
        other
        for run in runs
        for other in run.facts
        if other.to_undo
        and other.overlaps(fact)
        and (other.spec.undo or other.status not in LANDED)
        and other.sent_tick > fact.sent_tick
    ]


def kept_over(fact):
    """The kept effects that came later on its target, and that undoing it would damage."""
    return [
        other
        for other in fact.run.facts
        if other.kept
        and other.overlaps(fact)
        and other.status not in VOID
        and (other.sent if other.attempts else other.offset) > fact.sent
        and not fact.undo_requested
    ]


def written_over(fact):
    """The wanted effects that came later on its target, if its undo puts back what it read."""
    puts_back = fact.spec.prepares and not fact.undo_requested
    return [
        other
        for other in fact.run.facts
        if puts_back
        and not other.unwanted
        and other.status in MAY_STAND
        and other.overlaps(fact)
        and other.sent > fact.sent
    ]


def doubts_in_its_run(fact):
    """Those that a delivery must not pass, since one of the two writes from what it read."""
    return [
        other
        for other in fact.run.facts
        if other.status in DOUBTS
        and other.overlaps(fact)
        and (fact.spec.prepares or other.spec.prepares)
        and not (other.acknowledged or fact.call.again)
    ]


def in_line_before(fact):
    return [each for each in fact.run.facts if each.offset < fact.offset and each.is_open]


def key_holds(fact, undoing, clock):
    """Whether a resend now would arrive while the destination remembers the key."""
    tries, spec = fact.tries(undoing), fact.spec
    if spec.keys is True or not spec.keys:
        return spec.keys
    first = min(each.row.at for each in tries if each.key == tries[-1].key)
    return clock + spec.lag <= first + spec.keys


class Promises:
    def __init__(self, scheduler, model):
        self.scheduler, self.model = scheduler, model
        self._owners, self._messages = {}, set()

    def require(self, condition, promise, *words):
        if not condition:
            self.scheduler.fail(promise, " ".join(map(str, words)))

    # At each commit.

    def committed(self, row):
        self.scheduler.say(str(row))
        self.model.learn(row)
        run, task = self.model.runs[row.run], getcurrent()
        restart = row.kind == "backtracked" and not isinstance(task.intent, Backtrack)
        if row.kind in WRITERS_EVENTS and not restart:
            self.require(run.writer_process is task.process, WRITER, "A fenced writer wrote.")
        self.require(row.kind != "restored", STALL, "A restore was seen where there was none.")
        self.require(not self.model.barrier_crossed, STATE, "A backtrack crossed a barrier.")
        if row.kind == "appended":
            self.require(row.content not in self._messages, STATE, row.content, "is logged twice.")
            self._messages.add(row.content)
        if not row.effect:
            return
        fact = self.model.facts[row.effect]
        if row.kind == "called" and not fact.call.again:
            self._check_guard(fact)
        if fact.attempts and fact.attempts[-1].row is row:
            self._check_attempt(fact, fact.attempts[-1])
        self.check_claim(fact, row.status)

    def check_claim(self, fact, status):
        undoing = status.startswith(("undo", "partly"))
        if status in LANDED or undoing:
            self.require(fact.landings(undoing=False), LIE, fact, "never reached the world.")
        if status in ("applied", "undone"):
            whole = any(each.whole for each in fact.landings(undoing))
            self.require(whole, LIE, fact, "did not wholly happen.")
        if status in UNSENT or status in ("failed", "discarded", "undo_failed"):
            for each in fact.tries(undoing):
                proven = each.cleared_by and not each.confirmed
                self.require(proven, LIE, fact, f"has no evidence against #{each.row.attempt}.")

    def _check_guard(self, fact):
        for other in self.model.facts.values():
            if other is fact or other.status in VOID:
                continue
            same_job = other.call.job == fact.call.job
            if same_job and (fact.spec.once == "ledger" or other.run is fact.run):
                self.require(not fact.spec.once, REPEAT, fact, "repeats a `once`:", other)
            if other.run in fact.run.family() and other.overlaps(fact) and other.left_standing:
                repeats = same_job and other.call.ticket == fact.call.ticket
                self.require(not repeats, REPEAT, fact, "repeats the flagged", other)
            if other.run is fact.run and other.overlaps(fact):
                self.require(other.status not in DOUBTS, REPEAT, fact, "follows the doubt", other)
                known = other.maybe_known or other.writer == fact.run.writer
                counts = other.status in LANDED | UNSENT
                self.require(known or not counts, REPEAT, fact, "follows the unheard", other)

    def _check_attempt(self, fact, attempt):
        require, run = self.require, fact.run
        earlier = fact.tries(attempt.undoing)[:-1]
        require(not any(each.confirmed for each in earlier), REPEAT, fact, "had succeeded.")
        if attempt.repeats:
            safe = key_holds(fact, attempt.undoing, attempt.row.at)
            require(safe, REPEAT, fact, "is sent again in doubt, with no key that holds.")
            same_key = all(each.key == attempt.key for each in attempt.repeats)
            require(same_key, REPEAT, fact, "is sent again in doubt, under a new key.")
        require(not run.on_hold, ORDER, fact, "is sent while its run is on hold.")
        for other in run.facts:
            busy = other.overlaps(fact) and other.attempts and not other.attempts[-1].ended
            require(not busy, ORDER, fact, "is sent beside", other)

        if attempt.undoing:
            require(fact.unwanted, LEFT, fact, "is undone, though it is wanted.")
            for other in held_back_by(fact, [run]) + kept_over(fact) + written_over(fact):
                require(False, ORDER, fact, "is undone from under", other)
            return
        if fact.unwanted:
            resend = fact.spec.undo and any(each.doubted_at for each in earlier)
            require(resend, LEFT, fact, "is sent, though it is abandoned.")
        require(fact.committed or not fact.spec.outbox, ORDER, fact, "was never committed.")
        if not any(each.doubted_at for each in earlier):
            require(fact.approved or not fact.spec.approval, ORDER, fact, "was never approved.")
            for other in doubts_in_its_run(fact) if fact.spec.outbox or fact.spec.approval else ():
                require(False, ORDER, fact, "is delivered beside the doubt", other)
            for other in fact.counts_on:
                is_passed = other.status == "staged" and not fact.spec.outbox
                require(is_passed or not other.is_open, ORDER, fact, "is delivered before", other)
                require(not other.fell_short, ORDER, fact, "is delivered in spite of", other)

    # At each entry to a tool or an undo.

    def entered(self, effect, undoing, key):
        """Returns the logged attempt that this entry belongs to."""
        fact = self.model.facts.get(effect.id)
        mine = [each for each in fact.tries(undoing) if each.task is getcurrent()] if fact else []
        if not mine or mine[-1].entered or key != mine[-1].key:
            self.require(False, GHOST, effect.id, "was entered with no attempt in the log.")
            return None
        attempt = mine[-1]
        attempt.entered = True
        self.reached(fact)
        owner = self._owners.setdefault(key, (fact, undoing))
        self.require(owner == (fact, undoing), REPEAT, fact, "has the key of", owner[0])
        if undoing:
            self.check_result(fact, effect.result)
        return attempt

    def reached(self, fact):
        site = getcurrent().process.site
        self.require(site == fact.call.site, PLACE, fact, "of", fact.call.site, "reached", site)

    def check_result(self, fact, result):
        receipts = [receipt(each) for each in fact.landings(undoing=False)]
        self.require(fact.spec.file or result in receipts, LIE, fact, "has the result", result)

    def file_restored(self, fact, before, after, replaced):
        self.require(before == fact.call.ticket, SPARES, "The undo of", fact, "overwrote", before)
        self.require(after == replaced, SPARES, "The undo of", fact, f"lost {replaced!r}.")

    # At each return to a program. `since` is the model's tick when the program asked.

    def called(self, call, outcome, since):
        if outcome.effect is None or outcome.status == "refused":
            return
        fact = self.model.facts[outcome.effect.id]
        self.require(fact.call[:3] == call[:3], LIE, call, "was answered with", fact)
        if outcome.status in LANDED:
            self.check_result(fact, outcome.result)
        made_now = fact.changes[0][0] > since
        if made_now and not fact.disturbed_since(since):
            self.require(outcome.status == fact.status, LIE, fact, "returned", outcome.status)
            unchecked = fact.status == "in_doubt" and fact.spec.lookup and not fact.looks
            self.require(not unchecked, STALL, fact, "was returned without a check.")

    def backtracked(self, name, report, since):
        flagged = {effect.id for effect in report.flagged}
        for fact in self._left_standing(name, since):
            self.require(fact.id in flagged, LEFT, fact, "is missing from the report.")
        for effect in report.undone:
            self.check_claim(self.model.facts[effect.id], "undone")
        for run in self.model.runs[name].family():
            for fact in run.facts:
                unsent = fact.abandoned and fact.status in UNSENT
                self.require(not unsent, LEFT, fact, "is abandoned, but may yet be sent.")

    def previewed(self, since):
        mine = (fact.changes[-1] for fact in self.model.facts.values())
        wrote = any(when > since and who is getcurrent() for when, who in mine)
        self.require(not wrote, STATE, "A dry run changed an effect.")

    def told(self, name, context, since):
        lines = [
            line
            for message in context
            if isinstance(message, dict)
            for line in message["content"].splitlines()
        ]
        for fact in self._left_standing(name, since):
            said = any(f'"{fact.call.ticket}"' in x and f": {fact.status}." in x for x in lines)
            self.require(said, LEFT, "The model is not told of", fact)

    def _left_standing(self, name, since):
        return [
            fact
            for run in self.model.runs[name].family()
            for fact in run.facts
            if fact.left_standing and not fact.disturbed_since(since)
        ]

    def state_is(self, name, messages):
        run = self.model.runs[name]
        if run.writer_process is getcurrent().process:
            expected = run.on_path("message")
            self.require(messages == expected, STATE, name, "has", messages, "not", expected)
