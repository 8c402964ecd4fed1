"""What the adapters share, with a plain function in the place of a framework's tool."""

import asyncio
from contextvars import ContextVar

import pytest

from ledger import InvalidTool, Ledger, NotAllowed, NotApplied, Settings, tool
from ledger.adapters.bridge import adopt, current_effect, declare, senders
from ledger.adapters.bridge.calls import FrameworkCall


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "agent.db", settings=Settings(backoff_seconds=0)) as ledger:
        yield ledger


@pytest.fixture
def call(run, mode):
    def make(tool, args, function, *, id="1", **more):
        async def invoke():
            return function()

        if mode == "sync":
            return FrameworkCall(tool, args, function, **more).make(run, id)
        return asyncio.run(FrameworkCall(tool, args, invoke, **more).amake(run, id))

    return make


def raising(error):
    def function():
        raise error

    return function


def test_an_undeclared_tool_is_irreversible(ledger, run, call):
    receipt = object()
    answer = call(adopt(ledger, "post"), {"text": "hi"}, lambda: receipt, keep=lambda _: "posted")
    assert (answer.fresh, answer.value, answer.text) == (True, receipt, "posted")
    assert [each.tool for each in run.backtrack("start", reason="no").flagged] == ["post"]


def test_a_call_id_replays_the_logged_text(ledger, call):
    post = adopt(ledger, "post")
    call(post, {}, lambda: {"id": 7})
    again = call(post, {}, raising(AssertionError("It ran twice.")))
    assert (again.fresh, again.text, again.is_error) == (False, '{"id": 7}', False)


def test_an_error_is_a_doubt_unless_it_is_declared_harmless(ledger, call):
    ledger.register(declare("pay", not_applied=KeyError))
    pay, error = adopt(ledger, "pay"), TimeoutError("slow")
    doubted = call(pay, {"n": 1}, raising(error))
    assert (doubted.outcome.status, doubted.raised, doubted.is_error) == ("in_doubt", error, True)
    assert call(pay, {"n": 1}, list, id="2").outcome.status == "refused"
    assert call(pay, {"n": 2}, raising(KeyError("x")), id="3").outcome.status == "failed"
    paused = call(pay, {"n": 3}, raising(EOFError()), id="4", not_applied=(EOFError,))
    assert (paused.outcome.status, type(paused.raised)) == ("failed", EOFError)


def test_a_check_finds_the_key_that_the_tool_sent(ledger, call):
    landed = set()

    def pay():
        landed.add(current_effect().key)
        raise TimeoutError

    def find(effect):
        if effect.key not in landed:
            raise NotApplied
        return "paid"

    ledger.register(declare("pay", check=find))
    answer = call(adopt(ledger, "pay"), {}, pay)
    assert (answer.text, answer.raised) == ("paid", None)
    with pytest.raises(NotAllowed, match="only inside a tool"):
        current_effect()


@pytest.mark.parametrize("args", [{"order": "7"}, '{"order": "7"}'])
def test_an_undo_gets_an_argument_that_was_left_to_its_default(ledger, run, call, args):
    refunds, schema = [], {"properties": {"order": {}, "cents": {"default": 100}}}
    ledger.register(declare("pay", undo=lambda order, cents: refunds.append((order, cents))))
    call(adopt(ledger, "pay", schema), args, list, schema=schema)
    assert run.backtrack("start", reason="no").clean
    assert refunds == [("7", 100)]


def test_each_staged_call_is_sent_in_its_own_context(ledger, run, call):
    sent, tenant = [], ContextVar("tenant")
    ledger.register(mail := declare("mail", outbox=True, send=raising(AssertionError)))
    for name in ("ann", "bob"):
        tenant.set(name)

        def send(effect, closure=name):
            sent.append(
                (effect.args["to"], closure, tenant.get(), current_effect().id == effect.id)
            )

        call(mail, {"to": name}, raising(AssertionError("It was not staged.")), id=name, send=send)
    tenant.set("staff")
    run.commit()
    assert sent == [("ann", "ann", "ann", True), ("bob", "bob", "bob", True)]
    assert len(mail.senders) == 0


def test_a_call_whose_context_is_gone_is_listed_and_borrows_none(ledger, run, call):
    sent = []
    ledger.register(mail := declare("mail", outbox=True))
    call(mail, {"to": "a"}, list)
    call(mail, {"to": "b"}, list, id="2", send=sent.append)
    run.commit()
    waiting = ledger.effects(unresolved=True)[0]
    assert (waiting.status, waiting.args) == ("queued", {"to": "a"})
    assert "Declare the tool with send=" in waiting.error
    assert {"to": "a"} not in [each.args for each in sent]


def test_a_refused_repeat_lends_its_context_to_nothing(ledger, run, call):
    pay = adopt(ledger, "pay")
    call(pay, {}, raising(TimeoutError()))
    assert call(pay, {}, list, id="2", send=print).outcome.status == "refused"
    assert len(pay.senders) == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_the_declared_hook_sends_what_memory_has_dropped_or_closed(
    ledger, run, call, monkeypatch, is_async
):
    sent = []

    def send(to, effect):
        sent.append(f"declared {to} {current_effect().id == effect.id}")

    async def asend(to, effect):
        send(to, effect)

    def closed(effect):
        raise senders.ContextGone("It is closed.")

    monkeypatch.setattr(senders, "MAX_UNSENT", 2)
    ledger.register(mail := declare("mail", outbox=True, send=asend if is_async else send))
    for to in "abc":
        own = closed if to == "b" else lambda effect: sent.append("own")
        call(mail, {"to": to}, list, id=to, send=own)
    run.commit()
    assert sent == ["declared a True", "declared b True", "own"]


def test_a_worker_sends_with_the_declared_hook(ledger, run, call):
    sent = []
    ledger.register(mail := declare("mail", outbox=True, send=lambda to: sent.append(to)))
    call(mail, {"to": "a"}, list)
    run.commit(wait=False)
    ledger.work(once=True)
    assert sent == ["a"]


def test_mistakes_in_a_declaration_are_named(ledger):
    ledger.register(declare("pay", undo=lambda amount: None), tool(lambda: None, name="own"))
    with pytest.raises(InvalidTool, match=r"uses 'amount', which is not one of .*\(cents\)"):
        adopt(ledger, "pay", {"properties": {"cents": {}}})
    with pytest.raises(InvalidTool, match="each have a tool of their own named 'own'"):
        adopt(ledger, "own")
    with pytest.raises(InvalidTool, match="no option 'readonly'"):
        declare("pay", readonly=True)
    with pytest.raises(InvalidTool, match="must be an exception type"):
        declare("pay", not_applied="KeyError")
    with pytest.raises(InvalidTool, match="takes the name"):
        declare(print)


def test_a_declaration_that_nearly_fits_is_warned_of(caplog):
    with Ledger(":memory:", [declare("send_mail", outbox=True), declare("get_user")]) as ledger:
        for name in ("get_user", "get_users", "charge", "send_email", "crm_send_mail"):
            adopt(ledger, name)
    assert [each.args for each in caplog.records] == [
        ("send_email", "send_mail"),
        ("crm_send_mail", "send_mail"),
    ]
