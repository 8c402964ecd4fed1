"""The SQL tools and receipts, on both databases."""

import re
import threading
import traceback
from functools import partial
from uuid import uuid4

import pytest
import sqlalchemy as sa

from ledger import InDoubt, InvalidTool, Ledger, NotApplied
from ledger.testing import assert_survives_kills, assert_undo_spares
from ledger.tools import Database, Receipts
from ledger.tools.sql.receipts import ReceiptTable
from tests.support.databases import TABLES, create, credit_tool, database_tool, dump
from tests.support.shop import gist, statuses


@pytest.fixture(autouse=True)
def _tables(sql):
    create(sql)


@pytest.fixture
def database(ledger, where):
    ledger.register(*Database(where, TABLES).tools)


CALLS = {
    "sql_insert": {"table": "orders", "values": {"cents": 5}},
    "sql_update": {"table": "orders", "where": {"id": {">": 1}}, "values": {"cents": 5}},
    "sql_delete": {"table": "lines", "where": {"order": 1}},
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.usefixtures("quick_kills")
def test_it_survives_kills(where, sql, name):
    tool = partial(database_tool, where, name)
    assert_survives_kills(tool, CALLS[name], observe=partial(dump, sql))


@pytest.mark.usefixtures("quick_kills")
def test_a_users_own_function_survives_kills_and_spares_others(where, sql):
    trial = partial(credit_tool, where), {"code": "A", "cents": 5}
    assert_survives_kills(*trial, observe=partial(dump, sql))
    meddle = partial(sql, "UPDATE orders SET cents = 50")
    assert_undo_spares(*trial, meddle=meddle, observe=partial(dump, sql))


def test_a_backtrack_restores_every_cell_exactly(database, sql, call, back):
    before = dump(sql)
    values = {
        "code": "é'; DROP TABLE orders; --",
        "price": "0.5",
        "due": "2026-01-02",
        "paid": True,
    }
    values |= {"scan": {"base64": "AP8="}, "extra": {"a": [1]}, "ratio": {"infinity": -1}}
    (row,) = call("sql_insert", table="orders", values=values).unwrap()["rows"]
    assert (row["id"], row["code"], row["scan"], row["twice"]) == (
        4,
        values["code"],
        values["scan"],
        0,
    )
    assert bytes(sql("SELECT scan FROM orders WHERE id = 4")[0][0]) == b"\0\xff"
    call("sql_insert", table="orders", values={}).unwrap()
    call("sql_insert", table="lines", values={"order": 4, "number": 1}).unwrap()
    call("sql_insert", table="odd % name", values={"a:b": "x", "c d": "x"}).unwrap()
    call("sql_delete", table="odd % name", where={"a:b": "x"}).unwrap()
    cleared = dict.fromkeys(["price", "due", "seen", "ratio", "scan", "extra"]) | {"cents": 7}
    assert (
        call("sql_update", table="orders", where={"id": {">": 0}}, values=cleared).result["count"]
        == 5
    )
    call("sql_delete", table="lines", where={"number": {"in": [1, 2]}}).unwrap()
    call("sql_delete", table="orders", where={"cents": 7}).unwrap()
    assert sql("SELECT * FROM orders") == []
    assert (back().flagged, dump(sql)) == ([], before)
    call("sql_delete", table="orders", where={"code": "C"}).unwrap()
    assert (back().flagged, dump(sql)) == ([], before)


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_postgresqls_own_types_come_back_exactly(where, call, back):
    engine = sa.create_engine(where, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        execute = connection.exec_driver_sql
        execute("CREATE TYPE mood AS ENUM ('ok')")
        execute(
            "CREATE TABLE t AS SELECT gen_random_uuid() id, 'ok'::mood m, 'a'::char(3) c, "
            "'{1,NULL}'::int[] a, 'null'::jsonb j, '1 mon -1 sec'::interval i, '10.0.0.1'::inet n, "
            "'infinity'::timestamptz z, now() w, 'NaN'::numeric d, 0.1::real r, "
            "''::text e, 1.5::money y, '[1,5)'::int4range g"
        )
        execute("ALTER TABLE t ADD PRIMARY KEY (id)")
        name, before = (
            f"{execute('SELECT current_schema').scalar()}.t",
            execute("SELECT t::text FROM t").all(),
        )
        assert call(Database(engine, [name])["sql_delete"], table=name, where={"m": "ok"}).result[
            "count"
        ]
        assert (back().flagged, execute("SELECT t::text FROM t").all()) == ([], before)


def test_a_query_filters_orders_and_pages(database, call):
    def codes(**args):
        result = call("sql_query", table="orders", columns=["code"], **args).unwrap()
        return "".join(row["code"] for row in result["rows"]), result["more"]

    assert codes(order_by=["-cents"], limit=2) == ("BA", True)
    assert codes(offset=2, limit=1) == ("C", False)
    assert codes(where={"due": None, "cents": {">=": 100, "<": 200}}) == ("A", False)
    assert codes(where={"due": {"!=": "2026-02-28"}, "paid": False}) == ("AB", False)
    assert codes(where={"due": {"like": "2026-%"}}) == ("C", False)
    assert codes(where={"code": "' OR 1=1 --"}) == codes(where={"id": {"in": []}}) == ("", False)


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("sql_query", {"table": "hidden"}, "use one of orders, lines"),
        ("sql_query", {"table": "orders", "columns": ["1; DELETE FROM lines"]}, "Use: id, code"),
        ("sql_query", {"table": "orders", "where": {"id": {"~": 1}}}, "Compare with one of"),
        ("sql_delete", {"table": "orders", "where": {}}, "at least 1 item"),
        ("sql_delete", {"table": "orders", "where": {"id": {}}}, "Compare with one of"),
        ("sql_delete", {"table": "orders", "where": {"id": {">": 0}}}, "Rows of lines refer"),
        ("sql_delete", {"table": "orders", "where": {"id": {">": 1}}}, "Rows of hidden refer"),
        (
            "sql_update",
            {"table": "orders", "where": {"id": 3}, "values": {"code": "X"}},
            "of hidden",
        ),
        ("sql_update", {"table": "orders", "where": {"id": 2}, "values": {"id": 9}}, "primary key"),
        (
            "sql_update",
            {"table": "orders", "where": {"id": 2}, "values": {"cents": -1}},
            "(?i)check",
        ),
        ("sql_insert", {"table": "orders", "values": {"code": "B"}}, "(?i)unique"),
        ("sql_insert", {"table": "lines", "values": {"order": 9, "number": 1}}, "(?i)foreign key"),
        ("sql_insert", {"table": "orders", "values": {"scan": {"base64": "!"}}}, "valid base64"),
        ("sql_insert", {"table": "loose", "values": {"note": "y"}}, "needs a primary key"),
        ("sql_delete", {"table": "loose", "where": {"note": "x"}}, "needs a primary key"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(database, sql, call, name, args, error):
    sql("INSERT INTO hidden VALUES (1, 'C')")
    before, outcome = dump(sql), call(name, **args)
    assert (outcome.status, dump(sql)) == ("failed", before)
    assert re.search(error, outcome.error)


def test_too_many_rows_are_refused(database, sql, call):
    sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1001) "
        "INSERT INTO lines SELECT 2, i, NULL FROM n"
    )
    assert "over 1,000 rows" in call("sql_delete", table="lines", where={"order": 2}).error


@pytest.mark.parametrize(
    ("name", "meddling"),
    [
        ("sql_insert", "UPDATE orders SET code = 'theirs' WHERE id = 4"),
        ("sql_insert", "INSERT INTO lines VALUES (4, 1, 'theirs')"),
        ("sql_insert", "ALTER TABLE orders ADD COLUMN theirs TEXT DEFAULT 'x'"),
        ("sql_update", "UPDATE orders SET due = '2030-01-01' WHERE id = 2"),
        ("sql_update", "DELETE FROM orders WHERE id = 2"),
        ("sql_delete", "INSERT INTO lines VALUES (1, 1, 'theirs')"),
        ("sql_delete", "DELETE FROM orders WHERE id = 1"),
    ],
)
def test_an_undo_spares_other_peoples_rows(where, sql, name, meddling):
    tool, meddle = database_tool(where, name), partial(sql, meddling)
    assert_undo_spares(tool, CALLS[name], meddle=meddle, observe=partial(dump, sql))


def test_a_conflict_holds_back_only_undos_of_that_row(database, sql, call, back):
    for id in (1, 2, 2):
        call("sql_update", table="orders", where={"id": id}, values={"cents": 5}).unwrap()
    sql("UPDATE orders SET cents = 6 WHERE id = 2")
    assert statuses(back().flagged) == ["applied", "undo_failed"]
    assert sql("SELECT cents FROM orders WHERE id < 3 ORDER BY id") == [(100,), (6,)]


@pytest.mark.parametrize(
    ("vouched", "status"), [({}, "partly_undone"), ({"bump": ["ratio"]}, "undone")]
)
def test_a_trigger_flags_an_undo_unless_it_is_vouched_for(
    where, sql, run, call, back, vouched, status
):
    if sql.engine.name == "sqlite":
        action = "UPDATE orders SET ratio = random() WHERE id = NEW.id"
        sql(f"CREATE TRIGGER bump AFTER UPDATE OF cents ON orders BEGIN {action}; END")
    else:
        action = "BEGIN NEW.ratio = random(); RETURN NEW; END"
        sql(f"CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS '{action}'")
        sql("CREATE TRIGGER bump BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION bump()")
    update = Database(where, ["orders"], triggers=vouched)["sql_update"]
    for cents in (1, 2) if vouched else (1,):
        call(update, table="orders", where={"id": 1}, values={"cents": cents}).unwrap()
    back()
    assert set(statuses(run.effects)) == {status}
    assert sql("SELECT cents FROM orders WHERE id = 1") == [(100,)]


def test_the_store_may_share_the_database_and_is_out_of_reach(where, sql):
    before = dump(sql)
    with Ledger(where, Database(where, TABLES).tools) as ledger, ledger.run("r") as run:
        run.call("sql_insert", CALLS["sql_insert"]).unwrap()
        assert (run.backtrack("start", reason="").clean, dump(sql)) == (True, before)
    with pytest.raises(InvalidTool, match="your own tables"):
        Database(where, ["ledger_events"])


def test_bad_settings_are_refused_at_once(where, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    for database, tables, error in [
        (where, ["order"], "The tables are: .*orders"),
        (where, [], "Name the tables"),
        (tmp_path / "typo.db", ["orders"], "There is no database"),
        (tmp_path / "notes.txt", ["orders"], "not a database"),
        (None, ["orders"], "Give a SQLite file"),
    ]:
        with pytest.raises(InvalidTool, match=error):
            Database(database, tables)
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    "form",
    [
        "postgresql:/ledger:plum-tart@127.0.0.1:{port}/absent",
        "host=127.0.0.1 port={port} user=ledger password=plum-tart",
        "postgresql://ledger:plum-tart@127.0.0.1:{port}/absent",
        "postgresql://ledger@127.0.0.1:{port}/absent?password=plum-tart",
        "postgresql://ledger:a@b/plum-tart@127.0.0.1:{port}/absent",
        "postgresql://ledger:plum-tart",
    ],
)
def test_no_error_repeats_a_password(where, form):
    given = form.format(port=sa.make_url(where).port)
    with pytest.raises(InvalidTool) as raised:
        Database(given, ["orders"])
    assert "plum-tart" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_a_write_is_committed_durably_whatever_the_servers_default(where, call):
    engine = sa.create_engine(where, poolclass=sa.NullPool)
    lax = "SET LOCAL synchronous_commit = off"
    sa.event.listen(engine, "begin", lambda each: each.connection.cursor().execute(lax))

    @Receipts(engine).tool
    def ask(connection):
        return connection.exec_driver_sql("SHOW synchronous_commit").scalar()

    assert call(ask).result == "on"


def add_a_note(connection):
    return connection.exec_driver_sql("INSERT INTO loose VALUES ('y')").rowcount


def test_a_key_commits_once_and_a_check_that_finds_nothing_bars_it(where, sql, background):
    receipts = ReceiptTable(where)
    racing = [background(receipts.once, "k", add_a_note) for _ in range(4)]
    assert [each.result() for each in racing] == [1] * 4
    for step in (receipts.find, partial(receipts.once, work=add_a_note)):
        with pytest.raises(NotApplied, match="never committed"):
            step("late")
    assert len(sql("SELECT * FROM loose")) == 2


def test_a_check_waits_for_a_transaction_that_is_still_open(where, background):
    receipts, inside, go = ReceiptTable(where), threading.Event(), threading.Event()
    receipts.once("earlier", add_a_note)
    background(receipts.once, "k", lambda connection: inside.set() or go.wait(20))
    assert inside.wait(20)
    check = background(receipts.find, "k")
    with pytest.raises(TimeoutError):
        check.result(0.1)
    go.set()
    assert check.result() is True


@pytest.mark.parametrize("isolation", [{}, {"isolation_level": "AUTOCOMMIT"}])
def test_a_function_that_fails_is_rolled_back_unless_it_committed_by_itself(where, sql, isolation):
    receipts = ReceiptTable(sa.create_engine(where, poolclass=sa.NullPool, **isolation))
    with pytest.raises(NotApplied, match="ZeroDivisionError"):
        receipts.once("a", lambda connection: add_a_note(connection) / 0)
    with pytest.raises(NotApplied, match="must be JSON"):
        receipts.once("a", lambda connection: [add_a_note(connection), object()])
    assert len(sql("SELECT * FROM loose")) == 1
    with pytest.raises(InDoubt):
        receipts.once("a", lambda connection: (add_a_note(connection), connection.commit(), 1 / 0))
    with pytest.raises(InDoubt):
        receipts.find("a")


def test_a_lost_commit_reply_is_settled_by_the_receipt(where, sql, call, monkeypatch):
    engine = sa.create_engine(where, poolclass=sa.NullPool)

    def commit_and_lose_the_reply(connection):
        connection.commit()
        monkeypatch.undo()
        raise TimeoutError

    insert = Database(engine, TABLES)["sql_insert"]
    ReceiptTable(engine).identify()
    monkeypatch.setattr(engine.dialect, "do_commit", commit_and_lose_the_reply)
    effect = call(insert, **CALLS["sql_insert"]).effect
    assert statuses(effect.history) == ["running", "in_doubt", "applied"]
    assert sql("SELECT id FROM orders WHERE cents = 5") == [(effect.result["rows"][0]["id"],)]


def test_the_model_sees_no_connection_and_only_the_allowed_tables(where):
    assert list(credit_tool(where).schema["properties"]) == ["code", "cents"]
    query = database_tool(where, "sql_query")
    assert query.schema["properties"]["table"]["enum"] == TABLES
    assert ("lines(order, number, item)" in query.description, "hidden" in query.description) == (
        True,
        False,
    )


def test_a_key_on_a_generated_column_counts_as_a_reference(database, sql, call):
    sql("CREATE UNIQUE INDEX by_twice ON orders (twice)")
    sql("CREATE TABLE kin (twice INTEGER REFERENCES orders (twice) ON UPDATE SET NULL)")
    sql("INSERT INTO kin VALUES (400)")
    outcome = call("sql_update", table="orders", where={"id": 2}, values={"cents": 5})
    assert ("Rows of kin" in outcome.error, sql("SELECT * FROM kin")) == (True, [(400,)])


def test_no_undo_runs_against_another_database_of_the_same_name(database, where, sql, call, back):
    call("sql_insert", **CALLS["sql_insert"]).unwrap()
    call(credit_tool(where), code="A", cents=5).unwrap()
    sql("DROP TABLE ledger_receipts")
    before = dump(sql)
    assert ["another database" in each.error for each in back().flagged] == [True, True]
    assert dump(sql) == before


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_a_table_with_heirs_is_refused(database, sql, call):
    sql("CREATE TABLE heir () INHERITS (lines)")
    assert "inherit from lines" in call("sql_delete", **CALLS["sql_delete"]).error


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_an_undo_in_another_session_sees_the_same_cells_and_no_hidden_cascade(
    where, sql, call, back
):
    role, schema = f"tenant_{uuid4().hex}", sql("SELECT current_schema")[0][0]
    sql("ALTER TABLE lines ADD COLUMN at timestamptz DEFAULT now()")
    sql("ALTER TABLE hidden ENABLE ROW LEVEL SECURITY")
    sql(f"CREATE ROLE {role}; GRANT ALL ON SCHEMA {schema} TO {role}")
    sql(f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}; INSERT INTO hidden VALUES (1, 'C')")
    engine, zones = sa.create_engine(where, poolclass=sa.NullPool), ["Asia/Tokyo"]

    @sa.event.listens_for(engine, "connect")
    def configure(connection, _):
        connection.execute(f"SET ROLE {role}; SET timezone = '{zones[-1]}'")
        connection.commit()

    tools, before = Database(engine, TABLES), dump(sql)
    assert "row security" in call(tools["sql_delete"], table="orders", where={"id": 3}).error
    call(tools["sql_update"], table="lines", where={"order": 1}, values={"item": "x"}).unwrap()
    zones.append("America/Lima")
    assert (back().flagged, dump(sql)) == ([], before)


def test_a_preview_names_rows_sees_earlier_undos_and_writes_nothing(
    database, where, sql, call, run
):
    sql("UPDATE orders SET cents = 7")
    id = call("sql_insert", table="orders", values={"cents": 1}).unwrap()["rows"][0]["id"]
    call("sql_update", table="orders", where={"id": id}, values={"cents": 2}).unwrap()
    call("sql_update", table="orders", where={"id": 2}, values={"cents": 3}).unwrap()
    run.call(credit_tool(where), {"code": "A", "cents": 5}).unwrap()
    sql("UPDATE orders SET cents = 4 WHERE id = 2")
    before = dump(sql), sql("SELECT * FROM ledger_receipts")
    foreseen = run.backtrack("start", reason="", dry_run=True)
    assert (dump(sql), sql("SELECT * FROM ledger_receipts")) == before
    assert (len(foreseen.undone), len(foreseen.flagged), foreseen.assumed) == (3, 1, [])
    assert foreseen.changes == [(f'orders {{"id": {id}}}', "removed", "")]
    assert gist(foreseen) == gist(run.backtrack("start", reason=""))


@pytest.mark.parametrize("commit", [sa.Connection.commit, lambda it: it.exec_driver_sql("COMMIT")])
def test_an_undo_that_commits_by_itself_writes_nothing_in_a_preview(where, sql, run, commit):
    receipts = Receipts(where)
    nothing = receipts.tool(lambda connection: None, name="nothing")

    @receipts.undo(nothing)
    def wipe(connection):
        connection.exec_driver_sql("UPDATE orders SET cents = 0")
        commit(connection)

    run.call(nothing, {}).unwrap()
    before = dump(sql)
    assert len(run.backtrack("start", reason="", dry_run=True).assumed) == 1
    assert dump(sql) == before


@pytest.mark.parametrize(
    ("lost", "won", "is_clean", "left"),
    [
        (("sql_delete", {"where": {"id": 1}}), ("sql_delete", {"where": {"id": 1}}), True, [(2,)]),
        (
            ("sql_insert", {"values": {"id": 3}}),
            ("sql_delete", {"where": {"id": 3}}),
            False,
            [(1,), (2,)],
        ),
    ],
)
def test_a_losers_write_does_not_pass_for_the_winners(where, sql, run, lost, won, is_clean, left):
    sql("CREATE TABLE seats (id INTEGER PRIMARY KEY)")
    sql("INSERT INTO seats VALUES (1), (2)")
    kit = Database(where if where.startswith("sqlite") else sql.engine, ["seats"])
    for name, (tool, args) in {"lost": lost, "won": won}.items():
        with run.fork(f"{run.name}/free/{name}") as fork:
            fork.call(kit[tool], {"table": "seats", **args}).unwrap()
    result = run.explore("free", dict.fromkeys(["won", "lost"], lambda fork: None), resumable=True)
    assert (result.report.clean, sql("SELECT id FROM seats ORDER BY id")) == (is_clean, left)
