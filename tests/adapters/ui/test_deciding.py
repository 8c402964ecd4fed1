"""What a decision shows beforehand, takes, and says afterwards."""

import re

import pytest

from ledger import Effect, InvalidValue, Ledger, NotAllowed, NotApplied, Tool, tool
from ledger.adapters.models import ScriptedModel
from ledger.adapters.ui.decisions import HAPPENED, WITH_NO_RESULT
from ledger.adapters.views.references import pin
from ledger.agent import Agent
from tests.adapters.ui import stores
from tests.adapters.ui.site import on_sqlite, serving
from tests.support.command import ledger_command
from tests.support.script import DONE, call

pytestmark = on_sqlite


def make_pay(refunds, check=None):
    @tool
    def pay() -> dict:
        raise TimeoutError

    @pay.undo
    def refund(effect: Effect):
        refunds.append(effect.result["id"])

    if check:
        pay.check(check)
    return pay


found_by_its_check = make_pay([], lambda: {"id": "ch_9"})


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def doubt(run, refunds):
    return run.call(make_pay(refunds), {}).effect


def test_it_happened_takes_the_result_that_the_undo_needs(site, run, doubt, refunds):
    assert "must be JSON" in site.decide(pin(doubt), HAPPENED, result="ch_7", code=400)
    assert "takes no result" in site.decide(
        pin(doubt), "resolve --not-applied", result="7", code=400
    )
    said = site.decide(pin(doubt), HAPPENED, result='{"id": "ch_7"}')
    assert f"Recorded by on-call: pay {doubt.id} happened, with a result for its undo." in said
    assert "Nothing was sent" not in said
    assert run.backtrack("start", reason="No.").clean
    assert refunds == ["ch_7"]


def test_with_no_result_it_asks_the_check_and_keeps_what_that_stored(where, ledger, doubt):
    def check(effect: Effect):
        return {"id": effect.put_blob(b"receipt")}

    with serving(where, [make_pay([], check)]) as site:
        site.decide(pin(doubt), HAPPENED)
    now = ledger.effect(doubt.id)
    assert now.get_blob(now.result["id"]) == b"receipt"
    assert (now.history[-1].actor, now.history[-1].detail) == ("on-call", "person: I looked.")


def not_found():
    raise NotApplied("No such charge.")


@pytest.mark.parametrize(
    ("tools", "why"),
    [
        ([], "this has no --tools"),
        ([make_pay([])], "has no check to ask"),
        ([make_pay([], not_found)], "did not find it (No such charge.)"),
        ([make_pay([], lambda: 1 / 0)], "could not tell (ZeroDivisionError"),
    ],
)
def test_with_no_result_at_all_it_warns_before_it_records(where, ledger, doubt, tools, why):
    with serving(where, tools) as site:
        assert "with no result" not in site.read("/inbox")
        said = site.decide(pin(doubt), HAPPENED, "On the statement.", tell="Paid.", code=409)
        for each in (why, "fail without a result", "On the statement.", "Paid.", "with no result"):
            assert each in said
        assert ledger.effect(doubt.id).status == "in_doubt"
        assert "with no result for its undo" in site.decide(pin(doubt), WITH_NO_RESULT)


def test_the_check_of_a_held_run_is_not_asked_and_a_result_excludes_it(where, doubt):
    with Ledger(where, [found_by_its_check]) as ledger:
        with pytest.raises(InvalidValue, match="no result"):
            ledger.resolve(doubt, applied=True, result=1, check=True, evidence="Seen.")
        ledger.hold(doubt.run)
        with pytest.raises(NotAllowed, match="on hold"):
            ledger.resolve(doubt, applied=True, check=True, evidence="Seen.")


def test_the_command_asks_the_check_too(where, ledger, doubt):
    flags = ["--reason", "Seen.", "--tools", f"{__name__}:found_by_its_check", "--db", where]
    ledger_command("resolve", doubt.id, "--applied", *flags)
    assert ledger.effect(doubt.id).result == {"id": "ch_9"}


def test_an_undo_in_doubt_needs_no_result_and_the_banner_is_about_the_undo(
    site, ledger, run, doubt
):
    site.decide(pin(doubt), WITH_NO_RESULT)
    run.backtrack("start", reason="No.")
    assert "has been undone." in site.decide(pin(ledger.effect(doubt.id)), HAPPENED)


def test_an_approval_shows_all_that_would_be_sent_before_its_button(where, site, run):
    send = Tool.from_schema("send", {}, lambda: None, approval=True)
    args = {"body": "Hello. " * 5000 + "P.S. Free.", **{f"f{each}": each for each in range(300)}}
    effect = run.call(send, args).effect
    for said in (site.read("/inbox"), site.view("trip", at=effect.offset)):
        assert said.index("P.S. Free.") < said.index("f299 299") < said.index("Approve")
        assert "more characters" not in said
    assert "P.S. Free." in ledger_command("audit", "--unresolved", "--db", where, code=1)


def test_what_cannot_be_shown_has_no_button_to_send_it(site, run):
    write = tool(lambda path, content: None, name="write", approval=True)
    effect = run.call(write, {"path": ".env", "content": "KEY=hush"}).effect
    page = site.html("/inbox")
    assert re.findall('<button name="action" value="(.*?)"', page) == ["reject"]
    assert ("hush" in page, f"ledger show {effect.id} --json" in page) == (False, True)


def test_a_rejection_leaves_the_inbox_and_names_who_made_it(where, site, ledger, run):
    waiting = run.call(stores.refund, {"order": "1", "cents": 1}).effect
    reason = "It is too much. " * 100 + "\r\nThe end."
    said = site.decide(pin(waiting), "reject", reason, tell="Ask for the receipt.")
    assert "is rejected, and will never be sent." in said
    assert "Nothing here needs a person." in said
    assert re.search("Rejected by on-call: It is too.* rejected", site.read("/effects"))
    page = site.view("trip", at=waiting.offset)
    assert (page.count("The end."), "Told to the model Ask for the receipt." in page) == (2, True)
    assert "Rejected by on-call" in ledger_command("audit", "--db", where)
    told = run.take_notice()
    assert ("Ask for the receipt." in told, "too much" in told) == (True, False)


def test_a_question_is_shown_whole_and_its_way_of_answering_works(where, site, ledger):
    question = "Which one?\n" + "Think hard. " * 60 + "\nEarly or late?"
    agent = Agent(ScriptedModel(call("ask_human", question=question), DONE))
    with ledger.run("it's") as run:
        agent.run(run, "Book it.")
    printed = ledger_command("audit", "--unresolved", "--db", where, code=1)
    for said in (site.read("/inbox"), site.view("it's", view="conversation"), printed):
        assert "Early or late?" in said
        assert "--answer ANSWER" in said
    code = re.search(r"agent\.run\(.*?\) Copy", site.read("/inbox"))[0].removesuffix(" Copy")
    assert eval(code, {"agent": agent, "ledger": ledger}).status == "done"


@pytest.mark.parametrize("asker", ["agent", "helper"])
def test_the_code_that_answers_names_its_question(where, site, ledger, asker):
    agent = Agent(ScriptedModel(*[call("ask_human", question="Sure?")] * 2, DONE, DONE))
    if asker == "helper":
        agent = Agent(ScriptedModel(call("aide", task="Ask."), DONE, DONE), helpers={"aide": agent})
    with ledger.run("chat") as run:
        agent.run(run, "Book it.")
        id = agent.run(run, answer="ANSWER").question
    for form in ([], ["--json"], ["--csv"]):
        printed = ledger_command("audit", "--unresolved", *form, "--db", where, code=1)
        assert f"--question {id} --answer ANSWER" in printed
    code = re.search(r"agent\.run\(.*?\) Copy", site.read("/inbox"))[0].removesuffix(" Copy")
    assert eval(code, {"agent": agent, "ledger": ledger}).status == "done"


def test_questions_are_counted_in_the_plural(where, ledger):
    for name in "ab":
        with ledger.run(name) as run:
            run.set_question("Sure?")
    assert "2 questions." in ledger_command("audit", "--unresolved", "--db", where, code=1)


def test_a_result_of_null_is_warned_of_as_none(site, ledger, doubt):
    assert "fail without a result" in site.decide(pin(doubt), HAPPENED, result="null", code=409)
    assert ledger.effect(doubt.id).status == "in_doubt"


def test_the_flags_of_one_backtrack_are_acknowledged_at_once(where, site, ledger, run):
    for texts in ("abc", "de"):
        for each in texts:
            run.call(stores.post, {"text": each})
        run.backtrack("start", reason="No.")
    page = site.html("/inbox")
    assert re.findall("([0-9]) calls that a backtrack left standing", page) == ["3", "2"]
    site.decide(re.findall('name="effect" value="(.*?)"', page)[1], "acknowledge --group")
    left = ledger.effects(unresolved=True)
    assert [each.args["text"] for each in left] == [*"abc"]
    printed = ledger_command("audit", "--unresolved", "--db", where, code=1)
    assert all(pin(each) in printed for each in left)
    said = ledger_command("acknowledge", left[0].id, "--group", "--reason=So.", "--db", where)
    assert said == "Acknowledged 3 effects.\n"


def test_the_command_for_it_did_not_happen_works(where, ledger, doubt):
    ledger_command("resolve", pin(doubt), "--not-applied", "--reason", "Not there.", "--db", where)
    assert ledger.effect(doubt.id).status == "failed"
