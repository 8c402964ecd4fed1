"""What a secret file holds, and what has been erased, stays off every page that repeats it."""

import pytest

from ledger import tool
from ledger.adapters.ui.run_page import VIEWS
from ledger.adapters.views import diff, tree
from tests.adapters.ui.site import on_sqlite
from tests.support.command import ledger_command

pytestmark = on_sqlite

SETTING = "TOKEN=marker-1234567890"
read = tool(lambda path: f"{SETTING}\n", name="read", read_only=True)
dump = tool(lambda: f"Found {SETTING}", name="dump")


def pages_of(site, ledger, name):
    events = ledger.events(name)
    return "".join(site.html("/run", name=name, at=e.offset, view=v) for e in events for v in VIEWS)


@pytest.mark.parametrize("reader", ["parent", "fork", "earlier fork"])
def test_a_secret_is_hidden_in_the_whole_family_of_the_run_that_read_it(site, ledger, run, reader):
    with run.fork("first") as first:
        if reader == "earlier fork":
            first.call(read, {"path": ".env"})
    run.adopt(first)
    if reader == "parent":
        run.call(read, {"path": ".env"})
    with run.fork("second") as fork:
        if reader == "fork":
            fork.call(read, {"path": ".env"})
        fork.append({"role": "assistant", "content": f"It is {SETTING}"})
    run.adopt(fork)
    for name in (run.name, fork.name):
        captions = str([each.caption for each in tree.lines(ledger, name)])
        changed = str(diff.between(ledger, name, 0, None).new.messages)
        for shown in (site.html("/run", name=name, view="conversation"), captions, changed):
            assert "It is TOKEN=…" in shown
            assert "marker" not in shown


def test_another_call_or_a_question_that_repeats_a_secret_does_not_show_it(where, site, ledger):
    with ledger.run("work") as run:
        run.call(read, {"path": ".env"})
        effect = run.call(dump).effect
        run.set_question(f"Is {SETTING} right?")
    commands = (["show", effect.id], 0), (["audit", "--unresolved"], 1)
    printed = [ledger_command(*words, "--db", where, code=code) for words, code in commands]
    for shown in (pages_of(site, ledger, "work"), site.html("/inbox"), *printed):
        assert "TOKEN=…" in shown
        assert "marker" not in shown


def test_a_secret_that_starts_with_an_older_one_is_hidden_to_its_end(site, run):
    write = tool(lambda path, content: None, name="write")
    for key in ("KEY=abc", "KEY=abcmarker"):
        run.call(write, {"path": ".env", "content": key})
    run.append({"role": "assistant", "content": "Now KEY=abcmarker holds."})
    assert "Now KEY=… holds." in site.view(run.name, view="conversation")


@pytest.mark.parametrize("read_only", [True, False])
def test_a_file_stays_secret_when_another_one_holds_its_name(where, site, ledger, read_only):
    files = {".env": "KEY_FILE=config/server.key", "config/server.key": "marker"}
    cat = tool(lambda path, note: files[path], name="cat", read_only=read_only)
    with ledger.run("work") as run:
        for path in files:
            run.call(cat, {"path": path, "note": "marker"})
    subjects = [["work", str(each.offset)] for each in ledger.events("work")]
    subjects += [[each.id] for each in ledger.effects()]
    printed = "".join(ledger_command("show", *each, "--db", where) for each in subjects)
    for shown in (pages_of(site, ledger, "work"), printed):
        assert "may hold secrets" in shown
        assert "marker" not in shown


def test_a_secret_on_a_line_of_stars_is_hidden_too(site, run):
    write = tool(lambda path, content: None, name="write")
    run.call(write, {"path": "secrets.txt", "content": "*** password: marker-1234567890"})
    run.append({"role": "assistant", "content": "It is marker-1234567890"})
    assert "It is …" in site.view(run.name, view="conversation")


def test_an_erasure_two_runs_up_leaves_the_open_page_of_a_fork(site, ledger):
    with ledger.run("work") as run:
        offset = run.append({"role": "user", "content": "I am Ann."})
        with run.fork("outer") as outer, outer.fork("inner") as inner:
            asked = {"name": inner.name, "view": "conversation"}
    before = site.client.get("/run", query_string=asked)
    ledger.erase("work", offset, force=True)
    known = {"If-None-Match": before.headers["ETag"]}
    after = site.client.get("/run", query_string=asked, headers=known)
    assert "I am Ann." in before.text
    assert (after.status_code, "I am Ann." in after.text) == (200, False)


def test_no_listing_shows_a_secret_that_another_call_repeats(where, site, ledger):
    def leak(text):
        raise TimeoutError(f"No reply to {text}")

    with ledger.run("work") as run:
        run.call(read, {"path": ".env"})
        run.call(tool(lambda body: None, name="mail", approval=True), {"body": SETTING})
        lost = run.call(tool(leak), {"text": SETTING}).effect
    unresolved = ["audit", "--unresolved"]
    commands = [["audit"], ["audit", "--csv"], unresolved, [*unresolved, "--csv"]]
    commands += [["show", "work"], ["show", lost.id], ["log", "work"], ["diff", "work", "0"]]
    commands.append(["backtrack", "work", "start", "--dry-run"])
    commands.append(["resolve", lost.id, "--not-applied", "--reason=So."])
    printed = [ledger_command(*e, "--db", where, code=int("--unresolved" in e)) for e in commands]
    pages = [site.html(each) for each in ("/effects", "/effects.csv", "/inbox")]
    for shown in (*printed, *pages, pages_of(site, ledger, "work")):
        assert "TOKEN=…" in shown
        assert "marker" not in shown
    assert ('value="approve"' in pages[2], 'value="reject"' in pages[2]) == (False, True)


def test_a_file_that_a_glob_names_is_secret_too(site, run):
    shell = tool(lambda command: "PIN=1234", name="shell")
    run.call(shell, {"command": "cat .e*"})
    run.call(tool(lambda command: "Found it", name="search"), {"command": "grep -r .* src"})
    exported = site.html("/effects.csv")
    assert ("PIN=1234" in exported, "Found it" in exported) == (False, True)
