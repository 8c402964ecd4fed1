"""The sandbox, with the real bubblewrap. Every server here is the test's own."""

import shlex
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from ledger import InvalidTool, Ledger
from ledger.tools import Workspace
from ledger.tools.shell.process import why_no_sandbox
from tests.support.folders import git, git_state


@pytest.fixture(scope="session")
def _bubblewrap():
    if why := why_no_sandbox():
        pytest.skip(why)


@pytest.fixture
def confined(_bubblewrap, workspace, call):
    workspace(shell=True, sandbox=True)
    return lambda command, **more: call("shell", command=command, **more).unwrap()


def python(program):
    return shlex.join([sys.executable, "-c", program])


def test_any_command_is_undone_with_no_flag(root, confined, back, monkeypatch):
    monkeypatch.delenv("PYTEST_DEBUG_TEMPROOT", raising=False)
    (root / "Makefile").write_text("all:\n\techo built > out\n\tgit commit -qam Built\n")
    (root / "test_it.py").write_text("def test_it(tmp_path): (tmp_path / 'x').touch()")
    before = git_state(root)
    for command in ("make", f"{sys.executable} -m pytest -q -p no:xdist test_it.py"):
        result = confined(command)
        assert result["exit_code"] == 0, result["output"]
    assert (root / "out").exists()
    assert (back().flagged, git_state(root)) == ([], before)


def test_a_write_outside_the_root_fails(root, confined, back):
    result = confined("echo x > ../outside")
    assert (result["exit_code"], (root.parent / "outside").exists()) == (1, False)
    assert ("Read-only" in result["output"], back().clean) == (True, True)


def test_its_temporary_folder_is_private_and_lasts(confined):
    name = confined("mktemp")["output"].strip()
    assert (name.startswith("/tmp/"), Path(name).exists()) == (True, False)
    assert confined(f"test -f {name}")["exit_code"] == 0


@pytest.mark.parametrize("kind", ["loopback", "unix", "abstract"])
def test_a_connection_fails_unless_it_is_outside_which_is_flagged(tmp_path, confined, back, kind):
    with tempfile.TemporaryDirectory(dir=tmp_path.parents[1]) as short:
        family = socket.AF_INET if kind == "loopback" else socket.AF_UNIX
        address = {"loopback": ("127.0.0.1", 0), "unix": f"{short}/s", "abstract": f"\0{short}"}
        with socket.socket(family) as server:
            server.bind(address[kind])
            server.listen()
            server.setblocking(False)
            connect = python(
                f"import socket; socket.socket({family:d}).connect({server.getsockname()!r})"
            )
            assert confined(connect)["exit_code"] == 1
            with pytest.raises(BlockingIOError):
                server.accept()
            assert back().clean
            assert confined(connect, outside=True)["exit_code"] == 0
            server.accept()[0].close()
    (flagged,) = back().flagged
    assert ("reached outside" in flagged.error, flagged.only_unknown) == (True, False)


def test_a_command_can_talk_to_its_own_server_and_use_asyncio(confined):
    program = "import asyncio, socket; asyncio.run(asyncio.sleep(0)); "
    program += (
        "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    assert confined(python(program))["exit_code"] == 0


@pytest.mark.usefixtures("_bubblewrap")
def test_leaving_it_can_need_approval(root, ledger, run):
    kit = Workspace(root, shell=True, sandbox=True)
    shell = kit["shell"].replace(approval=lambda outside: outside)
    assert run.call(shell, {"command": "true"}).status == "applied"
    waiting = run.call(shell, {"command": "touch ../made", "outside": True})
    assert (waiting.status, (root.parent / "made").exists()) == ("awaiting_approval", False)
    ledger.approve(waiting.effect)
    run.recover()
    assert (root.parent / "made").exists()


@pytest.mark.usefixtures("_bubblewrap")
def test_it_cannot_remove_a_store_in_the_workspace(root):
    with Ledger(root / "in.db", Workspace(root, shell=True, sandbox=True).tools) as ledger:
        run, before = ledger.run("r"), (root / "build/out.o").read_bytes()
        run.call("shell", {"command": "git clean -xfdq; echo x > in.db"}).unwrap()
        assert run.backtrack("start", reason="").clean
        assert (ledger.verify().ok, (root / "build/out.o").read_bytes()) == (True, before)


@pytest.mark.usefixtures("_bubblewrap")
@pytest.mark.parametrize("is_its_own", [True, False])
def test_git_works_in_a_linked_worktree_that_is_really_linked(root, tmp_path, is_its_own):
    git(root, "worktree", "add", linked := tmp_path / "linked")
    if not is_its_own:
        (stranger := tmp_path / "stranger").mkdir()
        (stranger / ".git").write_bytes((linked / ".git").read_bytes())
    before = git_state(linked)
    kit = Workspace(linked if is_its_own else stranger, shell=True, sandbox=True)
    with Ledger(tmp_path / "own.db", kit.tools) as ledger:
        run = ledger.run("r")
        result = run.call("shell", {"command": "git commit -q --allow-empty -m Tried"}).unwrap()
        assert (result["exit_code"] == 0, git_state(linked) != before) == (is_its_own, is_its_own)
        assert (run.backtrack("start", reason="").flagged, git_state(linked)) == ([], before)


def test_one_that_is_asked_for_and_unavailable_is_an_error(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        InvalidTool, match=r"no sandbox, since (bubblewrap is not installed|it needs)"
    ):
        Workspace(root, shell=True, sandbox=True)
    if sys.platform == "linux":
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permissions; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
        with pytest.raises(InvalidTool, match=r"may not run here .No permissions"):
            Workspace(root, shell=True, sandbox=True)
