"""The support service, with a SIGKILL for the first of its processes to reach a chosen point.

The point is in KILL_AT: "refund" is just after the shop has committed one, which the ledger has
yet to log. "alert" is just before the notifier records one.
"""

import asyncio
import os
import runpy
import signal
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from examples.support import scripted, shop


def reach(point):
    if point == os.environ["KILL_AT"]:
        with suppress(FileExistsError):
            Path("killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)


@sa.event.listens_for(shop.engine, "before_cursor_execute")
def before_statement(connection, cursor, statement, *rest):
    if statement.startswith("INSERT INTO alerts") and Path("armed").exists():
        reach("alert")
    if statement.startswith("INSERT INTO refunds"):
        connection.info["refunded"] = True


@sa.event.listens_for(shop.engine, "checkin")
def after_transaction(connection, record):
    if record.info.pop("refunded", False):
        reach("refund")


async def stalling_reply(messages, info):
    """Some turns wait for the kill, before or after their mail, so that it always cuts them off."""
    order = int(messages[0].parts[0].content.split()[-1])
    replies = sum(each.kind == "response" for each in messages)
    while (order % 8, replies) in [(1, 2), (5, 3)] and not Path("killed").exists():
        await asyncio.sleep(0.05)
    async for each in scripted.reply(messages, info):
        yield each


scripted.model.stream_function = stalling_reply
runpy.run_module("examples.support", run_name="__main__")
