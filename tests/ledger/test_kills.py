"""SIGKILL before and after each charge, refund and mail. The log is compared with the world."""

import signal
import sys
from pathlib import Path

import pytest

from ledger import Ledger
from tests.support import processes
from tests.support.victim import Destination, job

ROOT = Path(__file__).parents[2]
WHOLE_JOB = ["charge:A", "refund:A", "charge:B", "mail:B"]

# For each status, whether the effect and its undo may be in the world.
CLAIMS = {
    "staged": [(False, False)],
    "queued": [(False, False)],
    "discarded": [(False, False)],
    "failed": [(False, False)],
    "applied": [(True, False)],
    "undo_failed": [(True, False)],
    "undone": [(True, True)],
    "in_doubt": [(False, False), (True, False)],
    "undo_in_doubt": [(True, False), (True, True)],
}


def check_log_against_world(store, world):
    with Ledger(store, read_only=True) as ledger:
        effects = ledger.effects()
        assert ledger.verify().ok
        unresolved = ledger.effects(unresolved=True)
    assert world.saw() == WHOLE_JOB[: len(world.saw())], "a duplicate, or an abandoned mail"
    logged = {key for effect in effects for key in (effect.key, effect.undo_key)}
    assert {key for (key,) in world.sql("SELECT key FROM landed")} <= logged, "a ghost"
    for effect in effects:
        assert (world.has(effect.key), world.has(effect.undo_key)) in CLAIMS[effect.status]
    return unresolved


@pytest.mark.parametrize("kind", ["lookup", "keys", "neither"])
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("action", WHOLE_JOB)
def test_a_killed_job_resumes_with_no_duplicate_ghost_or_lie(where, tmp_path, action, moment, kind):
    Ledger(where).close()
    world = Destination(tmp_path / "world.db", kind)
    command = [sys.executable, "-m", "tests.support.victim", where, world.path, kind]
    assert processes.run([*command, f"{action}:{moment}"], cwd=ROOT).returncode == -signal.SIGKILL

    (doubt,) = check_log_against_world(where, world)
    assert doubt.status == ("undo_in_doubt" if action == "refund:A" else "in_doubt")
    seen_at_death = world.saw()

    # The dead writer's lease has not ended. Only its file lock lets this resume at once.
    finished = job(where, world)
    unresolved = check_log_against_world(where, world)
    if kind == "neither":
        assert (finished, world.saw(), [e.id for e in unresolved]) == (
            False,
            seen_at_death,
            [doubt.id],
        )
        with Ledger(where) as person:
            verdict = person.resolve(unresolved[0], applied=moment == "after", evidence="looked")
            if verdict.status == "failed" and verdict.tool == "mail":
                person.retry(verdict)
        finished = job(where, world)
    assert (finished, world.saw(), check_log_against_world(where, world)) == (True, WHOLE_JOB, [])
    assert list(tmp_path.glob("*.lock")) == []
