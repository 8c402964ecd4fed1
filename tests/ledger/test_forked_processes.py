"""Pre-forking servers, `multiprocessing`, and tools that fork."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import processes

pytestmark = pytest.mark.slow


def check(program, where, folder):
    where = "agent.db" if where.startswith("sqlite") else where
    root = str(Path(__file__).parents[2])
    done = processes.run(
        [sys.executable, "-m", "tests.support.forking", program, where],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": root},
        capture_output=True,
        text=True,
    )
    assert (done.stderr, done.returncode) == ("", 0), done.stderr


@pytest.mark.parametrize(
    "program",
    [
        "a_child_outlives_its_parents_ledger",
        "children_use_the_ledger_that_they_inherit",
        "forks_fall_among_busy_threads",
        "a_child_that_exits_leaves_its_parent_alone",
        "a_tool_uses_a_pool",
        "a_tools_child_does_not_wait_for_ever_on_crossed_targets",
        "a_live_child_does_not_keep_a_dead_parents_run",
        "a_fork_inside_a_transaction_spoils_nothing",
    ],
)
def test_on_both_databases(program, where, tmp_path):
    check(program, where, tmp_path)


@pytest.mark.parametrize(
    "program",
    [
        "a_fork_keeps_the_wal_until_the_ledger_closes",
        "a_fork_that_python_is_not_told_of_is_refused",
        "a_graph_that_was_warmed_up_serves_in_a_child",
        "what_a_child_cannot_open_again_is_refused",
    ],
)
def test_on_sqlite(program, tmp_path):
    check(program, "sqlite", tmp_path)
