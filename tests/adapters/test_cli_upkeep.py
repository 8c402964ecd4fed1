"""The commands that look after a store, as subprocesses."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from functools import partial

import pytest

from ledger import Ledger, Settings
from tests.support.backups import back_up
from tests.support.command import PROGRAM, ledger_command
from tests.support.databases import traces
from tests.support.shop import Shop, order


def fill(where):
    with Ledger(where, settings=Settings(clock=lambda: 1_000_000_000)) as ledger:
        with ledger.run("trip", tags={"customer": "7"}) as run:
            run.append("My card is 4111-1111.")
            run.call(Shop().mail(), order("4111-1111"))
        ledger.run("done").close()


@pytest.fixture
def command(where):
    return partial(ledger_command, env={"LEDGER_DB": where})


def test_moving_a_store_keeps_its_heads(command, tmp_path):
    fill(old := tmp_path / "old.db")
    (heads := tmp_path / "heads.json").write_text(ledger_command("verify", "--json", "--db", old))
    ledger_command("export", "trip", "-o", file := tmp_path / "trip.jsonl", "--db", old)
    assert "File exists. Name a new file." in ledger_command(
        "export", "-o", file, "--db", old, code=2
    )

    assert command("migrate") == "The store is in this release's format.\n"
    assert command("import", file).startswith("Imported 1 run.\nThey are on hold.")
    assert "so the run is gone" in command("verify", "--heads", heads, code=1)
    command("import", "-", input=ledger_command("export", "done", "--db", old))
    said = command("verify", "--heads", heads)
    assert said == "Verified 10 events in 2 runs, against 2 kept heads. All is well.\n"
    released = command("release", "--all", "--reason", "moved")
    assert sorted(released.splitlines()) == ["Released done", "Released trip"]


def test_rebuild_mends_what_verify_finds(where, sql, command):
    fill(where)
    sql("DELETE FROM ledger_effects")
    assert "`ledger rebuild` derives it again" in command("verify", code=1)
    assert command("rebuild") == "Rebuilt the tables of 2 runs.\n"
    assert json.loads(command("verify", "--json"))["ok"]


def test_erase_shows_asks_and_leaves_no_trace(where, sql, command):
    fill(where)
    erase = partial(command, "erase", "--tag", "customer=7", "--containing", "4111-1111")
    assert erase("--dry-run", code=1).startswith(
        "This would erase 2 events and 0 blobs.\n  trip: 2-3\n"
    )
    assert "is still needed" in erase("--reason", "asked", "--yes", code=2)
    erase("--reason", "asked", "--force", input="no\n", code=1)
    assert traces(where, sql, "4111-1111")
    assert "Now flagged" in erase("--reason", "asked", "--force", input="y\n")
    command("vacuum")
    assert traces(where, sql, "4111-1111") == []
    assert "FLAGGED  mail(erased)" in command("audit", "--unresolved", code=1)
    command("verify")


def test_purge_keeps_what_is_unsettled(where, command):
    fill(where)
    assert json.loads(command("purge", "--older-than", "2001-01-01", "--json"))["runs"] == []
    foreseen = command("purge", "--older-than", "90d", "--dry-run").splitlines()
    assert foreseen[:2] == ["This would purge 1 run with 3 events.", "  done"]
    assert foreseen[2].startswith("trip stays. Effect ")
    command("purge", "--older-than", "90d", input="y\n")
    assert [each["name"] for each in json.loads(command("runs", "--json"))] == ["trip"]


def test_a_once_target_is_erased_only_by_choice(where, sql, command):
    with Ledger(where) as ledger, ledger.run("refund") as run:
        id = run.call(Shop().tool(once="ledger"), order("ann@example.com")).effect.id
    command("purge", "--older-than", "2999-01-01", "--yes")
    erase = partial(command, "erase", "--containing", "ann@example.com", "--reason", "asked")
    assert f"{id}. It takes --once keep or --once forget" in erase("--dry-run", code=1)
    assert id in erase("--yes", code=2)
    assert "it can happen again" in erase("--once", "forget", input="y\n")
    assert traces(where, sql, "ann@example.com") == []


@pytest.mark.parametrize("noticed", [True, False])
def test_restored_lists_the_doubts_whoever_made_them(where, sql, command, tmp_path, noticed):
    fill(where)
    restore = back_up(where, tmp_path, sql)
    if noticed:
        with Ledger(where, [Shop().mail()]) as ledger, ledger.run("trip") as run:
            run.commit()
    restore()
    said = command("restored")
    assert "1 effect may have been sent or undone" in said
    assert "trip  mail  in_doubt" in said


@pytest.mark.parametrize("text", ["", "[]", '{"heads": {"trip": 7}}'])
def test_heads_that_cannot_be_read_are_no_pass(tmp_path, text):
    fill(db := tmp_path / "agent.db")
    (heads := tmp_path / "heads.json").write_text(text)
    assert "heads" in ledger_command("verify", "--heads", heads, "--db", db, code=2)


@pytest.mark.parametrize("name", ["verify", "export"])
def test_a_terminal_gets_a_progress_bar_and_the_pipe_only_data(tmp_path, name):
    fill(db := tmp_path / "agent.db")
    screen, terminal = pty.openpty()
    words, env = [PROGRAM, name, "--db", db], {"TERM": "xterm", "PYTHONUTF8": "1"}
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, env=env, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"100%" in shown
    assert b"\x1b" not in done.stdout
