"""One task under one policy, and what is counted. The counting is the same in every arm."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ledger import Ledger
from ledger.adapters.experiment.tasks import TASKS
from ledger.agent import Agent, Ending, Model, Policy, Step

ARMS = {
    "retries": Policy.preset("off"),
    "backtracking": Policy(loops=False, reconsider=False, plan="off"),
    "full": Policy.preset("default"),
}
PERSON = "I know no more than you do. Find out with your tools."
"""The answer to every question, so that asking costs an intervention and gives nothing away."""


@dataclass(frozen=True)
class Reconsideration:
    """Whether reconsidering led to another hypothesis, and whether its test gave new evidence."""

    step: int
    changed_hypothesis: bool
    new_evidence: bool


@dataclass(frozen=True)
class Trial:
    """`ending` is what the agent claimed. `verified` is the task's own check, hidden from it."""

    task: str
    arm: str
    seed: int
    ending: Ending
    verified: bool
    seconds: float
    model_calls: int
    tokens: int
    tool_calls: int
    interventions: int
    duplicates: int
    requests: int
    looping_requests: int
    reconsiderations: list[Reconsideration]


def run_trial(
    model: Model, db: str, name: str, task: str, arm: str, seed: int, turns: int
) -> Trial:
    world = TASKS[task](seed)
    agent = Agent(model, policy=ARMS[arm].replace(name=arm, turns=turns))
    with (
        Ledger(db, world.tools) as ledger,
        ledger.run(name, tags={"task": task, "arm": arm}) as run,
    ):
        started, interventions = time.monotonic(), 0
        result = agent.run(run, world.goal)
        while result.question:
            interventions += 1
            result = agent.run(run, answer=PERSON, question=result.question)
        seconds = time.monotonic() - started
    tools = {each.name for each in world.tools}
    requests = [step for step in result.steps if step.tool in tools]
    return Trial(
        task,
        arm,
        seed,
        result.status,
        verified=world.is_complete(),
        seconds=round(seconds, 3),
        model_calls=result.spent.turns,
        tokens=result.spent.tokens,
        tool_calls=sum(step.attempted for step in requests),
        interventions=interventions,
        duplicates=world.duplicates,
        requests=len(requests),
        looping_requests=count_looping(result.steps, tools),
        reconsiderations=list(reconsiderations(result.steps)),
    )


def count_looping(steps: Sequence[Step], tools: Collection[str]) -> int:
    """Requests that, with nothing new since, repeat a call or go back to a tool that failed.

    A refused request counts, and `Step.loop` is not used, since only one arm names its loops.
    """
    looping = 0
    since_news: list[Step] = []
    for step in steps:
        if step.tool in tools:
            same = [each for each in since_news if each.tool == step.tool]
            has_failed = any(each.attempted and each.outcome == "failure" for each in same)
            looping += has_failed or any(each.args == step.args for each in same)
            since_news = [step] if step.new_evidence else [*since_news, step]
    return looping


def reconsiderations(steps: Sequence[Step]) -> Iterator[Reconsideration]:
    starts = [at for at, e in enumerate(steps) if (e.tool, e.outcome) == ("reconsider", "success")]
    for at, end in zip(starts, [*starts[1:], len(steps)], strict=False):
        before, after = _hypotheses(steps[:at]), _hypotheses(steps[at:end])
        test = next((each for each in steps[at:end] if each.attempted), None)
        yield Reconsideration(
            steps[at].number,
            changed_hypothesis=bool(after) and after[-1:] != before[-1:],
            new_evidence=test is not None and test.new_evidence,
        )


def _hypotheses(steps: Sequence[Step]) -> list[Any]:
    """New words for the same action and prediction are no change."""
    adopted = (e.args for e in steps if (e.tool, e.outcome) == ("hypothesis", "success"))
    return [(each.get("action"), each["prediction"]) for each in adopted]
