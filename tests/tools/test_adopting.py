"""Bringing a fork's files and commits into its parent."""

import itertools
import os
import signal
import sys

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from tests.support import processes
from tests.support.folders import git, git_state, tree
from tests.tools.forking import homes, output, own_cache  # noqa: F401

CALLS = {
    "write": ("write_file", {"path": "src/b.py", "content": "fork"}),
    "edit": ("edit_file", {"path": "src/b.py", "old": "x", "new": "fork"}),
    "move": ("move_file", {"source": "src", "destination": "new/lib"}),
    "delete": ("delete_file", {"path": "src"}),
    "command": ("shell", {"command": "echo fork >> src/b.py"}),
}


def work(fork):
    fork.call("write_file", {"path": "new/deep/n.txt", "content": "new"}).unwrap()
    fork.call("edit_file", {"path": "new/deep/n.txt", "old": "new", "new": "newer"}).unwrap()
    fork.call("move_file", {"source": "new", "destination": "src/moved"}).unwrap()
    output(fork, "git checkout -qb fix; rm run.sh; git add -A; git commit -qm fix; git tag v")
    output(fork, "echo s >> a.txt; git stash -q; echo i > i; git add i")
    fork.call("delete_file", {"path": "src/deep"}).unwrap()


@pytest.mark.parametrize("is_linked", [False, True])
def test_work_arrives_and_a_backtrack_takes_it_away(ledger, run, root, back, is_linked):
    if is_linked:
        git(main := root, "worktree", "add", "-b", "side", root := main.with_name("linked"))
    ledger.register(*Workspace(root, shell=True).tools)
    before, fork = git_state(root), run.fork("f")
    work(fork)
    state = "git status --porcelain=v2 --branch; git for-each-ref; git stash list -p; ls -R"
    wanted = output(fork, state)
    assert git_state(root) == before

    assert run.adopt(fork).clean
    assert homes() == []
    assert output(run, state) == wanted
    git(root, "fsck", "--full")
    assert back().clean
    assert git_state(root) == before


def test_no_hook_or_filter_runs_in_copying_or_adopting(run, root, workspace, tmp_path):
    (root / ".git/hooks").mkdir()
    for name in ("post-checkout", "reference-transaction", "post-index-change", "fsmonitor"):
        (root / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (root / ".git/hooks" / name).chmod(0o755)
    (root / ".gitattributes").write_text("* filter=spy\n")
    for each in ("clean", "smudge"):
        git(root, "config", f"filter.spy.{each}", f"touch {tmp_path}/ran; cat")
    workspace(shell=True)
    fork = run.fork("f")
    assert not (tmp_path / "ran").exists()
    output(fork, "echo x > a.txt; git commit -qam x; git repack -qdl")
    (tmp_path / "ran").unlink()
    assert run.adopt(fork).clean
    assert not (tmp_path / "ran").exists()
    assert git(root, "log", "-1", "--format=%s") == b"x\n"


@pytest.mark.parametrize("name", CALLS)
def test_a_changed_file_is_a_conflict_and_other_changes_merge(run, root, workspace, call, name):
    workspace(shell=True)
    fork = run.fork("f")
    output(fork, "echo first > first; git add first")
    fork.call(*CALLS[name]).unwrap()
    call("write_file", path="a.txt", content="parent's").unwrap()
    (root / "src/b.py").write_text("a person's")
    before = tree(root)
    (conflict,) = run.adopt(fork).conflicts
    assert "Someone has changed 'src" in conflict
    assert tree(root) == before

    (root / "src/b.py").write_text("x = 3\n")
    if name in ("write", "delete"):  # Caches differ wherever tests have run.
        (root / "src/__pycache__").mkdir()
        (root / "src/__pycache__/b.pyc").write_text("cached")
    assert run.adopt(fork).clean
    assert (root / "a.txt").read_text() == "parent's"
    assert (root / "first").exists()
    assert not (root / "src/b.py").exists() or "fork" in (root / "src/b.py").read_text()


def test_a_commit_on_both_sides_is_a_conflict(run, root, workspace):
    workspace(shell=True)
    output(fork := run.fork("f"), "git commit -qm fork")
    git(root, "commit", "-m", "person")
    before = tree(root)
    assert ".git/" in run.adopt(fork).conflicts[0]
    assert tree(root) == before


def test_a_backtrack_leaves_what_both_sides_made(run, root, workspace, back):
    workspace(shell=True)
    output(fork := run.fork("f"), "mkdir both; echo same > same; touch both/own; git add same")
    (root / "both").mkdir()
    (root / "same").write_text("same\n")
    git(root, "add", "same")
    before = git_state(root)
    assert run.adopt(fork).clean
    assert (root / "both/own").exists()
    assert back().clean
    assert git_state(root) == before


@pytest.mark.parametrize(
    ("tool", "command", "lost"),
    [
        ("shell", "head -c 2000 /dev/zero > large", "'large'"),
        ("shell", "git init -q new", "'new/.git'"),
        ("start_process", "rm a.txt; echo done", "'a.txt'"),
    ],
)
def test_work_that_the_log_lacks_is_a_conflict(run, workspace, tool, command, lost):
    workspace(shell=True, max_saved_bytes=1000)
    fork = run.fork("f")
    result = fork.call(tool, {"command": command}).unwrap()
    if tool == "start_process":
        fork.call("read_process", {"process": result["process"], "wait": 30})
    assert lost in run.adopt(fork).conflicts[0]
    assert len(homes()) == 1


def test_what_an_adopted_command_did_outside_is_flagged_by_a_backtrack(run, workspace, tmp_path):
    workspace(shell=True)
    output(fork := run.fork("f"), f"touch {tmp_path}/beyond")
    assert run.adopt(fork).clean
    assert "beyond" in run.backtrack("start", reason="").flagged[0].error


def test_what_a_fork_has_undone_is_not_carried(run, root, workspace):
    workspace(shell=True)
    fork = run.fork("f")
    work(fork)
    assert fork.backtrack("start", reason="").clean
    output(fork, "touch only")
    (root / "run.sh").write_text("a person's")
    assert run.adopt(fork).clean
    assert (root / "only").exists()
    assert git(root, "tag") == b""


def test_forks_nest(run, root, workspace, back):
    workspace(shell=True)
    before, outer = git_state(root), run.fork("outer")
    output(outer, "git commit -qm outer")
    inner = outer.fork("inner")
    work(inner)
    assert output(outer, "git log --format=%s") == "outer\nfirst\n"
    assert outer.adopt(inner).clean
    assert git_state(root) == before
    assert run.adopt(outer).clean
    assert git(root, "log", "--format=%s").split() == [b"fix", b"outer", b"first"]
    git(root, "fsck", "--full")
    assert back().clean
    assert git_state(root) == before


KILLED = """
import os, signal, sys
from ledger import Ledger
from ledger.tools import Workspace

root, store, count = sys.argv[1], sys.argv[2], int(sys.argv[3])

def die(event, details):
    global count
    is_gits = event == "subprocess.Popen" and any("update-" in each for each in details[1])
    is_ours = event in ("os.rename", "os.remove", "os.link") and os.path.isabs(str(details[0]))
    if (is_gits or is_ours) and (count := count - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

def fix(fork):
    fork.call("shell", {"command": "echo x >> a.txt; rm run.sh; git commit -qam fix"}).unwrap()
    fork.call("write_file", {"path": "n", "content": "new"}).unwrap()
    if count:
        sys.addaudithook(die)

with Ledger(store, Workspace(root, shell=True).tools) as ledger, ledger.run("r") as run:
    result = run.explore("x", [fix])
    assert result.winner and result.report.clean, result
"""


@pytest.mark.slow
def test_an_adoption_that_is_killed_is_finished(root, tmp_path, request):
    before, step = git_state(root), 1 if request.config.getoption("thorough") else 3
    for count in itertools.count(1, step):
        command = [sys.executable, "-c", KILLED, root, store := tmp_path / f"{count}.db"]
        code = processes.run([*command, str(count)]).returncode
        assert code in (0, -signal.SIGKILL)
        assert processes.run([*command, "0"]).returncode == 0, count
        assert git(root, "log", "--format=%s").split() == [b"fix", b"first"]
        assert git(root, "status", "--porcelain") == b"?? n\n"
        assert (root / "a.txt").read_text() == "one\ntwo\nx\n"
        assert homes() == []
        with Ledger(store, Workspace(root, shell=True).tools) as ledger, ledger.run("r") as run:
            assert run.backtrack("start", reason="").clean
        assert git_state(root) == before
        if code == 0:
            break
    assert count > 6


CUT_SHORT = """
import os, sys
from ledger import Ledger
from ledger.tools import Workspace

def attempt(fork):
    command = f"echo x >> a.txt; git commit -qam fix; {sys.argv[3].format(os.getpid())}"
    fork.call("shell", {"command": command}).unwrap()

tools = Workspace(sys.argv[1], shell=True, confined=bool).tools
with Ledger(sys.argv[2], tools) as ledger, ledger.run("r") as run:
    is_dropped = sys.argv[3] == "drop"
    report = run.drop("r/x/attempt") if is_dropped else run.explore("x", [attempt]).report
    assert report.clean and not ledger.effects(unresolved=True), report
"""


@pytest.mark.slow
@pytest.mark.parametrize(("then", "text"), [("true", "one\ntwo\nx\n"), ("drop", "one\ntwo\n")])
def test_a_kill_during_a_forks_command_leaves_no_doubt(root, tmp_path, then, text):
    command = [sys.executable, "-c", CUT_SHORT, os.fspath(root), tmp_path / "s.db"]
    assert processes.run([*command, "kill -9 {}; sleep 60"]).returncode == -signal.SIGKILL
    assert processes.run([*command, then]).returncode == 0
    assert (root / "a.txt").read_text() == text
    assert homes() == []
