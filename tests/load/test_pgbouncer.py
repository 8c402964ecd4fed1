"""A slice of the store's tests, through PgBouncer in transaction mode. `make drill` runs all."""

import pytest

from tests.ledger.test_outbox import *  # noqa: F403
from tests.ledger.test_takeover import *  # noqa: F403
from tests.support.postgres import ONLY_THROUGH_PGBOUNCER

pytestmark = ONLY_THROUGH_PGBOUNCER


def test_one_client_is_passed_among_several_sessions(sql):
    with sql.engine.connect() as connection:
        sessions = set()
        for number in range(20_000):
            with connection.begin():
                query = f"SELECT pg_backend_pid() -- {number}"  # Unique, so never prepared.
                sessions.add(connection.exec_driver_sql(query).scalar())
            if len(sessions) > 1:
                return
    pytest.fail("PgBouncer kept to one session, so these tests prove little.")
