"""The activities. Temporal may run each more than once, so each starts by reading the ledger."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from ledger import InvalidValue, Ledger, Status
from ledger.agent import Agent, Ending

LEASE = timedelta(seconds=float(os.environ.get("LEASE_SECONDS", "30")))
"""How long a silent worker keeps its run. Every timeout that must fit it is derived from it."""


@dataclass
class Decision:
    effect: str
    """The effect's id. Because a decision names it, a repeat cannot approve the next one."""
    approve: bool
    by: str


@dataclass
class Activities:
    ledger: Ledger
    agent: Agent

    @activity.defn
    async def take_turn(self, task: str) -> str | None:
        """Work until the task is done and return the answer, or return None to wait."""
        name = workflow_id()
        # A dead worker's lease can outlast its last heartbeat, so wait for the rest of it.
        opening = self.ledger.arun(name, tags={"workflow": name}, wait=LEASE.total_seconds())
        with heartbeats():
            async with opening as run:  # This checks on whatever the last worker left in doubt.
                if any(each.status.is_doubtful for each in run.view.effects("unresolved")):
                    return None  # Wait for a check or a person, or the model would have to guess.
                result = await self.agent.arun(run, task)  # This goes on from the end of the log.
        if result.status == Ending.EXHAUSTED:
            raise ApplicationError(result.reason or "The budget ran out.", non_retryable=True)
        if result.status != Ending.DONE or result.undelivered:
            return None
        return result.answer or ""

    @activity.defn
    async def record(self, decision: Decision) -> None:
        """Log a decision, for the next turn to act on. The first one for an effect stands."""
        ours = {"workflow": workflow_id()}  # The runs of the agent's helpers inherit the tag.
        waiting = await self.ledger.aeffects(tags=ours, status=Status.AWAITING_APPROVAL)
        effect = next((each for each in waiting if each.id == decision.effect), None)
        if effect is None:
            activity.logger.warning("Ignored %s. No such effect awaits approval here.", decision)
            return
        decide = self.ledger.aapprove if decision.approve else self.ledger.areject
        try:
            await decide(effect, by=decision.by)
        except InvalidValue as error:  # A bad signal must not end the workflow.
            activity.logger.warning("Ignored %s. %s", decision, error)


def workflow_id() -> str:
    """Unlike Temporal's run id, it outlasts a retry, a reset and a continue-as-new."""
    name = activity.info().workflow_id
    assert name is not None
    return name


@contextmanager
def heartbeats() -> Iterator[None]:
    """Show Temporal that this worker lives, however long the model or a tool takes."""

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(LEASE.total_seconds() / 3)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()
