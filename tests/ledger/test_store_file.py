"""A SQLite store under two names, or moved, replaced or deleted while it is open."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from ledger.store import sqlite
from ledger.store.database import driver_of
from tests.support import processes
from tests.support.shop import Shop, order, statuses

DISPLACED = "was moved, replaced or deleted"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "agent.db"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def ledger(path):
    ledger = Ledger(path)
    yield ledger
    with suppress(StoreError):
        ledger.close()


def in_another_process(path, *before):
    code = "import sys, ledger; ledger.Ledger(sys.argv[1]).close()"
    command = [*before, sys.executable, "-c", code, path]
    return processes.run(command, capture_output=True, text=True).stderr


def back_up(path):
    backup = path.with_name("backup.db")
    with closing(sqlite3.connect(path)) as old, closing(sqlite3.connect(backup)) as new:
        old.backup(new)
    return backup


def replace_the_wal(path):
    Path(f"{path}-wal").unlink()
    Path(f"{path}-wal").touch()


MISHAPS = {
    "deleted": Path.unlink,
    "renamed": lambda path: path.rename(path.with_name("moved.db")),
    "replaced": lambda path: back_up(path).replace(path),
    "its folder renamed": lambda path: path.parent.rename(path.parent.with_name("moved")),
    "its wal deleted": lambda path: Path(f"{path}-wal").unlink(),
    "its wal replaced": replace_the_wal,
    "its shm deleted": lambda path: Path(f"{path}-shm").unlink(),
}


@pytest.mark.parametrize("has_proc", [True, False])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_no_tool_is_entered_once_the_file_has_lost_its_name(
    ledger, run, shop, path, mishap, has_proc
):
    if not has_proc:
        ledger._store.database._file._wal_link = None
    run.call(shop.tool(), order(1))
    MISHAPS[mishap](path)
    with pytest.raises(StoreError, match=DISPLACED):
        run.call("charge", order(2))
    assert shop.saw == ["charge 1"]


def test_nor_if_it_loses_it_during_the_commit_of_the_attempt(ledger, run, shop, path):
    raw = ledger._store.database.run(driver_of)
    raw.set_trace_callback(lambda statement: statement == "COMMIT" and path.unlink())
    with pytest.raises(StoreError, match=DISPLACED):
        run.call(shop.tool(), order(1))
    assert shop.requests == []


@pytest.mark.parametrize("mishap", ["renamed", "its wal deleted"])
def test_what_was_logged_stays_with_the_file(ledger, run, shop, path, mishap):
    run.call(shop.tool(), order(1))
    MISHAPS[mishap](path)
    with pytest.raises(StoreError, match=DISPLACED):
        ledger.close()
    [file] = path.parent.glob("*.db")
    with Ledger(file) as again:
        assert statuses(again.effects()) == ["applied"]
        if file == path:
            again.run("trip")  # It need not wait for the lease that could not be given up.


def test_a_file_that_is_moved_under_a_writer_is_refused_by_its_new_name(run, path, monkeypatch):
    monkeypatch.setattr(sqlite, "STRANGER_SECONDS", 0.05)
    with pytest.raises(StoreError, match="in use under another name"):
        Ledger(path.rename(path.with_name("moved.db")))


def test_a_backup_is_not_mixed_with_the_wal_of_the_file_that_it_replaced(ledger, run, path):
    run.append("kept")
    backup = back_up(path)
    run.append("forgotten")
    backup.replace(path)
    assert "a Ledger is still writing to the file that was there" in in_another_process(path)
    with suppress(StoreError):
        ledger.close()
    with Ledger(path) as restored:
        assert (restored.state("trip").messages, restored.verify().ok) == (["kept"], True)


def test_a_reader_does_not_go_on_showing_a_file_that_was_replaced(path):
    Ledger(path).close()
    with Ledger(path, read_only=True) as reader:
        back_up(path).replace(path)
        with pytest.raises(StoreError, match=DISPLACED):
            reader.runs()


@pytest.mark.parametrize("read_only", [False, True])
def test_a_hard_link_is_refused_and_the_writer_goes_on(run, shop, path, read_only):
    (link := path.with_name("link.db")).hardlink_to(path)
    with pytest.raises(StoreError, match="has 2 hard links"):
        Ledger(link, read_only=read_only)
    assert run.call(shop.tool(), order(1)).status == "applied"
    assert list(path.parent.glob("link.db*")) == [link]


def test_symbolic_links_lead_to_one_store(ledger, run, shop, path, tmp_path):
    (tmp_path / "file").symlink_to(path)
    (tmp_path / "folder").symlink_to(path.parent)
    for number, alias in enumerate(["file", "folder/agent.db"]):
        with Ledger(tmp_path / alias) as other:
            other.run(alias).call(shop.tool(), order(number))
    assert statuses(ledger.effects()) == ["applied"] * 2


@pytest.mark.slow
def test_a_mounted_folder_works_and_a_mounted_file_is_refused(run, path, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("This machine gives no private mounts.")

    def mount(source, target):
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        return [*unshare, "sh", "-c", script, "sh", source, target]

    (volume := tmp_path / "a volume").mkdir()
    (alias := volume / "agent.db").touch()
    assert in_another_process(alias, *mount(path.parent, volume)) == ""
    assert "Mount the folder that holds it" in in_another_process(alias, *mount(path, alias))


def test_a_store_that_was_moved_while_closed_opens_as_before(ledger, run, shop, path, tmp_path):
    run.call(shop.tool(), order(1))
    ledger.close()
    with Ledger(path.rename(tmp_path / "moved.db"), ledger.tools.values()) as moved:
        assert moved.run("trip").backtrack("start", reason="").clean
    assert shop.saw == ["charge 1", "uncharge 1"]
