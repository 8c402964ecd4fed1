"""Cells that JSON has no plain form for: PostgreSQL's arrays, and SQLite text that is not UTF-8."""

import json

import pytest

from ledger.tools import Database
from ledger.tools.sql.receipts import ReceiptTable

on_postgres = pytest.mark.parametrize("where", ["postgres"], indirect=True)

ARRAYS = {
    "grid": [[1, None], [-3, 2**62]],
    "words": ["", "NULL", None, 'a"b', "c\\d", "{e,f}", " g ", "é\n😀", "'; %s :x"],
    "moods": ["so so", "ok"],
    "ids": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "docs": ['{"b": 1.10,  "a": "\\""}', "null", None, "[1]"],
    "flags": [True, False],
    "scans": [{"base64": "AP8="}],
    "prices": ["12345678901234567890.0123456789", "NaN"],
    "tags": [],
}


@pytest.fixture
def arrays(ledger, where, sql):
    sql("CREATE TYPE mood AS ENUM ('ok', 'so so'); CREATE DOMAIN tags AS varchar(9)[]")
    sql(
        "CREATE TABLE t (id int PRIMARY KEY, grid bigint[][], words text[], moods mood[], "
        "ids uuid[], docs json[], flags bool[], scans bytea[], prices numeric[], tags tags)"
    )
    sql("INSERT INTO t (id, grid, words) VALUES (1, '[0:1]={7,8}', '{a,b}')")
    ledger.register(*Database(where, ["t"]).tools)
    return lambda: sql("SELECT t::text FROM t ORDER BY id")


@on_postgres
def test_arrays_are_lists_and_come_back_exactly(arrays, sql, run, call, back):
    start, row = arrays(), {"id": 2} | ARRAYS
    assert call("sql_insert", table="t", values=row).unwrap()["rows"] == [row]
    stored = sql("SELECT grid, words FROM t WHERE id = 2")
    assert stored == [(ARRAYS["grid"], ARRAYS["words"])]
    first, second = call("sql_query", table="t").unwrap()["rows"]
    assert (first["grid"], first["moods"], second) == ("[0:1]={7,8}", None, row)
    run.checkpoint("filled")
    filled, values = arrays(), dict.fromkeys(ARRAYS, ()) | {"docs": [{"a": [1]}], "grid": "{5}"}
    changed = call("sql_update", table="t", where={"id": {">": 0}}, values=values).unwrap()
    assert (changed["rows"][0]["docs"], changed["rows"][0]["grid"]) == (['{"a": [1]}'], [5])
    assert (run.backtrack("filled", reason="").flagged, arrays()) == ([], filled)
    call("sql_delete", table="t", where={"id": {">": 0}}).unwrap()
    assert (run.backtrack("filled", reason="").flagged, arrays()) == ([], filled)
    assert (back().flagged, arrays()) == ([], start)


@on_postgres
def test_arrays_can_be_compared_and_bad_ones_are_refused(arrays, call):
    def ids(**where):
        return [row["id"] for row in call("sql_query", table="t", where=where).unwrap()["rows"]]

    call("sql_insert", table="t", values={"id": 2} | ARRAYS).unwrap()
    assert ids(words=["a", "b"]) == ids(words={"in": [["a", "b"], []]}) == [1]
    assert ids(words={"contains": 'a"b'}) == ids(moods={"contains": ["ok"]}) == ids(tags=[]) == [2]
    assert "is for arrays" in call("sql_query", table="t", where={"id": {"contains": 1}}).error
    for values, error in [({"grid": [[1], [2, 3]]}, "dimensions"), ({"moods": ["sad"]}, "enum")]:
        assert error in call("sql_update", table="t", where={"id": 1}, values=values).error


@on_postgres
def test_a_receipt_of_the_first_release_still_undoes_arrays(arrays, call, back, monkeypatch):
    once, start = ReceiptTable.once, arrays()

    def as_released(self, key, work):
        kept = ("table", "changes", "keys", "triggers", "formats")
        return once(self, key, lambda it: {k: v for k, v in work(it).items() if k in kept})

    with monkeypatch.context() as patch:
        patch.setattr(ReceiptTable, "once", as_released)
        effect = call("sql_delete", table="t", where={"id": 1}).effect
    assert (
        json.loads(effect.get_blob(effect.result["capture"]))["changes"][0][0]["words"] == "{a,b}"
    )
    assert (back().flagged, arrays()) == ([], start)


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
def test_text_that_is_not_utf8_is_queried_and_restored_as_text(where, sql, call, back):
    def stored():
        return sql("SELECT typeof(k), hex(k), typeof(v), hex(v) FROM t ORDER BY k")

    sql("CREATE TABLE t (k TEXT PRIMARY KEY, v)")
    sql("INSERT INTO t VALUES (CAST(x'e9' AS TEXT), CAST(x'61ff0062' AS TEXT)), ('a', x'e9')")
    tools, start, key = Database(where, ["t"]), stored(), {"k": {"text_base64": "6Q=="}}
    rows = call(tools["sql_query"], table="t", where=key).unwrap()["rows"]
    assert rows == [key | {"v": {"text_base64": "Yf8AYg=="}}]
    call(tools["sql_insert"], table="t", values={"k": {"text_base64": "/w=="}}).unwrap()
    assert stored()[-1][:2] == ("text", "FF")
    call(tools["sql_update"], table="t", where=key, values={"v": "mended"}).unwrap()
    assert call(tools["sql_delete"], table="t", where={"k": {"!=": ""}}).unwrap()["count"] == 3
    assert (back().flagged, stored()) == ([], start)
