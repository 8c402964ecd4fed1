"""The ledger's own contract is tested elsewhere. Here the store is always a SQLite file."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings
from ledger.tools import Workspace
from tests.support.folders import git
from tests.support.shop import gist


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(autouse=True)
def _plain_git(monkeypatch):
    """Commands get none of the developer's own settings for Git."""
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.com")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_EDITOR", "true")


@pytest.fixture
def sh(call):
    """Runs a command that must succeed, and returns its effect."""

    def run(command, **more):
        outcome = call("shell", command=command, **more)
        assert outcome.unwrap()["exit_code"] == 0, outcome.result["output"]
        return outcome.effect

    return run


@pytest.fixture
def during(sh, tmp_path):
    """Runs a command that waits, half way, for `meanwhile` to be called."""

    def run(first, meanwhile, then="true"):
        for name in ("started", "go"):
            os.mkfifo(tmp_path / name)
        with ThreadPoolExecutor(1) as pool:
            ran = pool.submit(sh, f"{first}; cat {tmp_path}/started {tmp_path}/go; {then}")
            (tmp_path / "started").write_text("")
            try:
                meanwhile()
            finally:
                (tmp_path / "go").write_text("")
            return ran.result()

    return run


@pytest.fixture
def sql_pool(where, through_pgbouncer):
    """These tests send many statements, and each new PostgreSQL session takes milliseconds."""
    return sa.NullPool if where.startswith("sqlite") or through_pgbouncer else sa.QueuePool


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "store.db", settings=Settings(backoff_seconds=0)) as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture
def call(run):
    return lambda tool, /, **args: run.call(tool, args)


@pytest.fixture
def back(run):
    """Backtracks to the start, and checks that its preview was right."""

    def backtrack(**options):
        foreseen = run.backtrack("start", reason="", dry_run=True, **options)
        report = run.backtrack("start", reason="", **options)
        assert foreseen.assumed or gist(foreseen) == gist(report)
        return report

    return backtrack


@pytest.fixture
def root(tmp_path):
    """A Git repository with staged and unstaged work, a nested one, and files of every kind."""
    (root := tmp_path / "work").mkdir()
    for name, data in {
        ".gitignore": b"*.log\nbuild/\n",
        "a.txt": b"one\ntwo\n",
        "run.sh": b"echo hi\n",
        "photo.bin": bytes(range(256)),
        "src/b.py": b"x = 1\n",
        "src/deep/c.py": b"y = 2\n",
        "vendor/lib.py": b"z = 3\n",
        "build/out.o": b"built",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    (root / "run.sh").chmod(0o750)
    (root / "src/empty").mkdir(0o700)
    (root / "src/link").symlink_to("../a.txt")
    for repository in (root / "vendor", root):
        git(repository, "init", "--template=")
        git(repository, "add", ".")
        git(repository, "commit", "-m", "first")
    (root / "src/b.py").write_text("x = 2\n")
    git(root, "add", "src/b.py")
    (root / "src/b.py").write_text("x = 3\n")
    return root


@pytest.fixture
def workspace(ledger, root):
    """Registers the tools of a workspace on `root`."""
    return lambda **options: ledger.register(*Workspace(root, **options).tools)
