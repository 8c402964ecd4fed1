"""What the shell keeps of a workspace: ignored files, live databases, secrets, and its cache."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from ledger.tools.files import nodes, stamps
from ledger.tools.shell.baseline import sorting, watcher
from tests.support.folders import git, tree
from tests.support.shop import statuses


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sorting, "MAX_IGNORED_FILES", 5)
    return tmp_path / "cache"


@pytest.fixture(params=["watched", "scanned"])
def tools(request, workspace, monkeypatch):
    if request.param == "scanned":
        monkeypatch.setattr(watcher, "LOCAL_DISKS", set())
    workspace(shell=True, confined=bool)


def fill(folder, count=6):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / f"f{number}").write_text(str(number))


@pytest.mark.parametrize("command", ["rm build/deep/f3", "echo 9 > build/deep/f3", "touch build/n"])
def test_a_change_in_a_big_ignored_tree_is_named_and_the_rest_restored(
    root, tools, sh, back, command
):
    fill(root / "build/deep")
    sh(f"{command}; echo x > a.txt")
    report = back()
    assert [each[:2] for each in report.changes] == [("a.txt", "restored"), ("build", "left")]
    assert (statuses(report.flagged), "build" in report.notice) == (["partly_undone"], True)


def test_a_tracked_file_in_a_big_ignored_tree_is_restored(root, tools, sh, back):
    fill(root / "build/deep")
    sh("true")
    git(root, "add", "-f", "build/deep/f1")
    sh("echo x > build/deep/f1")
    assert (back().flagged, (root / "build/deep/f1").read_text()) == ([], "1")
    sh("rm -r build")
    back()
    assert [str(e.relative_to(root)) for e in root.glob("build/**/f*")] == ["build/deep/f1"]


@pytest.mark.parametrize("change", ["unignore", "shrink"])
def test_a_tree_that_is_no_longer_big_and_ignored_is_copied(root, tools, sh, back, change):
    fill(root / "build", 5)
    sh("true")
    (root / (".gitignore" if change == "unignore" else "build/f0")).unlink()
    before = tree(root)
    sh("rm -r build")
    assert (back().flagged, tree(root)) == ([], before)


def test_a_new_environment_is_left_whole(root, tools, sh, back):
    sh("mkdir -p v/lib v/bin; echo '*' > v/.gitignore; touch v/pyvenv.cfg v/bin/x v/lib/{1..6}")
    made = tree(root / "v")
    assert ([each[:2] for each in back().changes], tree(root / "v")) == ([("v", "left")], made)


def test_caches_and_logs_raise_no_flag_and_stop_no_undo(root, tools, sh, back):
    (root / "server.log").write_text("before\n")
    fill(root / ".mypy_cache")
    effect = sh("mkdir __pycache__; echo 1 | tee -a new server.log __pycache__/a .mypy_cache/f1")
    assert effect.result["changed"] == ["new"]
    for name in ("server.log", "__pycache__/a"):
        with (root / name).open("a") as file:
            file.write("after\n")
    report = back()
    assert (report.flagged, (root / "new").exists()) == ([], False)
    assert {each.name for each in report.changes} == {"new", "server.log", "__pycache__"}
    assert (root / "server.log").read_text() == "before\n1\nafter\n"


def test_a_log_is_not_swapped_under_its_writer(root, tools, sh, back):
    with (root / "server.log").open("a", buffering=1) as log:
        sh("echo during >> server.log")
        assert back().clean
        log.write("after\n")
    assert (root / "server.log").read_text() == "during\nafter\n"


def test_what_a_person_saves_while_a_command_only_reads_is_kept(root, tools, during, back):
    during("git status", lambda: (root / "a.txt").write_text("mine"))
    assert (back().flagged, (root / "a.txt").read_text()) == ([], "mine")


SERVER = """
import sqlite3, sys
db = sqlite3.connect("shop.db", isolation_level=None)
db.execute(f"PRAGMA journal_mode = {sys.argv[1]}")
for line in sys.stdin:
    db.execute("INSERT INTO orders VALUES (?)", (line.strip(),))
    print(flush=True)
"""


@pytest.mark.parametrize("opened", ["before", "since"])
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_is_never_swapped_under_its_user(root, workspace, sh, call, back, mode, opened):
    def order(who):
        print(who, file=server.stdin, flush=True)
        server.stdout.readline()

    def insert():
        program = "import sqlite3; sqlite3.connect('shop.db', isolation_level=None).execute"
        sh(f"{sys.executable} -c \"{program}('INSERT INTO orders VALUES (1)')\"")

    workspace(shell=True, confined=bool)
    with closing(sqlite3.connect(root / "shop.db")) as db:
        db.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE orders (who TEXT)")
    opened == "since" and insert()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": root}
    with subprocess.Popen([sys.executable, "-c", SERVER, mode], **pipes) as server:
        order("first")
        opened == "before" and insert()
        assert "has open" in call("delete_file", path="shop.db").error
        assert "shop.db" in back().flagged[0].error
        order("last")
    with closing(sqlite3.connect(root / "shop.db")) as db:
        assert sorted(db.execute("SELECT * FROM orders")) == [("1",), ("first",), ("last",)]


@pytest.fixture
def anew(root, tmp_path):
    """Runs a command with a new workspace, as a new process would, and backtracks."""

    def run(command):
        before = tree(root)
        with Ledger(tmp_path / "own.db", Workspace(root, shell=True).tools) as ledger:
            (opened := ledger.run("r")).call("shell", {"command": command}).unwrap()
            assert (opened.backtrack("start", reason="").flagged, tree(root)) == (
                [],
                before,
            )

    return run


def test_reopening_reads_only_the_files_that_changed(root, anew, monkeypatch):
    monkeypatch.setattr(stamps, "TICK_NS", -(10**9))
    anew("true")
    found = (root / "a.txt").stat()
    while (root / "a.txt").stat().st_ctime_ns == found.st_ctime_ns:
        (root / "a.txt").write_text("eno\nowt\n")
        os.utime(root / "a.txt", ns=(found.st_atime_ns, found.st_mtime_ns))
    read, real = [], nodes.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(nodes, "read_bytes", lambda path: read.append(path) or real(path))
        anew("true")
    assert [each.name for each in read if ".git" not in each.parts] == ["a.txt"]
    anew("rm -r a.txt src")


@pytest.mark.parametrize("harm", ["remove", "damage", "block"])
def test_harm_to_the_cache_loses_nothing(root, cache, workspace, sh, back, harm):
    workspace(shell=True)
    sh("true")
    if harm == "damage":
        next(cache.rglob("copies.db")).write_bytes(b"x" * 5000)
    else:
        shutil.rmtree(cache)
        harm == "block" and cache.touch()
    before = tree(root)
    sh("rm -r src a.txt")
    assert (back().flagged, tree(root)) == ([], before)


def test_the_cache_is_private_and_keeps_only_what_is_there_now(root, cache, tmp_path, anew):
    (root / "secret").write_text("a marker")
    anew("true")
    (file,) = cache.rglob("copies.db")
    assert (b"a marker" in file.read_bytes(), file.parents[1].stat().st_mode & 0o77) == (True, 0)
    (root / "secret").unlink()
    anew("true")
    assert b"a marker" not in file.read_bytes()
    root.rename(tmp_path / "moved")
    with Ledger(tmp_path / "new.db", Workspace(tmp_path / "moved", shell=True).tools) as ledger:
        ledger.run("r").call("shell", {"command": "true"}).unwrap()
    assert not file.exists()


@pytest.mark.slow
def test_more_changes_than_the_kernel_will_queue_are_all_seen(root, workspace, sh, back):
    workspace(shell=True)
    before = tree(root)
    sh("for i in {1..9000}; do : > x; : > y; done; rm -r src")
    assert (back().flagged, tree(root)) == ([], before)


SECRET = {
    "OPENAI_API_KEY": "made-up",
    "github_token": "made-up",
    "DB_PASS": "made-up",
    "DATABASE_URL": "postgres://me:made-up@db/shop",
    "CONNECTION": "Server=db;Password=made-up",
    "AWS_SECRET_ACCESS_KEY": "/made-up",
}
PLAIN = {
    "SSH_AUTH_SOCK": "/run/a",
    "TOKENIZERS_PARALLELISM": "false",
    "KEYBOARD": "de",
    "OLDPWD": "/",
}


@pytest.mark.parametrize("passed", [[], ["OPENAI_*"]])
def test_variables_that_look_like_secrets_are_passed_only_if_asked(
    workspace, sh, monkeypatch, passed
):
    for name, value in (SECRET | PLAIN).items():
        monkeypatch.setenv(name, value)
    workspace(shell=True, pass_env=passed)
    seen = {line.partition("=")[0] for line in sh("env").result["output"].split("\n")}
    assert seen & {*SECRET, *PLAIN} == {*PLAIN, *["OPENAI_API_KEY"] * len(passed)}


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo more >> big.log", [("big.log", "kept")]),
        ("seq 500000 900000 > big.log", [("big.log", "left")]),
        ("seq 300000 > new.log", [("new.log", "removed")]),
    ],
)
def test_a_big_log_is_always_named(root, tools, sh, back, command, said):
    (root / "big.log").write_text("a line\n" * 200_000)
    sh(command)
    assert [each[:2] for each in back().changes] == said


def test_a_file_that_was_open_is_copied_once_it_is_closed(root, tools, sh, back):
    before = tree(root)
    with (root / "a.txt").open("r+"):
        time.sleep(0.01)  # The list of open files is kept for a moment.
        sh("true")
    time.sleep(0.01)
    sh("rm a.txt")
    assert (back().flagged, tree(root)) == ([], before)
