"""The ledger's own contract is tested elsewhere. Here the store is always a SQLite file."""

import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings
from ledger.tools import Workspace
from tests.support.folders import git


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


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
    return lambda: run.backtrack("start", reason="")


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
