"""The commands that only read, as subprocesses."""

import csv
import io
import json
import random
import subprocess
from importlib.metadata import version

import pytest

from ledger import Ledger, Settings, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy
from ledger.store.audit import RUNS_AT_ONCE
from tests.support import processes
from tests.support.command import PROGRAM, ledger_command
from tests.support.script import call
from tests.support.shop import LOST_REPLY, Clock, Shop, order


@pytest.fixture
def store(where):
    shop = Shop()
    settings = Settings(clock=Clock(), random=random.Random(0).randbytes)
    with Ledger(where, settings=settings) as ledger:
        with ledger.run("trip", tags={"task": "booking"}) as run:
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


def test_the_audit_is_filtered(store):
    def tools(*filters):
        listed = ledger_command("audit", "--json", "--db", store, *filters)
        return [(each["run"], each["tool"]) for each in json.loads(listed)]

    assert tools("--tag", "task=booking", "--tool", "charge") == [("trip", "charge")]
    assert tools("--target", "order:8", "--since", "2027-01-15T09:00+01:00") == [
        ("other", "charge")
    ]
    assert len(tools("--status", "undone", "--status", "discarded", "--since", "7d")) == 2
    assert tools("--until", "2027-01-15T08:00") == []


@pytest.mark.parametrize(
    ("filter", "said"),
    [("--since=lately", "not a time"), ("--tag=7", "NAME=VALUE"), ("--status=odd", "is one of")],
)
def test_a_bad_filter_says_what_it_takes(tmp_path, filter, said):
    Ledger(path := tmp_path / "agent.db").close()
    assert said in ledger_command("audit", "--unresolved", filter, "--db", path, code=2)


def test_no_cell_of_the_csv_is_a_formula(tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a,"=1', "a\n=1", "\uff1d1"]
    with Ledger(path := tmp_path / "agent.db") as ledger, ledger.run("=run") as run:
        echo = tool(lambda text: text, name="echo", repeatable=True)
        for text in ["Zoë, plain", *texts]:
            run.call(echo, {"text": text})
    printed = ledger_command("audit", "--csv", "--db", path, env={"PYTHONIOENCODING": "ascii"})
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [each["result"] for each in rows[:3]] == ["Zoë, plain", "'=1+1", "'+1"]
    assert (len(rows), rows[0]["run"]) == (len(texts) + 1, "'=run")
    for delimiter in ",;":
        for row in csv.reader(io.StringIO(printed), delimiter=delimiter):
            assert not any(cell.lstrip(' "').startswith(tuple("=+-@\uff1d")) for cell in row)


def test_runs_says_which_need_a_person(store):
    assert sorted(ledger_command("runs", "--db", store).splitlines()) == [
        "other  2027-01-15 08:00:00        5        1  1 UNRESOLVED",
        "run    last change (UTC)     events  effects  notes",
        "trip   2027-01-15 08:00:00       18        3  1 UNRESOLVED  task=booking",
    ]


def test_show_gives_the_state_on_any_branch(store):
    assert ledger_command("show", "trip", "--db", store).endswith(
        "1 message\nuser:\n    Book it.\n\n1 value\nflight = 8\n"
    )
    then = json.loads(ledger_command("show", "trip", "9", "--json", "--db", store))
    assert (then["offset"], then["values"], then["event"]["kind"]) == (7, {}, "noted")
    assert "Nor is it the id of an effect" in ledger_command("show", "x", "--db", store, code=2)


def test_diff_compares_two_branches(store):
    with Ledger(store, read_only=True) as ledger:
        charge = ledger.effects("trip")[0]
    assert ledger_command("diff", "trip", "4", "--db", store).splitlines() == [
        "From offset 4 (-) to 16 (+). They part at 3.",
        f'- effect {charge.id} charge(order="7", cents=100) → undone',
        "+ flight = 8",
    ]
    found = json.loads(ledger_command("diff", "trip", "start", "choose", "--json", "--db", store))
    assert found["new"]["messages"] == [{"role": "user", "content": "Book it."}]


def test_stats_count_by_tag_checkpoint_and_tool(store):
    @tool(read_only=True)
    def look(at: str):
        return "Nothing."

    with Ledger(store) as ledger, ledger.run("agent", tags={"task": "search"}) as run:
        model = ScriptedModel(*[call("look", at="x")] * 4, call("finish", answer="None."))
        Agent(model, [look], policy=Policy.preset("default").replace(turns=4)).run(run, "Look.")
        steps = [each.content for each in ledger.iter_events("agent", kinds=["ledger.agent.step"])]
    loops = sum("loop" in each for each in steps if each["tool"] == "look")
    found = json.loads(ledger_command("stats", "--json", "--db", store))
    tags, marks, tools = (
        {row["name"]: row for row in found[name]} for name in ("by_tag", "by_checkpoint", "by_tool")
    )
    counts = {"runs": 1, "calls": 3, "failures": 0, "backtracks": 1, "loops": {}}
    counts |= {"writes": 3, "rejections": 0, "failed_steps": 0}
    assert tags["booking"] == {"name": "booking", **counts}
    assert marks["choose"] == {"name": "choose", **counts}
    assert (tags["(none)"]["failures"], tools["notify"]["backtracks"]) == (1, 1)
    assert tools["look"]["loops"] == {"amnesia": loops} != {"amnesia": 0}
    assert "1 (1.00)  ████" in ledger_command("stats", "--db", store)


def test_an_unknown_run_names_the_near_ones(store):
    assert "Did you mean 'trip'?" in ledger_command("log", "trap", "--db", store, code=2)


def test_reading_creates_nothing(tmp_path):
    assert "There is no ledger at" in ledger_command("audit", "--db", tmp_path / "typo.db", code=2)
    assert list(tmp_path.iterdir()) == []


def test_an_empty_store_is_an_empty_listing(tmp_path):
    Ledger(path := tmp_path / "agent.db").close()
    assert ledger_command("audit", "--db", path) == "No effects.\n"
    assert json.loads(ledger_command("audit", "--json", "--db", path)) == []


@pytest.mark.parametrize(
    "command",
    [
        *("log [red]run", "show [red]run 6", "show EFFECT", "diff [red]run 6 start"),
        *("audit", "audit --json", "audit --csv", "audit --unresolved"),
        "backtrack [red]run start --dry-run",
    ],
)
def test_logged_text_cannot_drive_the_terminal(tmp_path, command):
    hostile = "\x1b]0;x\x07\r\n\u202e\x9b\ud800[bold]:smile:"
    with Ledger(path := tmp_path / "agent.db") as ledger, ledger.run("[red]run") as run:
        run.append({"role": hostile, "content": hostile})
        run.note(hostile)
        shop = Shop()
        shop.fail("charge", ValueError(hostile))
        effect = run.call(shop.tool(), order(hostile.replace("\ud800", ""))).effect
        run.call(hostile, {hostile: 1})
        run.backtrack("start", reason=hostile)
        run.context()
    words = command.replace("EFFECT", effect.id).split()
    printed = ledger_command(*words, "--db", path, code=int("--unresolved" in words))
    assert printed.replace("\n", "").isprintable()
    assert "[bold]:smile:" in printed
    assert "[red]run" in printed or words[0] in ("diff", "backtrack")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_error_to_report(tmp_path, flags):
    with Ledger(path := tmp_path / "agent.db") as ledger, ledger.run("long") as run:
        for _ in range(800):
            run.append("x" * 200)
    command = [PROGRAM, "log", "long", "--db", path, *flags]
    with processes.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
@pytest.mark.parametrize(
    "listing", ["runs", "runs --json", "audit", "audit --csv", "audit --unresolved --json"]
)
def test_a_listing_prints_before_it_has_read_everything(tmp_path, listing):
    """The first runs fill the pipe, so the last is read only after it has changed."""
    pay = Shop().tool("pay", approval=True)
    with Ledger(db := tmp_path / "agent.db") as ledger:
        for number in range(RUNS_AT_ONCE + 1):
            long = f"{number:-<450}"
            with ledger.run(long, tags={"a": long, "b": long}) as run:
                for each in range(5):
                    run.call(pay, order(f"{each}{long}"))
        command = [PROGRAM, *listing.split(), "--db", db]
        with processes.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.read(100)
            with ledger.run(long, tags={"added": "meanwhile"}) as run:
                run.call(pay, order("meanwhile"))
            assert "meanwhile" in process.stdout.read()


def test_the_version():
    assert ledger_command("--version") == f"ledger {version('ghostless-ledger')}\n"
