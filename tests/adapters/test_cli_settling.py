"""The commands that decide and act, as subprocesses, compared with what the world saw."""

import json
import shlex
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from tests.support import oncall, processes
from tests.support.command import PROGRAM, ledger_command
from tests.support.oncall import TOOLS, saw
from tests.support.shop import eventually

WHY = ("--reason", "ticket 12", "--by", "ada")


@pytest.fixture
def command(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(oncall.ROOT))
    return partial(ledger_command, env={"LEDGER_DB": where})


@pytest.fixture
def store(where, command):
    with Ledger(where, oncall.tools) as ledger:
        yield ledger


@pytest.fixture
def trip(store):
    with store.run("trip") as run:
        run.checkpoint("choose")
        calls = ("charge", {"order": "7"}), ("mail", {"to": "ada"}), ("notify", {"text": "hi"})
        return [run.call(*each).effect for each in calls]


@pytest.mark.slow
def test_the_printed_commands_settle_everything(where, command):
    oncall.leave_trouble(where)
    listed = json.loads(ledger_command("audit", "--unresolved", "--json", "--db", where, code=1))
    assert [each["need"] for each in listed] == [
        *("in doubt", "flagged", "waiting", "stuck", "stuck", "held")
    ]
    shown = command("audit", "--unresolved", code=1)
    assert shown.endswith("Unresolved: 1 in doubt, 1 flagged, 1 waiting, 2 stuck, 1 held.\n")
    assert f"    ledger approve {listed[2]['id']}@2 --reason WHY\n" in shown

    assert listed[3]["id"] in listed[4]["error"]
    for line in dict.fromkeys(each["commands"][0] for each in listed):
        ledger_command(*shlex.split(line)[1:])
    command("worker", "--once", *TOOLS)
    assert command("audit", "--unresolved") == "Nothing is unresolved.\n"
    assert sorted(saw()) == [
        *("charge killed", "mail first", "mail held", "mail second", "notify hi", "pay ada")
    ]
    assert saw().index("mail first") < saw().index("mail second")


def test_a_decision_logs_who_and_why_and_is_refused_once_stale(store, command):
    with store.run("trip") as run:
        id = run.call("pay", {"to": "ada"}).effect.id
        assert "rejected" in command("reject", f"{id}@2", *WHY, "--tell", "Too much.")
        assert "is final" in command("retry", id, *WHY, code=2)
        assert ("Too much." in (told := run.take_notice()), "ticket" in told) == (True, False)
        assert "has changed since" in command("approve", f"{id}@2", *WHY, code=2)
        assert json.loads(command("discard", id, *WHY, "--json"))["status"] == "discarded"
    history = [each for each in store.effect(id).history[1:] if each.kind != "relayed"]
    assert [(each.kind, each.actor, each.detail) for each in history] == [
        (kind, "ada", "ticket 12") for kind in ("rejected", "discarded")
    ]
    assert "rejected by ada → failed  ticket 12" in command("show", id)


def test_a_question_is_in_the_audit_and_reaches_a_workers_notifier(store, command):
    with store.run("trip") as run:
        run.set_question("Window or aisle?")
    assert "QUESTION  Window or aisle?" in command("audit", "--unresolved", code=1)
    [listed] = json.loads(command("audit", "--unresolved", "--json", code=1))
    assert (listed["need"], listed["run"], listed["why"]) == (
        "question",
        "trip",
        "Window or aisle?",
    )
    assert "Window or aisle?" in command("audit", "--unresolved", "--csv", code=1)
    assert "has a question" in command("runs", "--status", "waiting")
    said = [command("worker", "--once", "--on-attention", "builtins:print") for _ in range(2)]
    assert ["Question in run 'trip'" in each for each in said] == [True, False]


def test_a_backtrack_previews_asks_and_then_acts(store, trip, command):
    before = store.events("trip")
    assert command("backtrack", "trip", "choose", "--dry-run").splitlines() == [
        "This would backtrack to offset 2.",
        "It would undo:",
        f'  {trip[0].id}  charge(order="7")',
        "It would discard, unsent:",
        f'  {trip[1].id}  mail(to="ada")',
        "It could not undo these, and would flag them:",
        f'  {trip[2].id}  notify(text="hi")',
        "This assumes that the undos of charge succeed.",
    ]
    assert "needs the code of charge" in command("backtrack", "trip", "2", *WHY, code=2)
    asking = partial(command, "backtrack", "trip", "2", *WHY, *TOOLS)
    assert "Pass --yes" in asking(code=2)
    assert "It would undo" in asking(input="n\n", code=1)
    assert store.events("trip") == before

    assert "Undone:" in asking("--keep", trip[2].id, input="y\n")
    assert saw() == ["charge 7", "notify hi", "refund 7"]
    assert {each.actor for each in store.events("trip")[len(before) :]} == {"ada"}
    assert json.loads(asking("--yes", "--json", code=1))["clean"] is False


def test_a_backtrack_does_no_more_than_it_showed(where, store, trip):
    words = [PROGRAM, "backtrack", "trip", "choose", "--db", where, *WHY, *TOOLS]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with processes.Popen(words, text=True, **pipes) as asking:
        assert asking.stderr.read(10) == "Backtrack?"
        with store.run("trip") as run:
            run.call("charge", {"order": "8"})
        assert "has changed since the preview" in asking.communicate("y\n")[1]
    assert saw() == ["charge 7", "notify hi", "charge 8"]


def test_undo_commit_and_recover(store, trip, command):
    with store.run("trip"):
        assert "has a live writer" in command("commit", "trip", *WHY, *TOOLS, code=2)
    assert "needs the code of mail" in command("commit", "trip", *WHY, code=2)
    assert "applied" in command("commit", "trip", *WHY, *TOOLS)
    assert store.effect(trip[1].id).history[1].detail == "ticket 12"

    Path("down").touch()
    assert "undo_failed" in command("undo", trip[0].id, *WHY, *TOOLS, code=1)
    Path("down").unlink()
    assert "undone" in command("recover", "trip", *WHY, *TOOLS)
    assert saw() == ["charge 7", "notify hi", "mail ada", "refund 7"]


def test_reconcile_reports_drift(trip, command):
    assert command("reconcile", *TOOLS) == "In all: 1 agrees, 1 unchecked.\n"
    oncall.WORLD.write_text("")
    assert command("reconcile", *TOOLS, code=1).splitlines()[:3] == [
        'DRIFTED  charge(order="7")',
        f"  The log has effect {trip[0].id} of run trip as applied.",
        "  Its check: There is no such charge.",
    ]
    [drifted, _] = json.loads(command("reconcile", "--run", "trip", "--json", *TOOLS, code=1))
    assert (drifted["verdict"], drifted["effect"]["id"]) == ("drifted", trip[0].id)


def test_a_worker_delivers_until_it_is_told_to_stop(where, store, trip):
    words = [PROGRAM, "worker", "--db", where, *TOOLS]
    with processes.Popen(words, stderr=subprocess.PIPE, text=True) as worker:
        with store.run("trip") as run:
            run.commit(wait=False)
        eventually(lambda: "mail ada" in saw())
        worker.send_signal(signal.SIGTERM)
        assert "happened by 'worker', now applied" in worker.communicate()[1]
    assert worker.returncode == 0


def test_files_are_put_back_with_no_code_of_ones_own(tmp_path):
    (root := tmp_path / "work").mkdir()
    (root / "a").write_text("old\n")
    with Ledger(db := tmp_path / "agent.db", Workspace(root).tools) as ledger:
        made = ledger.run("job").call("write_file", {"path": "a", "content": "new\n"}).effect
    assert ledger_command("show", made.id, "--db", db).endswith("-old\n+new\n")
    ledger_command("backtrack", "job", "start", "--workspace", root, "--db", db, "--yes", *WHY)
    assert (root / "a").read_text() == "old\n"


def test_an_undo_passes_another_runs_write_only_by_force(tmp_path):
    (root := tmp_path / "work").mkdir()
    with Ledger(db := tmp_path / "agent.db", Workspace(root).tools) as ledger:
        write = "write_file", {"path": "a", "content": "same"}
        first, _ = (ledger.run(name).call(*write).effect for name in ("mine", "theirs"))
    words = ("undo", first.id, "--workspace", root, "--db", db, *WHY)
    assert "'theirs'" in ledger_command(*words, code=1)
    assert (root / "a").exists()
    ledger_command(*words, "--force")
    assert not (root / "a").exists()


def test_no_command_acts_in_another_folder_until_that_claims_the_name(tmp_path):
    (root := tmp_path / "work").mkdir()
    with Ledger(db := tmp_path / "agent.db", Workspace(root).tools) as ledger:
        made = ledger.run("job").call("write_file", {"path": "a", "content": "new"}).effect
    assert f"destination  {root}\n" in ledger_command("show", made.id, "--db", db)
    shown = json.loads(ledger_command("show", made.id, "--db", db, "--json"))
    assert shown["destination"] == str(root)

    moved = root.rename(tmp_path / "moved")
    there = ("--workspace", moved, "--db", db, *WHY)
    for words in (["undo", made.id], ["backtrack", "job", "start", "--yes"]):
        refusal = ledger_command(*words, *there, code=2)
        assert all(each in refusal for each in (f"'{root}'", f"'{moved}'", "--destination"))
    with Ledger(db, read_only=True) as ledger:
        assert ledger.effect(made.id).history == made.history
    ledger_command("backtrack", "job", "start", "--yes", *there, "--destination", root)
    assert not (moved / "a").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["approve", "abc", *WHY],
        ["recover", "trip", *WHY],
        ["worker", *TOOLS],
        ["erase", "trip", "--yes", *WHY],
    ],
)
def test_a_mistyped_path_does_not_become_a_store(tmp_path, words):
    assert "There is no ledger at" in ledger_command(*words, "--db", tmp_path / "typo", code=2)
    assert list(tmp_path.iterdir()) == []


def test_a_number_that_is_both_an_offset_and_a_label_is_refused(store, command):
    with store.run("steps") as run:
        offsets = [run.checkpoint(label) for label in ("3", "2027", "4")]
    assert offsets == [2, 3, 4]
    refusal = command("backtrack", "steps", 3, "--yes", *WHY, code=2)
    assert "For the offset, write 03. For the checkpoint, write its offset, 2." in refusal
    shown = [command("show", "steps", at, "--json") for at in ("03", "2027", "4")]
    assert [json.loads(each)["offset"] for each in shown] == [3, 3, 4]


def test_the_printed_command_claims_the_old_name_of_a_workspace(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with Ledger(store_at := tmp_path / "own.db", Workspace(folder).tools) as ledger:
        ledger.run("edit").call("write_file", {"path": "a", "content": "new"}).unwrap()
    moved = folder.rename(tmp_path / "moved")
    with Ledger(store_at) as ledger:
        ledger.run("edit", tags={"ledger.workspace": str(moved)}).backtrack("start", reason="no")
    [need] = json.loads(ledger_command("audit", "--unresolved", "--json", "--db", store_at, code=1))
    ledger_command(*shlex.split(need["commands"][0])[1:])
    assert not (moved / "a").exists()


def test_the_printed_command_names_the_workspace_of_a_run_that_has_one(store, command, tmp_path):
    (folder := tmp_path / "my work").mkdir()
    store.register(*Workspace(folder).tools)
    with store.run("edit", tags={"ledger.workspace": str(folder)}) as run:
        run.call("write_file", {"path": "a.txt", "content": "ours"})
        (folder / "a.txt").write_text("theirs")
        run.backtrack("start", reason="no")
    (folder / "a.txt").write_text("ours")
    [need] = json.loads(command("audit", "--unresolved", "--json", code=1))
    command(*shlex.split(need["commands"][0])[1:])
    assert list(folder.iterdir()) == []
