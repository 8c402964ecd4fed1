"""What the production guide says of restoring a backup."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa

from ledger import Ledger
from tests.support.postgres import find_binaries
from tests.support.shop import order, statuses


def back_up(where, folder, sql):
    """Take a backup as the guide does, and return the function that restores it."""
    url, copy = sa.make_url(where), folder / "backup"
    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as live, closing(sqlite3.connect(copy)) as to:
            live.backup(to)
        return lambda: copy.replace(url.database)

    def run(program, *args):
        subprocess.run([find_binaries() / program, "--dbname", where, *args], check=True)

    [(schema,)] = sql("SELECT current_schema()")
    run("pg_dump", "--format=custom", "--schema", schema, "--file", copy)
    return lambda: run("pg_restore", "--clean", "--single-transaction", copy)


@pytest.mark.parametrize("keyed", [True, False])
def test_a_restored_store_sends_again_what_was_queued(where, sql, shop, tmp_path, keyed):
    shop.honours_keys = keyed
    tools = [shop.mail(idempotent=keyed), shop.tool()]
    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        run.call("mail", order(1))
        run.commit(wait=False)
        restore = back_up(where, tmp_path, sql)
        ledger.work(once=True)
        run.call("charge", order(2))
        heads = ledger.verify().heads

    restore()
    with Ledger(where, tools) as ledger:
        assert (ledger.verify().ok, ledger.verify(heads).ok) == (True, False)
        assert statuses(ledger.effects()) == ["queued"]
        ledger.work(once=True)
    assert shop.saw == ["mail 1", "charge 2"] + ["mail 1"] * (not keyed)
    with pytest.raises(sa.exc.IntegrityError, match="append-only"):
        sql("DELETE FROM ledger_events")
