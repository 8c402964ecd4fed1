"""The redact hook."""

import logging

import pytest

from ledger import Effect, InvalidValue, NotAllowed, NotApplied, TypedEvent, tool
from tests.support.databases import traces
from tests.support.shop import order

KEY = "sk-live-123"


def redact(text):
    return text.replace(KEY, "[key]")


class Said(TypedEvent, kind="test.said"):
    text: str


def test_a_secret_reaches_the_tool_and_never_the_store(connect, where, sql, caplog):
    caplog.set_level(logging.INFO, "ledger")
    seen, failures = [], [NotApplied(f"{KEY} is busy", retry=True)]

    @tool
    def post(token: str, effect: Effect):
        seen.append((token, effect.args["token"]))
        if failures:
            raise failures.pop()
        return {"echo": token * 5000}

    @tool(read_only=True)
    def read(token: str):
        seen.append(token)
        return token

    with connect(redact=redact).run("trip") as run:
        run.append({"role": "user", "content": [KEY], KEY: 1})
        run.set("key", KEY)
        run.note(KEY)
        run.log(Said(text=KEY))
        for _ in range(2):
            assert run.call(post, {"token": KEY}, call_id="a").result == {"echo": "[key]" * 5000}
            assert run.call(read, {"token": KEY}, call_id="b").result == "[key]"
        assert run.call(post, {KEY: KEY}).status == "failed"
        assert KEY not in str(run.call(KEY))
        failures.append(ValueError(f"{'x' * 9980}{KEY}"))
        assert run.call(post, {"token": "x"}).error.endswith("x[key]")
        assert run.state.values == {"key": "[key]"}
        run.rewrite([KEY])
        run.backtrack("start", reason=KEY)
        run.context()
    assert seen == [(KEY, KEY), (KEY, KEY), KEY, ("x", "x")]
    assert traces(where, sql, KEY) == []
    assert traces(where, sql, "[key]")
    assert KEY not in str(caplog.messages)


def test_what_an_undo_or_a_delivery_needs_is_spared(connect, shop):
    with connect(redact=redact).run("trip") as run:
        run.call(mail := shop.mail(), order(KEY))
        run.commit(wait=False)
        run.checkpoint("choose")
        run.call(charge := shop.tool(), order(KEY))
    with connect(charge, mail, redact=redact).run("trip") as run:
        [undone] = run.backtrack("choose", reason="no").undone
        assert KEY not in run.context()[-1]["content"]
    assert undone.result == {"id": f"charge-{KEY}"}
    assert shop.saw == [f"{action} {KEY}" for action in ("charge", "mail", "uncharge")]


def test_redacted_arguments_are_never_sent_from_the_log(connect, shop):
    ledger = connect(redact=redact)
    shop.fail("post", NotApplied("no"))
    with ledger.run("trip") as run:
        failed = run.call(shop.tool("post", undo=False), order(KEY)).effect
        run.call("post", order(f"2 {KEY}"))
    with pytest.raises(NotAllowed, match="arguments were redacted"):
        ledger.retry(failed)
    with connect(shop.tool("post")).run("trip") as run:  # It has gained an undo since.
        assert len(run.backtrack("start", reason="no").flagged) == 1
    assert shop.saw == [f"post 2 {KEY}"]


def test_a_broken_hook_lets_nothing_through_and_loses_no_outcome(connect, shop, where, sql):
    def broken(text):
        if KEY in text:
            raise ValueError(text)
        return text

    run = connect(redact=broken).run("trip")
    with pytest.raises(InvalidValue, match=r"^The redact hook raised ValueError\. Mend it\.$"):
        run.append(KEY)
    shop.fail("charge", NotApplied(KEY))
    assert run.call(shop.tool(), order(7)).status == "failed"
    made = run.call(tool(lambda: KEY, name="mint"))
    assert (made.status, made.result) == ("applied", None)
    assert traces(where, sql, KEY) == []
    with pytest.raises(InvalidValue, match="returned NoneType"):
        connect(redact=lambda text: None).run("other").note("x")


def test_the_logger_gets_no_secret_from_a_tool_or_a_check(connect, shop, caplog):
    caplog.set_level("INFO", "ledger")
    secret = "sk-4711"
    ledger = connect(redact=lambda text: text.replace(secret, "[key]"))
    for action in ("look", "charge", "find"):
        shop.fail(action, RuntimeError(f"bad key {secret}"))
    for each in (shop.tool("look", undo=False, read_only=True), shop.tool(check=True)):
        ledger.run(each.name).call(each, {"order": "1"})
    assert (secret in caplog.text, caplog.text.count("bad key [key]")) == (False, 3)
