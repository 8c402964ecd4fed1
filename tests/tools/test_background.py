"""Processes that run on: started, read, stopped, and stopped by a backtrack."""

import sys
from urllib.error import URLError
from urllib.request import urlopen

import psutil
import pytest

from ledger import Ledger
from ledger.tools import Workspace
from tests.support import processes
from tests.support.shop import eventually, statuses


@pytest.fixture
def start(workspace, call, monkeypatch):
    monkeypatch.setattr("ledger.tools.shell.background.GRACE_SECONDS", 0.3)
    workspace(shell=True)
    return lambda command: call("start_process", command=command).unwrap()["process"]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_server_is_started_read_and_stopped_by_a_backtrack(start, call, back):
    process = start(f"{sys.executable} -u -m http.server 0 --bind 127.0.0.1")
    said = call("read_process", process=process, wait=20).unwrap()
    url = said.partition("(")[2].partition(")")[0] + "a.txt"
    with urlopen(url) as page:
        assert (page.read(), said.endswith("[Still running]")) == (b"one\ntwo\n", True)
    assert "GET /a.txt" in call("read_process", process=process, wait=20).unwrap()
    report = back()
    assert (f"process {process}", "stopped", "") in report.changes
    assert [each.only_unknown for each in report.flagged] == [True]
    with pytest.raises(URLError):
        urlopen(url)


@pytest.mark.parametrize(
    "command", ["trap '' TERM; sleep 100 & echo $!; wait", "sleep 100 & echo $!"]
)
def test_stopping_ends_all_that_it_started(start, call, command):
    pid = int(
        call("read_process", process=(process := start(command)), wait=20).unwrap().split()[0]
    )
    assert is_running(pid)
    assert "[Exit code" in call("stop_process", process=process).unwrap()
    assert not is_running(pid)


def test_a_stop_is_flagged_only_if_the_branch_counts_on_the_process(start, call, run, back):
    call("stop_process", process=start("sleep 100")).unwrap()
    assert back().clean
    process = start("sleep 100")
    run.checkpoint("serving")
    call("stop_process", process=process).unwrap()
    assert statuses(run.backtrack("serving", reason="").flagged) == ["partly_undone"]


def test_another_run_can_neither_read_nor_stop_it(ledger, start, back):
    process, other = start("sleep 100"), ledger.run("other")
    for name in ("read_process", "stop_process"):
        assert "has no process" in other.call(name, {"process": process}).error
    assert [each.action for each in back().changes] == ["stopped"]


def serve_and_wait(root):
    with Ledger(root.parent / "store.db", Workspace(root, shell=True).tools) as ledger:
        with ledger.run("trip") as run:
            run.call("start_process", {"command": "echo $$ > p; mv p pid; exec sleep 100"})
        (root / "closed").touch()
        eventually(lambda: False)


@pytest.mark.parametrize("how", ["backtrack", "kill"])
def test_it_ends_with_its_program_or_by_anothers_backtrack(root, ledger, workspace, how):
    agent = processes.Process(target=serve_and_wait, args=[root])
    agent.start()
    eventually(lambda: (root / "pid").exists() and (root / "closed").exists())
    pid = int((root / "pid").read_text())
    assert is_running(pid)
    workspace(shell=True)
    agent.kill() if how == "kill" else ledger.run("trip").backtrack("start", reason="")
    eventually(lambda: not is_running(pid))
    agent.kill()
    agent.join()


def test_what_it_is_known_to_write_is_named_as_left(start, back):
    start("echo agent > made; sleep 100")
    assert "'made'" in back().flagged[0].error
