"""The destination of a schedule with forks, and the promises that it is held to.

A tool that reads first keeps a *shelf* for each target. It writes back what it read with its ticket
added, and its undo writes back what it read. So an undo out of turn wipes out someone's work, or
brings a loser's back.
"""

import itertools
from collections import Counter, defaultdict

from greenlet import getcurrent

from tests.simulation.hindsight import ATTEMPTS, Hindsight
from tests.simulation.lineage import Explore, Lineage, Settle
from tests.simulation.model import DOUBTS, MAY_STAND, UNDER_WAY, UNSENT
from tests.simulation.promises import GHOST, LEFT, LIE, ORDER, REPEAT, SPARES, STALL, STATE

WINNER = "the winner's work stands"


class Aftermath(Hindsight):
    def __init__(self, scheduler, specs, name_of):
        super().__init__(scheduler, specs)
        self.lineage = Lineage(name_of)
        self.works = self.lineage.works
        self._shelves, self._read = defaultdict(tuple), {}
        self._ticks, self._clock = {}, itertools.count(1)
        """When each effect last changed, and when each task last committed."""
        self._refused = set()
        """The task and the run of each call that made no effect."""
        self._order = []
        """The effects that have landed, in that order."""

    # What is true.

    def stands(self, work):
        return bool(self._landings(work.id, False)) and not self._landings(work.id, True)

    def _is_excused(self, *works):
        """One of their requests has landed beyond the stated limits."""
        landings = ((e, self._landings(e.id, undoing)) for e in works for undoing in (False, True))
        return any(self._is_beyond_the_limits(e.spec, one) for e, some in landings for one in some)

    def _on_target(self, work):
        return [each for each in self.works.values() if each.order == work.order]

    def _came_after(self, this, that):
        """For all that the ledger can know: any request of `that` may be the one that landed."""
        since = self._requests[that.id, False][0].logged_at
        return any(each.landed_at > since for each in self._landings(this.id, False))

    # At each commit.

    def committed(self, row):
        if row.kind != "closed":  # Forks are closed after their report is made.
            self._ticks[row.effect] = self._ticks[getcurrent()] = next(self._clock)
        if row.kind == "answered":
            self._refused.add((getcurrent(), row.run))
        if not row.effect:
            super().committed(row)
            if row.kind in ("adopted", "dropped"):
                self._check_choice(row.kind, self.lineage.child_in(row))
            return self.lineage.learn_of_run(row)
        self.lineage.learn_of_effect(row, self._specs)
        work, intent = self.works[row.effect], getcurrent().intent
        if self.lineage.is_adopting:
            self.scheduler.say(str(row))
            self.logged.add((row.effect, row.kind))
            work.displaced |= row.kind == "undo_requested" and not work.on_purpose
            return None
        work.on_purpose |= intent == ("undo", work.id) and row.kind in (
            "undo_requested",
            "discarded",
        )
        if row.kind in ATTEMPTS and row.attempt:
            self._check_attempt(work, row)
        return super().committed(row)

    def _check_choice(self, kind, fork):
        intent, require = getcurrent().intent, self._require
        require(not fork.is_over, STATE, fork.name, "is", kind, "though it was over.")
        if not isinstance(intent, Explore):
            require(intent == Settle(kind, fork.name), WINNER, fork.name, "is", kind, "unasked.")
            return
        rivals = [each for each in fork.parent.open_forks() if each.name in intent.scores]
        scored = [each for each in rivals if each.is_scored]
        best = max(scored, key=lambda each: intent.scores[each.name], default=None)
        has_winner = any(each.name in intent.scores for each in fork.parent.on_path("adopted"))
        is_right = (kind == "adopted") == (fork is best and not has_winner)
        require(is_right, WINNER, fork.name, "is", kind, "with the scores", intent.scores)

    def _check_attempt(self, work, row):
        require = self._require
        require(row.run == work.home.name, GHOST, work, "is attempted by", row.run)
        if row.kind == "undo_attempted":
            is_due = work.abandoned or work.on_purpose or work.displaced
            require(is_due, WINNER, work, "is undone, though it is wanted.")
        elif not self._requests[work.id, False]:
            require(not work.abandoned, LEFT, work, "is sent, though it was left behind.")
            if work.is_held:
                require(not work.home.parent, LEFT, work, "is sent before its fork has won.")
                require((work.id, "committed") in self.logged, ORDER, work, "is not committed.")

    # At the destination.

    def read_version(self, effect):
        shelf = list(self._shelves[effect.args["order"]])
        self.scheduler.pause("after a prepare")
        return {"shelf": shelf}

    def _check_is_due(self, effect, spec, undoing, logged):
        self._read[effect.id] = effect.saved
        if not undoing:
            super()._check_is_due(effect, spec, undoing, logged)

    def _arrive(self, spec, request):
        super()._arrive(spec, request)
        if request.landed_at is None:
            return
        work = self.works[request.effect]
        if spec.reads_first:
            added = () if request.undoing else (work.ticket,)
            self._shelves[work.order] = (*self._read[work.id]["shelf"], *added)
        if not request.undoing:
            self._order.append(work)
            twins = self.lineage.twins(work)
            once = sum(map(self.stands, twins)) == 1 or self._is_excused(*twins)
            self._require(once or len(twins) == 1, REPEAT, work, "stands beside a redo.")

    # As each method returns.

    def state_is(self, run):
        line, state = self.lineage.lines[run.name], run.state
        if not line.is_over and line.writer is getcurrent().process:
            found = state.messages, state.values
            self._require(found == line.state(), STATE, run.name, found, "is not", line.state())

    def _check_flags(self, line, report):
        """Whatever a run or its forks have left behind, and has not vanished, must be flagged."""
        flagged = {each.id for each in report.flagged}
        for work in self._left_by(line):
            is_told = work.id in flagged or self._is_excused(work)
            self._require(is_told or not self.stands(work), LEFT, work, "stands, unflagged.")

    def _left_by(self, line):
        def is_its(home):
            return home is line or bool(home.is_over and home.parent and is_its(home.parent))

        return [each for each in self.works.values() if each.abandoned and is_its(each.home)]

    def reported(self, run, report):
        """Returns whether the report can be judged: nobody has taken the run over or ended it."""
        line = self.lineage.lines[run.name]
        if line.is_over or line.writer is not getcurrent().process:
            return False
        self.state_is(run)
        self._check_flags(line, report)
        self._check_missing(line, report)
        return True

    def settled(self, run, fork, report):
        if self.reported(run, report):
            is_settled = fork in (*fork.parent.on_path("adopted"), *fork.parent.on_path("dropped"))
            self._require(is_settled or report.conflicts, LIE, fork.name, "is still open.")

    def _check_missing(self, line, report):
        """What the branch counts on must hold, or have been redone, or be reported."""
        own = [each for each in line.on_path("work") if each.home is line]
        ended = (each for each in line.on_path("subagent") if each.is_over)
        own += [work for each in ended for work in each.on_path("work") if work.home is each]
        for work in own:
            is_lost = (work.abandoned or work.displaced) and work.status in ("undone", "discarded")
            if is_lost and not work.on_purpose:
                self._check_is_made_good(work, own, report)
        for effect in report.missing:
            work = self.works[effect.id]
            self._require(work in own and not self.stands(work), STALL, work, "is not missing.")

    def explored(self, run, plan, result):
        if not self.reported(run, report := result.report):
            return
        line = self.lineage.lines[run.name]
        won = [each.name for each in line.on_path("adopted") if each.name in plan.scores]
        said = [result.winner.run] if result.winner else []
        self._require(said == won, LIE, "The winner is", won, "and not", said)
        left = [each.name for each in line.open_forks() if each.name in plan.scores]
        self._require(report.conflicts or not left, LEFT, left, "are still open.")
        for work in (self.works[each.id] for each in report.adopted):
            if work.displaced and work.undone_by is getcurrent() and not work.abandoned:
                was_tried = len(self.lineage.twins(work)) > 1
                was_refused = (getcurrent(), run.name) in self._refused
                self._require(was_tried or was_refused, WINNER, work, "is not put back.")

    def _check_is_made_good(self, work, own, report):
        twins = [each for each in own if each.ticket == work.ticket]
        is_reported = any(self.works[each.id] in twins for each in report.missing + report.flagged)
        holds = any(
            each.on_purpose or each.status in MAY_STAND | UNSENT
            for each in twins
            if each is not work
        )
        is_news = max(self._ticks[each.id] for each in twins) > self._ticks.get(getcurrent(), 0)
        self._require(holds or is_reported or is_news, WINNER, work, "is gone, and not reported.")

    # At the end, when every fork is over.

    def judge(self, effects):
        times = Counter(each.id for each in effects)
        for work in self.works.values():
            self._require(times[work.id] == 1, GHOST, work, "is audited", times[work.id], "times.")
        for effect in effects:
            work = self.works[effect.id]
            found, due = (effect.run, effect.abandoned), (work.home.name, work.abandoned)
            self._require(found == due, LEFT, work, "is shown as", found, "and not", due)
            self._check_claim(effect, work.spec)
            self._check_has_settled(work)
        for order in dict.fromkeys(each.order for each in self.works.values()):
            self._check_target([each for each in self.works.values() if each.order == order])

    def _check_has_settled(self, work):
        require, status = self._require, work.status
        require(status not in UNDER_WAY, STALL, work, "has nobody working on it.")
        require(status not in DOUBTS or not work.spec.lookup, STALL, work, "could be looked up.")
        require(not (work.abandoned and status in UNSENT), LEFT, work, "may yet be sent.")
        if work.abandoned and work.spec.undo and status == "applied":
            others = [each for each in self._on_target(work) if each is not work]
            held = any(self._holds_back(each, work) for each in others)
            require(held or self._is_excused(work, *others), LEFT, work, "could be undone.")

    def _holds_back(self, other, work):
        if other.status not in MAY_STAND:
            return False
        if other.status in DOUBTS:
            return True
        # A winner's write is no excuse: it comes off, and is redone.
        was_to_yield = other in work.lost_to and other.spec.undo and not other.has_yielded
        is_staying = not (other.abandoned or other.on_purpose or other.displaced)
        return self._came_after(other, work) and not (was_to_yield and is_staying)

    def _check_target(self, works):
        if self._is_excused(*works):
            return
        standing = [each for each in dict.fromkeys(self._order) if each in works]
        standing = [each for each in standing if self.stands(each)]
        once = Counter(each.spec for each in standing if each.spec.once and not each.abandoned)
        self._require(max(once.values(), default=1) == 1, REPEAT, "Once, of", *standing)
        shelved = tuple(each.ticket for each in standing if each.spec.reads_first)
        shelf = self._shelves[works[0].order]
        self._require(shelf == shelved, SPARES, "The shelf has", shelf, "and not", shelved)
