"""An effect's life: its statuses, and the one table of moves between them.

An effect starts unsent. Each time a tool or an undo is about to be entered, an *attempt* is
logged, and each thing learnt about an attempt is logged as a *verdict*: it happened, partly
happened, did not happen, or nobody knows. Verdicts come from the tool, a check, a person or
a takeover, and may come late and contradict each other. So once there are attempts, the
status is not stepped along but read off their verdicts, strongest first (`status_from`).

The table is enforced whenever an event is written, and again by `Ledger.verify()`.
"""

from collections.abc import Collection, Iterator
from enum import StrEnum, auto


class Status(StrEnum):
    """Where an effect stands. `REFUSED` is only ever the status of a call's `Outcome`.

    `ADOPTED` is what a fork keeps of an effect that is now its parent's.
    """

    STAGED = auto()
    AWAITING_APPROVAL = auto()
    QUEUED = auto()
    DISCARDED = auto()

    RUNNING = auto()
    APPLIED = auto()
    PARTIAL = auto()
    FAILED = auto()
    IN_DOUBT = auto()

    UNDOING = auto()
    UNDONE = auto()
    PARTLY_UNDONE = auto()
    UNDO_FAILED = auto()
    UNDO_IN_DOUBT = auto()

    ADOPTED = auto()
    REFUSED = auto()

    @property
    def is_unsent(self) -> bool:
        """It has not been sent, and may yet be."""
        return self in UNSENT

    @property
    def is_doubtful(self) -> bool:
        """Nobody knows whether it, or its undo, happened."""
        return self in DOUBTFUL

    @property
    def is_void(self) -> bool:
        """Nothing of it is in the world, and nothing is on its way."""
        return self in VOID


# Every set of statuses is here, under a name that says what it means.
S = Status

# Before it is sent.
RELEASED = frozenset({S.AWAITING_APPROVAL, S.QUEUED})
UNSENT = RELEASED | {S.STAGED}
NEEDS_PREPARING = frozenset({S.QUEUED, S.FAILED})
"""No attempt can have reached the target, so the next one is prepared afresh."""
CAN_BE_DELIVERED = frozenset({S.QUEUED, S.IN_DOUBT})
CAN_BE_DISCARDED = UNSENT | {S.FAILED}
NEVER_QUEUED = frozenset({S.STAGED, S.AWAITING_APPROVAL})

# What is known of the world.
LANDED = frozenset({S.APPLIED, S.PARTIAL})
NOT_UNDONE = LANDED | {S.UNDO_FAILED}
STANDING = NOT_UNDONE | {S.PARTLY_UNDONE}
WRITTEN_OFF = frozenset({S.FAILED, S.DISCARDED})
TAKEN_BACK = frozenset({S.UNDONE, S.DISCARDED})
VOID = WRITTEN_OFF | TAKEN_BACK | {S.ADOPTED}
UNDO_ENDED = frozenset({S.UNDONE, S.PARTLY_UNDONE})
DONE_IN_FULL = frozenset({S.APPLIED, S.UNDONE})
FOUND_NOTHING = WRITTEN_OFF | {S.QUEUED, S.UNDO_FAILED}
"""Where an effect may rest after a verdict that it, or its undo, did not happen."""

# What is not known.
UNDER_WAY = frozenset({S.RUNNING, S.UNDOING})
DOUBTFUL = frozenset({S.IN_DOUBT, S.UNDO_IN_DOUBT})
MAY_LAND = frozenset({S.RUNNING, S.IN_DOUBT})
MAY_BE_UNDONE = frozenset({S.UNDOING, S.UNDO_IN_DOUBT})
MAY_STAND = STANDING | MAY_LAND | MAY_BE_UNDONE
MAY_HAVE_LANDED = MAY_STAND | {S.UNDONE}

# What follows from that.
IN_THE_WAY = MAY_STAND - {S.PARTLY_UNDONE}
"""It holds back the undos of earlier effects. An undo that did all that it could does not."""
HOLDS_OUTBOX = RELEASED | MAY_LAND | {S.PARTIAL, S.FAILED}
"""A delivery that has yet to be made in full."""
OUTCOME_OPEN = UNSENT | MAY_LAND
FELL_SHORT = frozenset({S.PARTIAL, S.FAILED})
CAN_BE_KEPT = CAN_BE_DISCARDED | MAY_LAND | NOT_UNDONE
CAN_BE_ADOPTED = frozenset(S) - UNDER_WAY - {S.ADOPTED, S.REFUSED}
CAN_BE_RETRIED_NOW = frozenset({S.QUEUED, S.UNDO_FAILED})
"""A person's retry only makes its next try due."""
NEEDS_A_PERSON = DOUBTFUL | {S.AWAITING_APPROVAL, S.UNDO_FAILED}
WENT_WRONG = DOUBTFUL | {S.FAILED, S.UNDO_FAILED}
MAY_BE_TAKEN_BACK = TAKEN_BACK | MAY_BE_UNDONE | {S.PARTLY_UNDONE}

# What the outcome of a call tells its caller.
GOING_WELL = UNSENT | {S.APPLIED}
CLEAR_CUT = frozenset({S.APPLIED, S.FAILED})
ON_ITS_WAY = MAY_LAND | {S.QUEUED}
MAY_HAVE_FAILED = frozenset({S.FAILED, S.IN_DOUBT})
NOT_MADE = WRITTEN_OFF | {S.REFUSED}

# A late verdict can reach an effect that was taken not to have happened.
_NOT_LANDED = WRITTEN_OFF | RELEASED
_ANY_VERDICT = ("happened", "partly_happened", "nothing_happened", "doubted")

TRANSITIONS: list[tuple[Collection[str], Collection[Status | None], Collection[Status]]] = [
    # event                from                                  to
    (["called"],           {None},                               {*UNSENT, S.RUNNING}),
    (["committed"],        {S.STAGED},                           RELEASED),
    (["approved"],         {S.AWAITING_APPROVAL},                {S.QUEUED}),
    (["rejected"],         {S.AWAITING_APPROVAL},                {S.FAILED}),
    (["blocked"],          UNSENT,                               {S.FAILED}),
    (["retried"],          {S.FAILED},                           UNSENT),
    (["discarded"],        CAN_BE_DISCARDED,                     {S.DISCARDED}),
    (["abandoned"],        UNSENT,                               {S.DISCARDED}),
    (["prepare_failed"],   {S.QUEUED},                           {S.FAILED}),
    (["effect_erased"],    UNSENT,                               {S.FAILED}),

    (["attempted"],        {S.QUEUED, S.FAILED, S.IN_DOUBT},     {S.RUNNING}),
    (["happened"],         {*MAY_LAND, *_NOT_LANDED, S.PARTIAL}, {S.APPLIED}),
    (["partly_happened"],  {*MAY_LAND, *_NOT_LANDED},            {S.PARTIAL}),
    (["nothing_happened"], MAY_LAND,                             {*_NOT_LANDED, S.IN_DOUBT}),
    (["doubted"],          {S.RUNNING, *_NOT_LANDED},            {S.IN_DOUBT}),

    (["undo_attempted"],   {*NOT_UNDONE, S.UNDO_IN_DOUBT},       {S.UNDOING}),
    (["happened"],         {*MAY_BE_UNDONE, *STANDING},          {S.UNDONE}),
    (["partly_happened"],  {*MAY_BE_UNDONE, *NOT_UNDONE},        {S.PARTLY_UNDONE}),
    (["nothing_happened"], MAY_BE_UNDONE,                        {S.UNDO_FAILED, S.UNDO_IN_DOUBT}),
    (["doubted"],          {S.UNDOING, *NOT_UNDONE},             {S.UNDO_IN_DOUBT}),
    (["kept"],             {S.UNDO_FAILED},                      LANDED),

    (["handed_up"],        CAN_BE_ADOPTED,                       {S.ADOPTED}),

    # After a restore, what was due may have been attempted. If it was not, it is due as before.
    (["restored"],         CAN_BE_DISCARDED,                     {S.IN_DOUBT}),
    (["restored"],         NOT_UNDONE,                           {S.UNDO_IN_DOUBT}),
    (["nothing_happened"], {S.IN_DOUBT},                         UNSENT),

    # However an attempt ends, an earlier one may have reported success while it ran.
    (_ANY_VERDICT,         {S.RUNNING},                          LANDED),
    (_ANY_VERDICT,         {S.UNDOING},                          {S.UNDONE, S.PARTLY_UNDONE}),
]  # fmt: skip


def moves() -> Iterator[tuple[str, Status | None, Status]]:
    """The table, as one (event, from, to) for each move."""
    for kinds, sources, results in TRANSITIONS:
        yield from ((kind, old, new) for kind in kinds for old in sources for new in results)


_LEGAL = frozenset(moves())


def is_legal(kind: str, old: Status | None, new: Status) -> bool:
    """Any event but an attempt may leave the status as it is."""
    return (kind, old, new) in _LEGAL or (old == new and not kind.endswith("attempted"))


class Evidence(StrEnum):
    """What is known of one attempt."""

    AWAITED = auto()
    HAPPENED = auto()
    PARTLY = auto()
    UNKNOWN = auto()
    NOTHING = auto()


# Strongest first. A live attempt outranks a success, so that no undo starts beside it.
_READINGS = {
    Evidence.AWAITED: (S.RUNNING, S.UNDOING),
    Evidence.HAPPENED: (S.APPLIED, S.UNDONE),
    Evidence.PARTLY: (S.PARTIAL, S.PARTLY_UNDONE),
    Evidence.UNKNOWN: (S.IN_DOUBT, S.UNDO_IN_DOUBT),
}


def status_from(evidence: Collection[Evidence], *, undoing: bool) -> Status | None:
    """The status that these attempts amount to, or None if every one of them did nothing."""
    for found, statuses in _READINGS.items():
        if found in evidence:
            return statuses[undoing]
    return None


MEANINGS = {
    Status.STAGED: "It has not happened yet. It will be sent when the work is committed.",
    Status.AWAITING_APPROVAL: "It has not happened yet. It is waiting for a person's approval.",
    Status.QUEUED: "It has not happened yet. It is waiting to be sent.",
    Status.DISCARDED: "It was never sent, and will not be.",
    Status.RUNNING: "It is under way and may happen. Do not repeat it.",
    Status.APPLIED: "It happened.",
    Status.PARTIAL: "Only part of it happened.",
    Status.FAILED: "It did not happen.",
    Status.IN_DOUBT: "It may or may not have happened. Do not repeat it.",
    Status.UNDOING: "It happened, and is being undone.",
    Status.UNDONE: "It happened, and has been undone.",
    Status.PARTLY_UNDONE: "It happened, and only part of it could be undone.",
    Status.UNDO_FAILED: "It happened, and could not be undone.",
    Status.UNDO_IN_DOUBT: "It happened, and may or may not have been undone.",
    Status.ADOPTED: "It now belongs to the run that this fork came from.",
    Status.REFUSED: "This call was not made.",
}
"""What each status means for a call, in words for a model."""
