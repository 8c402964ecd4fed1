"""Going back to a branch, and forks: their state, their writes, and how they end."""

import threading
from datetime import UTC, datetime

import pytest

from ledger import (
    Ledger,
    NotAllowed,
    NotApplied,
    RunAbandoned,
    Snapshot,
    TypedEvent,
    UndoConflict,
    tool,
)
from tests.support.shop import LOST_REPLY, order, statuses


class Spent(TypedEvent, kind="forks.spent", rewinds=False):
    cents: int


def total(run):
    return run.fold(Spent, lambda total, each: total + each.cents, 0)


@pytest.fixture
def ledger(connect, shop):
    return connect(shop.tool(once=True), shop.mail(), shop.tool("notify", undo=False))


# Going back.


@pytest.fixture
def at_a(run):
    """The end of a branch that booked A, from which the run has moved on to book B."""
    run.call("charge", order("A"))
    run.call("mail", order("A"))
    end = run.append("A is booked.")
    run.backtrack("start", reason="Try B.")
    run.call("charge", order("B"))
    run.take_notice()
    return end


def test_going_back_says_what_is_missing_until_the_model_knows(run, at_a):
    report = run.backtrack(at_a, reason="A was better.")
    assert (statuses(report.missing), report.clean) == (["undone", "discarded"], False)
    assert "no longer hold" in run.take_notice()
    assert run.backtrack(run.head, reason="", redo=True).clean


def test_going_back_can_make_the_branch_stand_again(run, shop, at_a):
    assert len(run.backtrack(at_a, reason="", redo=True, dry_run=True).missing) == 2
    report = run.backtrack(at_a, reason="A was better.", redo=True)
    assert (statuses(report.redone), report.clean) == (["applied", "staged"], True)
    assert report.notice.count("It redoes an earlier call") == 2
    assert "no longer hold" not in report.notice
    run.commit()
    assert shop.saw[2:] == ["charge B", "uncharge B", "charge A", "mail A"]


def test_a_redo_that_fails_stops_the_rest(run, shop, at_a):
    shop.fail("charge", NotApplied("A is sold out."))
    report = run.backtrack(at_a, reason="", redo=True)
    assert (statuses(report.redone), len(report.missing)) == (["failed"], 2)
    assert "A is sold out." in report.notice


def test_what_was_undone_on_purpose_does_not_come_back(run, shop):
    charge = run.call("charge", order(1)).effect
    run.undo(charge)
    run.backtrack("start", reason="")
    assert run.backtrack(charge.offset, reason="", redo=True).redone == []


def test_a_subagents_work_is_redone_by_its_parent(run, shop):
    with run.child("trip/hotel") as child:
        child.call("charge", order(1))
    end = run.append("Booked.")
    run.backtrack("start", reason="")
    assert run.backtrack(end, reason="", redo=True).clean
    assert shop.saw == ["charge 1", "uncharge 1", "charge 1"]


# A fork's state.


def test_a_fork_starts_with_its_parents_state_and_copies_no_event(connect, ledger, run):
    run.append("one")
    run.set("plan", "a")
    run.log(Spent(cents=1))
    run.note("Known.")
    run.checkpoint("early")
    run.append("two")
    with run.fork("fork") as fork, fork.fork("nested") as nested:
        fork.append("later")
        nested.set("plan", "b")
        nested.append("own")
        run.append("three")
        assert (nested.context(), nested.state.values) == (["one", "two", "own"], {"plan": "b"})
        assert (nested.notes, total(nested)) == (["Known."], 1)
    assert run.fork("earlier", at="early").state.messages == ["one"]
    assert [each.kind for each in ledger.events("earlier")] == ["started", "tied", "opened"]
    assert connect().run("fork").state.messages == ["one", "two", "later"]


def test_a_fork_holds_what_could_not_be_taken_back(run, shop):
    fork = run.fork("fork")
    calls = [fork.call(each, order(1)) for each in ("charge", "mail", "notify")]
    calls.append(fork.call(shop.tool("refund", approval=True), order(2)))
    calls.append(fork.child("fork/helper").call("notify", order(3)))
    assert (statuses(calls), shop.saw) == (["applied", *["staged"] * 4], ["charge 1"])
    for refused in (fork.commit, lambda: fork.checkpoint("paid", barrier=True)):
        with pytest.raises(NotAllowed, match="fork"):
            refused()


@pytest.mark.parametrize("once", [True, "ledger"])
def test_siblings_each_make_their_own_once_effect_and_none_repeats_the_parents(run, shop, once):
    book = shop.tool("book", once=once)
    run.call(book, order(1))
    forks = [run.fork(name) for name in "abc"]
    assert statuses(each.call(book, order(1)) for each in forks) == ["refused"] * 3
    assert statuses(each.call(book, order(2)) for each in forks) == ["applied"] * 3
    assert run.drop(forks[0]).clean
    assert run.adopt(forks[2]).clean
    assert run.drop(forks[1]).clean
    assert (shop.saw.count("unbook 2"), run.call(book, order(2)).status) == (2, "refused")


def test_only_open_siblings_may_share_a_once_effect_of_the_whole_store(run, shop):
    book = shop.tool("book", once="ledger")
    one, two = run.child("one"), run.child("two")
    first, second = one.fork("one/a"), two.fork("two/a")
    assert statuses(each.call(book, order(1)) for each in (first, second)) == ["applied", "refused"]
    one.adopt(first)
    assert (second.call(book, order(1)).status, shop.saw) == ("refused", ["book 1"])


@pytest.mark.parametrize("first_and_last", [("lost", "won"), ("won", "lost")])
def test_an_undo_that_cannot_tell_siblings_apart_spares_the_winners_work(run, first_and_last):
    admins = set()
    grant = tool(lambda user: admins.add(user), name="grant", target="user", once=True)
    grant.undo(lambda user: admins.discard(user))
    for name in first_and_last:
        with run.fork(f"trip/admin/{name}") as fork:
            fork.call(grant, {"user": "ada"})
    result = run.explore("admin", dict.fromkeys(["won", "lost"], lambda fork: None), resumable=True)
    assert (result.report.clean, admins) == (True, {"ada"})


def test_a_hold_stops_a_runs_forks_and_a_forks_adoption(ledger, run):
    fork = run.fork("fork")
    ledger.hold("trip")
    assert fork.call("charge", order(1)).status == "refused"
    ledger.release("trip")
    ledger.hold("fork")
    with pytest.raises(NotAllowed, match="'fork' is on hold"):
        run.adopt(fork)


def test_no_fork_starts_from_work_that_was_left(run, at_a):
    with pytest.raises(NotAllowed, match="redo=True"), run.fork("fork", at=at_a):
        pass


# Adopting and dropping.


def test_what_is_adopted_is_the_parents_in_every_way(ledger, run, shop):
    run.append("before")
    fork = run.fork("fork")
    fork.append("mine")
    fork.set("seat", "4A")
    fork.note("Aisles are gone.")
    fork.log(Spent(cents=5))
    charge = fork.call("charge", order(1), call_id="1").effect
    fork.call("notify", order(1))
    with fork.child("fork/helper") as helper:
        helper.call("charge", order(2))
    run.append("meanwhile")

    report = run.adopt(fork)
    assert (report.clean, statuses(report.adopted)) == (True, ["applied", "staged", "applied"])
    assert (run.state.messages, run.state.values) == (
        ["before", "meanwhile", "mine"],
        {"seat": "4A"},
    )
    assert (run.notes, total(run)) == (["Aisles are gone."], 5)
    assert [each.run for each in ledger.effects()] == ["trip"] * 3
    adopted = ledger.effect(charge.id)
    assert (adopted.key, adopted.history[0].at) == (charge.key, charge.history[0].at)
    assert "charge" not in (run.take_notice() or "")

    run.commit()
    assert len(run.backtrack("start", reason="").flagged) == 1
    assert shop.saw == ["charge 1", "charge 2", "notify 1", "uncharge 2", "uncharge 1"]


def test_a_fork_ends_once(run):
    fork, other = run.fork("fork"), run.fork("other")
    run.adopt(fork)
    for again in (run.adopt, run.drop):
        with pytest.raises(NotAllowed, match="adopted already"):
            again(fork)
    with pytest.raises(RunAbandoned), run.fork("fork") as ended:
        ended.call("charge", order(1))
    with pytest.raises(NotAllowed, match="not a fork of"):
        other.adopt(run)
    run.backtrack("start", reason="")
    with pytest.raises(NotAllowed, match="left behind"):
        run.adopt(other)
    assert run.fork("fork").call("charge", order(1)).status == "applied"


@pytest.mark.parametrize(
    ("act", "said"),
    [
        (lambda run, name: run.set("seat", name), "value 'seat'"),
        (lambda run, name: run.call("charge", order(1)), "the one call"),
        (lambda run, name: run.call("move", order(1)), "after it"),
    ],
)
def test_a_conflict_changes_nothing_and_says_where_it_is(ledger, run, shop, act, said):
    ledger.register(shop.tool("move"))
    fork = run.fork("fork")
    act(fork, "4A")
    act(run, "9C")
    head, [conflict] = run.head, run.adopt(fork).conflicts
    assert (said in conflict, run.head) == (True, head)
    assert not ledger.runs("fork")[0].abandoned


def test_a_dropped_fork_vanishes_or_is_flagged_on_its_parent(run, shop):
    fork = run.fork("fork")
    for name, number in [("charge", 1), ("charge", 2), ("mail", 3)]:
        fork.call(name, order(number))
    fork.note("It is dear.")
    shop.fail("uncharge", UndoConflict("It has shipped."))
    report = run.drop(fork, reason="Too dear.")
    assert [len(each) for each in (report.undone, report.discarded, report.flagged)] == [1, 1, 1]
    assert all(each in report.notice for each in ("Too dear.", "It is dear.", "It has shipped."))
    assert (run.commit(), "no longer hold" in report.notice) == ([], False)


def test_a_doubt_is_adopted_as_a_doubt(ledger, run, shop):
    shop.fail("charge", LOST_REPLY)
    (fork := run.fork("fork")).call("charge", order(1))
    run.adopt(fork)
    [doubt] = ledger.effects(unresolved=True)
    assert (doubt.run, run.call("charge", order(1)).status) == ("trip", "refused")
    assert ledger.resolve(doubt, applied=True, evidence="Seen.").status == "applied"


@pytest.mark.parametrize("winner", range(3))
def test_undoing_losers_on_a_shared_target_leaves_exactly_the_winners_work(run, winner):
    stock = {"tea": 10}
    of_item = Snapshot(
        read=lambda item: stock[item], write=lambda item, value: stock.update({item: value})
    )

    @tool(snapshot=of_item)
    def take(item: str, count: int):
        stock[item] -= count

    def taking(count):
        return lambda fork: fork.call(take, {"item": "tea", "count": count}).unwrap() or count

    alternatives = [taking(count) for count in (1, 2, 4)]
    result = run.explore("tea", alternatives, score=lambda fork, count: count == 2**winner)
    assert (result.report.clean, stock["tea"]) == (True, 10 - 2**winner)
    assert (run.backtrack("start", reason="").clean, stock["tea"]) == (True, 10)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_winners_write_whose_redo_fails_is_missing_until_it_is_redone(run, shop, is_nested):
    move, explorer = shop.tool("move"), run.fork("outer") if is_nested else run
    for name in ("lost", "won"):
        with explorer.fork(f"{explorer.name}/seat/{name}") as fork:
            fork.call(move, order(1))
    shop.fail("unmove", UndoConflict("Not now."))
    alternatives = dict.fromkeys(["won", "lost"], lambda fork: None)
    assert not explorer.explore("seat", alternatives, resumable=True).report.clean
    shop.fail("move", NotApplied("Not yet."))
    assert sorted(statuses(explorer.recover())) == ["failed", "undone", "undone"]

    if is_nested:
        assert statuses(run.adopt(explorer).missing) == ["undone"]
    assert statuses(run.backtrack(run.head, reason="").missing) == ["undone"]
    report = run.backtrack(run.head, reason="", redo=True)
    assert (statuses(report.redone), report.clean) == (["applied"], True)
    assert shop.saw[2:] == ["unmove 1", "unmove 1", "move 1"]


def test_an_undo_that_a_forks_write_stops_stays_stopped_once_that_is_adopted(run, shop):
    move = shop.tool("move", attempts=1)
    run.call(move, order(1))
    shop.fail("unmove", NotApplied("Busy.", retry=True))
    run.backtrack("start", reason="")
    with run.fork("fork") as fork:
        later = fork.call(move, order(1, cents=2)).effect
    [left] = run.adopt(fork).flagged
    assert (shop.saw, later.id in left.error) == (["move 1", "move 1"], True)


def test_an_adopted_write_is_undone_by_when_it_was_sent(run, shop):
    with run.fork("fork") as fork:
        fork.call(shop.tool("first"), order(1))
    run.checkpoint("forked")
    run.call(shop.tool("second"), order(1))
    shop.fail("unsecond", *[UndoConflict("Not now.")] * 2)
    run.backtrack("forked", reason="")
    run.adopt(fork)
    run.backtrack("start", reason="")
    assert shop.saw[2:] == []
    run.recover()
    run.recover()
    assert shop.saw[2:] == ["unsecond 1", "unfirst 1"]


def test_what_a_fork_was_missing_its_parent_is_missing(run, shop):
    fork = run.fork("fork")
    fork.call("charge", order(1))
    end = fork.append("It is booked.")
    fork.backtrack("start", reason="")
    fork.backtrack(end, reason="")
    report = run.adopt(fork)
    assert (statuses(report.missing), "no longer hold" in report.notice) == (["undone"], True)
    assert run.backtrack(run.head, reason="", redo=True).clean
    assert shop.saw == ["charge 1", "uncharge 1", "charge 1"]


def test_a_winners_write_that_comes_off_late_is_listed_until_it_is_redone(ledger, shop):
    ledger.register(shop.tool("move"))
    has_moved = threading.Event()

    def loser(fork):
        fork.call("move", order(1))
        has_moved.set()

    def winner(fork):
        return has_moved.wait(20) and fork.call("move", order(1)).unwrap()

    shop.fail("unmove", UndoConflict("It is locked."))
    with ledger.run("trip") as run:
        report = run.explore("move", [loser, winner], score=lambda fork, value: value and 1).report
    ledger.retry(ledger.effect(report.adopted[0].id))
    ledger.work(once=True)
    assert [each.id for each in ledger.effects(unresolved=True)] == [report.adopted[0].id]
    ledger.run("trip").close()
    assert (shop.saw[2:], ledger.effects(unresolved=True)) == (
        ["unmove 1", "unmove 1", "move 1"],
        [],
    )


# Upkeep.


def test_erasure_follows_what_was_copied_and_what_a_fork_began_with(ledger, shop):
    with ledger.run("trip") as run:
        said = run.append("Ada")
        with run.fork("open") as fork:
            fork.rewrite([*fork.context(), "and more"])
        fork = run.fork("won")
        own, effect = fork.append("Grace"), fork.call("charge", order("Hopper")).effect
        run.adopt(fork)
    ledger.erase("trip", said)
    ledger.erase("won", own)
    ledger.erase("trip", ledger.effect(effect.id).offset)
    logged = str([each.content for name in ("trip", "open", "won") for each in ledger.events(name)])
    assert [name for name in ("Ada", "Grace", "Hopper") if name in logged] == []


def test_a_fork_is_exported_and_purged_with_its_parent(ledger, tmp_path):
    with ledger.run("trip") as run:
        run.append("one")
        run.fork("fork").close()
    assert ledger.export_runs(tmp_path / "export", "fork") == ["trip", "fork"]
    with Ledger(tmp_path / "other.db") as other:
        other.import_runs(tmp_path / "export")
        assert (other.state("fork").messages, other.verify().ok) == (["one"], True)
    now = datetime.max.replace(tzinfo=UTC)
    assert "neither adopted nor dropped" in ledger.purge(now).kept["trip"]
    with ledger.run("trip") as run:
        run.drop("fork")
    assert ledger.purge(now).runs == ["trip", "fork"]
