"""`on_attention`, questions, and what each run is doing."""

import pytest

from ledger import InvalidValue, Ledger, NotApplied, Settings, UndoConflict
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent
from tests.support.script import call
from tests.support.shop import LOST_REPLY, LOST_REQUEST, order


@pytest.fixture
def heard():
    return []


@pytest.fixture
def watched(connect, shop, heard):
    return lambda *tools, **more: connect(
        *tools, on_attention=shop.hook(lambda e: heard.append(e)), **more
    )


def kinds(heard):
    return [each.kind for each in heard]


def test_each_thing_that_needs_a_person_is_reported_once(watched, shop, heard):
    ledger = watched(charge := shop.tool(), mail := shop.mail(attempts=2))
    run = ledger.run("trip", tags={"customer": "7"})
    run.call(charge, order(1))
    run.call(charge, order(2))
    run.call(shop.tool("notify", undo=False), order(3))
    assert heard == []

    shop.fail("uncharge", UndoConflict("It has changed."))
    run.backtrack("start", reason="")
    run.call(mail, order(4))
    shop.fail("mail", *[NotApplied("down", retry=True)] * 10)
    run.commit()
    run.call(shop.tool("refund", approval=True), order(5))
    shop.fail("charge", LOST_REPLY)
    doubt = run.call(charge, order(6)).effect
    ledger.work(once=True)
    watched(charge, mail).work(once=True)
    assert kinds(heard) == ["failed_undo", "flag", "stuck_delivery", "approval", "doubt"]
    assert (heard[-1].effect, heard[-1].tags) == (doubt, {"customer": "7"})
    assert str(heard[-1]) == f"Doubt in run 'trip': effect {doubt.id} (charge)"
    ledger.resolve(doubt, applied=True, evidence="The report does not count as a change.")


def test_a_retry_that_fails_again_is_reported_again(watched, shop, heard):
    run = (ledger := watched()).run("trip")
    run.call(shop.mail(), order(1))
    shop.fail("mail", NotApplied(), NotApplied())
    ledger.retry(*run.commit())
    ledger.work(once=True)
    assert (kinds(heard), len({each.id for each in heard})) == (["stuck_delivery"] * 2, 2)


def test_a_doubt_that_a_check_may_yet_settle_bothers_nobody(watched, shop, heard, clock):
    run = (ledger := watched(clock=clock)).run("trip")
    shop.fail("charge", LOST_REQUEST, LOST_REQUEST)
    run.call(shop.tool(check=True, lag=30), order(1))
    clock.advance(31)
    ledger.work(once=True)
    run.call("charge", order(2))
    assert heard == []
    shop.fail("find", TimeoutError())
    clock.advance(100)
    ledger.work(once=True)
    assert [each.effect.args["order"] for each in heard] == ["2"]


@pytest.mark.parametrize("fault", [ConnectionError("The pager is down."), KeyboardInterrupt()])
def test_a_worker_reports_what_a_failure_or_a_kill_has_left(connect, watched, shop, heard, fault):
    def page(attention):
        raise fault

    with Ledger(connect()._store.database.address(), on_attention=page) as ledger:
        try:
            ledger.run("trip").call(shop.tool(approval=True), order(1))
        except KeyboardInterrupt:
            assert not isinstance(fault, Exception)
    for _ in range(2):
        watched().work(once=True)
    assert kinds(heard) == ["approval"]


def test_the_function_may_decide_the_matter(where, shop):
    with Ledger(where, on_attention=lambda each: ledger.approve(each.effect)) as ledger:
        ledger.run("trip").call(shop.tool(approval=True), order(1))
        ledger.work(once=True)
    assert shop.saw == ["charge 1"]


def test_an_agents_question_is_reported_and_listed_until_it_is_answered(where, heard):
    agent = Agent(ScriptedModel(call("ask_human", question="Window or aisle?"), "Booked."))
    with Ledger(where, on_attention=heard.append) as ledger:
        for _ in range(2):
            with ledger.run("trip") as run:
                agent.run(run, "Book a seat.")
        ledger.work(once=True)
        assert [(each.kind, each.question) for each in heard] == [("question", "Window or aisle?")]
        assert [each.question for each in ledger.runs(status="waiting")] == ["Window or aisle?"]
        with ledger.run("trip") as run:
            agent.run(run, answer="Aisle.")
        assert (ledger.runs(asking=True), ledger.verify().problems) == ([], [])


def test_a_question_is_erased_with_its_run_and_closed_by_a_backtrack(ledger):
    with ledger.run("trip") as run:
        run.set_question("Is it Ada Lovelace?")
    ledger.erase(containing="Lovelace")
    assert ledger.runs()[0].question == "(erased)"
    with ledger.run("trip") as run:
        run.backtrack("start", reason="")
    assert ledger.runs()[0].question is None


def test_runs_are_listed_by_what_they_are_doing(where, shop):
    with Ledger(where) as ledger, Ledger(where, settings=Settings(alive=lambda _: False)) as later:
        ledger.run("idle").close()
        with ledger.run("waiting") as run:
            run.call(shop.tool(approval=True), order(1))
        ledger.run("active")
        assert all(each.status == each.name for each in ledger.runs())
        assert [each.name for each in later.runs(status=["interrupted", "idle"])] == [
            "idle",
            "active",
        ]
        with pytest.raises(InvalidValue, match="active, idle"):
            ledger.runs(status="dead")


def test_a_new_doubt_is_reported_and_a_lasting_trouble_only_once(watched, shop, heard):
    run = (ledger := watched()).run("trip")
    shop.fail("charge", LOST_REQUEST, LOST_REQUEST)
    shop.fail("find", TimeoutError())
    run.call(shop.tool(check=True), order(1), call_id="1")
    run.recover()
    shop.fail("find", TimeoutError())
    run.call("charge", order(1), call_id="1")
    assert (kinds(heard), len({each.id for each in heard})) == (["doubt"] * 2, 2)

    other = ledger.run("other")
    other.call(shop.mail(idempotent=True, attempts=1), order(2))
    shop.fail("mail", *[NotApplied(retry=True, final=True), LOST_REQUEST] * 3)
    other.commit()
    for _ in range(4):
        other.recover()
    assert kinds(heard)[2:] == ["stuck_delivery", "doubt"]
