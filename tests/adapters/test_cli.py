"""`ledger log` and `ledger audit`, as subprocesses."""

import json
import random
import subprocess
from importlib.metadata import version

import pytest

from ledger import Ledger, Settings
from tests.support.command import PROGRAM, ledger_command
from tests.support.shop import LOST_REPLY, Clock, Shop, order


@pytest.fixture
def store(where):
    shop = Shop()
    settings = Settings(clock=Clock(), random=random.Random(0).randbytes)
    with Ledger(where, settings=settings) as ledger:
        with ledger.run("trip") as run:
            run.append({"role": "user", "content": "Book it."})
            run.checkpoint("choose")
            for each in (shop.tool(), shop.mail(), shop.tool("notify", undo=False)):
                run.call(each, order(7))
            run.note("7 is full.")
            run.backtrack("choose", reason="sold out")
            run.set("flight", 8)
        shop.fail("charge", LOST_REPLY)
        ledger.run("other").call("charge", order(8))
    return where


def test_log_draws_the_tree(store):
    assert ledger_command("log", "trip", "--db", store).splitlines() == [
        "Run trip",
        " 0 ● start",
        " 2 ● user: Book it.",
        " 3 ● checkpoint choose",
        "   ├─┐ abandoned",
        ' 4 │ ○ charge(order="7", cents=100) → undone',
        ' 6 │ ○ mail(order="7", cents=100) → discarded',
        ' 7 │ ○ notify(order="7", cents=100) → applied FLAGGED',
        " 9 │ · note: 7 is full.",
        "10 ● backtrack to 3: sold out",
        "16 ● set flight=8",
    ]


def test_audit_lists_every_effect_of_every_run(store):
    printed = ledger_command("audit", env={"LEDGER_DB": store})
    with Ledger(store, read_only=True) as ledger:
        for effect in ledger.effects():
            [line] = [each for each in printed.splitlines() if each.startswith(effect.id)]
            assert f"2027-01-15 08:00:00  {effect.status}" in line
            assert ("FLAGGED" in line) == effect.flagged
    assert "TimeoutError: no reply" in printed
    assert "Flagged: 1." in printed


def test_json_has_what_the_library_has(store):
    events = json.loads(ledger_command("log", "trip", "--json", "--db", store))
    effects = json.loads(ledger_command("audit", "--run", "trip", "--json", "--db", store))
    with Ledger(store, read_only=True) as ledger:
        assert [(e["offset"], e["content"], e["hash"]) for e in events] == [
            (e.offset, e.content, e.hash) for e in ledger.events("trip")
        ]
    assert [(each["tool"], each["status"], each["flagged"]) for each in effects] == [
        ("charge", "undone", False),
        ("mail", "discarded", False),
        ("notify", "applied", True),
    ]
    assert effects[0]["history"][0]["at"] == "2027-01-15T08:00:00+00:00"


def test_an_unknown_run_names_the_near_ones(store):
    assert "Did you mean 'trip'?" in ledger_command("log", "trap", "--db", store, code=2)


def test_reading_creates_nothing(tmp_path):
    assert "There is no ledger at" in ledger_command("audit", "--db", tmp_path / "typo.db", code=2)
    assert list(tmp_path.iterdir()) == []


def test_an_empty_store_is_an_empty_listing(tmp_path):
    Ledger(path := tmp_path / "agent.db").close()
    assert ledger_command("audit", "--db", path) == "No effects.\n"
    assert json.loads(ledger_command("audit", "--json", "--db", path)) == []


@pytest.mark.parametrize("command", [["log", "[red]run"], ["audit"], ["audit", "--json"]])
def test_logged_text_cannot_drive_the_terminal(tmp_path, command):
    hostile = "\x1b]0;x\x07\r\n\u202e\x9b\ud800[bold]:smile:"
    with Ledger(path := tmp_path / "agent.db") as ledger, ledger.run("[red]run") as run:
        run.append({"role": hostile, "content": hostile})
        run.note(hostile)
        shop = Shop()
        shop.fail("charge", ValueError(hostile))
        run.call(shop.tool(), order(hostile.replace("\ud800", "")))
        run.call(hostile, {hostile: 1})
        run.backtrack("start", reason=hostile)
        run.context()
    printed = ledger_command(*command, "--db", path)
    assert printed.replace("\n", "").isprintable()
    assert "[bold]:smile:" in printed
    assert "[red]run" in printed


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_error_to_report(tmp_path, flags):
    with Ledger(path := tmp_path / "agent.db") as ledger, ledger.run("long") as run:
        for _ in range(800):
            run.append("x" * 200)
    command = [PROGRAM, "log", "long", "--db", path, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_version():
    assert ledger_command("--version") == f"ledger {version('ghostless-ledger')}\n"
