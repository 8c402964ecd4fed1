"""Which open call made a change. No claim at all leaves it alone, as a person's work.

The call                         may claim
has its result                   any change; after a wait that cannot be watched, a fresh one
is running                       any change; once its turn is over, what it names
runs on in the background        what it names, or any change if it has been writing itself
shows no process                 what changed as it began, or just now
waits for permission             what changed just now, since its result may be on its way
was denied, or has ended         nothing
"""

import time
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from ledger.adapters.hosts.calls import Ending, OpenCall, Stage
from ledger.adapters.hosts.hosts import HOSTS

MOMENT_NS = 10**9
MAYBE_THEIRS = "it may be someone else's change"

_SETTINGS = tuple(f"/{name}" for host in HOSTS.values() for name in host.written_by_itself)


class Likelihood(IntEnum):
    LOCAL = 0
    """It has run, and all its programs are known to write elsewhere."""
    OPEN = 1
    RUNNING = 2
    ANSWERED = 3


class Claim(NamedTuple):
    """The greatest wins."""

    names_it: bool
    likelihood: Likelihood
    number: int


class Found(NamedTuple):
    """A change of a path, or with None of Git's state, whose time is not known."""

    path: Path | None
    at_ns: int = 0


def claim(call: OpenCall, found: Found, ending: Ending | None) -> Claim | None:
    """`ending` is None while the call stays open."""
    assert call.reach is not None
    reach, path = call.reach, found.path
    names = any(not each.only_reads for each in reach.git) if path is None else call.names(path)
    if str(path).endswith(_SETTINGS) and (reach.git or not names):  # The user said "always allow".
        return None
    if not _may_claim(call, found, ending, names=names):
        return None
    if ending is Ending.ANSWERED:
        is_elsewhere = reach.is_local and not names
        return Claim(names, Likelihood.LOCAL if is_elsewhere else Likelihood.ANSWERED, call.number)
    is_idle = not call.conversation.is_in_turn and call.stage is Stage.UNSEEN
    is_late = call.is_overdue or is_idle or ending is Ending.OVERDUE
    if names and not (is_late and reach.git):  # Git may write anywhere.
        return Claim(True, Likelihood.RUNNING, call.number)
    if reach.is_local or is_late:
        return None
    return Claim(False, Likelihood.RUNNING if call.seen else Likelihood.OPEN, call.number)


def _may_claim(call: OpenCall, found: Found, ending: Ending | None, *, names: bool) -> bool:
    is_fresh = found.path is None or time.time_ns() - found.at_ns < MOMENT_NS
    is_early = found.path is None or found.at_ns - call.began_ns < MOMENT_NS
    if ending is Ending.ANSWERED:
        return is_fresh or names or not (call.was_asked and call.is_served)
    if ending and call.was_not_made(ending):
        return False
    match call.stage:
        case Stage.RUNNING:
            return True
        case Stage.BACKGROUND:
            return call.has_written or (names and not (call.reach and call.reach.git))
        case Stage.UNSEEN:
            return is_early or (is_fresh and not ending) or (names and bool(call.strays))
        case Stage.WAITING:
            return (is_fresh and not ending) or (names and bool(call.strays))
    return False
