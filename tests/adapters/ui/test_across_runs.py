"""The Effects page and the statistics say what the audit says, of any store."""

import csv
import html
import io
import re
from collections import Counter
from datetime import UTC, datetime
from itertools import count
from random import Random

import pytest

from ledger import Ledger, NotApplied, Settings, tool
from ledger.adapters.models import ScriptedModel
from ledger.adapters.views import references, searching
from ledger.adapters.views.stats import NONE, gather
from ledger.agent import Agent
from ledger.overview import Overview
from tests.adapters.ui import stores
from tests.adapters.ui.site import on_sqlite, text_of
from tests.support.command import ledger_command
from tests.support.script import DONE, call

START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()


def act(number: int, fate: str, destination: str = "") -> str:
    if fate == "fails":
        raise NotApplied("No.")
    if fate == "is lost":
        raise TimeoutError
    return "Done."


pay = tool(act, name="pay", target="number", destination='b"ank_%', attempts=1)
pay.undo(lambda: None)
post = tool(act, name="post", target="number", destination="board", attempts=1)
mail = tool(act, name="mail", target="number", outbox=True, attempts=1)
offer = tool(act, name="offer", target="number", approval=True, attempts=1)
look = tool(act, name="look", read_only=True, attempts=1)
TOOLS = [pay, post, mail, offer, look]


def live(ledger, random):
    """Runs in which direct calls, an agent, forks, backtracks, decisions and erasure all mix."""
    numbers = count()

    def args():
        fate = random.choice(["works", "works", "fails", "is lost"])
        return {"number": next(numbers), "fate": fate, "destination": "board"}

    for number in range(5):
        tags = random.choice([{}, {"task": "a"}, {"task": "b"}])
        with ledger.run(f"run-{number}", tags=tags) as run:
            for step in range(10):
                match random.choice(["call"] * 4 + ["mark", "back", "commit", "fork"]):
                    case "call":
                        run.call(random.choice(TOOLS), args())
                    case "mark":
                        run.checkpoint(random.choice(["x", "y"]))
                    case "back":
                        run.backtrack(random.choice([*run.checkpoints]), reason="No.")
                    case "commit":
                        run.commit()
                    case "fork":
                        with run.fork(f"fork-{number}-{step}") as fork:
                            fork.call(random.choice([pay, mail]), args())
                        if random.random() < 0.7:
                            run.adopt(fork)
            if number % 2:
                moves = [call(random.choice(TOOLS).name, **args()) for _ in range(3)]
                Agent(ScriptedModel(*moves, *[DONE] * 5), TOOLS).run(run, "Work.")
    for each in ledger.effects(status="awaiting_approval"):
        if (now := ledger.effect(each.id)).status == each.status:
            random.choice([ledger.reject, ledger.reject, ledger.approve])(now, evidence="So.")
    paid = random.choice(ledger.effects(tool="pay"))
    ledger.erase(paid.run, paid.offset, force=True)


@pytest.fixture(params=range(4))
def lived(request, where):
    ticks = count()
    settings = Settings(backoff_seconds=0, clock=lambda: START + next(ticks) / 1000)
    with Ledger(where, TOOLS, settings=settings) as ledger:
        live(ledger, random := Random(request.param))
        yield ledger, random


def test_the_totals_and_the_pages_are_the_audits(lived):
    ledger, random = lived
    runs, every = ledger.runs(), ledger.effects()
    times = [each.history[0].at for each in every]
    for since in (None, random.choice(times)):
        expected = Counter()
        for run in runs:
            task, found = run.tags.get("task", NONE), []
            for each in ledger.effects(run.name, since=since):
                found += [(each.tool, "calls"), (each.tool, "writes")]
                if each.error == "A person rejected it.":
                    found.append((each.tool, "rejections"))
                elif each.status in ("failed", "in_doubt"):
                    found.append((each.tool, "failures"))
            for each in (e for e in ledger.events(run.name) if not since or e.at >= since):
                expected["tag", task, "backtracks"] += each.kind == "backtracked"
                if each.kind == "answered":
                    name, has_failed = each.content["tool"], each.content.get("status") != "applied"
                    found += [(name, "calls"), *[(name, "failures")] * has_failed]
            expected.update(("tool", name, what) for name, what in found)
            expected.update(("tag", task, what) for _, what in found)
        stats, columns = gather(ledger, since=since), ["calls", "writes", "failures", "rejections"]
        counted = Counter({("tool", e.name, c): e.count(c) for e in stats.by_tool for c in columns})
        columns.append("backtracks")
        counted.update({("tag", e.name, c): e.count(c) for e in stats.by_tag for c in columns})
        assert +counted == +expected
        for table in (stats.by_checkpoint, stats.by_tool):
            for each in columns:
                assert sum(e.count(each) for e in table) == sum(e.count(each) for e in stats.by_tag)
        changed = {e.parent or e.name for e in runs if not since or e.changed_at >= since}
        assert sum(e.runs for e in stats.by_tag) == len(changed)

    choices = {
        "tags": [{"task": "a"}, {"task": "b"}],
        "tool": ["pay", "mail"],
        "status": [["applied"], ["failed", "in_doubt"], ["rejected"], ["flagged", "undone"]],
        "destination": [pay.destination, "board", "b"],
        "since": times,
        "until": times,
    }
    for size in [0, *[1] * 12, *[2] * 12]:
        filters = {name: random.choice(choices[name]) for name in random.sample([*choices], size)}
        audit = sorted(searching.effects(ledger, **filters), key=lambda each: each.history[0].at)[
            ::-1
        ]
        pages = [Overview(ledger).effects(slice(at, at + 9), **filters) for at in range(0, 72, 9)]
        assert [each for page in pages for each in page.items] == audit, filters
        assert pages[0].total == len(audit)


def test_an_attempt_whose_process_has_died_is_in_doubt_there_too(where, ledger, site):
    def found():
        pages = (site.read("/effects", status=each) for each in ("running", "in_doubt"))
        return [*("hang ()" in each for each in pages), gather(ledger).by_tag[0].failures]

    with stores.hanging(where, "live") as process:
        assert found() == [True, False, 0]
        process.kill()
        process.wait()
        assert found() == [False, True, 1]


@on_sqlite
def test_a_step_that_fails_with_no_failed_call_is_counted_apart(ledger, run):
    test = tool(lambda: 1, name="test", failure=lambda code: code != 0)
    model = ScriptedModel(
        call("test"), call("pay", number=1, fate="fails"), call("typo"), DONE, DONE
    )
    Agent(model, [test, pay]).run(run, "Work.")
    rows = {e.name: (e.calls, e.failures, e.failed_steps) for e in gather(ledger).by_tool}
    assert [rows[each] for each in ("test", "pay", "typo")] == [(1, 0, 1), (1, 1, 0), (0, 0, 1)]


@on_sqlite
def test_every_row_is_on_some_page_and_those_that_backtracked_come_first(where, ledger, site):
    for number in range(28):
        with ledger.run(f"run-{number}", tags={"task": f"t{min(number, 26):02}"}) as run:
            for _ in range(1 if number >= 25 else 0):
                run.backtrack("start", reason="No.")
            for _ in range(2 if number < 25 else 0):
                run.call(look, {"number": 1, "fate": "fails"})

    def rows(**query):
        return re.findall(r"\bt[0-9]{2}\b", site.read("/stats", **query))

    names = [f"t{each:02}" for each in range(27)]
    assert rows() + rows(page=2) == ["t26", "t25", *names[:25]]
    assert rows(sort="name") + rows(sort="name", page=2) == names
    assert rows(sort="failures-per-run", page=2) == ["t26", "t25"]
    assert "t26 2 0 0 0 0 2 1.00" in site.read("/stats")
    printed = ledger_command("stats", "--sort", "name", "--db", where)
    assert re.findall(r"\bt[0-9]{2}\b", printed) == names
    assert "Use: backtracks" in ledger_command("stats", "--sort", "size", "--db", where, code=2)


@on_sqlite
def test_a_period_takes_in_its_last_day_and_bad_filters_are_explained(where, site):
    for day in (0, 1, 2):
        settings = Settings(clock=lambda day=day: START + day * 86_400 + 80_000)
        with Ledger(where, settings=settings) as ledger, ledger.run(f"day-{day}") as run:
            run.call(stores.post, {"text": "Hello."})
    page = site.read("/effects", since="2030-01-02", until="2030-01-02")
    assert re.findall("day-[0-9]", page) == ["day-1"]
    assert "2030-01-02 22:13:20" in page
    printed = ledger_command("audit", "--since=2030-01-02", "--until=2030-01-02", "--db", where)
    assert re.findall("day-[0-9]", printed) == ["day-1"]
    assert "is not a time" in site.read("/effects", 400, since="last week")
    assert "ends before it starts" in site.read("/effects", 400, since="1d", until="7d")
    assert "NAME=VALUE" in site.read("/effects", 400, tag="7")
    assert "status is one of" in site.read("/effects", 400, status="lost")
    assert "Did you mean" in site.read("/effects", 404, run="day-9")
    assert "No run has the tag customer=8" in site.read("/effects", tag="customer=8")
    assert "is not a time" in site.read("/effects.csv", 400, until="soon")


@on_sqlite
def test_the_csv_is_the_commands_and_stays_text(where, ledger, site):
    write = tool(lambda path, content: None, name="write", destination="+bank")
    for name in ("=1+1", "007", "12e45", "Zoë"):
        with ledger.run(name, tags={"customer": "7"}) as run:
            run.call(write, {"path": ".env", "content": "KEY=hush"})
    answer = site.client.get("/effects.csv?tag=customer=7&destination=%2Bbank")
    assert answer.headers["Content-Disposition"].startswith("attachment")
    assert answer.text.startswith("\ufeffid,")
    rows = list(csv.DictReader(io.StringIO(answer.text[1:])))
    assert [each["run"] for each in rows] == ["'=1+1", "'007", "'12e45", "Zoë"]
    assert {each["destination"] for each in rows} == {"'+bank"}
    printed = ledger_command("audit", "--csv", "--destination", "+bank", "--db", where)
    assert printed.replace("'", "").splitlines() == answer.text[1:].replace("'", "").splitlines()
    assert "hush" not in printed


def test_a_destination_of_any_length_can_be_looked_for(site, run):
    run.call(pay, {"number": 1, "fate": "works"})
    assert "No effect matches" in site.read("/effects", destination="x" * 60_000)


def at_day(where, day):
    return Ledger(where, TOOLS, settings=Settings(clock=lambda: START + (day - 1) * 86_400))


def test_a_period_has_only_the_effects_to_which_something_happened_in_it(where, site):
    with at_day(where, 1) as ledger, ledger.run("order") as run:
        run.call(pay, {"number": 1, "fate": "works"})
    with at_day(where, 31) as ledger, ledger.run("order") as run:
        run.undo(run.effects[0], reason="Late.")
        for first, last, found in ((1, 9, 1), (10, 15, 0), (16, 31, 1)):
            days = {"since": f"2030-01-{first:02}", "until": f"2030-01-{last:02}"}
            assert site.read("/effects", **days).count("number=1") == found
            assert len(ledger.effects(**references.period(**days))) == found


@on_sqlite
def test_a_rejection_is_no_failure_and_exports_with_who_made_it(where, ledger, site):
    with ledger.run("work", tags={"customer": "7"}) as run:
        run.call(tool(act, name="tell"), {"number": 1, "fate": "works"})
        run.backtrack("start", reason="No.")
        run.call(pay, {"number": 2, "fate": "fails"})
        ledger.reject(run.call(offer, {"number": 3, "fate": ""}).effect, evidence="Dear.", by="ann")
    for number, status in enumerate(["flagged", "failed", "rejected"], 1):
        printed = ledger_command("audit", "--status", status, "--db", where)
        for shown in (site.read("/effects", status=status), printed):
            assert re.findall("number=([0-9])", shown) == [str(number)]
    header = text_of(site.html("/run", name="work").partition("Branch tree")[0])
    assert re.findall("[0-9] (?:failed|rejected)", header) == ["1 failed", "1 rejected"]
    [row] = csv.DictReader(io.StringIO(site.html("/effects.csv", status="rejected")))
    assert (row["error"], row["tags"]) == ("Rejected by ann: Dear.", '{"customer": "7"}')


@on_sqlite
def test_a_link_from_the_statistics_keeps_their_filter_and_period(where, site):
    for name, day, customer in (("old", -9000, "7"), ("new", 9000, "7"), ("other", 9000, "8")):
        with at_day(where, day) as ledger:
            ledger.run(f"{name}-run", tags={"task": "pay", "customer": customer}).close()
    page = site.html("/stats", tag="customer=7", since="2w")
    [link] = re.findall(r'<a href="([^"]*)" data-item>', page)
    assert re.findall(r">(\w+)-run<", site.client.get(html.unescape(link)).text) == ["new"]
