"""Bugs to plant in the core, to show that the simulator can fail.

Each replaces one function for a while. None touches the simulator, the model or the checks.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

from ledger import Ledger, Status
from ledger.engine import destinations, writer
from ledger.engine.attempts import attempt, recovery, settle
from ledger.engine.branches import adoption, backtrack, exploring, forks, missing, notices, order
from ledger.engine.calls import guard, redo, turns, writes
from ledger.log import contents, evolve, index, past, replay, sharing, waiting
from ledger.store import journal, neighbours, side_file, store
from ledger.tools.files import nodes
from ledger.tools.files.patch import Patch
from tests.simulation.aftermath import WINNER
from tests.simulation.model import UNSENT
from tests.simulation.promises import (
    GHOST,
    LEFT,
    LIE,
    ORDER,
    PLACE,
    REPEAT,
    SPARES,
    STALL,
    STATE,
    WRITER,
)
from tests.simulation.reopening import SAME


class Bug(NamedTuple):
    breaks: str
    owner: object
    name: str
    wrong: Callable
    """Called in place of the real function, with that as its first argument."""
    kind: str
    """The kind of schedule that shows it."""

    def planted(self):
        real = getattr(self.owner, self.name)
        return patch.object(self.owner, self.name, lambda *a, **k: self.wrong(real, *a, **k))


BUGS = {}


def bug(breaks, owner, name, *, kind="plain"):
    def register(wrong):
        BUGS[wrong.__name__] = Bug(breaks, owner, name, wrong, kind)

    return register


@bug(GHOST, attempt.Sender, "log_attempt")
def send_before_logging(real, *args):
    (begun := real(*args)).invoke.function()
    return begun


@bug(LIE, attempt, "verdict_of")
def take_a_timeout_for_a_failure(real, *args, **kwargs):
    verdict = real(*args, **kwargs)
    return contents.NothingHappened() if isinstance(verdict, contents.Doubted) else verdict


@bug(LIE, attempt, "verdict_of")
def take_a_timeout_for_a_success(real, *args, **kwargs):
    verdict = real(*args, **kwargs)
    return contents.Happened() if isinstance(verdict, contents.Doubted) else verdict


@bug(LIE, store.Store, "now")
def trust_a_check_before_its_lag(real, self):
    return real(self) + 5_000_000


@bug(LIE, attempt, "conclude")
def drop_a_late_outcome(real, batch, id, number, *args):
    if batch.record(id).attempts[number - 1].live:
        real(batch, id, number, *args)


@bug(REPEAT, guard, "screen")
def skip_the_guard(real, *args, **kwargs):
    return None


@bug(REPEAT, settle, "key_holds")
def resend_in_doubt(real, session, tool, record, undoing):
    return True


@bug(REPEAT, settle, "key_holds")
def resend_after_the_key_expires(real, session, tool, record, undoing):
    return bool(tool.idempotent)


@bug(REPEAT, attempt.Sender, "_key")
def resend_under_a_new_key(real, self, record):
    return self.session.services.store.new_key() if record.attempts else real(self, record)


@bug(LEFT, backtrack, "_abandon")
def leave_the_outbox_on_a_backtrack(real, batch, ids):
    return real(batch, [id for id in ids if batch.record(id).status not in UNSENT])


@bug(LEFT, backtrack, "_abandon_children")
def forget_child_runs(real, *args):
    return []


@bug(STALL, recovery, "undo_unwanted")
def never_finish_an_interrupted_backtrack(real, *args, **kwargs):
    yield from ()


@bug(LEFT, notices._Notice, "_list")
def keep_flags_from_the_model(real, self, title, found, **how):
    real(self, title, [each for each in found if not each.record.flagged], **how)


@bug(SPARES, Patch, "plan")
def undo_without_comparing(real, self, plan):
    written = [change.after for change in self.changes.values()]
    with patch.object(nodes, "is_at", lambda path, node: node in written):
        return real(self, plan)


@bug(STALL, settle, "_check")
def never_check(real, *args):
    yield from ()


@bug(STALL, settle, "key_holds")
def never_resend_under_a_key(real, session, tool, record, undoing):
    return False


@bug(ORDER, order, "_position")
def undo_in_the_wrong_order(real, record):
    return -real(record)


@bug(ORDER, waiting, "counts_on")
def deliver_in_the_wrong_order(real, delivery, other):
    return False


@bug(WRITER, writer.Writer, "_authorise")
def let_a_fenced_writer_write(real, self):
    return None


@bug(STATE, store.Store, "seal")
def append_again_after_a_lost_commit_reply(real, self, *args):
    seal = real(self, *args)
    return seal and seal._replace(id=b"")


# Other runs.


@bug(ORDER, neighbours, "survey")
def take_no_turns_with_other_runs(real, *args):
    return real(*args)._replace(busy=[])


@bug(ORDER, neighbours, "nobody_since")
def take_a_turn_without_looking_again(real, *args):
    return real(*args)._replace(is_refuted=lambda connection: False)


@bug(ORDER, turns.Turn, "is_stale")
def write_back_a_stale_read(real, *args):
    return False


@bug(REPEAT, guard, "doubt_elsewhere")
def ignore_another_runs_doubt(real, *args):
    return None


@bug(SPARES, settle, "overtaken")
def undo_from_under_another_run(real, *args):
    return None


@bug(LEFT, neighbours, "standing_after")
def stop_an_undo_for_an_earlier_effect(real, store, run, reach, turn):
    return real(store, run, reach, 0)


# Destinations.


@bug(PLACE, settle, "find_tool")
def find_a_tool_by_name_alone(real, session, record):
    return destinations.locate(session, session.services.tools[record.call.tool])


@bug(STALL, sharing.TargetKeys, "__init__")
def share_targets_between_destinations(real, self, record, destination, family):
    real(self, record, destination and "anywhere", family)


# Restores.


@bug(REPEAT, side_file.SideFile, "note", kind="restores")
def keep_no_side_file(real, *args, **kwargs):
    return None


@bug(LIE, Ledger, "restored", kind="restores")
def ignore_the_operators_word(real, *args, **kwargs):
    return []


@bug(ORDER, evolve, "_after_nothing", kind="restores")
def queue_whatever_a_restore_left_unsent(real, record):
    return Status.QUEUED if (status := real(record)) in UNSENT else status


# Forks and redo.


@bug(LEFT, writes, "new_record", kind="forks")
def hold_nothing_in_a_fork(real, session, called):
    return real(session, called.but(outbox=False) if called.forked_in else called)


@bug(LEFT, forks, "abandon_child", kind="forks")
def leave_a_losers_writes(real, batch, child):
    with patch.object(backtrack, "_abandon", lambda batch, ids: []):
        return list(real(batch, child))


@bug(LEFT, forks, "_over", kind="forks")
def leave_a_losers_write_under_the_winners(real, won, lost, now):
    return ()


@bug(WINNER, redo, "redo", kind="forks")
def never_put_the_winners_write_back(real, session, id, journal=None):
    yield from ()


@bug(WINNER, missing, "is_displaced", kind="forks")
def take_a_displaced_write_for_unwanted(real, replay, record):
    return False


@bug(WINNER, adoption, "on_branch", kind="forks")
def adopt_a_branch_without_what_it_is_missing(real, members):
    return [each for each in real(members) if not each.abandoned]


@bug(WINNER, exploring.Trial, "result", kind="forks")
def adopt_the_worst(real, self):
    result = real(self)
    return replace(result, score=result.score and -result.score)


@bug(SPARES, settle, "overtaken", kind="forks")
def undo_a_loser_from_under_its_sibling(real, *args):
    return None


@bug(SPARES, order, "_written_over", kind="forks")
def undo_from_under_the_runs_own_write(real, replay, record):
    return None


@bug(GHOST, journal.Batch, "add_to", kind="forks")
def keep_an_adopted_effect_in_its_fork_too(real, self, id, content, attempt=None):
    if not isinstance(content, contents.HandedUp):
        return real(self, id, content, attempt)
    return self.record(id)


@bug(REPEAT, adoption.Adoption, "conflicts", kind="forks")
def adopt_a_second_once_effect(real, self, batch):
    return [each for each in real(self, batch) if "the one call" not in each]


@bug(REPEAT, guard, "redone_already", kind="forks")
def redo_twice(real, batch, record):
    return None


@bug(WINNER, backtrack, "missing", kind="forks")
def go_back_and_miss_nothing(real, session):
    return []


@bug(STATE, replay.Replay, "forked_from", kind="forks")
def let_a_fork_follow_its_parent(real, self):
    origin = real(self)
    return origin and (origin[0], origin[0].head)


@bug(STATE, adoption.Adoption, "_copy_of_state", kind="forks")
def adopt_no_values(real, self, batch, entry, **how):
    if entry.kind != contents.ValueSet.kind:
        real(self, batch, entry, **how)


@bug(SAME, index.Effects, "summary")
def leave_what_the_model_was_told_out_of_a_snapshot(real, self, also):
    summary = real(self, also)
    return summary | {"held": [[offsets, None, unheard] for offsets, _, unheard in summary["held"]]}


@bug(SAME, past.Past, "keys_with")
def leave_call_ids_out_of_a_snapshot(real, self, more):
    return real(self, [each for each in more if not each.startswith("call ")])
