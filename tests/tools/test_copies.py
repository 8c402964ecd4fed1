"""A fork's private copy of a workspace: what it holds, what it keeps apart, and its removal."""

import os
import shutil
import signal
import sqlite3
import stat
import sys
import threading
import venv
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from ledger import Ledger, NotAllowed
from ledger.tools import Workspace
from ledger.tools.copies import mounts
from ledger.tools.shell.baseline.sorting import MAX_IGNORED_FILES
from ledger.tools.shell.process import why_no_sandbox
from tests.support.folders import git, git_state, tree
from tests.tools.forking import copy_of, homes, output, own_cache  # noqa: F401

STATE = (
    "git status --porcelain=v2 --branch; git status | head -3; git stash list; git ls-files -s; "
    "git for-each-ref; cat a.txt src/b.py; git log --oneline; git fsck --no-dangling"
)


@pytest.fixture(params=["bound", "sandboxed", "without overlays", "without bubblewrap"])
def mode(request, monkeypatch):
    """Each way of keeping commands in their copy. Gives the options for the workspace."""
    if request.param == "without bubblewrap":
        monkeypatch.setattr(mounts, "can_bind", lambda: False)
    elif why := why_no_sandbox():
        pytest.skip(why)
    if request.param == "without overlays":
        monkeypatch.setattr(mounts, "can_overlay", lambda: False)
    return {"shell": True, "sandbox": request.param == "sandboxed"}


def make_big(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(MAX_IGNORED_FILES + 1):
        (folder / f"{number}.js").write_text("old")


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_copy_has_all_of_gits_state_and_shares_none(ledger, run, root, mode, is_linked):
    main = root
    if is_linked:
        git(main, "worktree", "add", "-b", "side", root := main.with_name("linked"))
    ledger.register(*Workspace(root, **mode).tools)
    output(
        run,
        "echo s >> a.txt; git stash -q; git tag v1; git checkout -qb other; echo o > a.txt; "
        "git commit -qam o; git checkout -q -; echo m > a.txt; git commit -qam m; "
        "git rebase other; echo new > new; git add new; echo x >> src/b.py; echo u > untracked",
    )
    state, before = output(run, STATE), (tree(main), tree(root))
    assert "rebase in progress" in state

    fork = run.fork("f")
    assert output(fork, STATE) == state
    output(fork, "git add -A && git rebase --continue && git stash drop && git tag -d v1")
    output(fork, f"cd {root} && git commit -q --allow-empty -m more && git gc -q --prune=now")
    assert "rebase in progress" not in output(fork, STATE)
    run.drop(fork)
    assert (tree(main), tree(root)) == before


def test_submodules_and_worktrees_in_the_root_get_their_own_state(run, root, workspace, mode):
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", root / "vendor", "sub")
    git(root, "worktree", "add", "inner")
    workspace(**mode)
    before, fork = tree(root), run.fork("f")
    output(fork, "for e in sub inner vendor; do git -C $e commit -q --allow-empty -m new; done")
    assert tree(root) == before
    assert run.adopt(fork).conflicts == []
    for each in ("sub", "inner", "vendor"):
        assert git(root / each, "log", "-1", "--format=%s") == b"new\n"


def test_a_root_that_is_part_of_a_repository(ledger, run, root, mode):
    ledger.register(*Workspace(root / "src", **mode).tools)
    before, fork = tree(root), run.fork("f")
    output(fork, "echo 9 > b.py && git commit -qam nine")
    assert tree(root) == before
    assert run.adopt(fork).conflicts == []
    assert git(root, "show", "--name-only", "--format=%s").split() == [b"nine", b"src/b.py"]

    output(fork := run.fork("g"), "echo beside > ../a.txt")
    assert "'../a.txt'" in run.adopt(fork).conflicts[0]


def test_a_plain_folder_is_copied_without_the_store(tmp_path):
    (root := tmp_path / "plain").mkdir()
    with closing(sqlite3.connect(root / "app.db")) as app:
        app.execute("CREATE TABLE t (n)")
        with Ledger(root / "store.db", Workspace(root).tools) as ledger, ledger.run("r") as run:
            fork = run.fork("f")
            assert [each.name for each in copy_of(root).iterdir()] == ["app.db"]
            assert [stat.S_IMODE(each.stat().st_mode) for each in homes()] == [0o700]
            fork.call("write_file", {"path": str(root / "n"), "content": "new"}).unwrap()
            assert fork.call("read_file", {"path": "n"}).unwrap() == "new"
            assert "+new" in fork.call("diff_files", {}).unwrap()
            assert not (root / "n").exists()
            assert run.adopt(fork).clean
    assert (root / "n").read_text() == "new"
    assert homes() == []


@pytest.mark.slow
@pytest.mark.parametrize("place", ["small", "big", "outside"])
def test_a_fork_tests_its_own_code(ledger, run, root, mode, place):
    folder = root.with_name("env") if place == "outside" else root / ".venv"
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "editable.pth").write_text(f"{root}/src\n")
    (folder / "bin/check").write_text(f"#!{folder}/bin/python\nimport b; print(b.x)\n")
    (folder / "bin/check").chmod(0o755)
    if place == "big":
        make_big(packages / "many")
    (root / "absolute").symlink_to(root / "src")
    (root / "roundabout").symlink_to(f"../{root.name}/src")
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "PROJECT": str(root)}
    ledger.register(*Workspace(root, **mode, env=env).tools)
    before, together = tree(root), threading.Barrier(3, timeout=60)

    def attempt(number):
        def alternative(fork):
            edit = {"path": "absolute/b.py", "content": f"x = {number}0\n"}
            fork.call("write_file", edit).unwrap()
            output(fork, f"touch {root}/1 $PROJECT/2 absolute/3 roundabout/4; ls 1 2 src/3 src/4")
            together.wait()
            said = output(fork, "check")
            assert tree(root) == before
            return int(said)

        return alternative

    result = run.explore("x", list(map(attempt, (4, 6, 5))), score=lambda fork, value: value)
    assert [(e.value, e.error) for e in result.alternatives] == [(e, None) for e in (40, 60, 50)]
    assert (result.report.conflicts, result.report.missing) == ([], [])
    assert (root / "src/b.py").read_text() == "x = 60\n"


def test_three_commands_run_at_once(run, workspace, tmp_path):
    workspace(shell=True, timeout=30)
    (met := tmp_path / "met").mkdir()
    meet = f"mktemp -p {met}; until [ $(ls {met} | wc -l) = 3 ]; do sleep 0.01; done"
    result = run.explore("x", [lambda fork: output(fork, meet)] * 3)
    assert [each.error for each in result.alternatives] == [None] * 3


def test_a_big_tree_is_private_and_a_change_to_it_is_reported(run, root, workspace, mode, caplog):
    make_big(root / "node_modules/lib")
    workspace(**mode)
    before, fork = tree(root), run.fork("f")
    assert fork.call("read_file", {"path": "node_modules/lib/1.js"}).unwrap() == "old"
    found = fork.call("search_files", {"query": "old", "path": "node_modules", "glob": "7.js"})
    assert found.unwrap() == ["node_modules/lib/7.js:1:old"]
    assert list((copy_of(root) / "node_modules").iterdir()) == []

    output(fork, "cd node_modules/lib; echo new > 1.js; rm 2.js; echo also > ../../a.txt")
    if mounts.can_bind() and mounts.can_overlay():
        assert list((copy_of(root) / "node_modules").iterdir()) == []
    inner = fork.fork("inner")
    assert output(inner, "cat node_modules/lib/[123].js") == "new\nold"
    fork.drop(inner)
    assert fork.call("read_file", {"path": "node_modules/lib/1.js"}).unwrap() == "new\n"
    assert fork.call("read_file", {"path": "node_modules/lib/2.js"}).status == "failed"
    output(fork, "touch later")
    assert tree(root) == before

    report = run.adopt(fork)
    assert [each.result["left_behind"] for each in report.missing] == [["node_modules"]]
    assert "without its changes to 'node_modules'" in caplog.text
    assert (root / "a.txt").read_text() == "also\n"
    assert (root / "later").exists()


def test_a_big_tree_can_be_cached_in_edited_and_removed(run, root, workspace, mode):
    make_big(root / "node_modules")
    make_big(root / "build")
    git(root, "rm", "-q", "--cached", "--ignore-unmatch", "build/out.o")
    workspace(**mode)
    fork = run.fork("f")
    output(fork, "mkdir node_modules/.cache && touch node_modules/.cache/x")
    fork.call("edit_file", {"path": "build/1.js", "old": "old", "new": "new"}).unwrap()
    assert run.adopt(fork).clean
    assert (root / "build/1.js").read_text() == "new"

    before, fork = tree(root), run.fork("g")
    output(fork, "rm -rf build && git clean -qfdx && test ! -e node_modules")
    assert run.drop(fork).clean
    assert tree(root) == before


def test_a_background_process_is_stopped(run, root, workspace, mode, caplog):
    workspace(**mode, confined=lambda command: True)
    for settle in (run.drop, run.adopt):
        fork = run.fork(settle.__name__)
        command = "echo made > build/by-server; echo up; sleep 600"
        started = fork.call("start_process", {"command": command}).unwrap()
        assert "up" in fork.call("read_process", {"process": started["process"], "wait": 30}).result
        leader = psutil.Process(started["group"]["id"])
        family = [leader, *leader.children(recursive=True)]
        assert settle(fork).clean
        alive = psutil.wait_procs(family, timeout=0.2)[1]
        assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert "without its changes to 'build'" in caplog.text
    assert homes() == []


def test_a_loser_is_flagged_only_for_what_lies_beyond_its_copy(run, root, workspace, tmp_path):
    workspace(shell=True)
    before, fork = git_state(root), run.fork("f")
    fork.call("move_file", {"source": "src", "destination": "lib"}).unwrap()
    fork.call("delete_file", {"path": "run.sh"}).unwrap()
    output(fork, f"git init -q new; echo x > {root}/a.txt; git commit -qam x")
    process = fork.call("start_process", {"command": "sleep 600 > out"}).unwrap()["process"]
    fork.call("stop_process", {"process": process}).unwrap()
    report = run.drop(fork)
    assert (report.clean, list(report.changes)) == (True, [])

    output(fork := run.fork("g"), f"touch a {tmp_path}/beyond; {sys.executable} -V")
    (flagged,) = run.drop(fork).flagged
    assert sorted(each.action for each in flagged.undo_changes) == ["outside", "unknown"]
    assert git_state(root) == before


def test_a_command_that_runs_out_of_time_goes_with_its_copy(run, workspace):
    workspace(shell=True)
    result = run.explore("x", [lambda fork: output(fork, "touch a; sleep 600")], timeout=0.5)
    assert result.winner is None
    assert result.report.clean
    assert homes() == []


def test_copies_of_stores_and_runs_that_are_gone_are_removed(root, tmp_path):
    def leave_a_fork(store):
        (tmp_path / store).mkdir(exist_ok=True)
        with Ledger(tmp_path / store / "s.db", Workspace(root).tools) as ledger:
            known = set(homes())
            with ledger.run("r") as run, run.fork("f"):
                (home,) = set(homes()) - known
                return home

    kept, _, _ = map(leave_a_fork, ("kept", "gone", "replaced"))
    for each in ("gone", "replaced"):
        shutil.rmtree(tmp_path / each)
    Path(f"{kept.parent}/1-1.half.removed/tree").mkdir(parents=True)
    new = leave_a_fork("replaced")
    assert set(homes()) == {kept, new}


def test_a_fork_whose_copy_is_lost_says_so_and_can_be_adopted(run, root, workspace):
    workspace(shell=True)
    output(fork := run.fork("f"), "echo kept > a.txt")
    shutil.rmtree(homes()[0])
    for tool, args in [("shell", {"command": "true"}), ("read_file", {"path": "a.txt"})]:
        assert "copy of the workspace is gone" in fork.call(tool, args).error
    assert run.adopt(fork).clean
    assert (root / "a.txt").read_text() == "kept\n"


def test_a_fork_of_an_earlier_position(run, root, workspace, call):
    workspace(shell=True)
    state = output(run, STATE)
    run.checkpoint("then")
    call("edit_file", path="a.txt", old="one", new="1").unwrap()
    call("move_file", source="src", destination="lib").unwrap()
    output(run, "git add -A; git commit -qm later")
    fork = run.fork("f", at="then")
    assert output(fork, STATE) == state
    output(fork, "echo more >> run.sh")
    assert run.adopt(fork).clean
    assert (root / "run.sh").read_text() == "echo hi\nmore\n"
    assert (root / "lib").is_dir()

    (root / "a.txt").write_text("a person's")
    with pytest.raises(NotAllowed, match=r"cannot be taken back.*'a\.txt'"):
        run.fork("g", at="then")


def test_a_command_that_was_cut_short_in_a_fork_is_partial_in_its_parent(run, root, workspace):
    workspace(shell=True)
    fork, usual = run.fork("f"), signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(
        KeyboardInterrupt
    ):  # The output fills the pipe, so it is being read by then.
        output(fork, f"echo 1 > first; seq 100000; kill -USR1 {os.getpid()}; sleep 100")
    signal.signal(signal.SIGUSR1, usual)
    fork.call("write_file", {"path": "second", "content": "2"})
    report = run.adopt(fork)
    assert [each.status for each in report.adopted] == ["partial", "applied"]
    assert (report.clean, (root / "first").exists(), (root / "second").exists()) == (True,) * 3
    assert run.backtrack("start", reason="").changes
    assert not (root / "first").exists()
