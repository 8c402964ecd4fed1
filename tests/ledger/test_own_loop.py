"""What a loop of one's own is built from: transactions, the view, and looking before a call."""

import itertools
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated

import pytest
from pydantic import Field

from ledger import (
    BadArguments,
    BehindBarrier,
    Effect,
    Fenced,
    InvalidTool,
    InvalidValue,
    NotAllowed,
    NotApplied,
    Outcome,
    RunAbandoned,
    RunClosed,
    Status,
    TypedEvent,
    UnknownCheckpoint,
    UnknownEffect,
    UnknownRun,
    overlap,
    quote,
    tool,
)


class Scored(TypedEvent, kind="test.scored", rewinds=False):
    points: int = 0


class Moved(TypedEvent, kind="test.moved"):
    pass


@tool(read_only=True)
def look(size: int = 1) -> str:
    return "x" * size


@tool(outbox=True, target="to")
def mail(to: str) -> str:
    return "sent"


@tool(target="order")
def charge(order: int, cents: int = 100) -> str:
    if order == 0:
        raise TimeoutError
    return "paid"


def kinds(run, start):
    return [each.kind for each in run.view.events(start)]


def end_of(run):
    return len(run.view.events())


# Transactions.


def test_a_transaction_logs_its_events_in_order_and_returns_its_result(run):
    start = end_of(run)
    offsets = run.transact(
        lambda tx: [
            tx.append("hello"),
            tx.set("n", 1),
            tx.log(Scored(points=2)),
            tx.note("Noted."),
            tx.checkpoint("here", barrier=True),
            tx.rewrite(["summary"]),
        ]
    )
    assert offsets == list(range(start, start + 6))
    expected = ["appended", "value_set", "test.scored", "noted", "barrier_set", "rewritten"]
    assert kinds(run, start) == expected
    assert (run.state.messages, run.context(notify=False)) == (["hello"], ["summary"])


def test_a_transaction_that_raises_logs_nothing(run):
    start = end_of(run)
    with pytest.raises(InvalidValue, match="tuple"):
        run.transact(lambda tx: [tx.append("fine"), tx.append((1, 2))])
    assert kinds(run, start) == []


def test_a_transaction_is_drafted_again_if_someone_else_logged_first(ledger, run):
    start, drafted = end_of(run), []
    ledger.hold("trip")
    run.transact(lambda tx: drafted.append(tx.append("hello")))
    assert drafted == [start, start + 1]
    assert kinds(run, start) == ["held", "appended"]
    assert run.view.on_hold


def test_misusing_a_transaction_is_an_error(run):
    async def later(tx):
        pass

    def lazily(tx):
        yield tx.append("never")

    for wrong in (later, lazily, "text"):
        with pytest.raises(InvalidValue, match="plain function"):
            run.transact(wrong)
    with pytest.raises(NotAllowed, match="is over"):
        run.transact(lambda tx: tx).append("late")
    plain = getattr(run, "inner", run)
    for direct in (lambda: plain.append("direct"), lambda: plain.call(charge, {"order": 1})):
        with pytest.raises(NotAllowed, match="inside its own transaction"):
            run.transact(lambda tx, direct=direct: [tx.append("drafted"), direct()])
    assert (run.state.messages, run.effects) == ([], [])


def test_the_view_finds_an_erased_call_as_a_replay_would(ledger, run):
    effect = run.call(charge, {"order": 1}, call_id="a").effect
    run.close()
    ledger.erase("trip", effect.offset)
    assert ledger.run("trip").view.find_call("a") == effect.offset


def test_erasure_follows_sources(ledger, run):
    said = run.append("The code is 1234.")
    sources = [(run.view.id, said)]
    start = end_of(run)
    run.call(look, sources=sources)
    run.transact(lambda tx: [tx.note("1234", sources=sources), tx.rewrite([1], sources=sources)])
    spared = run.note("Unrelated.")
    run.close()
    ledger.erase("trip", said)
    erased = [each.offset for each in ledger.events("trip") if each.erased]
    assert erased == [said, *range(start, spared)]
    assert len(erased) == 4


@pytest.mark.parametrize("sources", [[3], [(1, -1)], [("trip", 3)], [(1, True)], "ab", None])
def test_sources_are_pairs_of_numbers(run, sources):
    with pytest.raises(InvalidValue, match="pairs"):
        run.call(look, sources=sources)
    with pytest.raises(InvalidValue, match="pairs"):
        run.transact(lambda tx: tx.note("Noted.", sources=sources))


def test_a_backtrack_logs_events_with_the_rewind_or_not_at_all(run):
    run.checkpoint("wall", barrier=True)
    run.append("wrong")
    start = end_of(run)
    with pytest.raises(BehindBarrier):
        run.backtrack("start", reason="No.", log=[Scored()])
    with pytest.raises(InvalidValue, match="rewinds=False"):
        run.backtrack("wall", reason="No.", log=[Moved()])
    run.backtrack("wall", reason="No.", log=[Scored()], dry_run=True)
    assert kinds(run, start) == []
    run.backtrack("wall", reason="No.", log=Scored())
    assert kinds(run, start) == ["test.scored", "backtracked"]


# The view.


def test_the_view_gives_events_from_an_offset(ledger, run):
    first, second = run.append("one"), run.log(Scored(points=2))
    stored = ledger.events("trip")[first:]
    assert [vars(e) for e in run.view.events(first)] == [vars(e) | {"hash": ""} for e in stored]
    assert run.view.events(kinds=["test.scored"]) == [run.view.event(second)]
    assert run.view.events(second + 1) == []
    assert (run.view.id, run.view.name) == (ledger.runs()[0].id, "trip")


def test_the_view_follows_the_branch(run):
    kept, dropped = run.append("kept"), run.append("dropped")
    run.call(look, call_id="a")
    assert run.view.find_call("a") == run.head
    assert run.view.context(1) == [(dropped, "dropped")]
    run.backtrack(kept, reason="No.")
    fork, added = run.head, run.append("added")
    assert run.view.find_call("a") is None
    assert run.view.path(added) == [0, kept, fork, added]
    assert run.view.context() == [(kept, "kept"), (added, "added")]
    assert run.view.context(at=dropped) == [(kept, "kept"), (dropped, "dropped")]


def test_the_view_gives_a_calls_outcome_as_it_stands(ledger, run):
    run.call(look, {"size": 50_000})
    read, staged = run.head, run.call(mail, {"to": "a"}).effect
    run.commit()
    assert run.view.outcome(read) == Outcome(Status.APPLIED, "x" * 50_000)
    now = run.view.outcome(staged.offset)
    assert (now.result, now.effect.id, now.status) == ("sent", staged.id, Status.APPLIED)
    assert run.view.outcome(0) is None
    run.close()
    ledger.erase("trip", read)
    assert ledger.run("trip").view.outcome(read) is None


def test_the_view_groups_effects(ledger, run):
    run.call(charge, {"order": 1})
    doubt = run.call(charge, {"order": 0}).effect
    queued = run.call(mail, {"to": "a"}).effect
    run.commit(wait=False)
    staged = run.call(mail, {"to": "b"}).effect

    def ids(group):
        return [each.id for each in run.view.effects(group)]

    assert run.view.effects() == run.effects
    assert ids("doubtful") == ids("unresolved") == [doubt.id]
    assert (ids("outbox"), ids("undelivered")) == ([queued.id], [queued.id, staged.id])
    assert ids("untold") == [queued.id]
    run.take_notice()
    assert ids("untold") == []


def test_the_view_reads_descendants_once_each_and_no_other_run(ledger, run):
    with run.child("child") as child, child.child("grandchild") as grandchild:
        said = grandchild.append("hello")
    run.backtrack("start", reason="No.")
    assert [each.name for each in run.view.family()] == ["trip", "child", "grandchild"]
    assert run.view.descendant(grandchild.view.id).context() == [(said, "hello")]
    for stranger in (ledger.run("other").view.id, run.view.id, 2**70, "child"):
        with pytest.raises(UnknownRun, match="no descendant"):
            run.view.descendant(stranger)


@pytest.mark.parametrize(
    ("method", "argument", "error", "says"),
    [
        ("events", -1, InvalidValue, "0 or more"),
        ("context", "1", InvalidValue, "a whole number"),
        ("event", -1, InvalidValue, "has no event"),
        ("outcome", 99, InvalidValue, "has no event"),
        ("path", "nowhere", UnknownCheckpoint, "no checkpoint"),
        ("find_call", 1, InvalidValue, "must be a string"),
        ("effects", "staged", InvalidValue, "Use one of"),
    ],
)
def test_the_view_refuses_bad_input(run, method, argument, error, says):
    with pytest.raises(error, match=says):
        getattr(run.view, method)(argument)


def test_a_typed_event_chooses_its_content_and_is_read_from_an_event(run):
    class Lean(TypedEvent, kind="test.scored", version=2):
        points: int = 0
        bonus: int = 0

        @classmethod
        def upcast(cls, version, data):
            data["points"] *= 10
            return data

        def to_content(self):
            return self.model_dump(exclude_defaults=True)

    old, new = run.view.event(run.log(Scored(points=2))), run.view.event(run.log(Lean(bonus=1)))
    assert (Lean.from_event(old), Lean.from_event(new)) == (Lean(points=20), Lean(bonus=1))
    assert (old.content, new.content) == ({"points": 2}, {"bonus": 1})
    with pytest.raises(InvalidValue, match=r"of the kind 'test.moved'"):
        Moved.from_event(old)


# Before a call.


def test_arguments_and_targets_are_known_without_a_call(run):
    @tool(target=lambda effect: f"call:{effect.call_id}")
    def named(effect: Effect) -> None:
        pass

    start = end_of(run)
    assert charge.validate('{"order": "7"}').values == {"order": 7, "cents": 100}
    assert run.targets(charge.validate({"order": "7"})) == ("order:7",)
    assert run.targets(named.validate({}), call_id="a") == ("call:a",)
    with pytest.raises(BadArguments, match="order: Field required"):
        charge.validate({})
    with pytest.raises(BadArguments, match="division by zero"):
        run.targets(named.replace(target=lambda: 1 / 0).validate({}))
    with pytest.raises(BadArguments, match="not valid JSON"):
        charge.validate("{")
    with pytest.raises(InvalidValue, match=r"takes what tool.validate"):
        run.targets({"order": 7})
    assert kinds(run, start) == []


def test_a_call_uses_the_values_that_were_validated_and_still_replays(run):
    @tool
    def ticket(number: Annotated[int, Field(default_factory=itertools.count().__next__)]) -> int:
        return number

    first, second = ticket.validate({}), ticket.validate({})
    assert first.values != second.values
    made = run.call(ticket, first, call_id="a")
    assert made.effect.args == first.values == {"number": made.result}
    assert run.call(ticket, second, call_id="a").effect.id == made.effect.id
    assert "validated for <Tool ticket>" in run.call(charge, first).error


def test_a_wrapped_tool_is_a_copy_with_one_function_decorated(run):
    def loudly(function):
        return wraps(function)(lambda **arguments: function(**arguments).upper())

    assert run.call(look._wrap("call", loudly), {"size": 2}).result == "XX"
    assert look(size=2) == "xx"
    with pytest.raises(InvalidTool, match=r"no 'undo' to wrap. It has: call"):
        look._wrap("undo", loudly)


def test_quoting_and_comparing_targets():
    assert quote("a\nb") == '"a\\nb"'
    assert overlap(["file:/a"], ["file:/a/b"])
    assert not overlap(["file:/a"], ["file:/ab"])


# The outbox and recovery.


def test_a_commit_can_stop_at_an_offset(run):
    first, second = (run.call(mail, {"to": to}).effect for to in "ab")
    assert [each.id for each in run.commit(before=second.offset)] == [first.id]
    assert [each.status for each in run.effects] == [Status.APPLIED, Status.STAGED]
    with pytest.raises(InvalidValue, match="must be an offset"):
        run.commit(before="start")


def test_the_writer_discards_only_what_its_family_has_staged(ledger, run):
    with run.child("child") as child:
        theirs = child.call(mail, {"to": "a"}).effect
    for effect in (theirs, theirs, run.call(mail, {"to": "b"}).effect):
        last = run.discard(effect, reason="Not now.").history[-1]
        assert (last.status, last.actor, last.detail) == (Status.DISCARDED, "agent", "Not now.")
    with pytest.raises(NotAllowed, match="is applied"):
        run.discard(run.call(charge, {"order": 1}).effect)
    with pytest.raises(UnknownEffect, match="descendants"):
        run.discard(ledger.run("other").call(mail, {"to": "c"}).effect)
    with pytest.raises(InvalidValue, match="Expected an Effect"):
        run.discard(theirs.id)
    staged = run.call(mail, {"to": "d"}).effect
    run.close()
    with pytest.raises(RunClosed):
        run.discard(staged)


def test_recovery_need_not_insist_on_a_failed_undo(run):
    book, tries = tool(lambda: "booked", name="book"), []

    @book.undo
    def cancel():
        tries.append("cancel")
        raise NotApplied("No.")

    run.call(book)
    run.backtrack("start", reason="No.")
    run.recover(insist=False)
    assert len(tries) == 1
    run.recover()
    assert len(tries) == 2


# The run itself.


def test_a_run_says_when_it_can_no_longer_act(run, usurp):
    child = run.child("child")
    child.ensure_open()
    run.backtrack("start", reason="No.")
    child.view.family()  # This reads the store.
    with pytest.raises(RunAbandoned):
        child.ensure_open()
    usurp().run("trip")
    run.view.family()
    with pytest.raises(Fenced):
        run.ensure_open()
    run.close()
    with pytest.raises(RunClosed, match="is closed"):
        run.ensure_open()


def test_a_run_shares_its_ledgers_tools_clock_and_redaction(connect):
    ledger = connect(look, redact=lambda text: text.replace("1234", "*"), clock=lambda: 86_400)
    run = ledger.run("trip")
    run.register(mail)
    assert dict(run.tools) == dict(ledger.tools) == {"look": look, "mail": mail}
    with pytest.raises(InvalidTool, match="not a tool"):
        run.register(print)
    assert run.now() == datetime(1970, 1, 2, tzinfo=UTC)
    assert run.redact({"pins": ["1234", 5]}) == {"pins": ["*", 5]}
