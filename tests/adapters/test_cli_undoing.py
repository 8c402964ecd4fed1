"""Undoing and redoing a workspace's changes from the command."""

import json
import os
import pty
import shlex
import subprocess
from functools import partial

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from ledger.tools.shell.process import why_no_sandbox
from tests.support.command import PROGRAM, ledger_command

pytestmark = pytest.mark.slow

WHY = ("--reason", "A test")
CODER = """
from ledger.adapters.models import ScriptedModel
from ledger.agent import ToolCall

done = ToolCall("finish", {"answer": ""})
model = ScriptedModel(ToolCall("shell", {"command": "touch ../made; true"}), done, done)
leaver = ScriptedModel(ToolCall("shell", {"command": "touch ../made", "outside": True}), done, done)
"""


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "work").mkdir()
    for name in "ab":
        (root / name).write_text("old")
    return root


@pytest.fixture
def command(tmp_path):
    return partial(ledger_command, cwd=tmp_path, env={"LEDGER_DB": str(tmp_path / "agent.db")})


@pytest.fixture
def did(root, tmp_path):
    def run(*commands):
        tools = Workspace(root, shell=True).tools
        with Ledger(tmp_path / "agent.db", tools) as ledger, ledger.run("job") as run:
            return [run.call("shell", {"command": each}).effect.id for each in commands]

    return run


def contents(root):
    return [(root / name).read_text().strip() for name in "ab"]


def test_a_preview_needs_no_flags_and_a_redo_brings_it_all_back(root, did, command):
    ids = did("echo 1 | tee a new", "echo 2 | tee -a a b")
    preview = command("backtrack", "job", "start", "--dry-run").splitlines()
    assert preview[-5:] == ["Would be restored:", "  a", "  b", "Would be removed:", "  new"]
    tools = ("--workspace", root, "--shell")
    report = json.loads(command("backtrack", "job", "start", *WHY, *tools, "--yes", "--json"))
    assert {"name": "new", "action": "removed", "why": ""} in report["changes"]
    assert contents(root) == ["old", "old"]
    assert command("redo", *ids[::-1], *tools).count("applied") == 2
    assert contents(root) == ["1\n2", "old2"]
    assert "Nothing was redone" in command("redo", ids[0], *tools, code=1)


def test_the_rest_is_offered_when_a_file_is_in_the_way(root, tmp_path, did):
    did("echo 1 | tee a b")
    (root / "a").write_text("mine")
    words = [PROGRAM, "backtrack", "job", "start", *WHY, "--db", tmp_path / "agent.db"]
    words += ["--workspace", root, "--shell"]
    unasked = subprocess.run([*words, "--yes"], capture_output=True, text=True)
    assert (unasked.stderr.split()[-1], contents(root)) == ("--keep-file=a", ["mine", "1"])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\ny\n")
    asked = subprocess.run(words, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard), os.close(terminal)
    assert "in the way of an undo: a. Keep them" in asked.stderr
    assert (asked.returncode, contents(root)) == (0, ["mine", "old"])


def test_one_decision_acknowledges_the_group_as_it_was_shown(root, did, command):
    (root / "check.sh").touch()
    backtrack = ("backtrack", "job", "start", *WHY, "--workspace", root, "--shell", "--yes")
    did("sh check.sh 1", "sh check.sh 2", "touch ../made")
    assert "as one group: 2 calls" in command(*backtrack, code=1)
    listed = command("audit", "--unresolved", code=1)
    (offered,) = (each for each in listed.splitlines() if "--group" in each)
    assert (listed.count("FLAGGED"), "did: sh check.sh." in listed) == (2, True)
    did("sh check.sh 3")
    command(*backtrack, code=1)
    assert command(*shlex.split(offered)[1:]) == "Acknowledged 2 effects.\n"
    left = json.loads(command("audit", "--unresolved", "--json", code=1))
    assert [each["args"]["command"] for each in left] == ["touch ../made", "sh check.sh 3"]


def test_no_listing_shows_what_a_secret_file_holds(root, tmp_path, command):
    with Ledger(tmp_path / "agent.db", Workspace(root).tools) as ledger, ledger.run("job") as run:
        id = run.call("write_file", {"path": ".env", "content": "TOKEN=marker\n"}).effect.id
        run.append({"role": "tool", "content": str(run.call("read_file", {"path": ".env"}))})
    for words in (
        ("show", id),
        ("show", "job"),
        ("log", "job"),
        ("diff", "job", "start"),
        ("audit",),
    ):
        assert "marker" not in command(*words)


@pytest.mark.parametrize("how", ["default", "refused", "missing", "approval"])
def test_an_agents_shell_is_sandboxed_where_it_can_be(root, tmp_path, how):
    if why := why_no_sandbox():
        pytest.skip(why)
    (tmp_path / "coder.py").write_text(CODER)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho Not here; exit 1")
    (tmp_path / "bwrap").chmod(0o755 if how == "missing" else 0o644)
    words = [PROGRAM, "run", "Go", "--name", "job", "--db", "a.db", "--workspace", root, "--shell"]
    words += ["--model", "coder:leaver" if how == "approval" else "coder:model"]
    words += {"refused": ["--no-sandbox"], "approval": ["--approve-outside"]}.get(how, [])
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (tmp_path / "made").exists() == (how in ("refused", "missing"))
    assert ("Commands are not sandboxed" in done.stderr) == (how == "missing")
    assert ("ledger approve" in done.stdout, done.returncode) == (how == "approval",) * 2


def test_a_file_that_is_no_longer_in_the_way_is_not_offered(root, did, command):
    did("echo 1 | tee a b")
    (root / "a").write_text("mine")
    command("backtrack", "job", "start", *WHY, "--workspace", root, "--shell", "--yes", code=1)
    (root / "a").write_text("old")
    assert "would flag" in command("backtrack", "job", "start", "--dry-run")
