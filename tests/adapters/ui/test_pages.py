"""What the pages say and record, without a browser."""

import re
import shlex

import pytest

from ledger import Ledger, NotApplied, StoreNotFound, tool
from ledger.adapters.bridge.conversation import Prompted
from ledger.adapters.models import ScriptedModel
from ledger.adapters.ui.decisions import DecisionRecorder, Form
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.ui.options import Setup
from ledger.adapters.ui.run_page import VIEWS
from ledger.adapters.views.references import pin
from ledger.agent import Agent
from ledger.tools import Workspace
from tests.adapters.ui import stores
from tests.adapters.ui.site import on_sqlite, serving, text_of
from tests.support.command import ledger_command
from tests.support.script import DONE, call


def everything(site, ledger):
    pages = [site.read(path) for path in ("/", "/inbox", "/stats")]
    for run in ledger.runs():
        pages += [site.read("/run", name=run.name, at=at) for at in range(run.events)]
        for at in range(run.events - 1, 0, -8):
            pages += [site.view(run.name, at=at, view=view) for view in VIEWS]
    return " ".join(pages)


def test_each_view_shows_the_chosen_point_and_none_writes(site, ledger, trip):
    heads, dropped = ledger.verify().heads, trip[1].offset
    then = site.view("trip-lisbon", at=dropped, view="conversation")
    now = site.view("trip-lisbon", view="conversation")
    assert ("is the cheapest" in then, "Then LX34" in then) == (True, False)
    assert ("is the cheapest" in now, "Then LX34" in now) == (False, True)
    assert "LX12 is sold out" in now
    assert 'flight "LX12"' in site.view("trip-lisbon", at=dropped, view="state")
    assert 'flight "LX34"' in site.view("trip-lisbon", view="state")
    assert "-Flight: to be booked +Flight: LX12" in site.view("trip-lisbon", at=trip[0].offset)

    preview = site.view("trip-lisbon", at=3, view="backtrack")
    assert re.search("2 flagged .* post .* send_mail .* 2 undone .* charge .* edit_file", preview)
    assert "would lose 2 messages." in preview
    assert "lose 2 messages and regain 1." in site.view("trip-lisbon", at=dropped, view="backtrack")
    assert re.search("backtrack trip-lisbon 3 --workspace .* --tools MODULE:NAME --reason", preview)
    assert "booking 1 9 7 0 0 1 1.00 0 0.00 0 0.00" in site.read("/stats")
    assert "By customer" in site.read("/stats", since="1d", **{"group-by": "customer"})
    assert ledger.verify().heads == heads


def test_a_decision_is_refused_once_the_effect_has_moved_on(site, ledger, trip):
    [doubt] = ledger.effects(status="in_doubt")
    ledger.resolve(doubt, applied=False, evidence="Not on the statement.", by="the bank")
    heads = ledger.verify().heads
    said = site.decide(pin(doubt), "resolve --applied", "My long reason.", code=409)
    assert "is now failed" in said
    assert "last changed by the bank" in said
    assert "My long reason." in said
    assert ledger.verify().heads == heads


@on_sqlite
def test_the_same_doubt_about_a_later_attempt_is_another_question(site, ledger, run):
    shown = run.call(stores.wire.replace(name="late", outbox=True), {"iban": "1", "cents": 1})
    [doubt] = run.commit()
    site.decide(pin(doubt), "resolve --not-applied")
    ledger.retry(ledger.effect(doubt.id))
    run.recover()
    assert ledger.effect(shown.effect.id).status == "in_doubt"
    assert "has changed" in site.decide(pin(doubt), "resolve --applied", code=409)


@on_sqlite
def test_reject_retry_and_discard_only_record(site, ledger, run):
    sent = []

    @tool(outbox=True)
    def fax(page: int) -> None:
        sent.append(page)
        raise NotApplied("No such number.")

    failed = run.call(fax, {"page": 1}).effect.id
    run.commit()
    assert "Retry Discard" in site.read("/inbox")
    assert "sent by a worker" in site.decide(pin(ledger.effect(failed)), "retry")
    site.decide(pin(ledger.effect(failed)), "discard")
    waiting = run.call(stores.refund, {"order": "1", "cents": 1}).effect
    assert "Recorded by on-call: refund" in site.decide(pin(waiting), "reject")
    assert [each.status for each in ledger.effects()] == ["discarded", "failed"]
    assert sent == [1]


@on_sqlite
def test_a_doubt_about_an_undo_asks_about_the_undo(site, run):
    @tool
    def lend() -> None: ...

    lend.undo(lambda: 1 / 0)
    effect = run.call(lend, {}).effect
    run.backtrack("start", reason="no")
    inbox = site.read("/inbox")
    assert "The undo happened The undo did not happen" in inbox
    assert effect.undo_key in inbox


@on_sqlite
def test_bad_input_is_explained(site, ledger, trip):
    heads, [waiting] = ledger.verify().heads, ledger.effects(status="awaiting_approval")
    assert "Did you mean 'trip-lisbon'" in site.read("/run", 404, name="trip-lisbn")
    assert "no offset 999" in site.read("/run", 404, name="trip-lisbon", at=999)
    assert "whole number" in site.read("/run", 400, name="trip-lisbon", at="²")
    assert "one of: event" in site.read("/run", 400, name="trip-lisbon", view="../base")
    assert "No run has that" in site.read("/", q="\0")
    assert "Say why" in site.decide(pin(waiting), "approve", " ", code=400)
    assert "no decision" in site.decide(pin(waiting), "undo", code=400)
    assert "as it was shown" in site.decide(waiting.id, "approve", code=409)
    assert "no effect" in site.decide("nothing@1", "approve", code=404)
    assert ledger.verify().heads == heads


def test_a_decision_does_not_create_a_store_that_has_gone(tmp_path):
    with pytest.raises(StoreNotFound, match=r"gone\.db"):
        DecisionRecorder(Setup(str(tmp_path / "gone.db")), None).decide(
            Form("a@1", "approve", "why")
        )
    assert list(tmp_path.iterdir()) == []


@on_sqlite
def test_what_is_erased_is_on_no_page(site, ledger, trip):
    assert "LX12" in site.read("/run", name="trip-lisbon")
    ledger.erase(containing="LX12", force=True)
    said = everything(site, ledger)
    assert ("LX12" in said, "LX34" in said, "(erased)" in said) == (False, True, True)

    for run in ledger.runs():
        ledger.erase(run.name, force=True)
    assert not re.search("LX34|lisbon|CH00|parcel", everything(site, ledger), re.IGNORECASE)


@on_sqlite
def test_agents_children_barriers_and_odd_messages_are_shown(site, ledger):
    script = ScriptedModel(call("seats", flight="LX12"), call("post", text="Full."), DONE)
    with ledger.run("-a/../b c") as run:
        Agent(script).run(run, "Find a seat.")
        run.child("hotel").close()
        for message in (None, 7, [], {"role": 1}, {"role": "user", "content": [{"type": "image"}]}):
            run.append(message)
        run.rewrite([{"role": "user", "content": "A summary."}])
        head = run.checkpoint("paid", barrier=True)
    said = everything(site, ledger)
    for words in ('→ seats(flight="LX12")', "started the run hotel", "child of -a/../b c"):
        assert words in said
    assert "cross the barrier 'paid'" in site.view(run.name, at=0, view="backtrack")
    command = re.search("ledger backtrack .* Copy", site.view(run.name, view="backtrack"))[0]
    assert shlex.split(command)[-4:-1] == ["--", run.name, str(head)]


@on_sqlite
def test_long_lists_come_in_pages_that_miss_nothing(site, ledger):
    for number in range(130):
        with ledger.run(f"job-{number}", tags={"odd": str(number % 2)}) as run:
            last = run.call(stores.refund, {"order": str(number), "cents": 1}).effect

    def names(path, **query):
        return re.findall("job-[0-9]+", site.read(path, **query))

    jobs = [f"job-{number}" for number in range(130)]
    assert names("/") + names("/", page=2) == jobs[::-1]
    assert names("/", q="ODD=1 job-12") == ["job-129", "job-127", "job-125", "job-123", "job-121"]
    assert [name for page in range(1, 7) for name in names("/inbox", page=page)] == jobs
    assert names("/inbox", page=99) == jobs[125:]
    assert "Inbox 99+" in site.read("/")
    found = site.client.get("/", query_string={"q": last.id})
    assert found.location == f"/run?name=job-129&at={last.offset}"


@on_sqlite
def test_an_unchanged_page_is_not_sent_again_but_a_death_changes_it(site, where):
    def ask(tag=""):
        answer = site.client.get("/run?name=live", headers={"If-None-Match": tag})
        return answer.status_code, answer.headers["ETag"], text_of(answer.text)

    with stores.hanging(where, "live") as process:
        _, tag, said = ask()
        assert "1 running" in said
        assert ask(tag)[0] == 304
        process.kill()
        process.wait()
        assert "1 in doubt" in ask(tag)[2]


@on_sqlite
def test_rails_join_nested_branches_and_skip_one_with_no_lines(ledger, run):
    fork = run.set("a", 1)
    run.log(Prompted())  # It is not drawn.
    run.backtrack(fork, reason="first")
    inner = run.set("b", 1)
    run.set("c", 1)
    run.backtrack(inner, reason="second")
    run.backtrack(fork, reason="third")
    drawing = Drawing(ledger, "trip")
    rows = drawing.window(drawing.lines[0], []).rows
    assert [(row.line.caption.text, row.trunk, row.side) for row in rows] == [
        ("", "M8 13V13V26", ""),
        (" a=1", "M8 0V13V26", ""),
        (" first", "M8 0V26", "M8 0Q8 13 24 13V26"),
        (" b=1", "M8 0V26", "M24 0V13V26"),
        (" c=1", "M8 0V26", "M24 0V26M24 0Q24 13 40 13"),
        (" second", "M8 0V26", "M24 0V13"),
        (" third", "M8 0V13", ""),
    ]
    run.log(Prompted())  # It is not drawn.
    run.backtrack(run.head - 1, reason="fourth")
    assert not Drawing(ledger, "trip").lines[-1].opens_branch


def test_a_form_that_is_sent_twice_is_recorded_once_and_says_so(site, ledger, run, background):
    waiting = run.call(stores.refund, {"order": "1", "cents": 1}).effect
    form = {"effect": pin(waiting), "action": "approve", "reason": "It is due."}
    clients = [site.client.application.test_client() for _ in range(4)]
    clicks = [background(each.post, "/decide", data=form) for each in clients]
    [(code, address)] = {(each.result().status_code, each.result().location) for each in clicks}
    assert code == 303
    assert "Recorded by on-call" in text_of(site.client.get(address).text)
    assert [each.kind for each in ledger.effect(waiting.id).history] == ["called", "approved"]
    assert "has changed" in site.decide(pin(waiting), "reject", "It is due.", code=409)


@on_sqlite
def test_the_previews_command_does_what_the_preview_showed(site, ledger, where, tmp_path):
    (folder := tmp_path / "my files").mkdir()
    ledger.register(*Workspace(folder, shell=True).tools)
    with ledger.run("steps", tags={"ledger.workspace": str(folder)}) as run:
        run.checkpoint(str(run.head + 3))  # A label that reads like the offset chosen below.
        kept = run.call("write_file", {"path": "kept", "content": "1"}).effect
        run.call("shell", {"command": "touch dropped"})
    assert ledger.events("steps")[2].content["label"] == str(kept.offset)

    preview = site.view("steps", at=kept.offset, view="backtrack")
    assert "1 undone" in preview
    assert "Would be removed dropped" in preview
    command = shlex.split(re.search("ledger (backtrack .*) Copy", preview)[1])
    ledger_command(*command, "--db", where, "--yes")
    assert [each.name for each in folder.glob("[!.]*")] == ["kept"]


@on_sqlite
def test_an_effects_destination_is_shown_as_text(site, run):
    tool = stores.charge.replace(name="pay", destination="<b>bank</b>")
    effect = run.call(tool, {"flight": "A", "cents": 1}).effect
    assert "destination <b>bank</b>" in site.view(run.name, at=effect.offset, view="event")


@on_sqlite
def test_the_filter_reads_all_of_an_event_and_tells_a_status_from_text(site, run):
    message = stores.say(run, "user", "Padding. " * 50 + "Müller's order is:flagged")
    charge = run.call(stores.charge, {"flight": "A" * 100 + "zed", "cents": 4711}).effect.offset
    doubt = run.call(stores.wire, {"iban": "1", "cents": 1}).effect.offset

    def found(words):
        page = site.html("/run", name="trip", q=words)
        return [int(each) for each in re.findall('id="at-([0-9]+)"', page)]

    assert found("MÜLLER'S padding") == [message]
    assert found("zed") == found("ch_aaa") == found("cents=4711") == [charge]
    assert found("bank is:in_doubt") == [doubt]
    assert found("is:flagged") == found("role") == found("is:in") == []


def test_a_parent_shows_and_follows_what_its_children_leave(site, ledger, run):
    run.checkpoint("before")
    room = run.child("hotel").child("room")
    assert "1 undone" not in site.view("trip", at=2, view="backtrack")
    tag = site.client.get("/run?name=trip").headers["ETag"]
    room.call(stores.charge, {"flight": "A", "cents": 1})
    assert site.client.get("/run?name=trip", headers={"If-None-Match": tag}).status_code == 200
    assert re.search("1 undone .* in room charge", site.view("trip", at=2, view="backtrack"))

    room.call(stores.post, {"text": "Booked."})
    run.backtrack("before", reason="no")
    assert "1 unresolved in room" in site.read("/run", name="trip")


@on_sqlite
def test_an_erased_doubt_is_not_said_to_have_a_key(site, ledger, run):
    run.call(stores.wire, {"iban": "secret", "cents": 1})
    run.close()
    assert "Its key is" in site.read("/inbox")
    ledger.erase(containing="secret", force=True)
    assert "Its key is" not in site.read("/inbox")


@on_sqlite
def test_what_a_read_returned_is_shown_as_text(site, run):
    @tool(read_only=True)
    def look() -> str:
        return "one\ntwo"

    run.call(look, {})
    assert "result one two" in site.view("trip")


@pytest.fixture
def coding(ledger, tmp_path):
    (folder := tmp_path / "work").mkdir()
    ledger.register(*Workspace(folder, shell=True).tools)
    return folder


@on_sqlite
def test_a_preview_looks_at_the_disk_and_offers_to_restore_the_rest(site, run, coding):
    run.call("shell", {"command": "touch a b"})
    run.close()
    assert "Would be removed a b" in site.view(run.name, at=0, view="backtrack")
    (coding / "a").write_text("mine")
    preview = site.view(run.name, at=0, view="backtrack")
    assert "Would be left (someone has changed it since) a" in preview
    assert ("--keep-file=a" in preview, "assumes" in preview) == (True, False)


@on_sqlite
def test_one_button_acknowledges_a_group(site, ledger, run, coding):
    for command in ("make a", "make b", "touch ../made"):
        run.call("shell", {"command": command})
    run.backtrack("start", reason="")
    inbox = site.html("/inbox")
    assert (inbox.count('class="card"'), "2 calls that ran unknown" in inbox) == (2, True)
    site.decide(re.findall('name="effect" value="(.*?)"', inbox)[-1], "acknowledge --group")
    assert [e.args["command"] for e in ledger.effects(unresolved=True)] == ["touch ../made"]


@on_sqlite
def test_no_page_shows_what_a_secret_file_holds(site, ledger, run, coding):
    (coding / ".env").write_text("OLD=marker-1\n")
    model = ScriptedModel(
        call("read_file", path=".env"),
        call("write_file", path=".env", content="NEW=marker-2\n"),
        call("shell", command="cat .env; echo MORE=marker-3 >> .env; make"),
        call("backtrack", to="start", reason="No."),
        DONE,
        DONE,
    )
    Agent(model).run(run, "Look.")
    events = ledger.events(run.name)
    assert "marker-3" in str(events)
    pages = [site.html("/run", name=run.name, at=e.offset, view=v) for e in events for v in VIEWS]
    assert [
        re.findall(".{40}marker", e) for e in [*pages, site.html("/inbox")] if "marker" in e
    ] == []


def test_the_inbox_shows_a_question_as_text(site, ledger):
    with ledger.run("asking") as run:
        run.set_question("Is <b>6 am</b> too early?")
    assert "Is <b>6 am</b> too early?" in site.read("/inbox", need="question")


def test_a_forks_lines_show_the_alternatives_and_no_event_is_raw(where, ledger, site, tmp_path):
    stores.explored(where, tmp_path / "files")
    for event in ledger.iter_events("fix", kinds=["child_started", "adopted", "dropped"]):
        shown = site.view("fix", at=event.offset)
        assert re.search(
            r"parser ⊘ lost score 1 .*\+by parser.* caller ✓ won score 2 .*\+by caller", shown
        )
        assert "It raised OSError: [red]<b>\\x1b[2J" in shown
    said = {
        event.kind: site.view(run, at=event.offset)
        for run in ("fix/bug/caller", "fix")
        for event in ledger.iter_events(
            run, kinds=["copied", "began", "finished", "judged", "handed_up"]
        )
    }
    assert "came here from a fork" in said["copied"]
    assert "function was called" in said["began"]
    assert "returned 2" in said["finished"]
    assert "score 2" in said["judged"]
    assert "↑ adopted" in said["handed_up"]


def test_a_preview_says_what_is_missing_and_how_to_redo_it(where, ledger, site, tmp_path):
    with Ledger(where, Workspace(tmp_path).tools) as writer, writer.run("job") as run:
        run.call("write_file", {"path": "a.txt", "content": "A"})
        there = run.head
        run.backtrack("start", reason="Try B.")
    shown = site.view("job", at=there, view="backtrack")
    assert "1 missing That branch counts on these" in shown
    assert f"ledger backtrack job {there} --workspace {tmp_path} --redo --reason WHY" in shown
    assert "--redo" not in site.view("job", at=0, view="backtrack")


@on_sqlite
def test_the_tree_can_show_only_effects_and_says_what_it_does_not_understand(site, trip):
    def found(words):
        page = site.html("/run", name="trip-lisbon", q=words)
        return [int(each) for each in re.findall('id="at-([0-9]+)"', page)]

    assert found("is:effect") == [each.offset for each in trip]
    assert found("is:effect lx34 is:applied") == [e.offset for e in trip if not e.abandoned]
    assert "'is:effects' is not understood" in site.read("/run", name="trip-lisbon", q="is:effects")
    assert "looked for as text" in site.read("/run", name="trip-lisbon", q="status:failed")


def test_a_tag_in_the_search_is_a_whole_tag_even_with_spaces(site, ledger):
    for name, customer in (
        ("a-1", "7"),
        ("a-2", "7 Eleven"),
        ("a-3", "72"),
        ("a-4", "x customer=7"),
    ):
        ledger.run(name, tags={"customer": customer, "sales team": "North"}).close()

    def found(words):
        return re.findall("a-[0-9]", site.read("/", q=words))

    assert found("customer=7") == found("sales team=north customer=7 a-") == ["a-1"]
    assert found("customer=7 eleven") == found("eleven") == ["a-2"]
    assert found("customer=") == ["a-4", "a-3", "a-2", "a-1"]


def test_runs_are_sorted_by_start_or_by_last_event_and_counted_up_to_a_bound(
    site, ledger, monkeypatch
):
    for name in ("a-1", "a-2", "a-3", "a-1"):
        ledger.run(name).close()
    assert re.findall("a-[0-9]", site.read("/")) == ["a-3", "a-2", "a-1"]
    assert re.findall("a-[0-9]", site.read("/", sort="changed")) == ["a-1", "a-3", "a-2"]
    monkeypatch.setattr("ledger.store.browsing.COUNTED_AHEAD", 2)
    monkeypatch.setattr("ledger.adapters.ui.pages.RUNS_A_PAGE", 1)
    assert re.search(r"Runs 2\+ .* a-3 .* Page 1 of 2\+ Older", site.read("/"))
    assert re.search("Runs 3 .* a-1 .* Page 3 of 3 ", site.read("/", page=3))


@on_sqlite
def test_no_backtrack_is_offered_that_would_be_refused(site, ledger, run, where):
    def preview(name):
        return site.view(name, at=0, view="backtrack")

    run.checkpoint("before")
    run.child("hotel").close()
    run.backtrack("before", reason="No.")
    assert "Its agent is running" in preview("trip")
    assert "its parent has ended it" in preview("hotel")
    assert "ledger backtrack" not in preview("trip") + preview("hotel")
    run.close()
    ledger.hold("trip")
    assert "ledger backtrack" not in preview("trip")
    for verb, more in (("release", []), ("backtrack", ["--yes"])):
        command = shlex.split(re.search(f"ledger ({verb} .*?) Copy", preview("trip"))[1])
        ledger_command(*command, "--db", where, *more)
    assert sum(each.kind == "backtracked" for each in ledger.events("trip")) == 2


@on_sqlite
def test_a_preview_asks_the_tools_that_it_has_and_says_what_it_assumes(site, ledger, where):
    book = tool(lambda: None, name="book", destination="airline")
    book.undo(lambda: None)

    @book.preview_undo
    def has_flown():
        raise NotApplied("It has flown.")

    with ledger.run("trip") as run:
        run.call(book, {})
        run.call(stores.charge, {"flight": "A", "cents": 1})
    blind = site.view("trip", at=0, view="backtrack")
    assert "undos of book, charge succeed, because the viewer does not have their code" in blind
    assert "If those undos succeed, nothing would be left flagged" in blind
    with serving(where, [book, stores.charge]) as informed:
        seen = informed.view("trip", at=0, view="backtrack")
    assert "undos of charge succeed, because they have no .preview_undo" in seen
    assert re.search("1 flagged .* book .* It has flown", seen)
    assert "ledger backtrack trip 0 --tools shop:tools --reason WHY" in seen
    with serving(where, [book.replace(destination="another")]) as mistaken:
        seen = mistaken.view("trip", at=0, view="backtrack")
    assert ("cannot be acted on with these tools" in seen, "ledger backtrack" in seen) == (
        True,
        False,
    )
