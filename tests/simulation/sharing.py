"""The promises between runs that share a target: at one destination, or within one family."""

from greenlet import getcurrent

from tests.simulation.model import DOUBTS, LANDED, MAY_STAND
from tests.simulation.promises import ORDER, PLACE, REPEAT, SPARES, STALL, Promises, held_back_by

IN_THE_WAY = MAY_STAND - {"partly_undone"}
"""As within a run, an undo that did all that it could holds no earlier one back."""


def doubts_beside(model, fact):
    """The other runs' doubts that it must not follow."""
    if fact.call.again:
        return []
    return [
        each for each in model.neighbours(fact) if each.status in DOUBTS and not each.acknowledged
    ]


def may_have_overtaken(model, fact):
    """The other runs' effects that, for all that the log says, stand over it."""
    first = min((each.tick for each in fact.tries(undoing=False) if not each.denied), default=0)
    return [
        other
        for other in _strangers(model, fact, model.dropped_with(fact.run))
        if other.status in IN_THE_WAY
        and any(each.tick > first and not each.denied for each in other.tries(undoing=False))
    ]


def _strangers(model, fact, kin):
    """Its neighbours, less those that are abandoned along with it and so undone in one order."""
    return [each for each in model.neighbours(fact) if not (each.abandoned and each.run in kin)]


def _possible(fact):
    """The ticks of the attempts that nobody has evidence against."""
    return [e.tick for e in fact.tries(undoing=False) if e.confirmed or not e.cleared_by]


def _landed_in_turn(fact):
    return [each.tick for each in fact.landings(undoing=False) if each.in_turn and each.whole]


def _is_news(other, attempt):
    """It changed between the decision and its commit, in a way that taking turns cannot stop."""
    decided = getcurrent().decided
    took_a_turn = attempt and any(each.tick > decided for each in other.attempts)
    return other.disturbed_since(decided) and not took_a_turn


def _was_given_up_on(attempt):
    process = attempt.task.process
    return process.dead or process.missed_at >= attempt.logged_at


class SharedPromises(Promises):
    # At each commit.

    def __init__(self, scheduler, model):
        super().__init__(scheduler, model)
        self._last_kinds = {}

    def committed(self, row):
        super().committed(row)
        if not (fact := self.model.facts.get(row.effect)):
            return
        self._last_kinds[fact] = row.kind
        attempt = fact.attempts[-1] if fact.attempts and fact.attempts[-1].row is row else None
        if row.kind == "called":
            self._check_twin(fact)
        if row.kind == "called" or (attempt and not (attempt.undoing or attempt.resend)):
            self._check_doubts(fact, attempt)
        if attempt:
            for other in self.model.neighbours(fact):
                busy = other.attempts and not other.attempts[-1].ended
                self.require(not busy, ORDER, fact, "is sent beside another run's", other)
        if attempt and attempt.undoing:
            self._check_undo(fact, attempt)

    def _check_doubts(self, fact, attempt):
        intent = getcurrent().intent
        if getattr(intent, "again", False) and intent.equals(fact.call):
            return
        for other in doubts_beside(self.model, fact):
            self.require(_is_news(other, attempt), REPEAT, fact, "follows the doubt", other)

    def _check_twin(self, fact):
        """A call that settles another run's equal one as having happened is not made.

        One that only ends a dead attempt, after another has reported success, settles nothing.
        """
        for other in self.model.neighbours(fact):
            when, who = other.changes[-1]
            found = other.status in LANDED and who is getcurrent() and when > fact.call.since
            found = found and self._last_kinds[other] != "doubted"
            self.require(
                not (found and other.call.equals(fact.call)), REPEAT, fact, "repeats", other
            )

    def _check_undo(self, fact, attempt):
        kin = self.model.kin(fact.run)
        for other in _strangers(self.model, fact, kin):
            later = max(_possible(other), default=0) > min(_possible(fact))
            if later and other.status in IN_THE_WAY:
                self.require(_is_news(other, attempt), SPARES, fact, "is undone from under", other)
            # The same with no talk of evidence: what the destination holds.
            if (mine := _landed_in_turn(fact)) and not other.landings(undoing=True):
                over = max(_landed_in_turn(other), default=0) > max(mine)
                self.require(not over, SPARES, "The undo of", fact, "overwrites", other)
        for other in held_back_by(fact, kin):
            self.require(_is_news(other, attempt), ORDER, fact, "is undone from under", other)

    # At the destination.

    def entered(self, effect, undoing, key):
        attempt = super().entered(effect, undoing, key)
        if attempt and not _was_given_up_on(attempt):
            fact = self.model.facts[effect.id]
            for other in filter(fact.shares_with, self.model.facts.values()):
                inside = (each for each in other.attempts if each.entered and not each.left)
                alone = all(map(_was_given_up_on, inside))
                self.require(alone, ORDER, fact, "is entered while", other, "is running.")
        return attempt

    def wrote_back(self, fact, attempt, landings):
        """`landings` are all since the read that this write was made from."""
        if attempt.in_turn and not attempt.resend:
            for other, landing in landings:
                lost = landing.in_turn and other.shares_with(fact)
                self.require(not lost, ORDER, fact, "loses the update of", other)

    # At each return to a program.

    def mismatched(self, call):
        named = (e.call for e in self.model.runs[call.run].facts if e.call.call_id == call.call_id)
        elsewhere = call.call_id and any(each.site != call.site for each in named)
        self.require(elsewhere, STALL, call, "is taken for a replay at another destination.")

    def called(self, call, outcome, since):
        super().called(call, outcome, since)
        if outcome.status != "refused" and outcome.effect:
            fact = self.model.facts[outcome.effect.id]
            named = all(repr(site) in (outcome.error or "") for site in (fact.call.site, call.site))
            is_plain = named and outcome.status not in LANDED  # It claims nothing, and says why.
            self.require(
                fact.call.site == call.site or is_plain, PLACE, call, "was answered with", fact
            )
        if outcome.status == "refused" and outcome.effect and not call.call_id:
            other = self.model.facts[outcome.effect.id]
            self.require(other.call.site == call.site, STALL, call, "is refused for", other)
