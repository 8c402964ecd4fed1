"""The workflow: take turns until the agent is done, and wait for a person in between.

Temporal decides when and where a turn runs. All that the agent has said and done is in the ledger.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

with workflow.unsafe.imports_passed_through():
    from .activities import LEASE, Activities, Decision

# Try for as long as it takes, unless the request is wrong, as with a new task under an old id.
RETRY = RetryPolicy(maximum_interval=LEASE, non_retryable_error_types=["InvalidValue"])


@workflow.defn
class AgentWorkflow:
    def __init__(self) -> None:
        self.decisions: list[Decision] = []

    @workflow.signal
    def decide(self, decision: Decision) -> None:
        self.decisions.append(decision)

    @workflow.run
    async def run(self, task: str) -> str:
        pause = LEASE
        while (answer := await self.take_turn(task)) is None:
            # No signal tells of a check that falls due, or of a decision made with `ledger`.
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: bool(self.decisions), timeout=pause)
            pause = LEASE if self.decisions else min(2 * pause, timedelta(hours=1))
            while self.decisions:
                await self.record(self.decisions.pop(0))
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(task)  # The id stays, and so does the ledger's run.
        return answer

    async def take_turn(self, task: str) -> str | None:
        return await workflow.execute_activity_method(
            Activities.take_turn,
            task,
            heartbeat_timeout=LEASE,  # Temporal gives up on a silent worker when Ledger does.
            start_to_close_timeout=timedelta(minutes=30),  # For a live one that is stuck.
            retry_policy=RETRY,
        )

    async def record(self, decision: Decision) -> None:
        await workflow.execute_activity_method(
            Activities.record, decision, start_to_close_timeout=LEASE, retry_policy=RETRY
        )
