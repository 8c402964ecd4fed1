"""Two runs of one store at work in one folder or database."""

from concurrent.futures import wait

import pytest

from ledger.tools import Database, Workspace
from tests.support.shop import eventually, statuses


def test_a_row_with_the_same_key_and_cells_may_still_be_another_runs(
    where, sql, ledger, call, back
):
    is_sqlite = sql.engine.name == "sqlite"
    sql("CREATE TABLE seats (id INTEGER PRIMARY KEY, holder TEXT)")
    ledger.register(*Database(where, ["seats"]).tools)
    values = {"holder": "ana"} if is_sqlite else {"id": 1, "holder": "ana"}  # SQLite reuses ids.
    call("sql_insert", table="seats", values=values).unwrap()
    call("sql_insert", table="seats", values={"id": -5}).unwrap()
    with ledger.run("other") as other:
        other.call("sql_delete", {"table": "seats", "where": {"id": {"in": [1, -5]}}}).unwrap()
        other.backtrack("start", reason="")
        other.call("sql_update", {"table": "seats", "where": {"id": -5}, "values": {"holder": "b"}})
        other.backtrack("start", reason="")
    with ledger.run("third") as third:
        third.call("sql_delete", {"table": "seats", "where": {"id": 1}}).unwrap()
        third.call("sql_insert", {"table": "seats", "values": {"id": 0}}).unwrap()
        third.call("sql_insert", {"table": "seats", "values": values}).unwrap()
    (flagged,) = back().flagged
    assert "another run" in flagged.error
    assert sql("SELECT * FROM seats ORDER BY id") == [(0, None), (1, "ana")]


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_write_waits_for_another_runs_command(
    root, tmp_path, ledger, workspace, call, back, background, folder
):
    workspace(shell=True, confined=lambda command: True)
    write = Workspace(root / folder)["write_file"].replace(name="write")
    go = tmp_path / "go"
    running = background(
        call, "shell", command=f"touch mine; until [ -e {go} ]; do sleep .01; done"
    )
    eventually((root / "mine").exists)
    with ledger.run("other") as other:
        writing = background(other.call, write, {"path": "theirs", "content": "b"})
        wait([writing], 0.3)  # It can end this early only by not waiting.
        go.touch()
        assert statuses([running.result(), writing.result()]) == ["applied"] * 2
    assert back().clean
    assert ((root / "mine").exists(), (root / folder / "theirs").exists()) == (False, True)
