"""What a delivery waits for, and what becomes of it when that falls short."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import InvalidValue, NotAllowed, NotApplied, PartlyApplied, tool
from tests.support.shop import LOST_REPLY, LOST_REQUEST, order, statuses


@pytest.fixture
def refund(shop):
    return shop.tool("refund", approval=True)


@pytest.mark.parametrize("has_check", [True, False])
def test_a_delivery_waits_for_a_later_doubt_that_may_overwrite_it(ledger, run, shop, has_check):
    edit = shop.tool("edit", check=has_check)
    edit.prepare(lambda: "what was there")
    run.call(shop.mail(), order(1))
    shop.fail("edit", LOST_REPLY)
    shop.fail("find", *[TimeoutError("no reply")] * has_check)
    doubt = run.call(edit, order(1)).effect
    assert doubt.status == "in_doubt"
    [mail] = run.commit()
    if not has_check:
        assert (mail.status, doubt.id in mail.error) == ("queued", True)
        ledger.resolve(doubt, applied=True, evidence="Seen.")
        ledger.work(once=True)
    assert (shop.saw, ledger.effects(unresolved=True)) == (["edit 1", "mail 1"], [])


@pytest.mark.parametrize("applied", [True, False])
def test_a_mail_waits_for_an_immediate_write_that_is_in_doubt(ledger, run, shop, applied):
    shop.fail("charge", LOST_REQUEST)
    doubt = run.call(shop.tool(), order(1)).effect
    run.call(shop.mail(), order(2))
    [mail] = run.commit()
    assert (mail.status, ledger.blocker_of(mail).id) == ("queued", doubt.id)
    assert statuses(ledger.effects(unresolved=True)) == ["in_doubt", "queued"]

    ledger.resolve(doubt, applied=applied, evidence="The statement.")
    ledger.work(once=True)
    assert shop.saw == ["mail 2"] * applied
    assert [each.id for each in ledger.effects(unresolved=True)] == [mail.id] * (not applied)


@pytest.mark.parametrize("fault", [NotApplied(), PartlyApplied(1)])
def test_what_waited_for_a_failure_is_listed_on_its_own(ledger, run, shop, fault):
    first = run.call(shop.tool("refund", outbox=True), order(1)).effect
    for number in (2, 3):
        run.call(shop.mail() if number == 2 else "mail", order(number), call_id=str(number))
    shop.fail("refund", fault)
    _, second, third = run.commit()
    assert statuses([second, third]) == ["failed"] * 2
    assert f"because effect {first.id} (refund)" in second.error
    assert run.call("mail", order(2), call_id="2").status == "failed"  # A replay is no decision.

    ledger.acknowledge(ledger.effect(first.id))
    ledger.work(once=True)
    assert shop.keys("mail") == []
    ledger.retry(third)
    ledger.discard(second)
    ledger.work(once=True)
    assert (shop.saw, ledger.effects(unresolved=True)) == (["mail 3"], [])


def test_a_retried_delivery_waits_again_for_what_was_retried_before_it(ledger, run, shop):
    run.call(shop.tool("refund", outbox=True), order(1))
    run.call(shop.mail(), order(2))
    shop.fail("refund", NotApplied(), NotApplied())
    for each in run.commit():
        ledger.retry(each)
    assert (statuses(run.recover()), shop.saw) == (["failed", "failed"], [])


def test_what_waited_goes_with_a_retry_that_succeeds_unless_it_was_made_again(ledger, run, shop):
    run.call(shop.tool("refund", outbox=True), order(1))
    ledger.register(shop.mail())
    for number in (2, 3, 4):
        run.call("mail", order(number))
    shop.fail("refund", NotApplied())
    failed, *_ = run.commit()
    run.take_notice()
    run.call("mail", order(4))
    run.commit()
    ledger.retry(failed)
    ledger.work(once=True)
    assert shop.saw == ["mail 4", "refund 1", "mail 2", "mail 3"]


def test_of_two_redos_of_one_effect_only_the_first_goes_with_a_retry(ledger, run, shop):
    original = ledger.discard(run.call(shop.mail(), order(2)).effect)
    redone = ledger.discard(run.redo(original).effect)
    run.take_notice()
    run.call(shop.tool("refund", outbox=True), order(1))
    run.redo(original)
    shop.fail("refund", NotApplied())
    failed, _ = run.commit()
    assert run.redo(redone).status == "failed"
    ledger.retry(failed)
    run.recover()
    run.commit()
    assert shop.saw == ["refund 1", "mail 2"]


def test_a_failure_that_the_caller_knew_of_holds_nothing_back(run, shop):
    shop.fail("charge", NotApplied("declined"))
    run.call(shop.tool(), order(1))
    run.call(shop.mail(), order(2))
    assert statuses(run.commit()) == ["applied"]


def test_a_failure_since_the_models_reply_was_not_known_to_it(run, shop):
    reply = run.append("Charge, and mail the receipt.")
    shop.fail("charge", NotApplied("declined"))
    run.call(shop.tool(), order(1), decided_at=reply)
    assert run.call(shop.mail(), order(2), decided_at=reply).status == "failed"
    run.call("mail", order(3), decided_at=run.append("Say that it was declined."))
    run.commit()
    assert shop.saw == ["mail 3"]


def test_a_rejection_is_final_and_stops_only_what_counted_on_it(ledger, run, shop, refund):
    asked = run.call(refund, order(1), call_id="r").effect
    run.call(shop.mail(), order("refunded"))
    rejected = ledger.reject(asked)
    assert ledger.effects(unresolved=True) == []  # The mail has not been committed yet.
    assert run.take_notice().count("It did not happen.") == 2

    run.call("mail", order("sorry"))
    assert statuses(run.commit()) == ["failed", "applied"]
    assert [each.args["order"] for each in ledger.effects(unresolved=True)] == ["refunded"]
    assert run.call(refund, order(1), call_id="r").status == "failed"
    with pytest.raises(NotAllowed, match="final"):
        ledger.retry(rejected)
    assert shop.saw == ["mail sorry"]


def test_a_caller_that_never_heard_of_a_rejection_is_stopped_once(ledger, run, shop, refund):
    ledger.reject(run.call(refund, order(1)).effect)
    stopped = run.call(shop.mail(), order(2))
    assert (stopped.status, "was rejected" in stopped.error) == ("failed", True)
    run.call("mail", order(3))
    run.commit()
    assert shop.saw == ["mail 3"]


def test_a_retry_does_not_send_what_was_never_committed(ledger, run, shop, refund):
    asked = run.call(refund, order(1)).effect
    mail = run.call(shop.mail(), order(2)).effect
    ledger.reject(asked)
    assert ledger.retry(ledger.effect(mail.id)).status == "staged"
    assert (run.recover(), statuses(run.commit())) == ([], ["applied"])


def test_after_names_exactly_what_to_wait_for(ledger, run, shop, refund):
    first, second = (run.call(refund, order(number), after=[]).effect for number in (1, 2))
    run.call(shop.mail(), order("second"), after=[second])
    run.call("mail", order("first"), after=[first.id])
    run.call(shop.mail(ordered=False).replace(name="text"), order("any time"))
    run.commit()
    ledger.approve(second)
    ledger.discard(first)
    run.recover()
    assert shop.saw == ["mail any time", "refund 2", "mail second"]
    assert [each.args["order"] for each in ledger.effects(unresolved=True)] == ["first"]
    with pytest.raises(InvalidValue, match="outbox=True"):
        run.call(shop.tool(), order(3), after=[second])


def test_a_commit_waits_for_a_parallel_write_through_its_retries(run, shop):
    gate = shop.gate("charge", then=NotApplied("busy", retry=True))
    with ThreadPoolExecutor() as pool:
        charging = pool.submit(run.call, shop.tool(), order(1))
        gate.wait()
        run.call(shop.mail(), order(2))
        committing = pool.submit(run.commit)
        gate.open()
        assert charging.result().status == "applied"
    assert (statuses(committing.result()), shop.saw) == (["applied"], ["charge 1", "mail 2"])


def test_a_mail_that_a_tool_sends_does_not_wait_for_that_tool(run, shop):
    @tool
    def book():
        run.call(shop.mail(), order(1))
        return statuses(run.commit())

    assert run.call(book).unwrap() == ["applied"]


def test_an_acknowledged_doubt_holds_nothing_back(ledger, run, shop):
    shop.fail("charge", LOST_REPLY)
    doubt = run.call(shop.tool(), order(1)).effect
    run.call(shop.mail(), order(2))
    run.commit()
    ledger.acknowledge(doubt)
    assert statuses(ledger.work(once=True)) == ["applied"]


@pytest.mark.parametrize("decision", ["approve", "reject", "discard"])
def test_the_model_hears_what_it_is_told_and_never_the_evidence(ledger, run, refund, decision):
    asked = run.call(refund, order(1), call_id="r").effect
    decided = getattr(ledger, decision)(asked, evidence="Fraud?", tell="Ask for a receipt.")
    for heard in (run.take_notice(), str(run.call(refund, order(1), call_id="r"))):
        assert ("Ask for a receipt." in heard, "Fraud" in heard) == (True, False)
    assert (decided.history[-1].detail, run.take_notice()) == ("Fraud?", None)


def test_an_approval_does_not_wait_for_a_commit_that_may_never_come(ledger, run, shop, refund):
    run.call(shop.mail(), order(1))
    ledger.approve(run.call(refund, order(2)).effect)
    assert statuses(ledger.work(once=True)) == ["applied"]


def test_discarding_a_request_for_approval_stops_what_counted_on_it(ledger, run, shop, refund):
    asked = run.call(refund, order(1)).effect
    run.call(shop.mail(), order(2))
    ledger.discard(asked)
    assert (statuses(run.commit()), shop.saw) == (["failed"], [])


def test_clearing_a_failure_does_not_tell_the_model_of_it(ledger, run, shop, refund):
    ledger.approve(run.call(refund, order(1)).effect)
    shop.fail("refund", NotApplied())
    reply = run.append("Say that it is refunded.")
    ledger.discard(*run.recover())
    assert run.call(shop.mail(), order(2), decided_at=reply).status == "failed"


def test_a_mail_that_is_made_again_needs_no_decision(ledger, run, shop):
    shop.fail("charge", NotApplied())
    for _ in range(2):
        reply = run.append("Charge, and mail.")
        run.call(ledger.tools.get("charge") or shop.tool(), order(1), decided_at=reply)
        run.call(ledger.tools.get("mail") or shop.mail(), order(1), decided_at=reply)
    run.commit()
    assert (shop.saw, ledger.effects(unresolved=True)) == (["charge 1", "mail 1"], [])
