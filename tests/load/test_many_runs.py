"""One async process with many runs open."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ledger import Ledger, tool
from ledger.store.database import StoreDatabase
from ledger.store.postgres import POOL_SIZE

pytestmark = pytest.mark.slow

RUNS = 1000


def test_a_thousand_runs_share_a_few_connections_and_threads(new_postgres, monkeypatch):
    entered, all_in = [], asyncio.Event()
    threads, connections, run_work = set(), [], StoreDatabase.run

    def watched(database, work):
        threads.add(threading.current_thread())
        return run_work(database, work)

    @tool
    async def meet(number: int):
        entered.append(number)
        if len(entered) == RUNS:
            all_in.set()
        await all_in.wait()

    async def agent(ledger, number):
        async with ledger.run(f"run-{number}") as run:
            await run.aappend(number)
            return (await run.acall(meet, {"number": number})).status

    async def main(ledger):
        return await asyncio.gather(*(agent(ledger, number) for number in range(RUNS)))

    with Ledger(new_postgres()) as ledger, monkeypatch.context() as patch:
        patch.setattr(StoreDatabase, "run", watched)
        sa.event.listen(ledger._store.database.engine, "connect", lambda *_: connections.append(1))
        assert asyncio.run(main(ledger)) == ["applied"] * RUNS
    assert threading.current_thread() not in threads  # The event loop's.
    assert len(threads) < 20
    assert 0 < len(connections) < POOL_SIZE  # One was open already.


def test_the_store_does_not_queue_behind_the_applications_threads(tmp_path):
    async def main():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        hog = loop.run_in_executor(None, done.wait, 20)
        async with Ledger(tmp_path / "agent.db") as ledger, ledger.run("trip") as run:
            await run.aappend("hello")
        done.set()
        return await hog

    assert asyncio.run(main()), "The run waited for the default executor."
