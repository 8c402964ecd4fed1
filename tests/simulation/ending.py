"""The end of a schedule: the faults stop, the ledger settles what it can, and all is judged."""

from contextlib import suppress

from greenlet import getcurrent

from ledger import EffectMovedOn, NotAllowed
from tests.simulation.model import DOUBTS, LANDED, MAY_STAND, UNDER_WAY, VOID
from tests.simulation.programs import intend
from tests.simulation.promises import (
    GHOST,
    LEFT,
    LIE,
    PLACE,
    REPEAT,
    STALL,
    doubts_in_its_run,
    held_back_by,
    in_line_before,
    kept_over,
    key_holds,
    written_over,
)
from tests.simulation.scheduler import EPOCH, LEASE_SECONDS
from tests.simulation.sharing import doubts_beside, may_have_overtaken
from tests.simulation.world import KEY_SECONDS, LAG_SECONDS

MAX_ROUNDS = 30


class Ending:
    def __init__(self, cast):
        self.cast, self.model, self.scheduler = cast, cast.model, cast.scheduler
        self.promises, self.require = cast.promises, cast.promises.require
        self._ledgers = {}

    def play(self, ledger):
        random, facts = self.scheduler.random, self.model.facts.values()
        self._ledgers = {
            site: self.cast.machine.open_ledger(self.cast.tools(site), self.cast.world)
            for site in self.cast.sites
            if site != getcurrent().process.site
        } | {getcurrent().process.site: ledger}
        self.scheduler.sleep(random.choice([LEASE_SECONDS, LEASE_SECONDS, KEY_SECONDS]))
        for run in self.model.runs.values():
            if run.on_hold:
                ledger.release(run.name, by="person")
        self._check_strays_are_listed(ledger)
        self._settle(by_worker=random.random() < 0.5)
        for fact in facts:
            self._check_nothing_stalls(fact)
        self._check_audit(ledger)
        if "a" in self.model.runs:
            with ledger.run("a") as run:
                self.promises.told("a", run.context(), self.model.tick)
                self.promises.state_is("a", run.state.messages)
        if random.random() < 0.1:
            self._check_a_person_can_finish(ledger)
        for fact in facts:
            self._check_world(fact, undoing=False)
            self._check_world(fact, undoing=True)
        if random.random() < 0.1:
            self.require(not (problems := ledger.verify().problems), LIE, problems)

    def _check_strays_are_listed(self, ledger):
        """A worker that meets another destination's delivery says so, and names both."""
        here = getcurrent().process.site
        strays = [
            fact
            for fact in self.model.facts.values()
            if fact.call.site != here and fact.status == "queued" and not in_line_before(fact)
        ]
        if strays:
            ledger.work(once=True)
            listed = {each.id: each.error or "" for each in ledger.effects(unresolved=True)}
            for fact in strays:
                named = all(site in listed.get(fact.id, "") for site in self.cast.sites)
                is_let_down = fact.status == "failed" and fact.id in listed
                is_explained = named or is_let_down or in_line_before(fact)
                self.require(is_explained, PLACE, fact, "is passed over.")

    def _settle(self, by_worker):
        """Recover, with no person, until a pass that comes after every lag changes nothing."""
        for _ in range(MAX_ROUNDS):
            if not any(map(_is_open, self.model.facts.values())):
                return
            # If the clock was set back, every wait ends that much later.
            wait = self.model.latest + LAG_SECONDS - self.scheduler.clock()
            self.scheduler.sleep(max(wait, 0) + 3)
            before = self._statuses()
            for site, ledger in self._ledgers.items():
                getcurrent().process.site = site
                if by_worker:
                    ledger.work(once=True)
                else:
                    for name in list(self.model.runs):
                        ledger.run(name).close()
            if before == self._statuses():
                return
        self.require(False, STALL, "Recovery never comes to rest.")

    def _statuses(self):
        return [fact.status for fact in self.model.facts.values()]

    def _check_nothing_stalls(self, fact):
        require, status, spec = self.require, fact.status, fact.spec
        require(status not in UNDER_WAY, STALL, fact, "has nobody working on it.")
        waits = in_line_before(fact) or doubts_in_its_run(fact) or doubts_beside(self.model, fact)
        require(status != "queued" or waits, STALL, fact, "is first in line.")
        if fact.acknowledged or not fact.attempts:
            return
        held = fact.unwanted and (held_back_by(fact, self.model.kin(fact.run)) or kept_over(fact))
        if fact.unwanted and status != "in_doubt":
            held = held or written_over(fact) or may_have_overtaken(self.model, fact)
        if status in DOUBTS:
            require(not spec.lookup or fact.inconclusive, STALL, fact, "could be looked up.")
            safe = key_holds(fact, status == "undo_in_doubt", self.scheduler.clock())
            useful = spec.undo or not fact.unwanted
            require(held or not (safe and useful), STALL, fact, "could be resent under its key.")
        if status in LANDED and fact.unwanted and spec.undo:
            require(held, LEFT, fact, "could be undone.")

    def _check_audit(self, ledger):
        audit = {effect.id: effect for effect in ledger.effects()}
        for fact in self.model.facts.values():
            if not (effect := audit.get(fact.id)):
                self.require(False, GHOST, fact, "is not in the audit.")
                continue
            self.require(effect.status == fact.status, LIE, fact, "is shown as", effect.status)
            self.require(effect.abandoned == fact.abandoned, LEFT, fact, "is on the wrong branch.")
            self.require(effect.flagged or not fact.left_standing, LEFT, fact, "is not flagged.")
            if fact.abandoned:
                self.require(fact.status in VOID | MAY_STAND, LEFT, fact, "may yet be sent.")
            if fact.status in LANDED:
                self.promises.check_result(fact, effect.result)
            self._check_late_reports(fact, effect)

    def _check_late_reports(self, fact, effect):
        """However late an attempt reports, that is logged, and a duplicate is flagged."""
        for each in fact.attempts:
            owed = each.returned and not each.task.process.lost_the_store
            self.require(each.succeeded or not owed, LIE, fact, "had a success that went unlogged.")
        flagged = effect.flagged or any(each.kind == "acknowledged" for each in effect.history)
        if fact.replaced_by and fact.status in MAY_STAND:
            self.require(flagged, LEFT, fact, "landed beside its replacement, unflagged.")
        expiry_unknown = fact.spec.keys == KEY_SECONDS and self.scheduler.clock_was_set
        for undoing in (False, True):
            twice = sum(each.succeeded for each in fact.landings(undoing)) > 1
            self.require(
                not twice or flagged or expiry_unknown, LEFT, fact, "landed twice, unflagged."
            )

    def _check_a_person_can_finish(self, ledger):
        """Whatever is left is listed for a person, and the documented decisions clear the list."""
        for _ in range(MAX_ROUNDS):
            listed = ledger.effects(unresolved=True)
            for fact in self.model.facts.values():
                needed = fact.status in DOUBTS or fact.to_undo or fact.is_undelivered
                if needed and not fact.acknowledged:
                    self.require(fact.id in {e.id for e in listed}, LEFT, fact, "is not listed.")
            if not listed:
                return
            for effect in listed:
                with suppress(NotAllowed, EffectMovedOn):  # It waits for another, or fails with it.
                    self._decide(ledger, effect)
            self._settle(by_worker=True)
        self.require(False, STALL, "No decision clears", *(effect.id for effect in listed))

    def _decide(self, ledger, effect):
        intend(None)
        fact = self.model.facts[effect.id]
        if effect.status == "awaiting_approval":
            ledger.approve(effect, by="person")
        elif effect.status in DOUBTS and (verdict := self.cast.look_into(fact, effect)):
            ledger.resolve(effect, by="person", **verdict)
        else:
            ledger.acknowledge(effect, by="person")

    def _check_world(self, fact, undoing):
        """The promises as a user would put them, with no talk of evidence: what really happened?"""
        landings = fact.landings(undoing)
        if not landings or any(self._is_beyond_the_limits(fact, each) for each in landings):
            return
        what = f"The undo of {fact}" if undoing else fact
        self.require(len(landings) == 1, REPEAT, what, "landed twice.")
        denials = ["undo_failed", *LANDED] if undoing else ["failed", "discarded", "queued"]
        self.require(fact.status not in denials, LIE, what, "landed.")

    def _is_beyond_the_limits(self, fact, landing):
        """The limits in docs/guarantees.md. With keys that last for ever, none excuses a repeat."""
        spec = fact.spec
        if spec.keys is True and len(fact.landings(landing.undoing)) > 1:
            return False
        if landing.overruled:
            return True
        if not (spec.lookup or spec.keys):
            return False
        # A look-up allows `lag` from the doubt, and an expiring key from the decision to resend.
        since = landing.row.at if landing.repeats else landing.given_up_at
        overdue = since is not None and landing.landed_at > since - EPOCH + spec.lag
        return overdue or self.scheduler.clock_was_set


def _is_open(fact):
    return fact.to_undo or fact.status in DOUBTS | UNDER_WAY | {"queued"}
