"""One writer at a time: leases, fencing, and outcomes that arrive after a takeover."""

from datetime import timedelta

import pytest

from ledger import Fenced, NotApplied, RunBusy
from tests.support.shop import LOST_REPLY, eventually, order, statuses


def test_a_second_writer_is_refused_until_the_first_closes(connect, ledger, run, background):
    other = connect()
    for each in (ledger, other):
        with pytest.raises(RunBusy):
            each.run("trip", wait=0.02)
    waiting = background(other.run, "trip", wait=30)
    run.append("last word")
    run.close()
    assert waiting.result().state.messages == ["last word"]


def test_of_many_who_create_one_run_at_once_one_wins(connect, background):
    ledgers = [connect() for _ in range(4)]
    openings = [background(each.run, "trip") for each in ledgers]
    errors = [type(opening.exception()).__name__ for opening in openings]
    assert sorted(errors) == ["NoneType", "RunBusy", "RunBusy", "RunBusy"]
    assert len(ledgers[0].runs()) == 1


def test_a_silent_holder_is_replaced_when_its_lease_ends_and_is_fenced(connect, shop, clock):
    old, ledger = connect(clock=clock).run("trip"), connect(clock=clock)
    clock.advance(29)
    with pytest.raises(RunBusy):
        ledger.run("trip")
    clock.advance(2)
    ledger.run("trip").append("new")
    for write in (lambda: old.append("old"), lambda: old.call(shop.tool(), order(7))):
        with pytest.raises(Fenced):
            write()
    old.close()
    assert (ledger.state("trip").messages, shop.requests) == (["new"], [])
    assert [e.content.get("takeover") for e in ledger.events("trip") if e.kind == "opened"] == [
        None,
        True,
    ]


def test_a_live_attempt_keeps_its_lease_however_long_it_takes(
    connect, shop, clock, sql, background
):
    charge, gate = shop.tool(check=True), shop.gate("charge")
    run = connect(clock=clock, lease_seconds=0.06).run("trip")
    other = connect(charge, clock=clock)
    call = background(run.call, charge, order(7))
    gate.wait()
    clock.advance(3600)
    eventually(lambda: sql("SELECT expires_at FROM ledger_holders")[0][0] > clock() * 1e6)
    with pytest.raises(RunBusy):
        other.run("trip")
    assert (other.work(once=True), statuses(other.effects())) == ([], ["running"])
    gate.open()
    assert (call.result().status, len(shop.requests)) == ("applied", 1)


@pytest.fixture
def freeze(run, shop, background):
    """Leaves the first writer stuck in a request. Returns a function that lets it go on."""

    def start(action, work, then=None):
        gate = shop.gate(action, then)
        future = background(work)
        gate.wait()
        return lambda: (gate.open(), future.exception(), future)[-1]

    return start


def test_a_reader_sees_an_orphaned_attempt_as_in_doubt_and_may_settle_it(run, shop, freeze, usurp):
    wake = freeze("charge", lambda: run.call(shop.tool(), order(7)))
    person = usurp()
    (effect,) = person.effects(status="in_doubt")
    assert (person.effects(unresolved=True), person.effects(status="running")) == ([effect], [])
    assert person.resolve(effect, applied=False, evidence="not there").status == "failed"

    assert wake().result().status == "applied"
    assert person.effect(effect.id).result == {"id": "charge-7"}


@pytest.mark.parametrize("check", [False, True])
def test_a_late_success_overrides_the_takeover_and_is_told(run, shop, freeze, usurp, check):
    charge = shop.tool(check=check)
    wake = freeze("charge", lambda: run.call(charge, order(7)))
    new = usurp(charge).run("trip")
    assert ("failed" if check else "in_doubt") in new.context()[-1]["content"]
    wake()
    assert [(e.status, e.flagged) for e in new.effects] == [("applied", False)]
    assert "applied. It happened." in new.context()[-1]["content"]


def test_a_late_success_guards_against_the_new_writers_retry(run, shop, freeze, usurp):
    charge = shop.tool(check=True)
    wake = freeze("charge", lambda: run.call(charge, order(7)))
    new = usurp(charge).run("trip")
    wake()
    assert (new.call(charge, order(7)).status, shop.saw) == ("refused", ["charge 7"])


def test_a_late_refusal_clears_the_doubt(run, shop, freeze, usurp):
    wake = freeze("charge", lambda: run.call(shop.tool(), order(7)), NotApplied("no", retry=True))
    new = usurp().run("trip")
    wake()
    assert (statuses(new.effects), len(shop.requests)) == (["failed"], 1)


def test_a_late_timeout_reopens_a_doubt_that_a_check_had_closed(run, shop, freeze, usurp):
    wake = freeze("charge", lambda: run.call(shop.tool(), order(7)), LOST_REPLY)
    new = usurp(shop.tool(check=True)).run("trip")
    assert statuses(new.effects) == ["failed"]
    wake()
    assert (statuses(new.effects), statuses(new.recover())) == (["in_doubt"], ["applied"])


@pytest.mark.parametrize("call_id", ["c1", "c2"])
def test_a_request_that_lands_after_its_lag_is_flagged_as_a_duplicate(
    run, shop, freeze, usurp, call_id
):
    charge = shop.tool(check=True)
    wake = freeze("charge", lambda: run.call(charge, order(7), call_id="c1"))
    ledger = usurp(charge)
    assert ledger.run("trip").call(charge, order(7), call_id=call_id).status == "applied"
    wake()
    (flagged,) = ledger.effects(unresolved=True)
    assert (shop.saw, flagged.flagged, flagged.call_id) == (["charge 7"] * 2, True, "c1")


def test_a_late_success_under_an_honoured_key_is_no_duplicate(run, shop, freeze, usurp):
    shop.honours_keys = True
    charge = shop.tool(idempotent=True)
    wake = freeze("charge", lambda: run.call(charge, order(7)))
    new = usurp(charge).run("trip")
    wake()
    assert [(e.status, e.flagged) for e in new.effects] == [("applied", False)]
    assert shop.saw == ["charge 7"]


@pytest.mark.parametrize(("hours", "flagged"), [(23, False), (25, True)])
def test_a_late_success_under_an_expired_key_is_flagged(
    connect, shop, freeze, usurp, clock, hours, flagged
):
    shop.honours_keys = True
    charge, old = shop.tool(idempotent=timedelta(hours=24)), connect(clock=clock).run("old")
    wake = freeze("charge", lambda: old.call(charge, order(7)))
    new = usurp(charge, clock=clock).run("old")
    clock.advance(hours * 3600)
    shop.honours_keys = hours < 24
    wake()
    assert ([e.flagged for e in new.effects], len(shop.saw)) == ([flagged], 1 + flagged)


def test_a_late_success_overrides_a_discard_and_is_then_undone(run, shop, freeze, usurp):
    mail = shop.mail(check=True, undo=True)
    run.call(mail, order(7))
    wake = freeze("mail", run.commit)
    ledger = usurp(mail)
    shop.fail("find", ConnectionError())
    new = ledger.run("trip")
    assert statuses(new.backtrack("start", reason="").discarded) == ["discarded"]
    wake()
    assert [(e.status, e.flagged) for e in new.effects] == [("applied", True)]
    assert statuses(ledger.work(once=True)) == ["undone"]
    assert shop.saw == ["mail 7", "unmail 7"]


@pytest.mark.parametrize("finisher", ["writer", "worker"])
def test_an_interrupted_backtrack_is_finished(run, shop, freeze, usurp, finisher):
    charge = shop.tool(check=True)
    for number in (1, 2, 3):
        run.call(charge, order(number))
    wake = freeze("uncharge", lambda: run.backtrack("start", reason="why"), NotApplied("too late"))
    ledger = usurp(charge)
    if finisher == "worker":
        ledger.work(once=True)
    else:
        assert '"why"' in ledger.run("trip").context()[-1]["content"]
    wake()
    assert statuses(ledger.effects()) == ["undone"] * 3
    assert shop.saw[3:] == ["uncharge 3", "uncharge 2", "uncharge 1"]


def test_a_late_doubt_does_not_reopen_what_a_final_refusal_closed(run, shop, usurp, background):
    charge = shop.tool(idempotent=True)
    gate = shop.gate("charge", then=TimeoutError("no reply"))
    shop.fail("charge", NotApplied("declined for good", final=True))
    calling = background(run.call, charge, order(7))
    gate.wait()
    heir = usurp(charge).run("trip")
    gate.open()
    calling.result()
    heir.recover()
    assert ([each.status for each in heir.effects], shop.saw) == (["failed"], [])


def test_an_erased_final_refusal_outlasts_a_late_doubt_too(run, shop, usurp, background):
    charge = shop.tool(idempotent=True)
    gate = shop.gate("charge", then=TimeoutError("no reply"))
    shop.fail("charge", NotApplied("declined for good", final=True))
    calling = background(run.call, charge, order(7))
    gate.wait()
    ledger = usurp(charge)
    ledger.run("trip").close()
    ledger.erase(containing="declined for good")
    gate.open()
    calling.result()
    assert ([each.status for each in ledger.run("trip").effects], shop.saw) == (["failed"], [])
