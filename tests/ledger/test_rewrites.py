"""A rewrite names the messages that it keeps, and they read back whatever happens to the log."""

import json
import random

import pytest

from ledger import Ledger
from ledger.log import contents


def rewrites(ledger, name="trip"):
    return [each.content for each in ledger.iter_events(name, kinds=["rewritten"])]


def context(ledger, name="trip"):
    with ledger.run(name) as run:
        return run.context(notify=False)


@pytest.mark.parametrize("is_appended", [True, False])
def test_a_sliding_window_stores_each_message_once_and_one_span(ledger, is_appended):
    said = [f"message {number:02}" for number in range(30)]
    with ledger.run("trip") as run:
        for end, message in enumerate(said, 1):
            if is_appended:
                run.append(message)
            run.rewrite(said[:end][-10:])
            run.take_notice()
    log = json.dumps([each.content for each in ledger.events("trip")])
    assert [log.count(each) for each in said] == [1] * 30
    assert {len(each["spans"]) for each in rewrites(ledger)[1:]} == {1}
    assert context(ledger) == said[-10:]


@pytest.mark.parametrize("seed", range(8))
def test_any_rewrite_reads_back_through_backtracks_and_adoptions(seed):
    dice, seen = random.Random(seed), {0: []}

    def change(run, expected):
        if dice.random() < 0.5:
            run.append(message := dice.randrange(12))
            return [*expected, message]
        kept = [each for each in expected if dice.random() < 0.8]
        for _ in range(dice.randrange(3)):
            kept.insert(dice.randint(0, len(kept)), dice.randrange(12))
        run.rewrite(kept)
        return kept

    with Ledger(":memory:") as ledger:
        with ledger.run("trip") as run:
            expected = []
            for step in range(40):
                if (roll := dice.random()) < 0.1:
                    run.backtrack(target := dice.choice(list(seen)), reason="")
                    expected = seen[target]
                elif roll < 0.2:
                    fork = run.fork(f"fork-{step}")
                    for _ in range(6):
                        expected = change(fork, expected)
                    assert fork.context(notify=False) == expected
                    run.adopt(fork)
                else:
                    expected = change(run, expected)
                assert run.context(notify=False) == expected
                seen[run.head] = expected
        with ledger.run("trip") as run:
            assert {at: [e for _, e in run.view.context(at=at)] for at in seen} == seen


def test_a_transaction_keeps_what_it_has_just_appended(ledger, run):
    run.append("old")
    run.transact(lambda tx: (tx.append("new"), tx.rewrite(["new", "old"])))
    assert run.context(notify=False) == ["new", "old"]
    assert "messages" not in rewrites(ledger)[0]


def test_what_comes_back_to_an_emptied_context_is_not_stored_again(ledger, run):
    for each in ("a", "b"):
        run.append(each)
    run.rewrite([])
    run.rewrite(["b", "c"])
    assert (run.context(notify=False), rewrites(ledger)[1]["messages"]) == (["b", "c"], ["c"])


def test_a_message_that_was_redacted_is_recognised():
    with Ledger(":memory:", redact=lambda text: text.replace("4111", "[card]")) as ledger:
        with ledger.run("trip") as run:
            run.append("Pay with 4111.")
            run.rewrite(["It is 4111.", "Pay with 4111."])
        assert context(ledger) == ["It is [card].", "Pay with [card]."]
        assert rewrites(ledger)[0]["messages"] == ["It is [card]."]


@pytest.mark.parametrize("by_offset", [True, False])
def test_erasing_a_kept_message_leaves_the_others(ledger, by_offset):
    with ledger.run("trip") as run:
        _, secret, _ = map(run.append, ["first", "secret", "last"])
        run.rewrite(["summary", "first", "secret", "last"])
        run.append("later")
    ledger.erase("trip", secret) if by_offset else ledger.erase(containing="secret")
    assert context(ledger) == ["summary", "first", "last", "later"]
    assert ledger.verify().ok


def test_erasing_a_text_keeps_what_an_earlier_rewrite_held_beside_it(ledger):
    with ledger.run("trip") as run:
        run.rewrite(["rules", "secret", "summary"])
        run.append("later")
        run.rewrite(["rules", "summary", "later"])
    ledger.erase(containing="secret")
    assert context(ledger) == ["rules", "summary", "later"]


def test_a_rewrite_with_sources_of_its_own_outlives_an_earlier_ones(ledger):
    with ledger.run("trip") as run:
        secret = run.append("secret")
        run.transact(lambda tx: tx.rewrite(["rules", "a secret"], sources=[(run.view.id, secret)]))
        run.transact(lambda tx: tx.rewrite(["rules", "summary"], sources=[]))
    ledger.erase("trip", secret)
    assert context(ledger) == ["rules", "summary"]


def test_an_erasure_reaches_what_a_fork_kept_before_and_after_its_adoption(ledger):
    with ledger.run("trip") as run:
        inherited = run.append("first secret")
        with run.fork("other") as fork:
            fork.rewrite(["first secret"])
            fork.append("plain")
            own = fork.append("second secret")
            fork.rewrite(["first secret", "plain", "second secret"])
        run.adopt("other")
    ledger.erase("other", own)
    assert context(ledger) == ["first secret", "plain"]
    ledger.erase("trip", inherited)
    assert context(ledger) == ["plain"]
    assert "secret" not in str([ledger.events(name) for name in ("trip", "other")])


def test_a_fork_that_has_lost_the_ends_of_a_span_is_adopted_with_the_rest(ledger):
    with ledger.run("trip") as run, run.fork("other") as fork:
        for each in ("dropped", "secret 1", "plain", "secret 2", "also dropped"):
            fork.append(each)
        fork.rewrite(["secret 1", "plain", "secret 2"])
    ledger.erase(containing="secret")
    with ledger.run("trip") as run:
        run.adopt("other")
        first = next(iter(ledger.iter_events("trip", kinds=["rewritten"]))).offset
        assert [each for _, each in run.view.context(at=first)] == ["plain"]
        assert run.context(notify=False) == ["plain"]


@pytest.mark.parametrize(
    ("offset", "left"),
    [(2, ["summary", "q", "yes"]), (4, ["summary", "yes", "q"]), (5, ["yes", "q", "yes"])],
)
def test_a_rewrite_of_format_1_loses_only_what_it_had_from_an_erased_source(
    ledger, run, monkeypatch, offset, left
):
    sources = tuple((run.view.id, run.append(each)) for each in ("yes", "q", "yes", "summed up"))
    with monkeypatch.context() as old:
        old.setattr(contents.Rewritten, "version", 1)
        copied = contents.Rewritten(messages=["summary", "yes", "q", "yes"], sources=sources)
        run._session.write(lambda batch: batch.add(copied))
    run.close()
    ledger.erase("trip", offset)
    assert context(ledger) == left


@pytest.mark.parametrize("seed", range(6))
def test_erasing_texts_takes_only_those_from_the_context_at_every_position(ledger, seed):
    dice, seen, words = random.Random(seed), {0: []}, [f"<{each}>" for each in range(10)]

    def change(run, expected):
        if dice.random() < 0.4:
            run.append(message := dice.choice(words))
            return [*expected, message]
        kept = [each for each in expected if dice.random() < 0.8]
        for _ in range(dice.randrange(4)):
            kept.insert(dice.randint(0, len(kept)), dice.choice(words))
        run.rewrite(kept)
        return kept

    for round in range(4):
        with ledger.run("trip") as run:
            run.backtrack(target := dice.choice(list(seen)), reason="")
            expected = seen[target]
            for _ in range(12):
                seen[run.head] = expected
                expected = change(run, expected)
            seen[run.head] = expected
            with run.fork(f"fork-{round}") as fork:
                for _ in range(4):
                    expected = change(fork, expected)
        ledger.erase(containing=(gone := words.pop()))
        seen = {at: [e for e in each if e != gone] for at, each in seen.items()}
        expected = [each for each in expected if each != gone]
        with ledger.run("trip") as run:
            assert {at: [e for _, e in run.view.context(at=at)] for at in seen} == seen
            fork = run.fork(f"fork-{round}")
            assert fork.context(notify=False) == expected
            run.adopt(fork)
            assert run.context(notify=False) == expected
        assert gone not in str([ledger.events(each.name) for each in ledger.runs()])
    assert ledger.verify().ok


@pytest.mark.parametrize("by_offset", [True, False])
def test_the_remains_of_a_rewrite_go_with_its_sources(ledger, by_offset):
    with ledger.run("trip") as run:
        said = run.append("Ann's card")
        summary = ["Herr MÜLLER", "She has a card.", "kept"]
        run.append("kept")
        rewrite = run.transact(lambda tx: tx.rewrite(summary, sources=[(run.view.id, said)]))
        run.transact(lambda tx: tx.note("A card.", sources=[(run.view.id, rewrite)]))
    ledger.erase(containing="müller")
    assert context(ledger) == ["She has a card.", "kept"]
    ledger.erase("trip", said) if by_offset else ledger.erase(containing="Ann")
    assert context(ledger) == ["kept"]
    assert "card" not in str(ledger.events("trip"))


@pytest.mark.parametrize("way", ["plain", "cleared", "with sources", "through a copy"])
def test_a_forks_copy_of_a_message_goes_with_the_original_and_alone(where, way):
    with Ledger(where, redact=lambda text: text.replace("4111", "#")) as ledger:
        with ledger.run("trip") as run:
            first = run.append("The secret.")
            cites = [[run.view.id, first]] * (way == "through a copy")
            said = run.append(message := {"text": "Ann has 4111.", "sources": cites})
            with run.fork("other") as fork:
                if way == "cleared":
                    fork.rewrite([])
                sources = [] if way == "with sources" else None
                fork.transact(lambda tx: tx.rewrite(["summary", message], sources=sources))
        ledger.erase(containing="secret") if cites else ledger.erase("trip", said)
        with ledger.run("trip") as run:
            run.adopt("other")
            assert run.context(notify=False) == ["summary"]
        assert "Ann" not in str([ledger.events(name) for name in ("trip", "other")])


@pytest.mark.parametrize("was_left_out", [False, True], ids=["twice", "brought back"])
def test_a_copy_of_a_message_goes_with_the_original(ledger, was_left_out):
    with ledger.run("trip") as run:
        secret, _ = map(run.append, ["secret", "plain"])
        if was_left_out:
            run.rewrite(["plain"])
        run.rewrite(["secret", "plain", "secret", "summary"])
    ledger.erase("trip", secret)
    assert context(ledger) == ["plain", "summary"]
    assert "secret" not in str(ledger.events("trip"))


def test_a_notice_that_says_nothing_does_not_cost_a_fork_its_rewrite(ledger):
    with ledger.run("trip") as run:
        run.note("secret")
        run.rewrite(["old"])
        with run.fork("other") as fork:
            fork.rewrite(["new"])
    ledger.erase(containing="secret")
    with ledger.run("trip") as run:
        assert run.context() == ["old"]
        run.adopt("other")
        assert run.context() == ["new"]


def test_the_remains_of_a_rewrite_are_not_redacted_again(where):
    with Ledger(where, redact=lambda text: text.replace("token", "token!")) as ledger:
        with ledger.run("trip") as run:
            run.rewrite(["token", "secret"])
        ledger.erase(containing="secret")
        assert context(ledger) == ["token!"]


@pytest.mark.parametrize("backtracks", [True, False])
def test_the_model_hears_again_of_a_call_that_an_erasure_took_from_a_rewrite(
    ledger, shop, backtracks
):
    with ledger.run("trip") as run:
        run.call(shop.tool(), {"order": "Ann's"})
        for _ in range(2):
            run.rewrite(run.context(notify=False))
            run.take_notice()
        run.checkpoint("here")
    ledger.erase(containing="Ann")
    with ledger.run("trip") as run:
        if backtracks:
            run.take_notice()
            run.backtrack("here", reason="")
        assert "- charge({}): applied" in run.take_notice()
        assert run.take_notice() is None


def test_erasing_a_rewrite_itself_takes_what_an_earlier_erasure_left_of_it(ledger):
    with ledger.run("trip") as run:
        run.append("old")
        rewrite = run.rewrite(["secret", "summary"])
    ledger.erase(containing="secret")
    ledger.erase("trip", rewrite)
    assert context(ledger) == []
    assert "summary" not in str(ledger.events("trip"))


def test_erasing_an_adopted_fork_leaves_its_parent_the_messages_that_it_kept(ledger):
    with ledger.run("trip") as run:
        run.append("yes")
        with run.fork("other") as fork:
            fork.append("yes")
            fork.rewrite(["the fork's", "yes", "yes"])
        run.adopt("other")
    ledger.erase("other")
    assert context(ledger) == ["yes"]
