"""`run.explore`."""

import asyncio
import threading

import pytest

from ledger import InvalidValue, Ledger, StoreError
from tests.support.shop import order


@pytest.fixture
def ledger(connect, shop):
    return connect(shop.tool(once=True), shop.mail())


class Interruption(BaseException):
    pass


def booking(hotel, price, together=None):
    def book(fork):
        together and together.wait(20)
        fork.call("charge", order(hotel)).unwrap()
        fork.call("mail", order(hotel))
        fork.append(f"{hotel} is booked.")
        return {"price": price}

    return book


def cheapest(fork, value):
    return -value["price"]


def test_alternatives_run_at_once_and_only_the_best_is_left(ledger, run, shop):
    together = threading.Barrier(3)
    hotels = {
        name: booking(name, price, together) for name, price in zip("ABC", (9, 7, 8), strict=True)
    }
    result = run.explore("hotel", hotels, score=cheapest)
    assert (result.winner.name, result.winner.value, result.report.clean) == (
        "B",
        {"price": 7},
        True,
    )
    assert [(e.name, e.score) for e in result.alternatives] == [("A", -9), ("B", -7), ("C", -8)]

    run.commit()
    assert sorted(shop.saw) == [
        *(f"charge {e}" for e in "ABC"),
        "mail B",
        "uncharge A",
        "uncharge C",
    ]
    said, notice = run.context()
    assert (said, ledger.effects(unresolved=True)) == ("B is booked.", [])
    assert '"hotel/A" lost. Score: -9.\n- charge({"order": "A"' in notice["content"]

    requests = list(shop.requests)
    again = run.explore("hotel", hotels, score=cheapest)
    assert (again.winner, again.alternatives) == (result.winner, result.alternatives)
    assert shop.requests == requests


@pytest.mark.parametrize(
    ("score", "said"),
    [
        (lambda fork, value: None, "ruled it out"),
        (lambda fork, value: False, "ruled it out"),
        (lambda fork, value: float("nan"), "nan"),
        (lambda fork, value: 10**400, "too big"),
        (lambda fork, value: "good", "must be a number"),
        (lambda fork, value: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_with_no_good_score_nothing_is_left(run, shop, score, said):
    result = run.explore("hotel", [booking("A", 1), lambda fork: [][0]], score=score)
    assert (result.winner, result.report.clean, run.commit()) == (None, True, [])
    assert said in result.alternatives[0].error
    assert (result.alternatives[1].name, "IndexError" in result.report.notice) == ("lambda", True)
    assert shop.saw == ["charge A", "uncharge A"]


def test_a_failed_assert_in_a_score_is_the_reason(run):
    def score(fork, value):
        raise AssertionError("Two tests fail.")

    result = run.explore("hotel", [booking("A", 1)], score=score)
    assert result.alternatives[0].error == "Two tests fail."
    assert 'lost. "Two tests fail."' in result.report.notice


def test_one_that_hangs_is_ruled_out_and_can_do_no_more(run, shop):
    let_go, ended, errors = threading.Event(), threading.Event(), []

    def hang(fork):
        let_go.wait(20)
        try:
            fork.call("charge", order("late"))
        except Exception as error:
            errors.append(type(error).__name__)
        ended.set()

    result = run.explore("hotel", [hang], timeout=0.05)
    let_go.set()
    ended.wait(20)
    assert (result.winner, "0.05 seconds" in result.alternatives[0].error) == (None, True)
    assert (errors, shop.saw) == (["RunClosed"], [])


def test_after_an_interruption_what_had_finished_is_not_repeated(ledger, shop):
    finished = threading.Event()

    def cut_short(fork):
        fork.call("charge", order("B"))
        assert finished.wait(20)
        raise Interruption

    def score(fork, value):
        finished.set()
        return cheapest(fork, value)

    with pytest.raises(Interruption), ledger.run("trip") as run:
        run.explore("hotel", {"A": booking("A", 9), "B": cut_short}, score=score)
    with ledger.run("trip") as run:
        result = run.explore("hotel", {"A": pytest.fail, "B": booking("B", 7)}, score=cheapest)
    assert (result.winner.name, result.alternatives[0].value) == ("B", {"price": 9})
    assert shop.saw[2:] == ["uncharge B", "charge B", "uncharge A"]


def test_an_outage_of_the_store_rules_nothing_out(run):
    def unlucky(fork):
        raise StoreError("The database is down.")

    with pytest.raises(StoreError):
        run.explore("hotel", {"A": unlucky})
    assert run.explore("hotel", {"A": booking("A", 1)}).winner.name == "A"


def test_a_conflict_keeps_every_fork_for_another_try(run, shop):
    def meddle(fork):
        fork.set("seat", "4A")
        run.set("seat", "9C")

    result = run.explore("seat", [meddle, booking("A", 1)])
    assert (result.winner, len(result.report.conflicts), shop.saw) == (None, 1, ["charge A"])
    run.set("seat", "4A")
    assert run.explore("seat", [meddle, booking("A", 1)]).winner.name == "meddle"


@pytest.mark.parametrize("wrong", [{"alternatives": []}, {"alternatives": [3]}, {"timeout": 0}])
def test_bad_input_starts_nothing(ledger, run, wrong):
    with pytest.raises(InvalidValue):
        run.explore("hotel", **{"alternatives": [print]} | wrong)
    assert len(ledger.runs()) == 1


def test_async_alternatives_nest_and_are_cancelled_at_their_time_limit(where, shop):
    async def book(fork):
        return (await fork.acall("charge", order(fork.name[-1]))).unwrap()

    async def nest(fork):
        return (await fork.aexplore("inner", [book, book])).winner.value

    async def main():
        async with Ledger(where, [shop.tool()]) as ledger, ledger.run("trip") as run:
            result = await run.aexplore("outer", [nest])
            hung = await run.aexplore("hung", [lambda fork: asyncio.sleep(100)], timeout=0.05)
            return result, hung, await ledger.aeffects(status="applied"), await ledger.averify()

    result, hung, [standing], verified = asyncio.run(main())
    assert (result.winner.value, hung.winner, verified.problems) == ({"id": "charge-1"}, None, [])
    assert (standing.run, shop.saw[-1]) == ("trip", "uncharge 2")
