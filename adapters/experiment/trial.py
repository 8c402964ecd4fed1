"""One task under one policy, and what is counted. The counting is the same in every arm."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ledger import BadArguments, Run, Tool
from ledger.adapters.experiment.tasks import TASKS
from ledger.adapters.experiment.world import World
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
    """`ending` is what the agent claimed. The world, which it cannot see, gives the verdicts.

    Attributes:
        verified: All that was wanted stands, and nothing else.
        ghosts: The actions that stand and should not.
        good_calls_refused: The numbers of the steps that never reached the world, and would have
            helped.
    """

    task: str
    arm: str
    seed: int
    ending: Ending
    verified: bool
    ghosts: list[str]
    duplicates: int
    good_calls_refused: list[int]
    tokens: int
    seconds: float
    model_calls: int
    tool_calls: int
    interventions: int
    requests: int
    looping_requests: int
    reconsiderations: list[Reconsideration]


class _Refusals:
    """Watches the steps, and asks the world about each call that did not reach it.

    It takes only the tool and arguments from a step, so it does not matter who refused or why.
    """

    def __init__(self, world: World, tools: Mapping[str, Tool]) -> None:
        self._world, self._tools, self._calls = world, tools, world.calls
        self.good: list[int] = []

    def watch(self, step: Step) -> None:
        has_arrived, self._calls = self._world.calls > self._calls, self._world.calls
        if not has_arrived and (tool := self._tools.get(step.tool)):
            with suppress(BadArguments):
                if self._world.would_help(tool.name, tool.validate(step.args).values):
                    self.good.append(step.number)


def run_trial(model: Model, run: Run, task: str, arm: str, seed: int, turns: int) -> Trial:
    """The run must be new, since the world is."""
    world = TASKS[task](seed)
    tools = {each.name: each for each in world.tools()}
    refusals, policy = _Refusals(world, tools), ARMS[arm].replace(name=arm, turns=turns)
    agent = Agent(model, tools.values(), policy=policy, on_step=refusals.watch)
    started, interventions = time.monotonic(), 0
    result = agent.run(run, world.goal)
    while result.question:
        interventions += 1
        result = agent.run(run, answer=PERSON, question=result.question)
    return Trial(
        task,
        arm,
        seed,
        result.status,
        verified=world.is_complete(),
        ghosts=[" ".join(map(str, each)) for each in world.ghosts()],
        duplicates=world.duplicates,
        good_calls_refused=refusals.good,
        tokens=result.spent.tokens,
        seconds=round(time.monotonic() - started, 3),
        model_calls=result.spent.turns,
        tool_calls=world.calls,
        interventions=interventions,
        requests=sum(step.tool in tools for step in result.steps),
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
