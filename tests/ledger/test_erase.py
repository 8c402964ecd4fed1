"""Erasure and purge. `connect` verifies the store after each test."""

import json
from datetime import UTC, datetime
from functools import partial
from itertools import count

import pytest

from ledger import (
    Effect,
    InvalidValue,
    Ledger,
    NotAllowed,
    NotApplied,
    ReadOnly,
    RunBusy,
    UnknownCheckpoint,
    UnknownRun,
    tool,
)
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent
from tests.support.databases import traces
from tests.support.script import call
from tests.support.shop import LOST_REPLY, Shop, order, statuses

SECRET = "hunter2-4111"


@pytest.fixture
def found(where, sql):
    return partial(traces, where, sql)


def test_a_message_goes_from_every_table_and_file_and_the_rest_stays(ledger, found):
    with ledger.run("trip") as run:
        for number in range(300):  # So that pages split, and leave stale copies behind.
            run.append(f"{number} " * 100)
            if number == 20:
                offset = run.append({"role": "user", "content": f"My card is {SECRET}. " * 2000})
    heads = ledger.verify().heads
    assert found(SECRET)
    erasure = ledger.erase("trip", offset, reason="asked for", by="ada")
    assert erasure.events == {"trip": [offset]}
    assert found(SECRET) == []
    assert len(ledger.state("trip").messages) == 300
    assert ledger.verify(heads).ok
    last = ledger.events("trip")[-1]
    assert (last.kind, last.actor, last.content["reason"]) == ("erased", "ada", "asked for")


def test_copies_in_notices_rewrites_and_the_parent_go_too(ledger, shop, found):
    with ledger.run("trip") as run:
        with run.child("trip/helper") as child:
            made = child.call(shop.tool("notify", undo=False), order(SECRET)).effect
        run.backtrack("start", reason="no")
        run.rewrite(run.context())
        assert SECRET in json.dumps(run.context())
    erasure = ledger.erase("trip/helper", made.offset)
    assert erasure.events.keys() == {"trip", "trip/helper"}
    assert found(SECRET) == []
    [effect] = ledger.effects(unresolved=True)
    assert (effect.tool, effect.status, effect.flagged) == ("notify", "applied", True)
    with ledger.run("trip") as run:
        assert "notify({}) by the subagent" in run.context()[-1]["content"]


def test_a_tag_takes_whole_runs_with_their_names_blobs_and_children(ledger, shop, found):
    @tool
    def keep(effect: Effect):
        effect.put_blob(SECRET.encode() * 5000)
        return SECRET * 5000

    with ledger.run(f"for-{SECRET}", tags={"customer": SECRET}) as run:
        run.set(SECRET, 1)
        run.checkpoint(SECRET)
        run.note(SECRET)
        run.call(keep)
        run.call(shop.tool(once="ledger"), order(SECRET))
        with run.child("helper", tags={"customer": "someone else"}) as child:
            child.append(SECRET)
    with ledger.run("other", tags={"customer": "8"}) as run:
        run.append("This stays.")
    before = statuses(ledger.effects())

    erasure = ledger.erase(tags={"customer": SECRET}, once="forget")
    assert (erasure.blobs, len(erasure.irreversible)) == (2, 1)
    assert found(SECRET) == []
    assert statuses(ledger.effects()) == before
    assert [each.tool for each in ledger.effects()] == ["keep", "charge"]
    first, helper, other = ledger.runs()
    assert (first.name, first.tags, helper.parent) == (f"erased-{first.id}", {}, first.name)
    assert ledger.state(other.name).messages == ["This stays."]
    assert erasure.renamed[f"for-{SECRET}"] == first.name
    with ledger.run(first.name) as run:
        assert len(run.effects) == 2
    assert ledger.erase(first.name).events == {}


def test_a_text_is_found_however_it_was_escaped(ledger, found):
    text = 'Zoë "Z" Ng'

    @tool
    def keep(effect: Effect):
        effect.put_blob(text.encode())

    with ledger.run("trip") as run:
        for message in (text, json.dumps(text), json.dumps(text, ensure_ascii=False), "Zoë"):
            run.append(message)
        run.call(keep)
    erasure = ledger.erase(containing=text)
    assert (erasure.events, erasure.blobs) == ({"trip": [2, 3, 4, 7]}, 1)
    assert ledger.state("trip").messages == ["Zoë"]


@pytest.mark.parametrize(
    ("logged", "sought"),
    [
        (json.dumps({"name": "Émile 🙂"}), "émile 🙂"),
        (json.dumps(json.dumps("MÜLLER")), "Müller"),
        ('{"born": "01\\/02\\/1980"}', "01/02/1980"),
        ('"Smith \\u0026 Sons"', "smith & sons"),
        ("C:\\new", "c:\\new"),
        ("Jose\u0301", "JOSÉ"),
        ("Y\u0131ld\u0131z", "YILDIZ"),
        ("İpek", "ipek"),
        ({"role": "user", "content": "Hello.", "Ann": 1}, "ann"),
        ({"role": "user", "id": "ann@x.org"}, "ann"),
        ({"role": "user", "id": "DE89370400440532013000"}, "0532013000"),
        ({"role": "user", "usage": {"by": {"name": "Ann"}}}, "ann"),
        ({"role": "tool", "content": [{"kind": "request", "ann": 1}]}, "ann"),
        ({"role": "user", "id": "0b1f4111-aaaa-4bbb-8ccc-0123456789ab"}, "0b1f4111-aaaa-4bbb"),
        ({"part_kind": "tool-return", "content": {"role": "user", "ann": 1}}, "ann"),
    ],
    ids=ascii,
)
def test_a_text_is_found_however_it_was_spelt(ledger, run, logged, sought):
    run.append(logged)
    run.rewrite(["other", [logged]])
    run.close()
    assert ledger.erase(containing=sought).events == {"trip": [2, 3]}
    assert ledger.run("trip").context(notify=False) == ["other"]


def test_a_blob_that_another_event_needs_stays(ledger):
    @tool(repeatable=True)
    def same():
        return "long " * 5000

    with ledger.run("trip") as run:
        first, second = run.call(same).effect, run.call(same).effect
    assert ledger.erase("trip", first.offset).blobs == 0
    assert ledger.effect(second.id).result == second.result


def test_a_dry_run_needs_no_right_to_write(connect, ledger, shop):
    with ledger.run("trip") as run:
        staged = run.call(shop.mail(), order(7)).effect
    before, reader = ledger.events("trip"), connect(read_only=True)
    assert reader.erase("trip", dry_run=True).needed == [staged.id]
    with pytest.raises(ReadOnly):
        reader.erase("trip")
    assert ledger.events("trip") == before


@pytest.mark.parametrize("pending", ["staged", "queued", "in_doubt", "undo_failed"])
def test_what_is_still_needed_is_refused_or_flagged_and_never_sent(ledger, shop, pending):
    with ledger.run("innocent", tags={"customer": "7"}) as run:
        run.append("First in line.")
    with ledger.run("trip", tags={"customer": "7"}) as run:
        shop.fail("charge", *[LOST_REPLY] * (pending == "in_doubt"))
        made = shop.tool(outbox=pending in ("staged", "queued"))
        effect = run.call(made, order(7)).effect
        if pending == "queued":
            run.commit(wait=False)
        if pending == "undo_failed":
            shop.fail("uncharge", NotApplied("down"))
            run.backtrack("start", reason="no")
    with pytest.raises(NotAllowed, match=f"still needed .* {effect.id}"):
        ledger.erase(tags={"customer": "7"})
    assert ledger.state("innocent").messages == ["First in line."]

    requests = list(shop.requests)
    assert ledger.erase("trip", effect.offset, force=True).needed == [effect.id]
    with ledger.run("trip") as run:
        run.commit()
    ledger.work(once=True)
    [after] = ledger.effects(unresolved=True)
    assert after.status == ("failed" if pending in ("staged", "queued") else pending)
    assert after.flagged
    assert shop.requests == requests
    with pytest.raises(NotAllowed, match="erased"):
        ledger.retry(after)
    ledger.acknowledge(after)
    assert ledger.effects(unresolved=True) == []


def test_a_delivery_behind_an_erased_one_waits_for_a_person(ledger, shop):
    with ledger.run("trip") as run:
        first = run.call(shop.mail(), order(1)).effect
        run.call("mail", order(2))
        run.commit(wait=False)
    ledger.erase("trip", first.offset, force=True)
    ledger.work(once=True)
    assert shop.saw == []
    erased, second = ledger.effects(unresolved=True)
    ledger.discard(erased)
    ledger.retry(second)
    ledger.work(once=True)
    assert (shop.saw, ledger.effects(unresolved=True)) == (["mail 2"], [])


def test_a_search_spares_the_names_that_do_not_hold_the_text(ledger, shop, found):
    @tool(target="order", once="ledger")
    def pay(order: str, to: str):
        shop.do("pay", order, None)

    args = {"order": "7", "to": SECRET}
    with ledger.run("trip", tags={"customer": "7", "mail": SECRET.upper()}) as run:
        run.call(pay, args, call_id="first")
        run.child("trip/helper").close()
    assert ledger.erase(containing=SECRET).renamed == {}
    assert found(SECRET) == found(SECRET.upper()) == []
    assert [each.name for each in ledger.runs(tags={"customer": "7"})] == ["trip", "trip/helper"]
    with ledger.run("trip") as run, ledger.run("other") as other:
        assert run.call(pay, args, call_id="first").status == "applied"
        assert other.call(pay, args).status == "refused"
        assert run.call(pay, args | {"order": "8"}).status == "applied"
    assert shop.saw == ["pay 7", "pay 8"]

    ledger.erase(tags={"customer": "7"}, once="forget")
    ledger.erase("other")
    assert found("order:7") == found("customer") == []


def test_a_search_does_not_match_the_ledgers_own_words(ledger, shop):
    with ledger.run("trip") as run:
        run.call(shop.tool(), order(7, cents=4111))
    assert [ledger.erase(containing=e, dry_run=True).events for e in ("name", "tool")] == [{}, {}]
    assert ledger.erase(containing="4111", dry_run=True).events == {"trip": [2, 3]}


def doubt(run, shop):
    shop.fail("charge", LOST_REPLY)
    run.call("charge", order(7))
    return lambda run: run.call("book", order(7))


def unheard(run, shop):
    run.call("charge", order(7))
    run.__exit__(KeyError, KeyError(), None)
    return lambda run: run.call("charge", order(7))


def once(run, shop):
    run.call("once", order(7))
    return lambda run: run.call("once", order(7))


def flagged(run, shop):
    run.call("notify", order(7))
    run.backtrack("start", reason="no")
    return lambda run: run.call("notify", order(7))


def kept(run, shop):
    _, later = (run.call("charge", order(7)).effect for _ in range(2))
    run.backtrack("start", reason="no", keep=[later])
    return lambda run: run.recover()


def undo_behind_a_doubt(run, shop):
    run.call("book", order(7))
    doubt(run, shop)
    run.backtrack("start", reason="no")
    return lambda run: run.recover()


def asked_to_wait(run, shop):
    shop.fail("mail", NotApplied("busy", retry=True, after=3600))
    for each in (1, 2):
        run.call("mail", order(each))
    run.commit()
    return lambda run: run.recover()


@pytest.mark.parametrize(
    "story", [doubt, unheard, once, flagged, kept, undo_behind_a_doubt, asked_to_wait]
)
def test_no_erasure_makes_the_ledger_more_willing_to_act(story):
    """Whichever event goes, and then whatever that logged, nothing is sent or hidden."""
    for offset in count(1):
        shop = Shop()
        tools = [shop.tool(), shop.tool("book"), shop.tool("once", once=True), shop.mail()]
        with Ledger(":memory:", [*tools, shop.tool("notify", undo=False)]) as ledger:
            with ledger.run("trip") as run:
                try_again = story(run, shop)
            if offset == (length := len(ledger.events("trip"))):
                break
            requests, unresolved = list(shop.requests), ledger.effects(unresolved=True)
            ledger.erase("trip", offset, force=True)
            for each in ledger.events("trip")[length:]:
                ledger.erase("trip", each.offset)
            assert {e.id for e in unresolved} <= {e.id for e in ledger.effects(unresolved=True)}
            with ledger.run("trip") as run:
                try_again(run)
            assert (offset, shop.requests) == (offset, requests)
            assert ledger.verify().ok


def test_a_call_whose_id_is_erased_is_not_replayed_as_a_new_one(ledger, shop):
    with ledger.run("trip") as run:
        run.call(shop.tool(), order(7), call_id=SECRET)
        run.append("It is paid.")
    ledger.erase(containing=SECRET)
    assert ledger.run("trip").call("charge", order(7), call_id=SECRET).status == "refused"


def test_an_erased_label_does_not_lead_to_an_earlier_checkpoint(ledger):
    with ledger.run("trip") as run:
        _, second = run.checkpoint("pay"), run.checkpoint("pay")
    ledger.erase("trip", second)
    with pytest.raises(UnknownCheckpoint):
        ledger.preview("trip", "pay")


def test_a_spent_key_stays_spent(ledger, shop):
    shop.fail("charge", NotApplied(SECRET, final=True))
    with ledger.run("trip") as run:
        run.call(shop.tool(), order(7))
    ledger.erase(containing=SECRET)
    ledger.retry(ledger.effects()[0])
    ledger.work(once=True)
    assert len(set(shop.keys("charge"))) == 2


def test_what_else_an_erased_notice_said_is_told_again(ledger):
    with ledger.run("trip") as run:
        offset, _ = run.note(SECRET), run.note("This stays.")
        run.backtrack("start", reason="no")
        run.context()
    ledger.erase("trip", offset)
    [notice] = ledger.run("trip").context()
    assert notice["content"].endswith("Your notes:\n- This stays.")


def test_a_refusal_outlives_the_run_that_caused_it(ledger, shop):
    with ledger.run("first", tags={"old": "yes"}) as first, ledger.run("second") as second:
        first.call(shop.tool(once="ledger"), order(7))
        second.call("charge", order(7), call_id="a")
    ledger.purge(datetime.max.replace(tzinfo=UTC), tags={"old": "yes"})
    assert ledger.run("second").call("charge", order(7), call_id="a").status == "refused"


@pytest.mark.parametrize("event", [0, -1])
def test_a_backtrack_flags_an_erased_effect_and_runs_no_undo_blind(ledger, shop, event):
    with ledger.run("trip") as run:
        effect = run.call(shop.tool(), order(7)).effect
    assert ledger.erase("trip", effect.history[event].offset).irreversible == [effect.id]
    report = ledger.run("trip").backtrack("start", reason="no")
    assert ([each.id for each in report.flagged], shop.saw) == ([effect.id], ["charge 7"])


def test_a_live_writer_anywhere_in_the_family_stops_it(connect, ledger, run):
    with run.child("trip/helper") as child:
        child.append(SECRET)
    for eraser in (ledger, connect()):
        with pytest.raises(RunBusy, match="'trip' has a live writer"):
            eraser.erase("trip/helper")


def test_a_dead_writers_attempt_becomes_a_flagged_doubt(run, shop, usurp, background):
    gate = shop.gate("charge")
    calling = background(run.call, shop.tool(), order(7))
    gate.wait()
    heir = usurp()
    [effect] = heir.effects()
    heir.erase("trip", effect.offset, force=True)
    assert [(each.status, each.flagged) for each in heir.effects()] == [("in_doubt", True)]
    gate.open()
    assert calling.result().status == "applied"


def test_a_writer_that_was_taken_for_dead_forgets_the_text(run, usurp, found):
    offset = run.note(SECRET)
    usurp().erase("trip", offset)
    run.backtrack("start", reason="no")
    assert SECRET not in json.dumps(run.context())
    assert found(SECRET) == []


@pytest.mark.parametrize("mode", ["sync"], indirect=True)
@pytest.mark.parametrize("source", ["task", "reply", "result"])
def test_the_agent_loops_copies_go_too(ledger, found, source):
    def word(place):
        return SECRET if place == source else "plain"

    @tool(read_only=True)
    def look(at: str):
        raise ValueError(word("result"))

    model = ScriptedModel(
        call("look", at=word("reply")),
        call("backtrack", to="start", reason="no"),
        call("finish", answer="Done."),
    )
    with ledger.run("trip") as run:
        Agent(model, [look]).run(run, f"Find {word('task')}.")
    first = next(each for each in ledger.events("trip") if SECRET in json.dumps(each.content))
    ledger.erase("trip", first.offset)
    assert found(SECRET) == []
    with pytest.raises(NotAllowed, match="budget and constraints"):
        Agent(model, [look]).run(ledger.run("trip"))


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({}, "Say what to erase"),
        ({"tags": {}}, "Say what to erase"),
        ({"offset": 1}, "goes with a run"),
        ({"run": "trip", "offset": 99}, "offsets go from 0 to 2"),
        ({"run": "trip", "offset": -1}, "offsets go from 0 to 2"),
        ({"containing": " "}, "everything would match"),
        ({"containing": "x", "reason": "x leaked"}, "reason holds the text"),
    ],
)
def test_an_unclear_request_is_refused(ledger, asked, said):
    ledger.run("trip").close()
    with pytest.raises(InvalidValue, match=said):
        ledger.erase(**asked)


def test_purge_takes_old_settled_families_and_says_why_others_stay(connect, shop, clock, found):
    ledger, mail = connect(clock=clock), shop.mail()
    with ledger.run("done") as run, run.child("done/helper") as child:
        child.call(shop.tool(), order(SECRET))
    with ledger.run("staged") as run:
        staged = run.call(mail, order(1)).effect
    ledger.run("held").close()
    ledger.hold("held")
    ledger.run("open")
    with ledger.run("parent") as run:
        run.child("parent/young").close()
    clock.advance(100)
    ledger.run("parent/young").close()
    cutoff = datetime.fromtimestamp(clock() - 50, UTC)

    foreseen = ledger.purge(cutoff, dry_run=True)
    assert len(ledger.runs()) == 7
    assert ledger.purge(cutoff, tags={"no": "match"}).runs == []
    assert ledger.purge(cutoff) == foreseen
    assert foreseen.runs == ["done", "done/helper"]
    assert foreseen.kept == {
        "staged": f"Effect {staged.id} of run 'staged' is staged.",
        "held": "Run 'held' is on hold.",
        "open": "Run 'open' has a live writer.",
        "parent": "It goes only together with 'parent/young', which is newer or has other tags.",
    }
    assert found(SECRET) == []
    with pytest.raises(UnknownRun):
        ledger.events("done")


@pytest.mark.parametrize(("where", "mode"), [("postgres", "sync")], indirect=True)
def test_a_vacuum_clears_postgresqls_files(ledger, sql):
    def is_on_disk():
        sql("CHECKPOINT")
        query = "SELECT pg_read_binary_file(pg_relation_filepath('ledger_events'))"
        return SECRET.encode() in sql(query)[0][0]

    with ledger.run("trip") as run:
        run.append(SECRET)
    ledger.erase("trip")
    assert is_on_disk()
    ledger.vacuum()
    assert not is_on_disk()


@pytest.mark.parametrize("older_is_in", ["the parent", "the fork"])
def test_no_older_value_takes_the_place_of_one_erased_in_a_fork(ledger, older_is_in):
    with ledger.run("trip") as run:
        run.set("plan", "kept")
        if older_is_in == "the parent":
            run.set("address", "old")
        with run.fork("outer") as outer, outer.fork("inner") as inner:
            if older_is_in == "the fork":
                inner.set("address", "old")
            inner.set("address", "secret")
    ledger.erase(containing="secret")
    with ledger.run("trip") as run:
        outer = run.fork("outer")
        assert ledger.state("inner").values == {"plan": "kept"}
        outer.adopt("inner")
        run.adopt(outer)
        assert run.state.values == {"plan": "kept"}
    ledger.erase("outer")
    assert ledger.state("trip").values == {"plan": "kept"}
    ledger.erase("trip")
    assert "address" not in str([ledger.events(each.name) for each in ledger.runs()])
    assert ledger.verify().ok


def test_a_forks_erased_value_conflicts_with_one_that_its_parent_has_set_since(ledger):
    with ledger.run("trip") as run:
        run.set("address", "old")
        with run.fork("other") as fork:
            fork.set("address", "secret")
        run.set("address", "new")
    ledger.erase(containing="secret")
    with ledger.run("trip") as run:
        assert run.adopt("other").conflicts == ["The parent has set the value 'address' too."]
        assert run.state.values == {"address": "new"}
