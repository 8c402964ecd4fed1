"""What a backtrack does to the world."""

import pytest

from ledger import NotAllowed, NotApplied, PartlyApplied, UndoConflict, UnknownEffect, tool
from ledger.log.contents import Happened
from tests.support.shop import LOST_REPLY, LOST_REQUEST, eventually, order, statuses


def orders(effects):
    return [effect.args["order"] for effect in effects]


def test_each_abandoned_effect_is_undone_discarded_or_flagged(connect, ledger, run, shop):
    charge, mail, notify = shop.tool(), shop.mail(), shop.tool("notify", undo=False)
    run.call(charge, order("before"))
    run.checkpoint("fork")
    for each, name in ((charge, 1), (mail, 2), (notify, 3), (charge, 4)):
        run.call(each, order(name))
    events, requests = ledger.events("trip"), list(shop.requests)

    previews = [
        run.backtrack("fork", reason="why", dry_run=True),
        connect(read_only=True).preview("trip", "fork", reason="why"),
    ]
    assert (ledger.events("trip"), shop.requests) == (events, requests)
    report = run.backtrack("fork", reason="why")

    for each in (*previews, report):
        lists = orders(each.undone), orders(each.discarded), orders(each.flagged)
        assert (lists, each.clean, each.notice) == (
            (["4", "1"], ["2"], ["3"]),
            False,
            report.notice,
        )
    assert (run.commit(), shop.saw[4:]) == ([], ["uncharge 4", "uncharge 1"])
    assert shop.keys("uncharge") == [effect.undo_key for effect in report.undone]
    assert ledger.effects(unresolved=True) == report.flagged

    again = run.backtrack("start", reason="")
    assert (orders(again.undone), again.discarded, again.flagged) == (
        ["before"],
        [],
        report.flagged,
    )
    ledger.acknowledge(report.flagged[0])
    assert run.backtrack("start", reason="").clean


def test_undos_go_by_when_effects_were_sent(run, shop):
    run.call(shop.mail(undo=True), order(1))
    run.call(shop.tool(), order(2))
    run.commit()
    run.backtrack("start", reason="")
    assert shop.saw == ["charge 2", "mail 1", "unmail 1", "uncharge 2"]


def test_an_effect_staged_before_the_target_is_not_abandoned(run, shop):
    mail = shop.mail()
    run.call(mail, order(1))
    run.checkpoint("fork")
    run.call(mail, order(2))
    run.commit(wait=False)
    assert orders(run.backtrack("fork", reason="").discarded) == ["2"]
    run.recover()
    assert (run.backtrack("fork", reason="").clean, shop.saw) == (True, ["mail 1"])


@pytest.mark.parametrize(
    ("fault", "status"), [(UndoConflict("edited"), "undo_failed"), (LOST_REQUEST, "undo_in_doubt")]
)
def test_a_troubled_undo_holds_back_only_older_undos_on_its_target(
    ledger, run, shop, fault, status
):
    charge = shop.tool()
    for name in ("a", "b", "a/inner"):
        run.call(charge, order(name))
    shop.fail("uncharge", fault)
    report = run.backtrack("start", reason="")
    assert (orders(report.undone), statuses(report.flagged)) == (["b"], ["applied", status])
    assert report.flagged[1].id in report.flagged[0].error
    assert ledger.work(once=True) == []

    if status == "undo_in_doubt":
        assert run.recover() == []
        ledger.resolve(report.flagged[1], applied=False, evidence="no refund there")
    run.recover()
    assert shop.saw[3:] == ["uncharge b", "uncharge a/inner", "uncharge a"]
    assert ledger.effects(unresolved=True) == []


def saving(made):
    made.prepare(lambda: "what was there")
    return made


def test_what_was_saved_is_not_put_back_over_a_delivery_that_stays(run, shop):
    sent_later = run.call(shop.tool("publish", outbox=True), order(1)).effect
    run.checkpoint("staged")
    run.call(saving(shop.tool("edit")), order(1))
    run.commit()
    for dry_run in (True, False):
        [left] = run.backtrack("staged", reason="", dry_run=dry_run).flagged
        assert f"{sent_later.id} (publish) came later" in left.error
    run.undo(sent_later)
    run.recover()
    assert shop.saw == ["edit 1", "publish 1", "unpublish 1", "unedit 1"]


@pytest.mark.parametrize("puts_back", [True, False])
def test_a_late_undo_stops_at_the_new_branchs_write_only_if_it_puts_back(run, shop, puts_back):
    edit = shop.tool("edit", attempts=1)
    first = run.call(saving(edit) if puts_back else edit, order(1)).effect
    shop.fail("unedit", NotApplied("Busy.", retry=True))
    run.backtrack("start", reason="")
    run.call(edit, order(1, cents=2))
    run.recover()
    assert ("unedit 1" not in shop.saw, run.effects[0].flagged) == (puts_back, puts_back)
    assert run.undo(first).status == "undone"


def test_without_a_declared_target_nothing_is_held_back(run, shop):
    charge = shop.tool(target=None)
    for number in (1, 2):
        run.call(charge, order(number))
    shop.fail("uncharge", UndoConflict())
    assert orders(run.backtrack("start", reason="").undone) == ["1"]


def test_a_person_can_have_the_worker_retry_a_failed_undo(ledger, run, shop):
    run.call(shop.tool(), order(1))
    shop.fail("uncharge", NotApplied("closed"))
    ledger.retry(run.backtrack("start", reason="").flagged[0])
    assert statuses(ledger.work(once=True)) == ["undone"]


def test_a_partly_undone_effect_is_flagged_never_retried_and_holds_nothing(run, shop):
    charge = shop.tool()
    for _ in range(2):
        run.call(charge, order(1))
    shop.fail("uncharge", PartlyApplied("half"))
    report = run.backtrack("start", reason="")
    assert (statuses(report.flagged), len(report.undone)) == (["partly_undone"], 1)
    assert (run.recover(), len(shop.keys("uncharge"))) == ([], 2)


def test_a_partial_effect_is_undone_from_its_result(run):
    undone = []

    @tool
    def send():
        raise PartlyApplied(["a"])

    send.undo(lambda effect: undone.append(effect.result))
    run.call(send)
    assert (run.backtrack("start", reason="").clean, undone) == (True, [["a"]])


@pytest.mark.parametrize("fault", [LOST_REPLY, LOST_REQUEST, NotApplied(retry=True)])
@pytest.mark.parametrize("means", ["check", "idempotent"])
def test_an_undo_in_doubt_is_settled_like_any_other(run, shop, fault, means):
    shop.honours_keys = means == "idempotent"
    run.call(shop.tool(**{means: True}), order(1))
    shop.fail("uncharge", fault)
    assert (run.backtrack("start", reason="").clean, shop.saw) == (True, ["charge 1", "uncharge 1"])


def test_an_abandoned_doubt_is_checked_first(run, shop):
    shop.fail("charge", LOST_REPLY)
    shop.fail("find", ConnectionError())
    run.call(shop.tool(check=True), order(1))
    assert (run.backtrack("start", reason="").clean, shop.saw) == (True, ["charge 1", "uncharge 1"])


@pytest.mark.parametrize(("undo", "saw"), [(True, ["charge 1", "uncharge 1"]), (False, [])])
def test_an_abandoned_doubt_is_resent_only_if_it_can_then_be_undone(run, shop, undo, saw):
    shop.honours_keys = True
    shop.fail("charge", LOST_REQUEST)
    run.call(shop.tool(idempotent=True, attempts=1, undo=undo), order(1))
    assert (run.backtrack("start", reason="").clean, shop.saw) == (undo, saw)


def test_an_abandoned_doubt_is_undone_once_a_person_settles_it(ledger, run, shop):
    charge = shop.tool()
    run.call(charge, order(1))
    shop.fail("charge", LOST_REPLY)
    run.call(charge, order(1))
    report = run.backtrack("start", reason="")
    assert statuses(report.flagged) == ["applied", "in_doubt"]
    ledger.resolve(report.flagged[1], applied=True, evidence="seen")
    assert shop.keys("uncharge") == []
    ledger.work(once=True)
    assert shop.keys("uncharge") == [effect.undo_key for effect in reversed(report.flagged)]


def test_a_backtrack_waits_for_a_live_attempt(ledger, run, shop, background):
    charge, gate = shop.tool(), shop.gate("charge")
    call = background(run.call, charge, order(1))
    gate.wait()
    backtrack = background(run.backtrack, "start", reason="")
    eventually(lambda: ledger.effects()[0].abandoned)
    gate.open()
    assert orders(backtrack.result().undone) == ["1"]
    assert (call.result().status, shop.saw) == ("undone", ["charge 1", "uncharge 1"])


def test_past_its_patience_it_flags_the_attempt_which_is_undone_when_it_ends(
    connect, shop, background
):
    run, gate = connect(patience_seconds=0).run("trip"), shop.gate("charge")
    call = background(run.call, shop.tool(), order(1))
    gate.wait()
    assert statuses(run.backtrack("start", reason="").flagged) == ["running"]
    gate.open()
    assert (call.result().status, shop.saw) == ("undone", ["charge 1", "uncharge 1"])


def test_no_retry_is_made_for_an_abandoned_branch(connect, shop, background):
    run = connect(patience_seconds=0).run("trip")
    gate = shop.gate("charge", NotApplied(retry=True))
    call = background(run.call, shop.tool(), order(1))
    gate.wait()
    run.backtrack("start", reason="")
    gate.open()
    assert (call.result().status, len(shop.requests)) == ("failed", 1)


def test_a_call_that_a_backtrack_overtakes_is_not_made(run, shop, background):
    charge, gate = shop.tool(), shop.gate("peek")
    charge.prepare(shop.hook(lambda: shop.do("peek", "", "")))
    call = background(run.call, charge, order(1), call_id="c1")
    gate.wait()
    run.backtrack("start", reason="")
    gate.open()
    assert (call.result().status, run.effects, shop.keys("charge")) == ("discarded", [], [])
    assert run.call(charge, order(2), call_id="c1").status == "applied"


def test_kept_effects_join_the_new_branch_with_their_call_ids(run, shop):
    charge = shop.tool()
    run.call(charge, order(1))
    kept = run.call(charge, order(1), call_id="c2").effect
    staged = run.call(shop.mail(), order(2)).effect
    run.call(charge, order(3))
    report = run.backtrack("start", reason="", keep=[kept, staged.id])
    assert (orders(report.undone), orders(report.flagged), report.discarded) == (["3"], ["1"], [])
    assert kept.id in report.flagged[0].error
    assert run.call(charge, order(1), call_id="c2").effect.id == kept.id
    assert (run.recover(), statuses(run.commit())) == ([], ["applied"])

    run.backtrack("start", reason="")
    assert shop.keys("uncharge")[1:] == [kept.undo_key, report.flagged[0].undo_key]


def test_a_bad_keep_changes_nothing(run, shop):
    undone = run.undo(run.call(shop.tool(), order(1)).effect)
    run.append("still here")
    with pytest.raises(NotAllowed, match="is undone, so it cannot be kept"):
        run.backtrack("start", reason="", keep=[undone])
    with pytest.raises(UnknownEffect):
        run.backtrack("start", reason="", keep=["nope"])
    assert run.state.messages == ["still here"]


def test_going_back_onto_an_abandoned_branch(run, shop):
    charge = shop.tool()
    run.call(charge, order(1))
    run.call(shop.mail(), order(2))
    run.call(shop.tool("notify", undo=False), order(3))
    run.append("first try")
    run.checkpoint("tip")
    run.backtrack("start", reason="")
    run.call(charge, order(4))

    report = run.backtrack("tip", reason="the first was better")
    assert (run.state.messages, orders(report.undone)) == (["first try"], ["4"])
    assert (orders(report.missing), report.flagged) == (["1", "2"], [])
    lost = report.notice.partition("no longer hold:\n")[2].partition("\n\n")[0].splitlines()
    assert [line.partition("(")[0] for line in lost] == ["- charge", "- mail"]
    assert (run.commit(), orders(run.backtrack("start", reason="").flagged)) == ([], ["3"])


def test_undo_reverses_one_effect_without_rewinding(ledger, run, shop):
    charge = shop.tool()
    first, _ = (run.call(charge, order(number)).effect for number in (1, 2))
    staged = run.call(shop.mail(), order(3)).effect
    notified = run.call(shop.tool("notify", undo=False), order(4)).effect
    run.append("kept")

    assert statuses(map(run.undo, (first, first, staged))) == ["undone", "undone", "discarded"]
    with pytest.raises(NotAllowed, match="notify has no undo"):
        run.undo(notified)
    assert (run.state.messages, ledger.effects(unresolved=True)) == (["kept"], [])
    run.backtrack("start", reason="")
    assert shop.saw[3:] == ["uncharge 1", "uncharge 2"]


def test_an_effect_whose_tool_is_gone_is_flagged_with_that_reason(connect, run, shop):
    charge = shop.tool()
    run.call(charge, order(1))
    run.close()
    (flagged,) = connect().run("trip").backtrack("start", reason="").flagged
    assert "'charge' is not registered" in flagged.error
    assert [(e.status, e.error) for e in connect(charge).work(once=True)] == [("undone", None)]


def test_an_undo_is_not_tried_again_from_under_an_effect_that_turned_up(
    ledger, run, shop, background
):
    run.call(shop.tool(), order(7))
    shop.fail("charge", TimeoutError())
    later = run.call("charge", order(7)).effect
    ledger.resolve(later, applied=False, evidence="It is not on the statement.")
    gate = shop.gate("uncharge", then=NotApplied("busy", retry=True))
    going_back = background(run.backtrack, "start", reason="no")
    gate.wait()
    session = getattr(run, "inner", run)._session
    session.write_evidence(lambda batch: batch.add_to(later.id, Happened(), 1))  # Its late outcome.
    gate.open()
    going_back.result()
    assert len(shop.keys("uncharge")) == 1
    run.recover()
    assert shop.keys("uncharge")[1:] == [later.undo_key, run.effects[0].undo_key]
