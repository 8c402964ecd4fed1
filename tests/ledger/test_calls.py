"""Calls: outcomes, retries, call ids, prepare, deps, blobs and taking turns."""

import pickle
import threading
from datetime import date
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr

from ledger import (
    BlobMissing,
    CallFailed,
    CallMismatch,
    Effect,
    InDoubt,
    NotAllowed,
    NotApplied,
    PartlyApplied,
    Tool,
    tool,
)
from tests.support.shop import LOST_REPLY, LOST_REQUEST, order, statuses


def test_the_attempt_is_durable_before_the_tool_is_entered(connect, run, shop, background):
    gate = shop.gate("charge")
    call = background(run.call, shop.tool(), order(7))
    gate.wait()
    (seen,) = connect(read_only=True).effects()
    assert (seen.status, seen.key, shop.saw) == ("running", shop.keys("charge")[0], [])
    gate.open()

    outcome = call.result()
    assert (outcome.status, outcome.unwrap()) == ("applied", {"id": "charge-7"})
    assert str(outcome) == '{"id": "charge-7"}'
    effect = outcome.effect
    assert (effect.run, effect.tool, effect.targets) == ("trip", "charge", ("order:7",))
    assert effect.args == {"order": "7", "cents": 100}
    assert [(c.status, c.actor) for c in effect.history] == [
        ("running", "agent"),
        ("applied", "agent"),
    ]
    assert run.effects == [effect]


@pytest.mark.parametrize(
    ("raised", "status", "error", "result"),
    [
        (NotApplied("card declined"), "failed", "card declined", None),
        (PartlyApplied({"sent": 1}), "partial", None, {"sent": 1}),
        (ValueError("boom"), "in_doubt", "ValueError: boom", None),
        (StopIteration(), "in_doubt", None, None),
    ],
)
def test_what_a_tool_raises_is_its_outcome(run, shop, raised, status, error, result):
    if isinstance(raised, StopIteration):
        shop.is_async = False  # asyncio cannot carry it out of a thread.
        error = "StopIteration"
    shop.fail("charge", raised)
    outcome = run.call(shop.tool(), order(7))
    assert (outcome.status, outcome.error, outcome.result) == (status, error, result)
    assert len(shop.requests) == 1
    with pytest.raises(CallFailed, match=status):
        outcome.unwrap()


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("chrage", order(7), 'no tool "chrage". The tools are: charge.'),
        ("charge", {"cents": "lots"}, "order: Field required; cents: Input should be a valid int"),
        ("charge", order(7, extra=1), "extra: Extra inputs are not permitted"),
        ("charge", order(7, effect={}), "effect: Extra inputs"),
        ("charge", '{"order": ', "not valid JSON"),
        ("charge", [1], "must be an object"),
        ("charge", {"order": object()}, "args['order'] is of type object"),
    ],
)
def test_a_call_that_cannot_be_made_is_a_failed_outcome(connect, shop, name, args, error):
    run = connect(shop.tool()).run("trip")
    outcome = run.call(name, args)
    assert (outcome.status, outcome.effect, run.effects, shop.requests) == ("failed", None, [], [])
    assert error in str(outcome)


def test_arguments_may_be_json_text(run, shop):
    assert run.call(shop.tool(), '{"order": "7", "cents": "5"}').effect.args == order(7, cents=5)


def test_transient_failures_are_retried_with_one_key_up_to_the_bound(run, shop):
    charge = shop.tool(attempts=3)
    shop.fail("charge", *[NotApplied("busy", retry=True)] * 5)
    assert run.call(charge, order(1)).status == "failed"
    assert run.call(charge, order(2)).status == "applied"
    keys = shop.keys("charge")
    assert keys == [keys[0]] * 3 + [keys[3]] * 3
    assert (keys[0] != keys[3], shop.saw) == (True, ["charge 2"])


def test_a_long_retry_after_ends_the_call(run, shop):
    shop.fail("charge", NotApplied("slow down", retry=True, after=3600))
    assert (run.call(shop.tool(), order(1)).status, len(shop.requests)) == ("failed", 1)


def test_a_read_is_logged_but_is_no_effect(ledger, run, shop):
    answers = [NotApplied("busy", retry=True), 5, KeyError("gone")]

    @tool(read_only=True)
    @shop.hook
    def seats(flight: str):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    assert run.call(seats, {"flight": "a"}, call_id="1").unwrap() == 5
    assert run.call(seats, {"flight": "a"}, call_id="1").unwrap() == 5
    failure = run.call(seats, {"flight": "b"})
    assert (failure.status, failure.error) == ("failed", "KeyError: 'gone'")
    assert [e.content["tool"] for e in ledger.events("trip") if e.kind == "answered"] == [
        "seats"
    ] * 2
    assert (run.effects, run.backtrack("start", reason="").clean) == ([], True)


def test_a_call_id_replays_across_reopening(connect, shop):
    charge = shop.tool()
    with connect().run("trip") as run:
        first = run.call(charge, order(7), call_id="c1")
    run = connect().run("trip")
    assert run.call(charge, order(7, cents=100), call_id="c1") == first
    for other_tool, other_args in ((charge, order(8)), (shop.mail(), order(7))):
        with pytest.raises(CallMismatch, match="already names charge"):
            run.call(other_tool, other_args, call_id="c1")
    assert shop.saw == ["charge 7"]


@pytest.mark.parametrize("final", [False, True])
def test_a_call_id_retries_a_failure_and_keeps_its_key_unless_that_was_final(run, shop, final):
    charge = shop.tool()
    shop.fail("charge", NotApplied("declined", final=final))
    failed, applied = (run.call(charge, order(7), call_id="c1") for _ in range(2))
    assert (failed.status, applied.status) == ("failed", "applied")
    assert run.effects == [applied.effect]
    assert shop.keys("charge") == [failed.effect.key, applied.effect.key]
    assert (failed.effect.key != applied.effect.key) == final


def test_a_call_id_never_resends_a_doubt(run, shop):
    charge = shop.tool()
    shop.fail("charge", LOST_REPLY)
    assert [run.call(charge, order(7), call_id="c1").status for _ in range(2)] == ["in_doubt"] * 2
    assert shop.saw == ["charge 7"]


def test_a_call_id_belongs_to_its_branch_and_a_redo_gets_new_keys(run, shop):
    charge = shop.tool(once=True)
    first = run.call(charge, order(7), call_id="c1").effect
    run.backtrack("start", reason="")
    redo = run.call(charge, order(7), call_id="c1").effect
    assert shop.saw == ["charge 7", "uncharge 7", "charge 7"]
    assert len({first.key, first.undo_key, redo.key, redo.undo_key}) == 4


@pytest.mark.parametrize("options", [{}, {"target": None, "repeatable": True}])
def test_parallel_calls_with_one_call_id_send_once(run, shop, background, options):
    charge = shop.tool(**options)
    calls = [background(run.call, charge, order(7), call_id="c1") for _ in range(6)]
    assert (statuses(call.result() for call in calls), shop.saw) == (["applied"] * 6, ["charge 7"])


def test_calls_on_different_targets_run_together(run, shop, background):
    together = threading.Barrier(3, timeout=20)
    meet = tool(shop.hook(lambda order: together.wait()), name="meet", target="order")
    calls = [background(run.call, meet, order(number)) for number in range(3)]
    assert sorted(call.result().unwrap() for call in calls) == [0, 1, 2]


def test_overlapping_calls_take_turns_and_each_prepares_after_the_last(run, shop, background):
    counter = [0]

    @tool(target=lambda path: f"file:{path}")
    @shop.hook
    def bump(path: str, effect: Effect):
        threading.Event().wait(0.002)
        counter[0] = effect.saved + 1

    bump.prepare(shop.hook(lambda: counter[0]))
    paths = ["a", "a/b", "a/b/c", "a/"] * 3
    calls = [background(run.call, bump, {"path": path}) for path in paths]
    assert sorted(call.result().effect.saved for call in calls) == list(range(12))


def test_a_tool_that_calls_its_own_target_is_told_so_and_does_not_hang(run, shop):
    charge, inner = shop.tool(), getattr(run, "inner", run)
    outer = tool(lambda order: inner.call(charge, {"order": order}), name="outer", target="order")
    assert "called from inside outer" in run.call(outer, order(7)).error


def test_prepare_is_stored_with_the_attempt_and_not_run_again_for_a_resend(run, shop):
    shop.honours_keys, prepared = True, []
    charge = shop.tool(idempotent=True)

    @charge.prepare
    @shop.hook
    def remember(effect: Effect):
        prepared.append(effect.key)
        return {"old": len(prepared)}

    shop.fail("charge", NotApplied("busy", retry=True), LOST_REPLY)
    effect = run.call(charge, order(7)).effect
    assert (effect.status, effect.saved, prepared) == ("applied", {"old": 1}, [effect.key])


@pytest.mark.parametrize("prepare", [lambda: 1 / 0, lambda: object()])
def test_a_failed_prepare_fails_the_effect_without_sending(run, shop, prepare):
    charge = shop.tool()
    charge.prepare(shop.hook(prepare))
    outcome = run.call(charge, order(7))
    assert (outcome.status, statuses(run.effects), shop.requests) == ("failed", ["failed"], [])


def test_a_refused_call_is_not_prepared(run, shop):
    charge, prepared = shop.tool(once=True), []
    charge.prepare(lambda: prepared.append(1))
    assert statuses([run.call(charge, order(7)), run.call(charge, order(7))]) == [
        "applied",
        "refused",
    ]
    assert prepared == [1]


def test_a_result_that_cannot_be_stored_leaves_the_effect_applied(run):
    outcome = run.call(tool(lambda: {"handle": object()}, name="odd"))
    assert (outcome.status, outcome.result) == ("applied", None)
    assert "result['handle'] is of type object" in run.effects[0].error


class Line(BaseModel):
    price: Decimal
    day: date


def test_rich_arguments_reach_the_tool_typed_and_results_are_logged_as_json(connect):
    got = []

    @tool(outbox=True)
    def invoice(line: Line):
        got.append(line)
        return line

    line = Line(price=Decimal("1.10"), day=date(2030, 1, 2))
    with connect().run("trip") as run:
        run.call(invoice, {"line": line})
        run.commit(wait=False)
    (effect,) = connect(invoice).work(once=True)
    assert got == [line]
    assert effect.args["line"] == effect.result == {"price": "1.10", "day": "2030-01-02"}


def test_deps_reach_hooks_in_writers_and_workers_and_are_never_stored(connect, shop):
    seen, built = [], []

    def deps(name, tags):
        built.append(name)
        return f"secret-of-{tags['tenant']}"

    send = tool(shop.hook(lambda effect: seen.append(effect.deps)), name="send", outbox=True)
    peek = tool(shop.hook(lambda effect: seen.append(effect.deps)), name="peek", read_only=True)
    ledger = connect(deps=shop.hook(deps))
    with ledger.run("trip", tags={"tenant": "a"}) as run:
        run.call(peek)
        run.call(send)
        run.commit(wait=False)
    (effect,) = connect(send, deps=deps).work(once=True)
    assert (seen, built) == (["secret-of-a"] * 2, ["trip"] * 2)
    assert "secret" not in repr(ledger.events("trip"))
    assert pickle.loads(pickle.dumps(effect)) == effect
    with pytest.raises(NotAllowed, match="only there for the effect given to a tool"):
        _ = effect.deps


def test_failing_deps_stop_the_call_before_any_attempt(connect, shop):
    run = connect(deps=lambda name, tags: tags["tenant"]).run("trip")
    with pytest.raises(KeyError):
        run.call(shop.tool(), order(7))
    assert (run.effects, shop.requests) == ([], [])


def test_blobs_and_long_results_are_stored_once_in_their_run(ledger, run, sql):
    old, long, restored = bytes(range(256)) * 1000, "x" * 100_000, []
    write = tool(lambda effect: [long, len(effect.get_blob(effect.saved))], name="write")
    write.prepare(lambda effect: effect.put_blob(old))
    write.undo(lambda effect: restored.append(effect.get_blob(effect.saved)))
    for _ in range(3):
        assert run.call(write).unwrap() == [long, len(old)]
    run.backtrack("start", reason="")

    assert restored == [old] * 3
    assert sql("SELECT count(*) FROM ledger_blobs") == [(2,)]
    assert sql("SELECT max(length(content)) FROM ledger_events")[0][0] < 1000
    assert ledger.effects()[0].result == [long, len(old)]
    with pytest.raises(BlobMissing):
        run.effects[0].get_blob("0" * 64)


def test_an_outcome_may_add_targets(run, shop):
    def sweep(effect: Effect):
        effect.add_target("order:7")
        raise TimeoutError

    assert run.call(tool(sweep)).effect.targets == ("order:7",)
    assert run.call(shop.tool(), order(7)).status == "refused"


def test_a_target_function_that_raises_means_bad_arguments(run, shop):
    def inside(order):
        raise ValueError(f"{order} is outside")

    outcome = run.call(shop.tool(target=inside), order("../x"))
    assert (outcome.status, run.effects) == ("failed", [])
    assert "../x is outside" in outcome.error


def test_a_wrapped_tool_takes_a_handler_for_each_call_and_is_guarded_by_its_arguments(run, shop):
    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    wrapped = Tool.from_schema("post", schema, description="Post it.")
    handler = shop.hook(lambda args, effect: shop.do("post", args["to"], effect.key))
    shop.fail("post", LOST_REPLY)
    calls = [run.call(wrapped, args, handler=handler) for args in [{"to": t} for t in "aab"] + [{}]]
    assert statuses(calls) == ["in_doubt", "refused", "applied", "failed"]
    assert (shop.saw, wrapped.schema) == (["post a", "post b"], schema)


def test_a_retry_does_not_inherit_what_an_earlier_prepare_saved(run, shop):
    charge, olds = shop.tool(), ["old row", None]
    charge.prepare(lambda: olds.pop(0))
    shop.fail("charge", NotApplied("busy"))
    assert run.call(charge, order(1), call_id="c").effect.saved == "old row"
    retried = run.call(charge, order(1), call_id="c").effect
    assert (retried.status, retried.saved) == ("applied", None)


@pytest.mark.parametrize("saved", [b"bytes", {1: "int key"}, Decimal("1.10"), SecretStr("s")])
def test_nothing_is_sent_if_its_undo_would_get_back_something_else(run, shop, saved):
    charge = shop.tool()
    charge.prepare(lambda: saved)
    outcome = run.call(charge, order(1))
    assert (outcome.status, "could not be stored" in outcome.error, shop.saw) == (
        "failed",
        True,
        [],
    )


def test_a_call_id_replays_though_a_default_is_new_each_time(run):
    @tool
    def book(seat: str, ticket: UUID = Field(default_factory=uuid4)):  # noqa: B008
        return str(ticket)

    first, second = (run.call(book, {"seat": "4A"}, call_id="c").unwrap() for _ in range(2))
    assert (first, len(run.effects)) == (second, 1)
    with pytest.raises(CallMismatch):
        run.call(book, {"seat": "4B"}, call_id="c")


def test_a_set_is_the_same_argument_in_every_process(run):
    @tool(target="seats", once=True)
    def hold(seats: set[str], rows: list[list[int]]): ...

    seats = [f"seat {number:02}" for number in range(20)]
    effect = run.call(hold, {"seats": seats[::-1], "rows": [{8, 1}]}).effect
    assert effect.args == {"seats": seats, "rows": [[1, 8]]}


def test_a_key_that_pydantic_cannot_write_is_a_bad_argument(run):
    @tool
    def label(labels: dict): ...

    outcome = run.call(label, {"labels": {"\ud800": 1}})
    assert (outcome.status, outcome.error[:13]) == ("failed", "Bad arguments")


def test_a_retry_that_no_process_has_the_handler_for_is_listed(ledger, run):
    def refuse():
        raise NotApplied("no")

    ledger.retry(run.call(Tool.from_schema("wrapped", {}), handler=refuse).effect)
    ledger.work(once=True)
    (stuck,) = ledger.effects(unresolved=True)
    assert (stuck.status, "has no handler" in stuck.error) == ("queued", True)


def test_a_check_that_returns_false_proves_nothing(run, shop):
    charge = shop.tool()
    charge.check(lambda: False)
    shop.fail("charge", LOST_REQUEST)
    assert run.call(charge, order(1)).status == "in_doubt"


def test_a_lock_makes_calls_take_turns_but_is_no_target(run, shop, background):
    sweep, charge = shop.tool("sweep", target=None, lock="order:1"), shop.tool()
    gate = shop.gate("sweep", then=LOST_REPLY)
    sweeping = background(run.call, sweep, order("all"))
    gate.wait()
    charging = background(run.call, charge, order(1))
    assert run.call(charge, order(2)).status == "applied"
    assert not charging.done()
    gate.open()
    assert statuses([sweeping.result(), charging.result()]) == ["in_doubt", "applied"]
    assert shop.saw == ["charge 2", "sweep all", "charge 1"]


def test_a_doubt_can_ask_for_its_resend_to_wait(connect, clock, shop):
    shop.fail("charge", InDoubt("overloaded", after=600))
    run = connect(clock=clock).run("trip")
    assert run.call(shop.tool(idempotent=True), order(1)).error == "overloaded"
    assert run.recover() == []
    clock.advance(600)
    assert statuses(run.recover()) == ["applied"]


def test_a_copy_of_a_tool_keeps_its_hooks(ledger, run, shop):
    careful = shop.tool().replace(name="careful", approval=True)
    ledger.approve(run.call(careful, order(1)).effect)
    run.recover()
    assert [each.tool for each in run.backtrack("start", reason="").undone] == ["careful"]
    assert shop.saw == ["charge 1", "uncharge 1"]
