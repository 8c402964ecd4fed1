"""What only async code meets. The rest of the suite covers the twins through `mode`."""

import asyncio
import inspect
import threading

import pytest

from ledger import Ledger, Run, RunBusy, Settings, tool
from tests.support.shop import Shop, order, statuses


def in_loop(test):
    def run(where):
        async def main():
            async with Ledger(where, settings=Settings(finish_seconds=0.3)) as ledger:
                await test(ledger)
                assert (await ledger.averify()).ok

        asyncio.run(main())

    return run


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("owner", [Ledger, Run])
def test_every_method_that_does_io_has_a_twin_with_its_parameters(owner):
    methods = {name for name, _ in inspect.getmembers(owner, inspect.isfunction) if name[0] != "_"}
    twins = {name for name in methods if name[1:] in methods or name == "aeffects"}
    assert {name for name in methods - twins if f"a{name}" not in twins} <= {
        "iter_runs",
        "iter_effects",
        "iter_events",
        "now",
        "redact",
        "register",
        "state_at",
        "targets",
    } | ({"fold"} if owner is Run else set())
    for name in twins - {"aeffects"}:
        assert inspect.signature(getattr(owner, name)) == inspect.signature(
            getattr(owner, name[1:])
        )


@in_loop
async def test_a_run_opens_on_entry_on_await_or_on_first_use(ledger):
    async with ledger.run("entered") as run, run.child("child") as child:
        await child.aappend("a")
        with pytest.raises(RunBusy):
            await ledger.arun("entered")
    lazy = ledger.run("lazy")
    await asyncio.gather(*(lazy.aappend(number) for number in range(5)))
    assert sorted(lazy.state.messages) == list(range(5))
    assert ledger.run("blocking").state.messages == []
    assert len(await ledger.aruns()) == 4


@in_loop
async def test_async_tools_run_together_on_the_callers_loop(ledger):
    together = asyncio.Barrier(50)

    @tool(target="order")
    async def meet(order: str):
        return await together.wait()

    run = await ledger.arun("trip")
    outcomes = await asyncio.gather(*(run.acall(meet, order(number)) for number in range(50)))
    assert sorted(outcome.unwrap() for outcome in outcomes) == list(range(50))


@in_loop
async def test_blocking_tools_neither_block_the_loop_nor_starve_the_store(ledger):
    together = threading.Barrier(41, timeout=30)
    meet = tool(lambda order: together.wait(), name="meet", target="order")
    run = await ledger.arun("trip")
    calls = asyncio.gather(*(run.acall(meet, order(number)) for number in range(40)))
    while together.n_waiting < 40:
        await asyncio.sleep(0.01)
    await run.aappend("The store is free.")
    together.wait()
    assert statuses(await calls) == ["applied"] * 40


@in_loop
async def test_a_cancelled_call_that_hangs_is_in_doubt_and_its_caller_is_told(ledger):
    entered = asyncio.Event()

    @tool
    async def hang():
        entered.set()
        await asyncio.Event().wait()

    run = await ledger.arun("trip")
    call = asyncio.create_task(run.acall(hang))
    await entered.wait()
    await cancel(call)
    assert [(e.status, e.error) for e in await run.aeffects()] == [("in_doubt", "CancelledError")]
    assert "in_doubt" in await run.atake_notice()
    assert (await run.acall(hang)).status == "refused"


def test_a_cancelled_write_finishes_and_its_caller_is_told_later(where, shop):
    charge, gate = shop.tool(), shop.gate("charge")
    ledger = Ledger(where)

    async def main():
        async with ledger, ledger.run("trip") as run:
            call = asyncio.create_task(run.acall(charge, order(7)))
            await asyncio.to_thread(gate.wait)
            for _ in range(3):  # A web server goes on cancelling until the task ends.
                call.cancel()
                await asyncio.sleep(0)
            gate.open()
            await cancel(call)
            [effect] = await run.aeffects()
            assert statuses(effect.history) == ["running", "applied"]
            assert "charge-7" in await run.atake_notice()

    asyncio.run(main())


@in_loop
async def test_no_check_writes_off_a_cancelled_thread_that_is_still_running(ledger):
    shop = Shop()
    charge, gate = shop.tool(check=True), shop.gate("charge")
    run = await ledger.arun("trip")
    call = asyncio.create_task(run.acall(charge, order(7)))
    await asyncio.to_thread(gate.wait)
    await cancel(call)
    assert (await ledger.awork(once=True), statuses(await run.aeffects())) == ([], ["in_doubt"])

    retry = asyncio.create_task(run.acall(charge, order(7)))
    gate.open()
    assert ((await retry).status, shop.saw) == ("refused", ["charge 7"])
    assert statuses(await run.aeffects()) == ["applied"]


@in_loop
async def test_wherever_a_call_is_cancelled_the_log_is_true_and_a_retry_is_safe(ledger):
    landed = []

    @tool(target="order")
    async def charge(order: str):
        landed.append(order)
        await asyncio.sleep(0)

    run = await ledger.arun("trip")
    for number in range(60):
        call = asyncio.create_task(run.acall(charge, order(number)))
        for _ in range(number):
            await asyncio.sleep(0.00005 if number % 2 else 0)
        call.cancel()
        await asyncio.wait([call])
        if call.cancelled():
            await run.acall(charge, order(number))
    assert landed == [str(number) for number in range(60)]
    effects = await run.aeffects()
    assert [e.args["order"] for e in effects if e.status == "applied"] == landed


@in_loop
async def test_a_blocking_call_of_an_async_tool_works_under_a_running_loop(ledger):
    @tool
    async def ping():
        return "pong"

    with ledger.run("trip") as run:
        assert run.call(ping).unwrap() == "pong"


@in_loop
async def test_an_async_worker_runs_until_cancelled(ledger):
    sent = asyncio.Event()

    @tool(outbox=True)
    async def send():
        sent.set()

    worker = asyncio.create_task(ledger.awork())
    async with ledger.run("trip") as run:
        await run.acall(send)
        await run.acommit(wait=False)
    await sent.wait()
    await cancel(worker)
    assert statuses(await ledger.aeffects()) == ["applied"]
