"""Erasing and purging take contents away, and do not change what happens next."""

from datetime import UTC, datetime
from functools import partial
from hashlib import sha256

import pytest

from ledger import InvalidValue, Ledger, NotAllowed, PartlyApplied, Tool
from tests.support.databases import traces
from tests.support.shop import LOST_REPLY, order, statuses

EVER = datetime.max.replace(tzinfo=UTC)
ANN = "ann@example.com"


@pytest.fixture
def found(where, sql):
    return partial(traces, where, sql)


@pytest.fixture(params=[None, "bank"])
def refund(request, ledger, shop):
    """Makes a refund in a new run, and gives its outcome."""
    tool = shop.tool("refund", once="ledger", destination=request.param)

    def make(name, whom=ANN):
        with ledger.run(name) as run:
            run.append("My card is 4111-1111.")
            return run.call(tool, order(whom))

    return make


@pytest.mark.parametrize("what", [{"run": "first"}, {"containing": ANN}])
@pytest.mark.parametrize(("once", "again"), [("keep", "refused"), ("forget", "applied")])
def test_erasing_a_once_target_takes_a_choice(ledger, refund, found, what, once, again):
    id = refund("first").effect.id
    before = ledger.events("first")
    assert ledger.erase(**what, dry_run=True).claimed == [id]
    with pytest.raises(NotAllowed, match=f"{id}.*keep.*forget"):
        ledger.erase(**what)
    assert ledger.events("first") == before

    ledger.erase(**what, once=once)
    assert (ledger.effect(id).args, bool(found(ANN))) == ({}, once == "keep")
    assert statuses([refund("second"), refund("third", "bob")]) == [again, "applied"]


def test_erasing_other_text_takes_no_choice(ledger, refund):
    refund("first")
    assert ledger.erase(containing="4111-1111").claimed == []
    assert refund("second").status == "refused"
    with pytest.raises(InvalidValue, match='"keep" or "forget"'):
        ledger.erase("first", once=True)


def test_a_purged_once_target_stays_taken_until_it_is_forgotten(ledger, refund, found, tmp_path):
    id = refund("first").effect.id
    assert ledger.purge(EVER).runs == ["first"]
    assert (found("4111-1111"), id in refund("second").error) == ([], True)

    ledger.export_runs(tmp_path / "all.jsonl")
    with Ledger(":memory:", ledger.tools.values()) as copy:
        copy.import_runs(tmp_path / "all.jsonl")
        assert copy.run("third").call("refund", order(ANN)).status == "refused"

    with pytest.raises(NotAllowed, match=id):
        ledger.erase(containing=ANN)
    ledger.erase(containing=ANN, once="forget")
    assert (found(ANN), refund("fourth").status) == ([], "applied")
    ledger.purge(EVER, once="forget")
    assert (found(ANN), refund("fifth").status) == ([], "applied")


def test_an_erased_value_leaves_its_key_unset_on_its_own_branch_only(ledger):
    with ledger.run("trip") as run:
        first, second = (run.set("address", each) for each in ("first", "second"))
        run.set("address", "third")
        left = run.set("other", 1)
        run.backtrack(second, reason="")
    ledger.erase(containing="third")
    assert ledger.state("trip").values == {"address": "second"}
    assert ledger.state("trip", left).values == {"other": 1}

    ledger.erase("trip", second, reason="a mistake")
    ledger.erase(containing="a mistake")
    assert [ledger.state("trip", at).values for at in (first, second, left)] == [
        {"address": "first"},
        {},
        {"other": 1},
    ]
    with ledger.run("trip") as run:
        run.set("address", "fourth")
        assert run.state.values == {"address": "fourth"}
        run.backtrack(first, reason="")
        assert run.state.values == {"address": "first"}


@pytest.mark.parametrize("text", ["globex", "tenant", "trip"])
def test_a_run_that_lost_a_tag_or_its_name_gets_no_deps_until_it_is_tagged(connect, shop, text):
    asked = []
    ledger = connect(shop.mail(), deps=lambda name, tags: asked.append(tags.get("tenant")))
    ledger.run("trip", tags={"tenant": "acme"}).close()
    with ledger.run("trip", tags={"tenant": "globex"}) as run:
        run.call("mail", order(1))
        run.commit(wait=False)
    ledger.erase(containing=text)
    [info], asked[:] = ledger.runs(), []
    assert info.tags.get("tenant") != "acme"

    [held] = ledger.work(once=True)
    assert "Give it its tags again" in held.error
    with ledger.run(info.name) as run, run.child("helper") as child:
        for each in (run, child):
            with pytest.raises(NotAllowed, match="someone else's"):
                each.call("mail", order(2))
    assert (asked, shop.saw) == ([], [])

    ledger.run(info.name, tags={"tenant": "globex"}).close()
    assert (asked, shop.saw) == (["globex"], ["mail 1"])


@pytest.mark.parametrize("upkeep", ["erase", "purge"])
def test_an_undo_still_stops_at_a_later_effect_that_is_gone(ledger, shop, upkeep):
    charge = shop.tool(destination="bank")
    earlier = ledger.run("earlier")
    mine = earlier.call(charge, order(1)).effect
    with ledger.run("later") as later:
        later.call(charge, order(1))
    changed_at = ledger.runs("earlier")[0].changed_at
    ledger.erase("later") if upkeep == "erase" else ledger.purge(EVER)

    assert ledger.runs("earlier")[0].changed_at == changed_at
    assert statuses(earlier.backtrack("start", reason="").flagged) == ["applied"]
    assert earlier.undo(mine, force=True).status == "undone"


@pytest.mark.parametrize("upkeep", ["erase", "purge"])
def test_an_effect_that_stopped_no_undo_stops_none_once_it_is_gone(ledger, shop, upkeep):
    charge = shop.tool(destination="bank")
    earlier = ledger.run("earlier")
    earlier.call(charge, order(1))
    shop.fail("uncharge", PartlyApplied(reason="The files are back."))
    with ledger.run("later") as later:
        ledger.acknowledge(later.undo(later.call(charge, order(1)).effect))
    ledger.erase("later") if upkeep == "erase" else ledger.purge(EVER)
    assert "later" not in [each.name for each in ledger.runs()]
    assert statuses(earlier.backtrack("start", reason="").undone) == ["undone"]


def test_a_stopped_undo_keeps_no_copy_of_the_other_runs_name(ledger, shop, found):
    charge = shop.tool(destination="bank")
    with ledger.run("earlier") as earlier, ledger.run(ANN) as later:
        for run in (earlier, later):
            run.call(charge, order(1))
        earlier.backtrack("start", reason="")
        assert ANN not in str(earlier.context())
    ledger.erase(ANN)
    assert found(ANN) == []


def test_an_erased_doubt_still_guards_other_runs(ledger, shop):
    charge = shop.tool(destination="bank")
    shop.fail("charge", LOST_REPLY)
    with ledger.run("first") as run:
        run.call(charge, order(ANN))
    ledger.erase("first", force=True)
    assert ledger.run("second").call(charge, order(ANN)).status == "refused"


def test_nothing_derived_from_a_redacted_argument_confirms_a_guess(connect, shop, found):
    ledger = connect(redact=lambda text: text.replace(ANN, "[address]"))
    bare = Tool.from_schema("bare", {}, lambda effect: effect.add_target(f"inbox:{ANN}"))
    targeted = shop.tool(undo=False, destination="bank")
    shop.fail("charge", LOST_REPLY)
    run = ledger.run("trip")
    for each in (bare, targeted):
        run.call(each, order(ANN), call_id=each.name)
    guess = sha256(f'{{"order":"{ANN}"}}'.encode()).hexdigest()[:32]
    assert found(ANN) + found(guess) == []
    assert run.call(shop.tool("refund", destination="bank"), order(ANN)).status == "refused"


def test_erasing_a_text_keeps_the_rest_of_a_rewritten_context(ledger, found):
    with ledger.run("trip") as run:
        run.append("dropped")
        kept = run.append("My card is 4111-1111.")
        run.rewrite([f"A summary about {ANN}.", "My card is 4111-1111."])
        run.append("later")
    ledger.erase(containing=ANN)
    with ledger.run("trip") as run:
        assert (run.context(), found(ANN)) == (["My card is 4111-1111.", "later"], [])
    ledger.erase("trip", kept)
    assert found("4111-1111") == []


def test_what_a_purge_keeps_of_a_call_with_no_target_can_be_found(ledger):
    welcome = Tool.from_schema("welcome", {}, lambda: None, once="ledger")
    with ledger.run("first") as run:
        run.call(welcome, {"to": ANN})
    ledger.purge(EVER)
    for expected in ("refused", "applied"):
        with ledger.run(expected) as run:
            assert run.call(welcome, {"to": ANN}).status == expected
        ledger.erase(containing=ANN, once="forget")
