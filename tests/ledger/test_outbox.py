"""The outbox, approvals, holds and the worker."""

import threading

import pytest

from ledger import NotAllowed, NotApplied, tool
from tests.support.shop import LOST_REPLY, LOST_REQUEST, eventually, order, statuses


def test_staged_effects_leave_only_on_commit_and_in_order(connect, shop):
    mail = shop.mail()
    with connect().run("trip") as run:
        outcomes = [run.call(mail, order(number)) for number in (1, 2)]
    assert "has not happened yet" in str(outcomes[0])
    ledger = connect(mail)
    run = ledger.run("trip")
    assert (ledger.work(once=True), shop.saw) == ([], [])
    assert statuses(run.commit()) == ["applied"] * 2
    assert (run.commit(), shop.saw) == ([], ["mail 1", "mail 2"])


def test_a_worker_delivers_beside_the_live_writer(connect, run, shop):
    mail = shop.mail()
    run.call(mail, order(1))
    assert (statuses(run.commit(wait=False)), shop.saw) == (["queued"], [])
    (effect,) = connect(mail).work(once=True)
    run.append("The writer reads on past the worker's events.")
    assert (effect.history[-1].actor, run.effects, shop.saw) == ("worker", [effect], ["mail 1"])


def test_a_worker_for_one_run_leaves_the_others_alone(connect, ledger, shop):
    mail = shop.mail()
    for number, name in enumerate(["mine", "theirs"]):
        run = ledger.run(name)
        run.call(mail, order(number))
        run.commit(wait=False)
    connect(mail).work(once=True, run="mine")
    assert (statuses(ledger.effects()), shop.saw) == (["applied", "queued"], ["mail 0"])


def test_a_troubled_delivery_holds_its_run_alone(ledger, run, shop):
    refund, mail = shop.tool("refund", outbox=True), shop.mail()
    run.call(refund, order(1))
    run.call(mail, order(2))
    shop.fail("refund", LOST_REPLY)
    assert statuses(run.commit()) == ["in_doubt", "queued"]
    with ledger.run("other") as other:
        other.call(mail, order(3))
        other.commit(wait=False)
    ledger.work(once=True)
    assert ("mail 2" in shop.saw, "mail 3" in shop.saw) == (False, True)

    troubled, held = ledger.effects(unresolved=True)
    assert held.args["order"] == "2"
    ledger.acknowledge(troubled)
    assert "mail 2" not in shop.saw
    ledger.work(once=True)
    assert (shop.saw[-1], ledger.effects(unresolved=True)) == ("mail 2", [])
    assert len(shop.keys("refund")) == 1


def test_a_check_requeues_a_lost_delivery(run, shop):
    run.call(shop.mail(check=True), order(1))
    shop.fail("mail", LOST_REQUEST)
    (effect,) = run.commit()
    assert statuses(effect.history)[2:] == ["running", "in_doubt", "queued", "running", "applied"]
    assert shop.saw == ["mail 1"]


def test_a_delivery_outlasts_an_outage_and_honours_retry_after(connect, shop, clock):
    ledger = connect(clock=clock)
    run = ledger.run("trip")
    run.call(shop.mail(attempts=2), order(1))
    shop.fail("mail", NotApplied("down", retry=True), NotApplied("down", retry=True, after=600))
    (stuck,) = run.commit()
    assert (stuck.status, stuck.error, ledger.effects(unresolved=True)) == (
        "queued",
        "down",
        [stuck],
    )
    clock.advance(500)
    assert (ledger.work(once=True), len(shop.requests)) == ([], 2)
    clock.advance(100)
    assert statuses(ledger.work(once=True)) == ["applied"]


def test_a_call_id_retries_a_failed_delivery(run, shop):
    mail = shop.mail()
    run.call(mail, order(1), call_id="m")
    shop.fail("mail", NotApplied())
    run.commit()
    assert (run.call(mail, order(1), call_id="m").status, shop.saw) == ("applied", ["mail 1"])


def test_a_delivery_whose_arguments_no_longer_fit_waits_with_that_reason(connect, run, shop):
    run.call(shop.mail(), order(1))
    run.commit(wait=False)
    (effect,) = connect(tool(lambda address: None, name="mail")).work(once=True)
    assert (effect.status, "no longer fit" in effect.error) == ("queued", True)
    assert statuses(run.recover()) == ["applied"]


def test_an_approval_covers_one_effect_and_holds_those_behind_it(ledger, run, shop):
    refund = shop.tool("refund", approval=lambda cents: cents > 100)
    assert run.call(refund, order(1)).status == "applied"
    waiting = run.call(refund, order(2, cents=900))
    run.call(shop.mail(), order(3))
    assert statuses(run.commit()) == ["awaiting_approval", "queued"]

    approved = ledger.approve(waiting.effect, by="finance", evidence="within policy")
    assert (approved.status, approved.history[-1].actor, len(shop.saw)) == ("queued", "finance", 1)
    run.recover()
    assert shop.saw == ["refund 1", "refund 2", "mail 3"]
    assert run.call(refund, order(2, cents=900)).status == "awaiting_approval"


@pytest.mark.parametrize("early", [False, True])
def test_a_staged_effect_needs_both_its_commit_and_its_approval(ledger, run, shop, early):
    run.call(shop.mail(approval=True), order(1))
    steps = [run.commit, lambda: ledger.approve(run.effects[0])]
    for step in reversed(steps) if early else steps:
        assert shop.saw == []
        step()
        run.recover()
    assert shop.saw == ["mail 1"]


def test_no_backtrack_revives_an_approval(ledger, run, shop):
    refund = shop.tool("refund", approval=True)
    ledger.approve(run.call(refund, order(1), call_id="r").effect)
    approved_at = run.head
    run.backtrack("start", reason="")
    run.backtrack(approved_at, reason="")
    run.recover()
    assert (run.call(refund, order(1), call_id="r").status, shop.requests) == ("discarded", [])
    with pytest.raises(NotAllowed):
        ledger.approve(run.effects[0])


def test_a_run_on_hold_sends_nothing(ledger, run, shop):
    charge = shop.tool()
    run.call(shop.mail(), order(1))
    run.checkpoint("here")
    run.call(charge, order(2))
    ledger.hold("trip", reason="looking into it")
    assert run.call(charge, order(3)).status == "refused"
    run.commit()
    assert not run.backtrack("here", reason="").clean
    assert (ledger.work(once=True), shop.saw) == ([], ["charge 2"])
    assert (len(ledger.effects(unresolved=True)), ledger.runs()[0].on_hold) == (2, True)

    ledger.release("trip")
    ledger.work(once=True)
    assert shop.saw == ["charge 2", "uncharge 2", "mail 1"]


def test_racing_workers_and_a_writer_deliver_each_once_in_order(connect, run, shop, background):
    mail, stop = shop.mail(), threading.Event()
    workers = [background(connect(mail).work, stop=stop) for _ in range(3)]
    try:
        for number in range(20):
            run.call(mail, order(number))
            delivered = run.commit(wait=number % 5 == 4)
        assert set(statuses(delivered)) == {"applied"}
        run.call(mail, order(20))
        run.commit(wait=False)
        eventually(lambda: len(shop.saw) == 21)
    finally:
        stop.set()
    assert [worker.result() for worker in workers] == [[]] * 3
    assert shop.saw == [f"mail {number}" for number in range(21)]


def test_one_poisoned_run_stops_no_other(connect, ledger, shop, caplog):
    mail = shop.mail()
    for name, tags in (("poisoned", {}), ("sound", {"tenant": "a"})):
        with ledger.run(name, tags=tags) as run:
            run.call(mail, order(name))
            run.commit(wait=False)
    connect(mail, deps=lambda name, tags: tags["tenant"]).work(once=True)
    assert (shop.saw, "failed on run 'poisoned'" in caplog.text) == (["mail sound"], True)


def test_a_failed_delivery_is_requeued_while_its_target_is_busy(connect, shop, background):
    run, mail = connect(patience_seconds=0).run("trip"), shop.mail()
    shop.fail("mail", NotApplied("No such mailbox."))
    run.call(mail, order(7), call_id="a")
    assert statuses(run.commit()) == ["failed"]
    gate = shop.gate("charge")
    slow = background(run.call, shop.tool(), order(7))
    gate.wait()
    assert run.call(mail, order(7), call_id="a").status == "queued"
    gate.open()
    assert statuses([slow.result(), *run.commit()]) == ["applied", "applied"]
