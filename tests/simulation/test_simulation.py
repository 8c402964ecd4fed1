"""A quick slice of `make soak`, and the proof that it can fail."""

import os
import re
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from ledger import Ledger, Status
from tests.simulation.bugs import BUGS
from tests.simulation.kills import Broken, compare
from tests.simulation.machine import Machine
from tests.simulation.schedule import Seed, simulate, sweep
from tests.support import processes
from tests.support.victim import Destination

ROOT = Path(__file__).parents[2]
FAULTS = {
    *(f"crash {when} a commit" for when in ("before", "after")),
    *(f"crash {when} a request" for when in ("before", "during", "after")),
    *("commit refused", "commit reply lost", "commit reply lost for good"),
    *("request lost", "request late", "request overdue", "reply lost", "reply late"),
    *("freeze", "interrupt", "clock set forward", "clock set back"),
    *("refusal", "partial", "undo fails", "check fails", "outside edit"),
    *(f"restore {how}" for how in ("under live processes", "after a stop", "with no side file")),
}
VARIED_SEEDS = {0, 1, 14, 23, 38, 96, 189, 191, 293}
"""Between them these are likely to have every fault and status, so they are tried first."""
# Where to look first for the bugs that the early seeds miss. If a change to the core makes one of
# these miss too, the test searches on, and only takes longer. `pytest -rP` shows what it found.
LIKELY_SEEDS = {
    "trust_a_check_before_its_lag": 23,
    "drop_a_late_outcome": 31,
    "forget_child_runs": 18,
    "never_finish_an_interrupted_backtrack": 91,
    "keep_flags_from_the_model": 18,
    "undo_without_comparing": 241,
    "undo_in_the_wrong_order": 38,
    "deliver_in_the_wrong_order": 18,
    "take_no_turns_with_other_runs": 13,
    "take_a_turn_without_looking_again": 45,
    "write_back_a_stale_read": 56,
    "ignore_another_runs_doubt": 13,
    "undo_from_under_another_run": 18,
    "stop_an_undo_for_an_earlier_effect": 240,
    "share_targets_between_destinations": 63,
    "keep_no_side_file": 219,
    "ignore_the_operators_word": 79,
    "leave_a_losers_write_under_the_winners": 497,
    "never_put_the_winners_write_back": 252,
    "take_a_displaced_write_for_unwanted": 252,
    "adopt_a_branch_without_what_it_is_missing": 2002,
    "adopt_the_worst": 32,
    "undo_a_loser_from_under_its_sibling": 497,
    "adopt_a_second_once_effect": 792,
    "undo_from_under_the_runs_own_write": 780371007,
    "redo_twice": 132,
    "go_back_and_miss_nothing": 42,
    "let_a_fork_follow_its_parent": 232,
    "adopt_no_values": 92,
}


@pytest.fixture(scope="module")
def machine():
    with Machine() as machine:
        yield machine


def soak(*arguments, **environment):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return processes.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_promise_holds_under_every_fault(machine, thorough):
    faults, statuses, reopened = Counter(), Counter(), Counter()
    for number in sorted(range(300), key=lambda number: number not in VARIED_SEEDS):
        result = simulate(machine, Seed(number))
        assert not result.violation, result.complaint()
        faults, statuses = faults + result.faults, statuses + result.statuses
        reopened += result.reopened
        is_varied = set(faults) >= FAULTS and len(statuses) == len(Status) - 1
        if not thorough and is_varied and len(reopened) == 3:
            break
    assert set(reopened) == {"from a snapshot", "from a damaged snapshot", "after an erasure"}
    assert FAULTS - set(faults) == set()
    assert set(Status) - set(statuses) == {Status.REFUSED}


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 4, 10])
def test_every_promise_holds_with_a_crash_at_each_commit_boundary(machine, number):
    results = list(sweep(machine, simulate(machine, Seed(number))))
    assert len(results) > 10
    for result in results:
        assert not result.violation, result.complaint()
        assert result.faults["crash before a commit"] + result.faults["crash after a commit"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_forks_keep_every_promise_with_a_crash_at_a_commit_boundary(machine, thorough):
    """Of a schedule in which a winner's write has to come off, and be put back."""
    whole = simulate(machine, Seed(LIKELY_SEEDS["never_put_the_winners_write_back"]))
    assert whole.boundaries > 40
    for boundary in range(1, whole.boundaries + 1, 1 if thorough else 11):
        result = simulate(machine, Seed(whole.seed.number, boundary))
        assert not result.violation, result.complaint()


RARE = {
    "a call waits behind a dead resend of what has happened": "157375821",
    "an attempt reports back while its retry awaits approval": "497986457",
    "an attempt reports back to a fork that was adopted": "497987282",
    "an attempt that a restored backup has open is refused": "745927609",
    "a frozen process writes a file after its attempt is written off": "851399988",
    "a run is abandoned while it prepares an adoption": "720006117",
    "two blocked calls of a once tool are revived together": "277509032",
    "a blocked delivery is sent after the backup": "121476214",
    "a winner's redo is in doubt, then fails": "148444592",
    "a fenced writer's alternative ends": "27353147:49",
    "a delivery begins to wait after a snapshot": "500011757",
    "the decision to prepare again is itself made again": "630004130",
    "a write is in doubt when an earlier one is approved": "640001617",
    "a blocked delivery is retried and approved after the backup": "712008469",
    "a backtrack returns to a winner's write that would not come off": "712017582",
    "a worker fails another destination's delivery for what it waited for": "813004623",
    "a worker undoes a winner's write while its writer is with the losers": "24099027",
}


@pytest.mark.parametrize("seed", RARE.values(), ids=RARE)
def test_a_rare_schedule_keeps_every_promise(machine, seed):
    result = simulate(machine, Seed.parse(seed))
    assert not result.violation, result.complaint()


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(machine, name):
    bug = BUGS[name]
    with bug.planted():
        numbers = [LIKELY_SEEDS.get(name, 0), *range(3000)]
        seeds = (seed for seed in map(Seed, numbers) if seed.kind == bug.kind)
        results = (simulate(machine, seed) for seed in seeds)
        caught = next((e for e in results if e.violation and e.violation[0] == bug.breaks), None)
    assert caught, f"No schedule found that {name} breaks {bug.breaks!r}."
    print(f"Seed {caught.seed} catches {name}.")
    assert not simulate(machine, caught.seed).violation


def test_another_threads_sleep_is_not_simulated(machine, background):
    stop = threading.Event()

    def idle():
        while not stop.is_set():
            time.sleep(0.001)

    alone, idling = simulate(machine, Seed(3)).story(), background(idle)
    try:
        assert {simulate(machine, Seed(3)).story() for _ in range(5)} == {alone}
    finally:
        stop.set()
    idling.result()


@pytest.mark.slow
def test_a_seed_replays_exactly_whatever_ran_before_it(machine):
    forwards = [simulate(machine, Seed(number)).story() for number in range(20)]
    backwards = [simulate(machine, Seed(number)).story() for number in reversed(range(20))]
    assert forwards == backwards[::-1]
    assert len(set(forwards)) == 20


@pytest.mark.slow
def test_a_failed_soak_prints_a_seed_that_replays_it_in_another_process():
    bug = ("--bug", "resend_in_doubt")
    failed = soak(*bug, "--minutes", "1", "--cores", "1", "--first", "1", PYTHONHASHSEED="1")
    assert failed.returncode == 1, failed.stdout
    (seed,) = re.findall(r"make soak SEED=(\S+)", failed.stderr)
    replayed = soak(*bug, "--seed", seed, PYTHONHASHSEED="2")
    assert (replayed.returncode, replayed.stderr) == (1, failed.stderr)
    (promise,) = re.findall(r"breaks ('[^']+')", failed.stderr)
    assert f"VIOLATION of {promise}" in replayed.stdout.splitlines()[-1]


@pytest.mark.slow
def test_a_short_soak_passes_with_real_kills():
    done = soak("--minutes", "0.005", "--cores", "2", "--first", "1", "--kills", "25")
    assert (done.returncode, done.stderr) == (0, "")
    assert "schedules, no violation" in done.stdout
    assert "25 SIGKILLs" in done.stdout


@pytest.mark.parametrize(
    ("tampering", "complaint"),
    [
        ("INSERT INTO landed SELECT * FROM landed", "Repeated"),
        ("INSERT INTO landed VALUES ('mail:wrong-0', 'key')", "abandoned"),
        ("INSERT INTO landed VALUES ('charge:right-1', 'key')", "Ghosts"),
        ("DELETE FROM landed", "is not applied"),
    ],
)
def test_the_comparison_after_a_kill_can_fail(tmp_path, tampering, complaint):
    store, shop = tmp_path / "agent.db", Destination(tmp_path / "shop.db", "keys")
    with Ledger(store, shop.tools()) as ledger, ledger.run("job") as run:
        run.call("charge", {"order": "right-0"})
    compare(store, shop)
    shop.sql(tampering)
    with pytest.raises(Broken, match=complaint):
        compare(store, shop)
