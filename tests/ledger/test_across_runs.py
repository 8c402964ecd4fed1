"""Runs that share a destination, or a family, take turns and respect each other's work."""

import asyncio
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest

from ledger import Effect, Ledger, PartlyApplied, tool
from ledger.store.store import Store
from tests.support import counter
from tests.support.shop import LOST_REPLY, LOST_REQUEST, Gate, eventually, order, statuses

BANK = {"destination": "bank"}


@pytest.fixture
def runs(ledger):
    return ledger.run("a"), ledger.run("b")


@pytest.fixture(params=["strangers", "parent first", "child first", "cousins"])
def pair(request, ledger):
    """Two runs that can meet, and the options that a tool needs for that."""
    if request.param == "strangers":
        return ledger.run("a"), ledger.run("b"), BANK
    parent = ledger.run("parent")
    child = parent.child("child")
    if request.param == "cousins":
        return child.child("grandchild"), parent.child("sibling"), {}
    return (parent, child, {}) if request.param == "parent first" else (child, parent, {})


# Taking turns.


def test_a_call_waits_for_another_runs_attempt_on_its_target_only(pair, shop, background):
    first, second, options = pair
    charge, gate = shop.tool(**options), shop.gate("charge")
    slow = background(first.call, charge, order("a/1"))
    gate.wait()
    waiting = background(second.call, charge, order("a"))
    assert second.call(charge, order("b/1")).status == "applied"
    gate.open()
    assert statuses([slow.result(), waiting.result()]) == ["applied"] * 2
    assert shop.saw == ["charge b/1", "charge a/1", "charge a"]


@pytest.mark.slow
def test_processes_with_crossed_targets_lose_no_update_and_never_deadlock(where, tmp_path):
    Ledger(where).close()
    orders = ["x y", "y x", "x y"]
    workers = [
        counter.start(where, tmp_path, f"run-{n}", each, 15) for n, each in enumerate(orders)
    ]
    assert [each.wait(120) for each in workers] == [0] * 3
    assert [(tmp_path / name).read_text() for name in "xy"] == ["45", "45"]


def test_a_killed_holders_targets_are_freed_and_its_doubt_is_settled(where, tmp_path):
    with Ledger(where, [counter.tool_in(tmp_path)]) as ledger, ledger.run("patient") as run:
        holder = counter.start(where, tmp_path, "doomed", "x hang", 1)
        eventually((tmp_path / "hanging").exists)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(run.call, "count", {"names": ["x"]})
            holder.send_signal(signal.SIGKILL)
            assert (holder.wait(), waiting.result().status) == (-signal.SIGKILL, "applied")
        assert statuses(ledger.effects("doomed")) == ["failed"]
    assert (tmp_path / "x").read_text() == "1"


def test_what_was_prepared_is_prepared_again_if_another_run_came_between(runs, shop):
    a, b = runs
    charge, intruders = shop.tool(**BANK), [b]

    @charge.prepare
    def count_charges():
        seen = len(shop.saw)
        if intruders:
            intruders.pop().call(charge, order(1))
        return seen

    assert a.call(charge, order(1)).effect.saved == 1


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
@pytest.mark.parametrize("both", [["d"], ["d/a", "d/b"], ["a", "b"]], ids=" ".join)
def test_a_turn_that_is_committed_out_of_order_is_not_missed(
    connect, background, monkeypatch, both
):
    """`slow` decides first, `quick` commits first, and `wide` looks between their commits."""
    a, b = both if len(both) == 2 else ("d/a", "d/b")
    written, append = [], Store.append

    @tool(target=lambda names: names, **BANK)
    def write(names: list[str]):
        written.append(names)

    write.prepare(lambda: len(written))
    slow, quick, wide = (connect(write).run(name) for name in ("slow", "quick", "wide"))
    gates = {run._session.journal.run: Gate() for run in (slow, wide)}

    def held(store, changes, previous, premises):
        if premises and (gate := gates.get(changes.events[0][0])):
            gate.reached.set()
            assert gate.opened.wait(20)
        return append(store, changes, previous, premises)

    monkeypatch.setattr(Store, "append", held)
    first, second = gates.values()
    slow_call = background(slow.call, write, {"names": [a]})
    first.wait()
    quick.call(write, {"names": [b]})
    wide_call = background(wide.call, write, {"names": both})
    second.wait()
    first.open()
    slow_call.result()
    second.open()
    assert wide_call.result().effect.saved == 2


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
def test_a_blocking_call_does_not_wait_for_ever_for_the_loop_that_it_blocks(connect):
    ledger, started, go = connect(patience_seconds=0.05), asyncio.Event(), asyncio.Event()

    @tool(target="order", **BANK)
    async def charge(order: str):
        started.set()
        await go.wait()

    async def main():
        slow = asyncio.create_task(ledger.run("a").acall(charge, order(1)))
        await started.wait()
        blocked = ledger.run("b").call(charge, order(1))
        go.set()
        return statuses([blocked, await slow])

    assert asyncio.run(main()) == ["failed", "applied"]


def test_with_no_target_only_equal_calls_meet(runs, shop):
    a, b = runs
    charge = shop.tool(target=None, **BANK)
    shop.fail("charge", LOST_REPLY)
    outcomes = [a.call(charge, order(1)), b.call(charge, order(1)), b.call(charge, order(2))]
    assert statuses(outcomes) == ["in_doubt", "refused", "applied"]


def test_a_tool_with_no_destination_meets_no_stranger_and_files_nothing(runs, shop, sql):
    charge = shop.tool()
    shop.fail("charge", LOST_REPLY)
    assert statuses(run.call(charge, order(1)) for run in runs) == ["in_doubt", "applied"]
    assert sql("SELECT * FROM ledger_targets") == []


def test_nested_folders_are_one_place_but_other_files_are_not(runs, shop):
    def write_in(root, kind):
        return shop.tool(f"{kind}{len(root)}", destination=root, target=lambda order: kind + order)

    a, b = runs
    for kind, expected in [("file:", "refused"), ("row:t", "applied")]:
        shop.fail((outer := write_in("/srv", kind)).name, LOST_REPLY)
        a.call(outer, order("/srv/docs/a"))
        assert b.call(write_in("/srv/docs", kind), order("/srv/docs/a")).status == expected


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
@pytest.mark.parametrize(("threaded", "status"), [(False, "applied"), (True, "failed")])
def test_a_subagent_inside_a_tool_never_waits_for_it_for_ever(connect, shop, threaded, status):
    parent = connect(patience_seconds=0.05).run("parent")

    def help_out():
        with parent.child("helper") as child:
            return child.call(shop.tool(), order(1)).status

    @tool(target="order")
    def delegate(order: str):
        with ThreadPoolExecutor() as pool:
            return pool.submit(help_out).result() if threaded else help_out()

    assert parent.call(delegate, order(1)).result == status


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
def test_tools_that_call_for_each_others_targets_do_not_deadlock(connect, shop, background):
    ledger, both = connect(patience_seconds=0.05), threading.Barrier(2)
    runs, charge = {name: ledger.run(name) for name in "ab"}, shop.tool(**BANK)

    @tool(target="order", **BANK)
    def swap(order: str, effect: Effect):
        both.wait(20)
        return runs[effect.run].call(charge, {"order": "b" if order == "a" else "a"}).status

    swaps = [background(run.call, swap, order(name)) for name, run in runs.items()]
    assert "failed" in [each.result(60).result for each in swaps]


# The guard.


def test_a_doubt_guards_other_runs_until_it_is_settled(pair, ledger, shop):
    first, second, options = pair
    charge = shop.tool(**options)
    shop.fail("charge", LOST_REQUEST)
    doubt = first.call(charge, order(1)).effect
    refusal = second.call(charge, order(1))
    assert (refusal.status, refusal.effect.id) == ("refused", doubt.id)
    assert repr(first.name) not in str(refusal)
    ledger.resolve(doubt, applied=False, evidence="Not on the statement.")
    assert (second.call(charge, order(1)).status, shop.saw) == ("applied", ["charge 1"])


def test_a_doubt_from_before_the_first_child_guards_it_too(run, shop):
    charge = shop.tool(target=None)
    shop.fail("charge", LOST_REPLY)
    run.call(charge, order(1))
    assert run.child("helper").call(charge, order(2)).status == "refused"


@pytest.mark.parametrize(
    ("fault", "cents", "expected"),
    [(LOST_REQUEST, 100, "applied"), (LOST_REPLY, 100, "refused"), (LOST_REPLY, 5, "applied")],
)
def test_a_caller_settles_the_doubt_in_its_way(runs, ledger, shop, fault, cents, expected):
    a, b = runs
    charge = shop.tool(check=True, **BANK)
    shop.fail("charge", fault)
    shop.fail("find", TimeoutError())
    a.call(charge, order(1))
    assert b.call(charge, order(1, cents=cents)).status == expected
    assert ledger.effects(unresolved=True) == []
    assert b.call(charge, order(1, cents=cents)).status == "applied"


def test_a_delivery_waits_for_another_runs_doubt(runs, ledger, shop):
    mail = shop.mail(**BANK)
    shop.fail("mail", LOST_REPLY)
    for run in runs:
        run.call(mail, order(1))
    [doubt], [held] = (run.commit() for run in runs)
    assert (held.status, "'a'" in held.error, shop.saw) == ("queued", True, ["mail 1"])
    ledger.acknowledge(ledger.effect(doubt.id))
    assert statuses(ledger.work(once=True)) == ["applied"]


# Undos.


def test_an_undo_waits_while_another_runs_later_effect_stands(pair, ledger, shop):
    first, second, options = pair
    charge = shop.tool(**options)
    first.checkpoint("before")
    first.call(charge, order(1))
    later = second.call(charge, order(1)).effect

    for dry_run in (True, False):
        report = first.backtrack("before", reason="", dry_run=dry_run)
        assert [repr(second.name) in each.error for each in report.flagged] == [True]
        assert later.id in report.notice
    assert shop.saw == ["charge 1"] * 2

    assert second.undo(later).status == "undone"
    assert statuses(ledger.work(once=True)) == ["undone"]
    assert ledger.effects(unresolved=True) == []


def test_the_later_effect_is_the_one_that_was_sent_later_whatever_the_clocks(connect, shop, clock):
    charge = shop.tool(**BANK)
    ahead = connect(clock=lambda: clock() + 20).run("ahead")
    behind = connect(clock=clock).run("behind")
    for run in (ahead, behind):
        run.call(charge, order(1))
    assert [run.backtrack("start", reason="").clean for run in (ahead, behind)] == [False, True]


def test_an_undo_can_be_forced(runs, shop):
    charge = shop.tool(**BANK)
    mine, _ = (run.call(charge, order(1)).effect for run in runs)
    assert statuses(runs[0].undo(mine, force=force) for force in (False, True)) == [
        "applied",
        "undone",
    ]


def test_a_family_that_is_abandoned_together_is_undone_in_order(run, shop):
    charge, notify = shop.tool(**BANK), shop.tool("notify", undo=False, **BANK)
    child = run.child("helper")
    for each in (run, child, run):
        each.call(charge, order(1))
    child.call(notify, order(1))
    for dry_run in (True, False):
        report = run.backtrack("start", reason="", dry_run=dry_run)
        assert [each.run for each in report.undone] == ["trip", "helper", "trip"]
        assert [each.tool for each in report.flagged] == ["notify"]


@pytest.mark.parametrize(("fault", "status"), [(LOST_REPLY, "applied"), (LOST_REQUEST, "failed")])
def test_an_undo_settles_a_doubt_that_has_yet_to_name_its_targets(runs, shop, fault, status):
    write = shop.tool("write", target=None, lock="table", check=True, **BANK)
    mine = shop.tool(lock="table", **BANK)
    a, b = runs
    effect = a.call(mine, order(1)).effect
    shop.fail("write", fault)
    shop.fail("find", TimeoutError(), TimeoutError())
    b.call(write, order(1))
    assert (stopped := a.undo(effect)).overtaken
    assert "may have come later" in stopped.error

    assert statuses(a.recover()) == ["undone"]
    assert statuses(b.effects) == [status]


def test_an_undo_that_did_all_it_could_clears_the_way(runs, shop):
    charge = shop.tool(**BANK)
    for run in runs:
        run.call(charge, order(1))
    shop.fail("uncharge", PartlyApplied(reason="The files are back."))
    assert [run.backtrack("start", reason="").clean for run in reversed(runs)] == [False, True]


def test_one_pass_of_a_worker_finishes_undos_that_wait_for_each_other(runs, ledger, shop):
    charge = shop.tool(**BANK)
    for run in runs * 3:
        run.call(charge, order(1))
    for run in runs:
        run.backtrack("start", reason="")
    assert set(statuses(ledger.work(once=True))) == {"undone"}
    assert ledger.effects(unresolved=True) == []


def test_a_redacted_target_does_not_make_one_customer_of_all(connect, shop):
    ledger = connect(redact=lambda text: re.sub(r"\w+@example.com", "[address]", text))
    mail = shop.tool("mail", undo=False, **BANK)
    shop.fail("mail", LOST_REPLY)
    calls = [order("ann@example.com"), order("bob@example.com", cents=1), order("ann@example.com")]
    outcomes = [ledger.run(f"run-{n}").call(mail, each) for n, each in enumerate(calls)]
    assert statuses(outcomes) == ["in_doubt", "applied", "refused"]


def test_approval_is_asked_again_once_another_runs_doubt_is_settled(runs, shop):
    def is_over_the_limit():
        return len(shop.saw) >= 1

    charge = shop.tool(idempotent=True, attempts=1, approval=is_over_the_limit, **BANK)
    shop.fail("charge", LOST_REQUEST)
    assert runs[0].call(charge, order(7, cents=80)).status == "in_doubt"
    assert runs[1].call(charge, order(7, cents=70)).status == "awaiting_approval"
    assert shop.saw == ["charge 7"]


def test_another_runs_doubt_is_checked_without_this_callers_context(where, shop):
    tenant, seen = ContextVar("tenant", default=None), []
    charge = shop.tool(destination="shop")
    with Ledger(where, [charge]) as ledger:
        shop.fail("charge", LOST_REPLY)
        ledger.run("ann").call(charge, order(1))
        charge.check(shop.hook(lambda: seen.append(tenant.get())))
        copy_context().run(lambda: (tenant.set("bob"), ledger.run("bob").call(charge, order(1))))
    assert seen == [None]


def test_a_target_function_has_the_runs_deps(connect, shop):
    charge = shop.tool(target=lambda order, effect: f"{effect.deps}/{order}")
    run = connect(deps=lambda name, tags: tags["tenant"]).run("trip", tags={"tenant": "acme"})
    assert run.call(charge, order(1)).effect.targets == ("acme/1",)
