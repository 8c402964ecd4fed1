"""Doubt, and the three ways out of it: a check, a key and a person."""

from datetime import timedelta

import pytest

from ledger import EffectMovedOn, InvalidValue, NotAllowed, NotApplied
from tests.support.shop import LOST_REPLY, LOST_REQUEST, order, statuses


@pytest.mark.parametrize(
    ("fault", "status", "saw"),
    [(LOST_REPLY, "applied", ["charge 7"]), (LOST_REQUEST, "failed", [])],
)
def test_a_check_settles_a_doubt_at_once(run, shop, fault, status, saw):
    shop.fail("charge", fault)
    outcome = run.call(shop.tool(check=True), order(7))
    assert (outcome.status, shop.saw, len(shop.keys("charge"))) == (status, saw, 1)
    assert statuses(outcome.effect.history)[-2:] == ["in_doubt", status]


def test_a_check_proves_absence_only_after_the_lag(connect, shop, clock):
    ledger = connect(clock=clock)
    run = ledger.run("trip")
    shop.fail("charge", LOST_REQUEST)
    assert run.call(shop.tool(check=True, lag=30), order(7)).status == "in_doubt"
    clock.advance(29)
    assert run.recover() == []
    clock.advance(1)
    assert statuses(ledger.work(once=True)) == ["failed"]


def test_a_final_refusal_needs_no_lag(run, shop):
    shop.fail("charge", LOST_REQUEST)
    shop.fail("find", NotApplied("voided", final=True))
    assert run.call(shop.tool(check=True, lag=30), order(7)).status == "failed"


@pytest.mark.parametrize(("then", "now"), [(60, 0), (0, 60)])
def test_recovery_uses_the_stricter_lag(connect, shop, clock, then, now):
    with connect(clock=clock).run("trip") as run:
        shop.fail("charge", LOST_REQUEST)
        run.call(shop.tool(lag=then), order(7))
    clock.advance(59)
    run = connect(shop.tool(check=True, lag=now), clock=clock).run("trip")
    assert statuses(run.effects) == ["in_doubt"]
    clock.advance(1)
    assert statuses(run.recover()) == ["failed"]


@pytest.mark.parametrize("failure", [ConnectionError(), NotApplied("cannot connect", retry=True)])
def test_a_check_that_fails_proves_nothing(run, shop, failure):
    shop.fail("charge", LOST_REPLY)
    shop.fail("find", failure)
    assert run.call(shop.tool(check=True), order(7)).status == "in_doubt"
    (effect,) = run.recover()
    assert (effect.status, effect.result, effect.error) == ("applied", {"id": "charge-7"}, None)


@pytest.mark.parametrize("fault", [LOST_REPLY, LOST_REQUEST])
def test_a_keyed_resend_settles_a_doubt(run, shop, fault):
    shop.honours_keys = True
    shop.fail("charge", fault)
    effect = run.call(shop.tool(idempotent=True), order(7)).effect
    assert (effect.status, effect.flagged, shop.saw) == ("applied", False, ["charge 7"])
    assert shop.keys("charge") == [effect.key] * 2


@pytest.mark.parametrize(("final", "status"), [(False, "in_doubt"), (True, "failed")])
def test_a_refused_resend_clears_the_doubt_only_if_final(run, shop, final, status):
    shop.fail("charge", LOST_REQUEST, NotApplied("no", final=final))
    assert run.call(shop.tool(idempotent=True, attempts=2), order(7)).status == status


HOUR = timedelta(hours=1)


@pytest.mark.parametrize(
    ("then", "now", "minutes", "status"),
    [
        (HOUR, HOUR, 59, "applied"),
        (HOUR, True, 61, "in_doubt"),
        (True, HOUR, 61, "in_doubt"),
        (False, True, 0, "in_doubt"),
        (True, False, 0, "in_doubt"),
    ],
)
def test_a_resend_needs_the_key_to_hold_then_and_now(
    connect, shop, clock, then, now, minutes, status
):
    shop.honours_keys = True
    with connect(clock=clock).run("trip") as run:
        shop.fail("charge", LOST_REPLY)
        run.call(shop.tool(idempotent=then, attempts=1), order(7))
    clock.advance(minutes * 60)
    run = connect(shop.tool(idempotent=now), clock=clock).run("trip")
    assert statuses(run.effects) == [status]
    assert len(shop.requests) == (2 if status == "applied" else 1)


def test_a_key_expires_from_its_first_send(connect, shop, clock):
    run = connect(clock=clock).run("trip")
    shop.fail("charge", LOST_REQUEST, LOST_REQUEST)
    run.call(shop.tool(idempotent=HOUR, attempts=1), order(7))
    for _ in range(2):
        clock.advance(40 * 60)
        run.recover()
    assert (statuses(run.effects), len(shop.requests)) == (["in_doubt"], 2)


@pytest.fixture
def doubt(run, shop):
    shop.fail("charge", LOST_REPLY)
    return run.call(shop.tool(), order(7)).effect


def test_with_neither_a_doubt_waits_for_a_person(connect, ledger, run, shop, doubt):
    assert run.recover() == ledger.work(once=True) == []
    assert ledger.effects(unresolved=True) == [doubt]

    person = connect()
    effect = person.resolve(doubt, applied=True, evidence="on the statement", result=1, by="oncall")
    last = effect.history[-1]
    assert (effect.status, effect.result, effect.error) == ("applied", 1, None)
    assert (last.actor, last.detail) == ("oncall", "person: on the statement")
    assert (run.effects, ledger.effects(unresolved=True), len(shop.requests)) == ([effect], [], 1)


def test_a_verdict_on_a_stale_record_is_refused(ledger, doubt):
    failed = ledger.resolve(doubt, applied=False, evidence="not on the statement")
    with pytest.raises(EffectMovedOn, match="is now failed"):
        ledger.resolve(doubt, applied=True, evidence="guess")
    with pytest.raises(NotAllowed, match="Only a doubt"):
        ledger.resolve(failed, applied=True, evidence="guess")


def test_a_verdict_is_refused_if_the_doubt_is_a_new_one(ledger, run, shop):
    shop.fail("charge", LOST_REQUEST, LOST_REPLY)
    read = run.call(shop.tool(idempotent=True, attempts=1), order(7)).effect
    assert statuses(run.recover()) == ["in_doubt"]
    with pytest.raises(EffectMovedOn):
        ledger.resolve(read, applied=False, evidence="I looked before the resend")


def test_a_doubt_cannot_be_waved_through(ledger, doubt):
    for decide in (ledger.retry, ledger.discard, ledger.approve, ledger.reject):
        with pytest.raises(NotAllowed, match="is in_doubt"):
            decide(doubt)
    with pytest.raises(InvalidValue, match="needs evidence"):
        ledger.resolve(doubt, applied=True, evidence=" ")
    assert ledger.effect(doubt.id) == doubt


def test_an_acknowledged_doubt_stays_a_doubt(ledger, run, doubt):
    assert ledger.acknowledge(doubt).status == "in_doubt"
    assert ledger.effects(unresolved=True) == []
    assert run.call("charge", order(7)).status == "refused"


def test_the_effects_of_a_missing_tool_stay_listed_with_that_reason(connect, run, shop, doubt):
    run.close()
    with connect().run("trip") as run:
        (effect,) = run.effects
        assert (effect.status, "'charge' is not registered" in effect.error) == ("in_doubt", True)
        assert run.recover() == []
    assert statuses(connect(shop.tool(check=True)).run("trip").effects) == ["applied"]
