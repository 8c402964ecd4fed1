"""The repeat guard: each rule where it must refuse, and where it must not."""

from contextlib import suppress

import pytest

from ledger import NotAllowed, NotApplied
from tests.support.shop import LOST_REPLY, order, statuses


def test_an_ordinary_repeat_is_allowed(run, shop):
    charge = shop.tool()
    assert statuses(run.call(charge, order(7)) for _ in range(2)) == ["applied"] * 2


def test_a_doubt_blocks_its_target_for_every_tool(ledger, run, shop):
    charge, ship = shop.tool(), shop.tool("ship")
    shop.fail("charge", LOST_REPLY)
    doubt = run.call(charge, order(7)).effect
    refusals = [run.call(charge, order(7)), run.call(ship, order(7)), run.call(ship, order("7/a"))]
    assert [(each.status, each.effect.id) for each in refusals] == [("refused", doubt.id)] * 3
    assert run.call(charge, order(70)).status == "applied"

    forced = run.call(charge, order(7), again=True).effect
    assert ledger.events("trip")[forced.offset].content["again"] is True
    assert shop.saw == ["charge 7", "charge 70", "charge 7"]


@pytest.mark.parametrize(("repeatable", "status"), [(False, "refused"), (True, "applied")])
def test_with_no_target_the_whole_tool_is_one(run, shop, repeatable, status):
    charge = shop.tool(target=None, repeatable=repeatable)
    shop.fail("charge", LOST_REPLY)
    run.call(charge, order(7))
    assert run.call(charge, order(8)).status == status
    assert run.call(shop.tool("ship", target=None), order(7)).status == "applied"


def test_the_guard_waits_for_an_overlapping_attempt_to_end(run, shop, background):
    charge, gate = shop.tool(), shop.gate("charge", LOST_REPLY)
    first = background(run.call, charge, order(7))
    gate.wait()
    second = background(run.call, charge, order(7))
    gate.open()
    assert statuses([first.result(), second.result()]) == ["in_doubt", "refused"]


TELLINGS = {
    "notice": lambda run: run.context(),
    "replay": lambda run: run.call("charge", order(7), call_id="c1"),
    "refusal": lambda run: run.call("charge", order(7)),
}


@pytest.fixture(params=["settled", "died", "raised"])
def unaware(request, connect, usurp, shop):
    """A resumed run whose charge on order 7 stands, though its caller may not know."""
    charge = shop.tool()
    ledger = connect()
    run = ledger.run("trip")
    if request.param == "settled":
        shop.fail("charge", LOST_REPLY)
    effect = run.call(charge, order(7), call_id="c1").effect
    if request.param == "settled":
        run.append("It timed out.")
        ledger.resolve(effect, applied=True, evidence="seen")
    if request.param == "raised":
        with suppress(ZeroDivisionError), run:
            raise ZeroDivisionError
        return connect(charge).run("trip")
    return usurp(charge).run("trip")


def test_a_caller_who_may_not_know_is_refused_once(unaware, shop):
    unaware.append("A later message tells it nothing.")
    assert unaware.call("charge", order(8)).status == "applied"
    refusal = unaware.call("charge", order(7), call_id="c2")
    assert (refusal.status, "did happen" in str(refusal)) == ("refused", True)
    assert unaware.call("charge", order(7), call_id="c2").status == "refused"
    assert shop.saw.count("charge 7") == 1


@pytest.mark.parametrize("telling", TELLINGS)
def test_telling_the_caller_lifts_that_for_good(unaware, usurp, shop, telling):
    TELLINGS[telling](unaware)
    assert usurp(shop.tool()).run("trip").call("charge", order(7)).status == "applied"


@pytest.mark.parametrize("proof", ["message", "hand_over", "close"])
def test_a_caller_who_surely_knew_is_not_refused(run, usurp, shop, proof):
    charge = shop.tool()
    effect = run.call(charge, order(7)).effect
    {
        "message": lambda: run.append("charged"),
        "hand_over": lambda: run.hand_over(effect),
        "close": run.close,
    }[proof]()
    resumed = usurp().run("trip")
    assert (resumed.take_notice(), resumed.call(charge, order(7)).status) == (None, "applied")


def test_a_staged_effect_is_not_staged_again_after_a_crash(run, usurp, shop):
    mail = shop.mail()
    run.call(mail, order(7))
    resumed = usurp().run("trip")
    assert resumed.call(mail, order(7)).status == "refused"
    resumed.commit()
    assert shop.saw == ["mail 7"]


def test_a_call_that_settled_its_own_doubt_guards_only_against_a_blind_retry(run, shop):
    charge = shop.tool(target=None, check=True)
    shop.fail("charge", LOST_REPLY)
    calls = [run.call(charge, order(number)) for number in (7, 8, 7, 7)]
    assert statuses(calls) == ["applied", "applied", "refused", "applied"]


@pytest.mark.parametrize(("told", "status"), [(False, "refused"), (True, "applied")])
def test_a_persons_retry_guards_against_the_callers_own(ledger, run, shop, told, status):
    charge = shop.tool()
    shop.fail("charge", NotApplied())
    ledger.retry(run.call(charge, order(7)).effect)
    if told:
        assert "queued" in run.context()[-1]["content"]
    assert run.call(charge, order(7)).status == status
    run.recover()
    assert shop.saw == ["charge 7"] * (1 + told)


def test_once_counts_all_but_failed_discarded_and_undone(ledger, run, shop):
    charge, mail = shop.tool(once=True), shop.mail(once=True)
    shop.fail("charge", NotApplied())
    calls = [run.call(charge, order(7, cents=cents)) for cents in (1, 2, 3)]
    assert statuses(calls) == ["failed", "applied", "refused"]
    assert statuses(run.call(mail, order(7)) for _ in range(2)) == ["staged", "refused"]
    with pytest.raises(NotAllowed, match="only once"):
        ledger.retry(calls[0].effect)
    assert ledger.run("other").call(charge, order(7)).status == "applied"
    run.backtrack("start", reason="")
    assert statuses([run.call(charge, order(7)), run.call(mail, order(7))]) == ["applied", "staged"]


def test_a_call_id_cannot_retry_past_once(run, shop):
    charge = shop.tool(once=True)
    shop.fail("charge", NotApplied())
    calls = [run.call(charge, order(7), call_id=id) for id in ("c1", "c2", "c1")]
    assert (statuses(calls), shop.saw) == (["failed", "applied", "refused"], ["charge 7"])


def test_once_in_the_ledger_holds_across_racing_runs(connect, shop, background):
    charge = shop.tool(once="ledger")
    runs = [connect().run(f"run-{number}") for number in range(4)]
    for number in range(5):
        calls = [background(run.call, charge, order(number)) for run in runs]
        outcomes = [call.result() for call in calls]
        assert sorted(statuses(outcomes)) == ["applied", "refused", "refused", "refused"]
        assert len({outcome.effect.id for outcome in outcomes}) == 1
    assert shop.saw == [f"charge {number}" for number in range(5)]
    for run in runs:
        run.backtrack("start", reason="")
    assert runs[0].call(charge, order(0)).status == "applied"


def test_a_flagged_effect_is_not_repeated_with_equal_arguments(ledger, run, shop):
    notify = shop.tool("notify", undo=False)
    run.call(notify, order(7))
    (flagged,) = run.backtrack("start", reason="").flagged
    run.context()
    assert statuses(run.call(notify, order(7)) for _ in range(2)) == ["refused"] * 2
    assert run.call(notify, order(7, cents=1)).status == "applied"
    ledger.acknowledge(flagged)
    assert run.call(notify, order(7)).status == "applied"


@pytest.mark.parametrize(("appended", "repeat"), [(1, "refused"), (2, "applied")])
def test_a_crash_among_the_results_of_parallel_calls_repeats_none(
    run, usurp, shop, appended, repeat
):
    charge = shop.tool()
    outcomes = [run.call(charge, order(number)) for number in (1, 2)]
    for outcome in outcomes[:appended]:
        run.append(str(outcome))
    resumed = usurp().run("trip")
    calls = [order(2, cents=5), order(2), order(2)]
    assert [resumed.call(charge, each).status for each in calls] == ["applied", repeat, "applied"]
