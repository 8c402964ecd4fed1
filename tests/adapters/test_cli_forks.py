"""Alternatives side by side, and going back to a branch, from the command."""

import json
import re
from functools import partial

import pytest

from ledger import Ledger
from tests.adapters.ui import stores
from tests.support.command import ledger_command

pytestmark = pytest.mark.slow

HOTEL = """
from pathlib import Path
from ledger import NotApplied, tool

@tool(target="hotel")
def book(hotel: str):
    if Path("full").exists():
        raise NotApplied("No rooms.")
    with open("hotel.log", "a") as log:
        print("book", hotel, file=log)

@book.undo
def cancel(hotel: str):
    with open("hotel.log", "a") as log:
        print("cancel", hotel, file=log)
"""
BACK = ("backtrack", "trip", "at-a", "--tools", "hotel:book")
NOW = ("--reason", "A was better", "--yes")


@pytest.fixture
def command(tmp_path):
    return partial(ledger_command, cwd=tmp_path, env={"LEDGER_DB": str(tmp_path / "agent.db")})


@pytest.fixture
def explored(tmp_path):
    stores.explored(tmp_path / "agent.db", tmp_path / "files")


def test_the_log_shows_the_alternatives_side_by_side(explored, command):
    printed = command("log", "fix")
    for pattern in (
        r"fork bug/caller → won, score 2\n",
        r"adopt bug/caller → 2 effects\n",
        r"parser +│ caller +│ upgrade",
        r"lost, score 1 +│ won, score 2 +│ lost",
        r"a\.py \+1 -1 +│ b\.py \+1 -1",
        r"It raised OSError:",
        re.escape(r"[red]<b>\x1b[2J"),
    ):
        assert re.search(pattern, printed), printed
    own = command("log", "fix/bug/caller")
    assert re.search(r"write_file.* → adopted\n", own)
    assert not re.search(r"\{|copied|began|judged|handed_up|tied|run_abandoned", printed + own)
    assert "write_file" in command("diff", "fix/bug/caller", "0")


def test_diff_gives_each_ones_changes(explored, command):
    printed = command("diff", "fix")
    assert re.search(
        r"(?s)of parser \(lost\).*\+by parser.*of caller \(won\).*\+by caller", printed
    )
    [found] = json.loads(command("diff", "fix", "--json"))
    assert [
        (each["fate"], [effect["status"] for effect in each["effects"]], len(each["files"]))
        for each in found["alternatives"]
    ] == [("lost", ["undone", "discarded"], 1), ("won", ["applied", "staged"], 1), ("lost", [], 0)]
    assert "no forks to compare" in command("diff", "fix/bug/caller", code=2)


def test_an_adopted_call_is_counted_once(explored, command):
    by_tool = json.loads(command("stats", "--json"))["by_tool"]
    assert {each["name"]: each["calls"] for each in by_tool} == {"write_file": 2, "tell": 2}


def test_forks_that_are_made_by_hand_and_one_that_starts_over(tmp_path, command):
    with Ledger(tmp_path / "agent.db") as ledger, ledger.run("job") as run:
        run.child("helper").close()
        run.fork("a").close()
        run.backtrack("start", reason="Too early.")
        run.fork("b").close()
        run.drop(run.fork("a"), reason="Too slow.")
    found = json.loads(command("diff", "job", "--json"))
    assert [
        [(e["name"], e["fate"], e["reason"]) for e in each["alternatives"]] for each in found
    ] == [
        [("a", "abandoned", None)],
        [("b", "open", None), ("a", "lost", "Too slow.")],
    ]


@pytest.fixture
def hotel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hotel.py").write_text(HOTEL)
    exec(HOTEL, made := {})
    with Ledger("agent.db", [made["book"]]) as ledger, ledger.run("trip") as run:
        run.call("book", {"hotel": "A"})
        run.checkpoint("at-a")
        run.backtrack("start", reason="Try B.")
        run.call("book", {"hotel": "B"})
    return lambda: (tmp_path / "hotel.log").read_text().splitlines()[3:]


def test_going_back_says_what_is_missing_and_redoes_it_only_when_asked(hotel, command):
    assert re.search(r'(?s)Missing.*book\(hotel="A"\).*add --redo', command(*BACK, "--dry-run"))
    assert "It would redo these" in command(*BACK, "--dry-run", "--redo")
    foreseen = json.loads(command(*BACK, "--dry-run", "--json"))
    assert (foreseen["clean"], len(foreseen["missing"]), hotel()) == (False, 1, [])

    assert "run this again with --redo" in command(*BACK, *NOW, code=1)
    assert hotel() == ["cancel B"]
    assert "needs the code of book" in command(*BACK[:3], *NOW, "--redo", code=2)
    done = json.loads(command(*BACK, *NOW, "--redo", "--json"))
    assert [each["redoes"] for each in done["redone"]] == [foreseen["missing"][0]["id"]]
    assert (done["clean"], done["missing"], hotel()) == (True, [], ["cancel B", "book A"])


def test_a_redo_that_fails_is_shown_and_exits_1(hotel, command, tmp_path):
    (tmp_path / "full").touch()
    printed = command(*BACK, *NOW, "--redo", code=1)
    assert re.search(r"(?s)Redos.*failed.*No rooms\..*Missing", printed)
