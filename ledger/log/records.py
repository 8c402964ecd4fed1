"""All that the log says of one effect, and what follows from it."""

from bisect import bisect_left
from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple, Self

from ledger.log import lifecycle
from ledger.log.changes import UndoChange, unsettling
from ledger.log.codec import digest_of
from ledger.log.contents import Attempted, Called, Duplicated, Stored
from ledger.log.events import MICROS, Entry
from ledger.log.lifecycle import Evidence, Status

Standing = tuple[str, bool]
"""An effect's status and whether it is flagged: what the model is kept informed of."""


class Change(NamedTuple):
    """One line of an effect's history."""

    offset: int
    kind: str
    status: Status
    at: datetime
    actor: str
    attempt: int | None
    detail: str | None


class Attempt(NamedTuple):
    number: int
    offset: int
    at: int
    undoing: bool
    terms: Attempted
    evidence: Evidence = Evidence.AWAITED
    doubted_at: int | None = None
    live: bool = True
    """Its code may still be running, even if its call has been given up on."""
    closed: bool = False
    """The destination has said that nothing under its key happened, or ever will."""
    accepted: bool = False
    presumed: bool = False
    """It stands for whatever was attempted between a backup and its restore."""
    backed_up: bool = False
    """A restored backup had it open, so others may have followed that the log has lost."""

    @property
    def turn(self) -> int:
        return self.terms.turn or self.at


@dataclass(eq=False, slots=True)
class Record:
    """The fold of one effect's events. Once folded it is never changed, only replaced."""

    id: str
    offset: int
    call: Called
    status: Status = Status.QUEUED
    history: tuple[Change, ...] = field(default=(), repr=False)
    attempts: tuple[Attempt, ...] = ()
    telling: tuple[Attempt, ...] = field(default=(), repr=False)
    """The attempts, without those that repeat others. Decisions search these: see `thinning`."""
    targets: tuple[str, ...] = ()
    key: str = ""
    undo_key: str = ""
    result: Stored | None = None
    saved: Stored | None = None
    error: str | None = None
    undo_changes: tuple[UndoChange, ...] = ()
    kept_files: tuple[str, ...] = ()

    delivery: bool = False
    """It is sent from the outbox, rather than by its call."""
    committed: bool = False
    in_line: bool = False
    """It was committed in format 1, so it waits only for earlier deliveries."""
    approved: bool = False
    rejected: bool = False
    withdrawn: bool = False
    """It was discarded while it awaited approval, which is as good as a rejection."""
    blocked: bool = False
    """It failed unsent, because a write that it waited for fell short."""
    blocked_by: str = ""
    tell: str | None = None
    expired: bool = False
    was_doubted: bool = False
    transient: bool = False
    """The last try did nothing, and another may do better."""
    not_before: int = 0
    """The destination asked to be left alone until then."""
    key_spent: bool = False
    """A final refusal used up the key, so the next attempt needs a new one."""
    stalled: bool = False
    in_the_way: int | None = None
    """The other run that `error` speaks of."""
    unreadable: Entry | None = None
    erased: bool = False
    """Something that its hooks work from was erased."""
    call_erased: bool = False
    """Its call was erased, and `call` has no arguments."""
    anywhere: bool = False
    """A target was erased, so it counts as being on every target."""
    stranded: bool = False
    """It was erased while a delivery, check or undo still needed it."""
    overtaken: bool = False
    """Another run's later effect stood on its target, and is no longer there to be found."""
    backed_up_as: Status | None = None
    """While a restore has it in doubt: the status to go back to, if it was never sent."""
    maybe_undone: bool = False
    """In a restored backup it was unsettled and unwanted, so it may have been undone since."""
    known_digest: str | None = None

    abandoned: bool = False
    undo_requested: bool = False
    forced: bool = False
    kept: bool = False
    acknowledged: bool = False
    duplicate: Duplicated | None = None

    episode: int = 0
    """Where its present trouble could have begun: at a retry, a person's verdict or a rest."""
    alerted: frozenset[Status] = frozenset()
    """The statuses in which `on_attention` has heard of it since then."""

    answer: Status | None = None
    """The status that its call returned."""
    told: Standing | None = None
    """What the model last heard of it, by any route."""
    unheard: bool = False
    """Its caller may not know that it was made."""

    def copy(self) -> Self:
        return type(self)(*_fields_of(self))  # Far quicker than copy.copy, on every event.

    @property
    def revision(self) -> int:
        return self.history[-1].offset if self.history else self.offset

    @property
    def status_since(self) -> int:
        """The offset at which it took its status."""
        same = takewhile(lambda each: each.status == self.status, reversed(self.history))
        return min((each.offset for each in same), default=self.offset)

    def status_at(self, offset: int) -> Status | None:
        before = bisect_left(self.history, offset, key=attrgetter("offset"))
        return self.history[before - 1].status if before else None

    def last(self, kind: str) -> int:
        """The offset of its last event of this kind, or 0."""
        return next((each.offset for each in reversed(self.history) if each.kind == kind), 0)

    @property
    def undoable(self) -> bool:
        """As far as the log knows, its undo may still be tried."""
        return self.call.undoable and not (self.erased or self.expired)

    @property
    def is_carried(self) -> bool:
        """It repeats what an adopted fork did to its private copy."""
        return self.call.origin is not None and self.call.redoes is None

    def is_apart_from(self, other: "Record") -> bool:
        """Each is a fork's own, as a charge is: it replaced nothing, and its undo finds just it."""
        are_own = all(e.call.once and e.call.apart and e.saved is None for e in (self, other))
        are_kin = self.call.forked_in == other.call.forked_in
        return are_own and are_kin and self.call.apart != other.call.apart

    def is_undone_with(self, other: "Record") -> bool:
        """The other's undo cannot tell them apart, so it takes this one back too."""
        is_alike = (self.call.tool, self.call.apart) == (other.call.tool, other.call.apart)
        return is_alike and self.call.apart is not None and other.saved is None

    @property
    def undo_until(self) -> int | None:
        """Counted from the first attempt that may have landed."""
        if self.call.undo_seconds is None:
            return None
        tries = (e.at for e in self.tries(undoing=False) if e.evidence != Evidence.NOTHING)
        if (first := min(tries, default=None)) is None:
            return None
        return first + round(self.call.undo_seconds * MICROS)

    @property
    def guarded_targets(self) -> tuple[str, ...]:
        """Its targets, or the tool itself for a call that names none."""
        return (self.call.scope, *self.targets) if self.call.scope else self.targets

    @property
    def locked_targets(self) -> tuple[str, ...]:
        """What its attempts keep to themselves while they run."""
        return self.guarded_targets + self.call.locks

    @property
    def destination(self) -> str | None:
        """Where it acted, as far as is known."""
        tried = (e.terms.destination for e in self.telling if e.evidence != Evidence.NOTHING)
        return self.call.destination or next(filter(None, tried), None)

    @property
    def digest(self) -> str:
        """The digest of its arguments."""
        self.known_digest = self.known_digest or digest_of(self.call.args)
        return self.known_digest

    @property
    def landings(self) -> list[int]:
        """The turns of the attempts that may have put it in the world."""
        return [e.turn for e in self.tries(undoing=False) if e.evidence != Evidence.NOTHING]

    @property
    def live(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].live

    @property
    def sent(self) -> Attempt | None:
        """The attempt that put it in the world, or else the last that tried."""
        tries = self.tries(undoing=False)
        landed = (each for each in tries if each.evidence in (Evidence.HAPPENED, Evidence.PARTLY))
        return next(landed, tries[-1] if tries else None)

    def tries(self, *, undoing: bool) -> list[Attempt]:
        """The `telling` attempts at the effect, or at its undo."""
        return [attempt for attempt in self.telling if attempt.undoing == undoing]

    @property
    def incomplete(self) -> str | None:
        """Why the log cannot give its hooks what they work from, if it cannot."""
        if self.erased:
            return "Its details were erased."
        return "Its arguments were redacted." if self.call.redacted else None

    @property
    def needs_approval(self) -> bool:
        return self.call.approval and not self.approved

    @property
    def unwanted(self) -> bool:
        return self.abandoned or self.undo_requested

    @property
    def to_undo(self) -> bool:
        """It is unwanted and may stand, and nobody has acknowledged that."""
        return self.unwanted and self.status in lifecycle.IN_THE_WAY and not self.acknowledged

    @property
    def flagged(self) -> bool:
        if self.acknowledged:
            return False
        if self.stranded and self.status != Status.DISCARDED:
            return True
        if self.duplicate is not None:
            # Undoing it takes back one landing. If there were two, the other remains.
            return self.duplicate.twin is None or self.status in lifecycle.MAY_STAND
        return self.status == Status.PARTLY_UNDONE or (
            self.abandoned and self.status in lifecycle.MAY_STAND
        )

    @property
    def is_only_unknown(self) -> bool:
        """It is flagged only because nobody can know what else it did."""
        is_partly = self.status == Status.PARTLY_UNDONE and not (self.stranded or self.duplicate)
        return is_partly and self.flagged and unsettling(self.undo_changes) == {"unknown"}

    @property
    def was_undone(self) -> bool:
        return self.status in lifecycle.UNDO_ENDED

    @property
    def standing(self) -> Standing:
        return self.status, self.flagged

    @property
    def in_outbox(self) -> bool:
        """It is a delivery that has been released, and is still wanted."""
        return (
            self.delivery
            and self.status in lifecycle.HOLDS_OUTBOX
            and not (self.abandoned or self.acknowledged)
            and not (self.status == Status.FAILED and (self.rejected or self.is_staged))
            and not (self.undo_requested and self.status == Status.FAILED)
        )

    @property
    def is_staged(self) -> bool:
        if self.blocked and self.status == Status.FAILED:
            return self.call.outbox and not (self.committed or self.unwanted)
        return (self.backed_up_as or self.status) == Status.STAGED and not self.abandoned

    @property
    def is_open(self) -> bool:
        """Its outcome is still to come, and a delivery may have to wait for it."""
        return self.status in lifecycle.OUTCOME_OPEN and not (self.abandoned or self.acknowledged)

    @property
    def fell_short(self) -> bool:
        is_short = self.status in lifecycle.FELL_SHORT or self.withdrawn
        return is_short and not (self.unwanted or self.acknowledged)

    @property
    def is_due(self) -> bool:
        """It has yet to be sent or undone, and nothing else has to happen to it first."""
        if self.status == Status.FAILED:
            return self.in_outbox or self.is_staged
        if self.status in lifecycle.NOT_UNDONE:
            return self.to_undo and self.undoable
        return self.status in lifecycle.UNSENT

    @property
    def unresolved(self) -> bool:
        """A person should look at it."""
        if self.acknowledged:
            return False
        return (
            self.flagged
            or self.stalled
            or self.status in lifecycle.NEEDS_A_PERSON
            or (self.to_undo and self.status in lifecycle.LANDED)
            or (self.in_outbox and self.status in lifecycle.FELL_SHORT)
            or (self.status == Status.QUEUED and self.transient)
        )

    @property
    def needs_a_person(self) -> bool:
        """It is unresolved, and not merely in the middle of being undone."""
        if self.live or not self.unresolved:
            return False
        return self.stalled or self.status not in lifecycle.LANDED or not self.pending

    @property
    def pending(self) -> bool:
        """A worker may be able to move it on."""
        if self.live or self.status == Status.QUEUED:
            return True
        if self.erased:
            return False
        if self.status in lifecycle.DOUBTFUL:
            return not self.acknowledged
        if self.status == Status.UNDO_FAILED:
            return self.to_undo and self.transient and not self.expired
        return self.to_undo and self.undoable


_fields_of = attrgetter(*(each.name for each in fields(Record)))
