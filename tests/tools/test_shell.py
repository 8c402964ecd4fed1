"""The shell tool: what it captures, what it admits to leaving, and what it kills."""

import json
import os
import signal
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from ledger.testing import Kill, assert_survives_kills
from ledger.tools import Workspace
from ledger.tools.shell.baseline import sorting
from tests.support import processes
from tests.support.folders import tree
from tests.support.shop import eventually, statuses


@pytest.fixture
def shell(workspace, call):
    workspace(shell=True, confined=lambda command: "curl" not in command)
    return lambda command: call("shell", command=command).unwrap()


def test_commands_are_undone_in_order_with_the_edits_around_them(root, shell, call, back):
    before = tree(root)
    call("edit_file", path="a.txt", old="one", new="1").unwrap()
    assert shell("sed -i.bak s/1/uno/ a.txt")["changed"] == ["a.txt", "a.txt.bak"]
    call("edit_file", path="a.txt", old="uno", new="eins").unwrap()
    shell("cat a.txt >> run.sh")
    assert (root / "run.sh").read_text() == "echo hi\neins\ntwo\n"
    assert (back().clean, tree(root)) == (True, before)


@pytest.mark.parametrize(
    "command",
    [
        "rm -r src",
        "mv src lib && mv photo.bin lib/p",
        "rm -r src && echo file > src",
        "rm a.txt && mkdir -p a.txt/b && touch a.txt/b/c",
        "mv src real && ln -s real src",
        "chmod 600 run.sh && chmod 755 src/empty && ln -sf nowhere src/link",
        "mkfifo pipe && touch \"$(printf 'odd\\nname\\377')\"",
        "echo '*.py' >> .gitignore",
        "rm .gitignore",
        "echo changed > vendor/lib.py",
        "echo x > debug.log; echo y > build/out.o",
        "mv build saved",
        "tar cf all.tar build && rm -r build",
        "cp -p a.txt t && printf 'eno.owt.' > a.txt && touch -r t a.txt && rm t",
        "ln a.txt twin && echo more >> twin",
        "rm -r src && mkdir -p src/deep && echo new > src/deep/c.py",
    ],
)
def test_what_a_command_changed_is_restored(root, shell, back, command):
    before = tree(root)
    assert (shell(command)["exit_code"], tree(root) == before) == (0, False)
    assert (back().flagged, tree(root)) == ([], before)


@pytest.mark.parametrize("by_command", [False, True])
def test_what_was_deleted_gets_back_its_acl_and_attributes(root, shell, call, back, by_command):
    def acl(user):
        entries = [(1, 7, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)

    def attributes():
        paths = [root / "src", *(e for e in (root / "src").rglob("*") if not e.is_symlink())]
        return {each: {n: os.getxattr(each, n) for n in os.listxattr(each)} for each in paths}

    try:
        os.setxattr(root / "src/b.py", "user.origin", b"\0\xff")
        os.setxattr(root / "src/b.py", "system.posix_acl_access", acl(4711))
        os.setxattr(root / "src", "system.posix_acl_default", acl(4712))
    except (AttributeError, OSError):
        pytest.skip("This file system has no ACLs.")
    before = attributes()
    shell("rm -r src") if by_command else call("delete_file", path="src").unwrap()
    assert not (root / "src").exists()
    assert (back().flagged, attributes()) == ([], before)


def test_a_command_that_nobody_vouches_for_stays_flagged(root, shell, back):
    before = tree(root)
    shell("sh run.sh curl > a.txt")
    shell("sh run.sh >> a.txt")
    shell("echo curl >> a.txt")
    shell("sh run.sh curl >> a.txt")
    assert (statuses(back().flagged), tree(root)) == (["partly_undone"] * 2, before)


@pytest.mark.parametrize(
    ("command", "survivor"),
    [
        ("mv build/out.o kept", "kept"),
        ("mv build saved", "saved/out.o"),
        ("tar cf all.tar build && rm -r build", "all.tar"),
        ("tar cf all.tar build && rm build/*", "all.tar"),
        ("mv vendor moved", "moved/.git"),
        ("mv ../outside in", "in"),
        ("mv ../outside a.txt", "a.txt"),
        ("git init -q --template= fresh", "fresh/.git"),
    ],
)
def test_an_undo_never_removes_what_may_be_the_only_copy(
    root, shell, back, command, survivor, monkeypatch
):
    monkeypatch.setattr(sorting, "MAX_IGNORED_FILES", 0)
    (root.parent / "outside").write_text("precious")
    os.utime(root.parent / "outside", (1e9, 1e9))
    shell(command)
    (flagged,) = back().flagged
    assert (flagged.status, (root / survivor).exists()) == ("partly_undone", True)
    assert survivor in flagged.error


def test_whatever_an_undo_removes_is_in_the_log(root, shell, run, back):
    (root.parent / "outside").write_text("precious")
    shell("cat ../outside | tee -a a.txt > new && rm ../outside")
    back()
    (effect,) = run.effects
    changes = json.loads(effect.get_blob(effect.result["capture"]))["changes"]
    kept = {name: effect.get_blob(after["digest"]) for name, (_, after) in changes.items()}
    assert kept == {"a.txt": b"one\ntwo\nprecious", "new": b"precious"}


def test_a_moved_repository_is_left_whole(root, shell, back):
    before = tree(root / "vendor")
    shell("mv vendor moved")
    back()
    assert tree(root / "moved") == before


@pytest.mark.parametrize(("command", "name"), [("echo x > my.log", "my.log"), ("chmod 700 .", ".")])
def test_known_damage_to_what_is_not_captured_is_flagged(root, shell, back, command, name):
    (root / "my.log").write_text("a person's work" * 100_000)
    shell(command)
    (flagged,) = back().flagged
    assert repr(name) in flagged.error


def test_a_database_that_this_process_has_open_keeps_its_locks(root, shell, call):
    rival = "import sqlite3; sqlite3.connect('app.db', timeout=0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(root / "app.db", isolation_level=None)) as app:
        app.execute("CREATE TABLE t (x)")
        app.execute("BEGIN IMMEDIATE")
        shell("true")
        call("search_files", query="x").unwrap()
        assert "has it open" in call("delete_file", path="app.db").error
        ended = subprocess.run([sys.executable, "-c", rival], cwd=root, capture_output=True)
        assert b"database is locked" in ended.stderr


def test_a_command_that_removes_the_store_is_reported(root, caplog):
    ledger = Ledger(root / "in.db", Workspace(root, shell=True).tools)
    run = ledger.run("r")
    assert run.call("shell", {"command": "true"}).unwrap()["changed"] == []
    assert "Keep it outside" in caplog.text
    with (
        pytest.raises(StoreError, match=r"in doubt.*in\.db was moved"),
        ledger,
    ):
        run.call("shell", {"command": "rm in.db"})
    assert "own store" in caplog.text


@pytest.mark.parametrize("cap", ["max_saved_bytes", "max_baseline_bytes"])
def test_what_is_past_a_cap_is_named_and_left(root, workspace, call, back, cap):
    workspace(shell=True, confined=bool, **{cap: 200})
    call("shell", command="echo x | tee -a photo.bin >> a.txt").unwrap()
    (flagged,) = back().flagged
    assert (flagged.status, "'photo.bin'" in flagged.error) == ("partly_undone", True)
    assert (root / "a.txt").read_text() == "one\ntwo\n"


def test_a_change_between_commands_is_not_taken_for_a_commands(root, shell, back):
    shell("touch first")
    (root / "a.txt").write_text("a person's work")
    assert shell("touch second")["changed"] == ["second"]
    assert (back().clean, (root / "a.txt").read_text()) == (True, "a person's work")


def test_one_changed_file_stops_the_whole_undo(root, shell, back):
    shell("echo x | tee a.txt run.sh new")
    (root / "run.sh").write_text("a person's work")
    meddled = tree(root)
    assert (statuses(back().flagged), tree(root)) == (["undo_failed"], meddled)


def test_only_changed_files_enter_the_log(root, tmp_path, shell):
    (root / "untouched").write_text("marker of an untouched file")
    shell("echo x > run.sh")
    log = b"".join(each.read_bytes() for each in tmp_path.glob("store.db-wal"))
    assert (b"echo hi" in log, b"marker of" in log) == (True, False)


def test_a_failure_is_a_result_and_output_is_bounded(shell):
    result = shell("read line; echo out; printf 'err\\377' >&2; exit 3")
    assert (result["exit_code"], result["output"]) == (3, "out\nerr\ufffd")
    output = shell("seq 1000000")["output"]
    assert (output[:4], output[-8:], "cut here" in output) == ("1\n2\n", "1000000\n", True)
    assert len(output) < 31_000


def is_gone(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    try:
        os.kill(int(pid_file.read_text()), 0)
        return status.exists() and ") Z" in status.read_text()
    except (ProcessLookupError, FileNotFoundError):
        return True


@pytest.mark.parametrize("end", ["wait", "true"])
def test_no_process_of_the_group_outlives_the_call(root, workspace, call, end):
    workspace(shell=True, timeout=1)
    result = call("shell", command=f"trap '' TERM; sleep 100 & echo $! > pid; {end}").unwrap()
    assert (result.get("timed_out", False), result["changed"]) == (end == "wait", ["pid"])
    eventually(lambda: is_gone(root / "pid"))


def start_a_long_command(root):
    with Ledger(root.parent / "store.db", Workspace(root, shell=True).tools) as ledger:
        ledger.run("trip").call("shell", {"command": "echo $$ > p; mv p pid; sleep 100"})


def test_a_command_dies_with_its_agent_and_stays_in_doubt(root, ledger, workspace):
    agent = processes.Process(target=start_a_long_command, args=[root])
    agent.start()
    eventually((root / "pid").exists)
    agent.kill()
    agent.join()
    eventually(lambda: is_gone(root / "pid"))
    workspace(shell=True)
    run = ledger.run("trip")
    (doubt,) = run.backtrack("start", reason="").flagged
    ledger.resolve(doubt, applied=True, evidence="It left a file.")
    (failed,) = run.recover()
    assert (doubt.status, failed.status) == ("in_doubt", "undo_failed")
    assert "never captured" in failed.error


def unvouched_shell(root):
    return Workspace(root, shell=True)["shell"]


@pytest.mark.usefixtures("quick_kills")
def test_a_command_that_nobody_vouches_for_survives_kills_too(root):
    assert_survives_kills(
        partial(unvouched_shell, root),
        {"command": "sh run.sh >> a.txt"},
        observe=partial(tree, root),
        doubts=[Kill.BEFORE, Kill.AFTER],
        undone="partly_undone",
    )


def test_a_command_that_ctrl_c_stops_can_be_undone(root, shell, run, back):
    before, usual = tree(root), signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(
        KeyboardInterrupt
    ):  # The output fills the pipe, so it is being read by then.
        shell(f"rm -r src; seq 100000; kill -USR1 {os.getpid()}; sleep 100")
    signal.signal(signal.SIGUSR1, usual)
    assert (statuses(run.effects), back().clean, tree(root)) == (["partial"], True, before)


def undo_read_only_folders(root):
    before = tree(root)
    with Ledger(root.parent / "own.db", Workspace(root, shell=True).tools) as ledger:
        run = ledger.run("r")
        command = "mkdir m; touch m/f; chmod u+w old; rm old/f; chmod a-w m old"
        run.call("shell", {"command": command}).unwrap()
        assert (run.backtrack("start", reason="").flagged, tree(root)) == ([], before)


@pytest.mark.slow
def test_read_only_folders_stop_no_undo_even_without_privileges(tmp_path):
    (old := tmp_path / "work/old").mkdir(parents=True)
    (old / "f").touch()
    old.chmod(0o555)
    program = f"import {__name__} as it; it.undo_read_only_folders(it.Path({str(old.parent)!r}))"
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    assert subprocess.run([*unprivileged, sys.executable, "-c", program]).returncode == 0
    old.chmod(0o755)
