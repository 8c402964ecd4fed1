"""An effect is delivered, checked and undone where it was called, or not at all."""

import pytest

from ledger import CallMismatch, Effect, InvalidTool, NotAllowed, NotApplied, Tool, tool
from tests.support.shop import LOST_REPLY, Shop, order, statuses


@pytest.fixture
def staging(mode):
    return Shop(is_async=mode == "async")


@pytest.fixture
def production(mode):
    return Shop(is_async=mode == "async")


@pytest.fixture
def at(connect, staging, production):
    """Opens a ledger whose tools have the same names wherever they act."""

    def open_at(place, **options):
        shop = staging if place == "staging" else production
        options = {"destination": place, "check": True} | options
        return connect(shop.tool(**options), shop.mail(**options))

    return open_at


def test_a_delivery_a_check_and_an_undo_wait_for_their_destination(at, staging, production):
    with at("staging").run("trip") as run:
        staging.fail("charge", LOST_REPLY)
        staging.fail("find", TimeoutError())
        run.call("charge", order(1))
        run.call("mail", order(2), after=[])
        run.commit(wait=False)
        run.checkpoint("later")
        run.call("charge", order(3))

    with (elsewhere := at("production")).run("trip") as run:
        assert not run.backtrack("later", reason="", dry_run=True).clean
        run.backtrack("later", reason="")
    elsewhere.work(once=True)
    waiting = elsewhere.effects(unresolved=True)
    assert statuses(waiting) == ["in_doubt", "queued", "applied"]
    assert all("'staging'" in each.error and "'production'" in each.error for each in waiting)
    assert [each.verdict for each in elsewhere.reconcile()] == ["unknown"]
    assert production.requests == []

    (home := at("staging")).work(once=True)
    assert staging.saw == ["charge 1", "charge 3", "uncharge 3", "mail 2"]
    assert home.effects(unresolved=True) == []


def test_a_call_is_neither_tried_again_nor_taken_for_done_elsewhere(at, staging, production):
    staging.fail("charge", NotApplied("declined"))
    with at("staging").run("trip") as run:
        run.call("charge", order(1), call_id="a")
        run.call("charge", order(2), call_id="b")
    with at("production").run("trip") as run:
        failed = run.call("charge", order(1), call_id="a")
        assert (failed.status, "'staging'" in failed.error) == ("failed", True)
        with pytest.raises(CallMismatch, match=r"'staging'.*'production'"):
            run.call("charge", order(2), call_id="b")
    assert production.requests == []


def test_a_tool_that_names_no_destination_does_not_stand_in(at, connect, shop):
    with at("staging").run("trip") as run:
        effect = run.call("charge", order(1)).effect
    with pytest.raises(NotAllowed, match=r"'staging'.* names no destination"):
        connect(shop.tool()).tool_for(effect)
    assert at("staging").tool_for(effect).destination == effect.destination == "staging"


def test_an_effect_with_no_destination_matches_by_name(at, connect, shop, production):
    with connect(shop.tool()).run("trip") as run:
        assert run.call("charge", order(1)).effect.destination is None
    with at("production").run("trip") as run:
        assert run.backtrack("start", reason="").clean
    assert production.saw == ["uncharge 1"]


def test_an_effect_with_no_destination_belongs_where_it_was_delivered(
    at, connect, shop, production
):
    with connect(shop.mail(undo=True)).run("trip") as run:
        run.call("mail", order(1))
        run.commit(wait=False)
    at("staging", undo=True).work(once=True)
    with at("production", undo=True).run("trip") as run:
        assert not run.backtrack("start", reason="").clean
    assert production.requests == []


def test_targets_belong_to_a_destination(at, staging):
    staging.fail("charge", LOST_REPLY)
    with at("staging", check=False, once="ledger").run("trip") as run:
        assert run.call("charge", order(1)).status == "in_doubt"
    ledger = at("production", once="ledger")
    outcomes = [ledger.run(name).call("charge", order(1)) for name in ("trip", "other")]
    assert statuses(outcomes) == ["applied", "refused"]


@pytest.mark.parametrize("places", [(None, "bank"), ("bank", None)])
def test_giving_a_tool_a_destination_or_dropping_it_does_not_rearm_once(connect, shop, places):
    runs = [connect(shop.tool(once="ledger", destination=e)).run(str(e)) for e in places]
    assert statuses(run.call("charge", order(1)) for run in runs) == ["applied", "refused"]


def test_a_function_names_the_destination_of_each_runs_deps(connect, shop):
    banks = {"ann": "north", "bob": "south"}
    pay = shop.mail(destination=shop.hook(lambda deps: banks[deps]))
    ledger = connect(pay, deps=lambda name, tags: name)
    for name in banks:
        with ledger.run(name) as run:
            run.call(pay, order(name))
            run.commit(wait=False)
    banks["bob"] = "west"
    ledger.work(once=True)
    assert [(e.destination, e.status) for e in ledger.effects()] == [
        ("north", "applied"),
        ("south", "queued"),
    ]
    outcome = ledger.run("eve").call(pay, order(1))
    assert (outcome.status, outcome.effect, "KeyError" in outcome.error) == ("failed", None, True)


@pytest.mark.parametrize(
    "bad", ["postgresql://app:hunter2@db/shop", "host=db password=hunter2", "", b"hunter2"]
)
def test_a_bad_destination_is_refused_without_being_quoted(run, bad):
    with pytest.raises(InvalidTool, match="destination") as raised:
        Tool.from_schema("pay", {}, destination=bad)

    @tool(destination=lambda deps: bad)
    def pay(effect: Effect):
        raise AssertionError

    outcome = run.call(pay)
    assert outcome.status == "failed"
    assert "hunter2" not in f"{raised.value} {outcome}"
