"""The SQL tools and receipts, through PgBouncer in transaction mode."""

import pytest
import sqlalchemy as sa

from ledger.tools import Database, Receipts
from tests.support.postgres import ONLY_THROUGH_PGBOUNCER

pytestmark = ONLY_THROUGH_PGBOUNCER


@pytest.fixture(params=["url", "engine"])
def database(request, where, sql):
    sql("CREATE TABLE seats (id int PRIMARY KEY, taken int DEFAULT 0)")
    sql("INSERT INTO seats SELECT generate_series(1, 20)")
    engine = sa.create_engine(where)
    yield engine if request.param == "engine" else where
    engine.dispose()


def test_statements_that_repeat_are_not_prepared_in_a_shared_session(database, sql, call, back):
    update, receipts = Database(database, ["seats"])["sql_update"], Receipts(database)
    add = sa.text("UPDATE seats SET taken = taken + :more WHERE id = :id")

    def add_to_each(more, connection):
        connection.execute(add, [{"id": id, "more": more} for id in range(1, 21)])

    take = receipts.tool(add_to_each)
    receipts.undo(take)(lambda more, connection: add_to_each(-more, connection))
    for number in range(1, 7):
        call(update, table="seats", where={"id": {">": 0}}, values={"taken": number}).unwrap()
        call(take, more=number).unwrap()
    assert sql("SELECT DISTINCT taken FROM seats") == [(12,)]
    assert (back().flagged, sql("SELECT DISTINCT taken FROM seats")) == ([], [(0,)])
    assert [sql("SELECT name FROM pg_prepared_statements") for _ in range(5)] == [[]] * 5


def test_a_users_engine_goes_on_preparing_its_own_statements(where, sql):
    sql("CREATE TABLE seats (id int PRIMARY KEY)")
    Database(engine := sa.create_engine(where, connect_args={"prepare_threshold": 7}), ["seats"])
    with engine.connect() as connection:
        assert connection.connection.dbapi_connection.prepare_threshold == 7
    engine.dispose()
