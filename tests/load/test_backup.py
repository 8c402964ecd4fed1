"""What the production guide says of restoring a backup."""

import pytest
import sqlalchemy as sa

from ledger import Ledger
from tests.support.backups import back_up
from tests.support.shop import order, statuses


@pytest.mark.parametrize("keyed", [True, False])
def test_a_restored_store_sends_nothing_twice(where, sql, shop, tmp_path, keyed):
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
        ledger.work(once=True)
        assert statuses(ledger.effects()) == ["applied" if keyed else "in_doubt"]
    assert shop.saw == ["mail 1", "charge 2"]
    with pytest.raises(sa.exc.IntegrityError, match="append-only"):
        sql("DELETE FROM ledger_events")
