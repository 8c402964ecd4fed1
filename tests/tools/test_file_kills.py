"""Real processes, killed around and inside each file tool."""

import json
import sys
from functools import partial

import pytest

from ledger.testing import Kill, assert_survives_kills
from tests.support import processes
from tests.support.folders import tree, workspace_tool

pytestmark = pytest.mark.slow

CALLS = {
    "write_file": {"path": "new/deeper/n.txt", "content": "new"},
    "edit_file": {"path": "a.txt", "old": "one", "new": "one more"},
    "move_file": {"source": "src", "destination": "new/lib"},
    "delete_file": {"path": "src"},
    "shell": {"command": "echo x >> a.txt; rm -r src run.sh; touch src; mkdir -p run.sh/n new"},
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.usefixtures("quick_kills")
def test_it_survives_kills(root, name):
    assert_survives_kills(
        partial(workspace_tool, root, name),
        CALLS[name],
        observe=partial(tree, root),
        doubts=[Kill.BEFORE, Kill.AFTER] if name == "shell" else [],
    )


@pytest.mark.parametrize("name", CALLS)
def test_it_survives_a_kill_at_every_step(root, name):
    command = [
        sys.executable,
        "-m",
        "tests.support.syscall_kills",
        root,
        name,
        json.dumps(CALLS[name]),
    ]
    done = processes.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    assert min(map(int, done.stdout.split())) >= 3
