"""The stored format: append-only, verifiable, erasable, and tolerant of the future."""

import hashlib
import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy.exc import DBAPIError

from ledger import InvalidValue, Ledger, Settings, StoreError, UnknownEvent
from ledger.log import contents
from tests.support.shop import LOST_REPLY, LOST_REQUEST, Shop, order, statuses


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def ledger(where):
    with Ledger(where) as ledger:
        yield ledger


@pytest.fixture
def story(ledger, shop):
    """A closed run with a message, a blob, and an undone, a discarded and a flagged effect."""
    with ledger.run("trip", tags={"customer": "secret-tag"}) as run:
        run.append("secret-message")
        charge = shop.tool(once=True)
        charge.prepare(lambda effect: effect.put_blob(b"secret-blob"))
        for each in (charge, shop.mail(), shop.tool("notify", undo=False)):
            run.call(each, order("secret-order"))
        run.note("secret-note")
        run.backtrack("start", reason="secret-reason")
        run.context()
        run.checkpoint("secret-label", barrier=True)


@pytest.fixture
def unguard(where, sql):
    """Lets a test change what it likes, as an administrator could."""

    def drop_triggers():
        table = "" if where.startswith("sqlite") else " ON ledger_events"
        for name in ("update", "delete"):
            sql(f"DROP TRIGGER ledger_events_{name}{table}")

    return drop_triggers


def test_the_database_refuses_to_change_history(where, ledger, story, sql):
    before = ledger.events("trip")
    attempts = [
        "UPDATE ledger_events SET content = '1'",
        "UPDATE ledger_events SET content = NULL",
        "UPDATE ledger_events SET content = NULL, salt = NULL, digest = hash, actor = 'x'",
        "DELETE FROM ledger_events",
        'DELETE FROM ledger_events WHERE "offset" > 5',
        "DELETE FROM ledger_runs",
        "INSERT INTO ledger_events SELECT * FROM ledger_events WHERE true "
        "ON CONFLICT (run, \"offset\") DO UPDATE SET content = '1'",
    ]
    if where.startswith("sqlite"):
        attempts += [
            "REPLACE INTO ledger_events SELECT * FROM ledger_events",
            "REPLACE INTO ledger_runs VALUES (1, 'trip', NULL, NULL, 0, 0, 0, NULL)",
            "UPDATE ledger_runs SET id = 1",
        ]
    else:
        attempts += ["TRUNCATE ledger_events", "TRUNCATE ledger_runs CASCADE"]
    for statement in attempts:
        with pytest.raises(DBAPIError, match=r"append-only|only a settled run"):
            sql(statement)
    assert ledger.events("trip") == before


def test_a_settled_run_can_be_purged_whole(ledger, story, sql):
    ledger.acknowledge(ledger.effects(unresolved=True)[0])
    ledger.run("other").close()
    writer = ledger.run("trip")
    sql("DELETE FROM ledger_runs WHERE name = 'trip'")
    assert sql("SELECT count(DISTINCT run) FROM ledger_events") == [(1,)]
    for table in ("blobs", "tags", "effects", "claims"):
        assert sql(f"SELECT * FROM ledger_{table}") == []
    assert ledger.verify().ok
    for write in (lambda: writer.append("a"), writer.close):
        with pytest.raises(StoreError, match="purged"):
            write()


def test_a_run_with_staged_mail_is_not_settled(ledger, shop, sql):
    ledger.run("trip").call(shop.mail(), order(1))
    with pytest.raises(DBAPIError, match="only a settled run"):
        sql("DELETE FROM ledger_runs")


def test_an_erasure_that_was_not_logged_is_found(where, sql):
    with Ledger(where) as ledger:
        with ledger.run("trip") as run:
            run.append("one")
            run.append("two")
        ledger.erase("trip", 2)
        [(id, salt)] = sql("SELECT id, salt FROM ledger_events WHERE content LIKE '%two%'")
        sql(
            "UPDATE ledger_events SET content = NULL, salt = NULL, digest = :digest WHERE id = :id",
            digest=hashlib.sha256(bytes(salt) + b'"two"').digest(),
            id=id,
        )
        [problem] = ledger.verify().problems
    assert "account for all but 1 of its erased events" in problem


def test_a_child_whose_name_is_erased_is_still_its_parents(ledger, shop):
    with ledger.run("trip") as run, run.child("secret") as child:
        child.call(shop.tool(), order(1))
    ledger.erase(containing="secret")
    assert statuses(ledger.run("trip").backtrack("start", reason="").undone) == ["undone"]


COLUMNS = (
    'run, "offset", parent, kind, version, on_branch, at, actor, effect, attempt, status, '
    "content, id, salt, digest, hash"
)


def chain(run, previous, header, id, salt, content):
    """The hash, written out again from docs/reference/storage.md."""
    fields = [int(each) if isinstance(each, bool) else each for each in (run, *header, id.hex())]
    text = "".join(f"{'' if each is None else each}\n" for each in fields)
    digest = hashlib.sha256(salt + content.encode()).digest()
    return hashlib.sha256(previous + text.encode() + digest).digest()


def test_the_hash_chain_is_as_documented(ledger, story, sql):
    previous = b""
    for run, *header, content, id, salt, _, stored in sql(
        f'SELECT {COLUMNS} FROM ledger_events ORDER BY "offset"'
    ):
        previous = chain(run, previous, header, bytes(id), bytes(salt), content)
        assert previous == bytes(stored)
    assert ledger.verify().heads == {"trip": previous.hex()}


@pytest.mark.parametrize(
    ("tampering", "problem"),
    [
        ("UPDATE ledger_events SET content = '1' WHERE \"offset\" = 2", "offset 2 does not match"),
        (
            "UPDATE ledger_events SET status = 'failed' WHERE \"offset\" = 4",
            "offset 4 does not match",
        ),
        ('UPDATE ledger_events SET parent = 0 WHERE "offset" = 3', "offset 3 does not match"),
        ('DELETE FROM ledger_events WHERE "offset" = 4', "offset 4 is missing"),
        ("DELETE FROM ledger_events", "offset 0 is missing"),
        ("DELETE FROM ledger_blobs", "of the event at offset 3 is missing"),
        ("UPDATE ledger_blobs SET data = (SELECT hash FROM ledger_events LIMIT 1)", "was changed"),
    ],
)
def test_verify_finds_tampering(ledger, story, sql, unguard, tampering, problem):
    unguard()
    sql(tampering)
    report = ledger.verify()
    assert (report.ok, problem in report.problems[0]) == (False, True)


def test_a_cut_tail_shows_only_against_a_head_kept_elsewhere(ledger, story, sql, unguard):
    kept = ledger.verify().heads
    unguard()
    sql('DELETE FROM ledger_events WHERE "offset" = (SELECT max("offset") FROM ledger_events)')
    assert (ledger.verify().ok, ledger.verify().heads == kept) == (True, False)


def test_a_gap_before_a_snapshot_is_not_read_over(ledger, sql, unguard):
    with ledger.run("long") as run:
        run.transact(lambda tx: [tx.append(each) for each in range(60)])
    unguard()
    sql('DELETE FROM ledger_events WHERE "offset" = 30')
    with ledger.run("long") as run, pytest.raises(StoreError, match="damaged between"):
        run.context()


def test_a_gap_in_a_log_is_not_replayed_over(ledger, story, sql, unguard):
    unguard()
    sql('DELETE FROM ledger_events WHERE "offset" = 2')
    with pytest.raises(StoreError, match="damaged at offset 2"):
        ledger.run("trip")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE ledger_effects SET status = 'failed'",
        "DELETE FROM ledger_effects",
        "DELETE FROM ledger_claims",
        "UPDATE ledger_tags SET value = 'x'",
        "UPDATE ledger_runs SET name = 'other'",
    ],
)
def test_derived_tables_are_verified_and_rebuilt(ledger, story, sql, damage):
    before = ledger.runs(), ledger.effects()
    sql(damage)
    assert "differs from the log" in ledger.verify().problems[0]
    ledger.rebuild()
    assert (ledger.verify().ok, ledger.runs(), ledger.effects()) == (True, *before)


@pytest.fixture
def from_the_future(ledger, sql):
    def append(kind, *, version=1, on_branch=False, effect=None, status=None):
        events, run = ledger.events("trip"), ledger.runs()[0].id
        head = max(event.offset for event in events if event.on_branch)
        header = [len(events), head, kind, version, on_branch, 0, "future", effect, None, status]
        hash = chain(run, bytes.fromhex(events[-1].hash), header, b"id", b"salt", "{}")
        values = {
            f"v{n}": v for n, v in enumerate([run, *header, "{}", b"id", b"salt", None, hash])
        }
        places = ", ".join(f":{each}" for each in values)
        sql(f"INSERT INTO ledger_events ({COLUMNS}) VALUES ({places})", **values)
        return len(events)

    return append


@pytest.mark.parametrize("event", [{"kind": "teleported"}, {"kind": "appended", "version": 2}])
def test_an_unknown_event_stops_only_the_replay_that_needs_it(ledger, from_the_future, event):
    with ledger.run("trip") as run:
        before = run.append("a")
    from_the_future("mused")
    offset = from_the_future(**event, on_branch=True)
    run = ledger.run("trip")
    for read in (run.context, lambda: run.state):
        with pytest.raises(UnknownEvent, match=f"offset {offset} "):
            read()
    assert (run.state_at(before).messages, ledger.verify().ok) == (["a"], True)
    run.backtrack(before, reason="")
    assert run.state.messages == ["a"]


def test_an_effect_with_an_unknown_event_is_listed_and_left_alone(ledger, shop, from_the_future):
    charge = shop.tool()
    with ledger.run("trip") as run:
        odd, _ = (run.call(charge, order(number)).effect for number in (1, 2))
    offset = from_the_future("amended", effect=odd.id, status="applied")
    (flagged,) = ledger.run("trip").backtrack("start", reason="").flagged
    assert (f"offset {offset} " in flagged.error, shop.saw[2:]) == (True, ["uncharge 2"])


@pytest.mark.parametrize("opened_again", [False, True])
def test_the_children_of_format_1_share_targets_with_their_parents(
    where, shop, monkeypatch, opened_again
):
    charge = shop.tool()
    with monkeypatch.context() as old, Ledger(where) as ledger:
        old.setattr(contents.Tied, "version", 1)
        old.setattr(contents.Tied, "encode", lambda tie: json.dumps({"parent": tie.parent}))
        ledger.run("top").child("middle").child("leaf")
    with Ledger(where) as ledger:
        middle = ledger.run("top").child("middle")
        if opened_again:
            middle.backtrack("start", reason="")
        shop.fail("charge", LOST_REPLY)
        outcomes = [each.call(charge, order(1)) for each in (middle.child("leaf"), middle)]
        assert (statuses(outcomes), ledger.verify().problems) == (["in_doubt", "refused"], [])


@pytest.mark.parametrize("applied", [True, False])
def test_a_mail_staged_in_format_1_waits_for_a_doubt(ledger, run, shop, monkeypatch, applied):
    shop.fail("charge", LOST_REQUEST)
    doubt = run.call(shop.tool(), order(1)).effect
    with monkeypatch.context() as old:
        old.setattr(contents.Called, "version", 1)
        run.call(shop.mail(), order(2))
    run.close()
    with ledger.run("trip") as run:
        assert statuses(run.commit()) == ["queued"]
        ledger.resolve(doubt, applied=applied, evidence="The bank says so.")
        run.recover()
    assert shop.saw == ["mail 2"] * applied


def test_the_audit_filters(where, shop, clock):
    charge = shop.tool()
    with Ledger(where, settings=Settings(clock=clock)) as ledger:
        for name in "ab":
            with ledger.run(name, tags={"customer": name}) as run:
                run.call(charge, order(1))
                clock.advance(60)
                shop.fail("charge", LOST_REPLY)
                run.call(charge, order(2))
        now = datetime.fromtimestamp(clock(), UTC)
        assert [e.run for e in ledger.effects()] == ["a", "a", "b", "b"]
        assert ledger.effects(run="b") == ledger.effects(tags={"customer": "b"}) == run.effects
        assert statuses(ledger.effects(status="applied")) == ["applied"] * 2
        assert ledger.effects(status=["in_doubt", "failed"]) == ledger.effects(unresolved=True)
        assert [e.run for e in ledger.effects(since=now - timedelta(seconds=60))] == ["a", "b", "b"]
        assert ledger.effects(since=now, unresolved=True) == run.effects[1:]
        for status in ("done", 3):
            with pytest.raises(InvalidValue, match="one of: staged, awaiting_approval"):
                ledger.effects(status=status)
        with pytest.raises(InvalidValue, match="Name who decided"):
            ledger.hold("a", by="worker")


def test_an_injected_clock_and_ids_make_a_log_repeatable(tmp_path, clock):
    def head(name):
        settings = Settings(clock=clock, random=random.Random(1).randbytes)
        with Ledger(tmp_path / name, settings=settings) as ledger:
            ledger.run("trip").call(Shop().tool(), order(1))
            return ledger.verify().heads

    assert head("a.db") == head("b.db")
