"""A Temporal worker. Start as many as you like, on any machines that reach the same database."""

import asyncio
import logging
import os
from contextlib import suppress

from temporalio.client import Client
from temporalio.worker import Worker

from ledger import Ledger, Settings

from .activities import LEASE, Activities
from .shop import TOOLS, Shop, agent
from .workflow import AgentWorkflow


async def serve(activities: Activities) -> None:
    worker = Worker(
        await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233")),
        task_queue="agents",
        workflows=[AgentWorkflow],
        activities=[activities.take_turn, activities.record],
        # By default the SDK holds a heartbeat back until 80% of its timeout has passed.
        max_heartbeat_throttle_interval=LEASE / 3,
        # How long Temporal keeps a workflow's next step for the worker that made the last one.
        sticky_queue_schedule_to_start_timeout=LEASE / 3,
    )
    print("The worker is ready. Its model is scripted.", flush=True)
    await worker.run()


def main() -> None:
    logging.basicConfig()
    url = os.environ.get("LEDGER_DB", "")
    if not url.startswith("postgresql"):
        raise SystemExit("Set LEDGER_DB to a PostgreSQL URL, such as postgresql:///agents.")
    shop = Shop(url, reply_seconds=float(os.environ.get("SHOP_REPLY_SECONDS", "0")))
    with Ledger(
        url,
        TOOLS,
        deps=lambda name, tags: shop,
        on_attention=lambda attention: print(attention, flush=True),  # Or page someone.
        settings=Settings(lease_seconds=LEASE.total_seconds()),
    ) as ledger:
        asyncio.run(serve(Activities(ledger, agent)))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
