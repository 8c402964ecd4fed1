"""What one call of `Agent.run` works with: the agent's arguments, the run and the memory."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ledger import Run, Tool, Transaction
from ledger.agent import controls
from ledger.agent.drafts import HumanAnswer
from ledger.agent.events import AgentEvent, Configured, Step
from ledger.agent.id_checker import IdChecker
from ledger.agent.memory import Memory
from ledger.agent.model import Model, ToolSpec
from ledger.agent.policy import Policy, Spent
from ledger.controls import dropped_labels_since, labels_since

_TASK = controls.spec_of("", controls.Delegate).schema


@dataclass(frozen=True)
class AgentConfig:
    """An `Agent`'s arguments, once they are checked."""

    model: Model
    tools: Mapping[str, Tool] | None
    policy: Policy | None
    instructions: str
    description: str
    verify: Callable[[str, Run], Any] | None
    critic: Any
    reader: Model | None
    helpers: Mapping[str, "AgentConfig"]
    on_step: Callable[[Step], object] | None

    def all_tools(self) -> Iterable[Tool]:
        yield from (self.tools or {}).values()
        for each in self.helpers.values():
            yield from each.all_tools()

    def all_helper_names(self) -> Iterable[str]:
        for name, each in self.helpers.items():
            yield from (name, *each.all_helper_names())


class Rivalry(NamedTuple):
    """An attempt's name, and how many there are."""

    attempt: str
    among: int


class Job:
    """One agent at work on one run. A helper gets its own, and so does an attempt."""

    def __init__(
        self, config: AgentConfig, run: Run, tools: Mapping[str, Tool], default_policy: Policy
    ) -> None:
        self.config, self.run, self.tools = config, run, tools
        self.memory = Memory(run.view)
        logged = self.memory.setup
        self.policy = config.policy or (logged.policy if logged else default_policy)
        self.answer: HumanAnswer | None = None
        """A person's answer to the question that the run stopped at."""
        self.path = ""
        """In a helper, the numbers of the steps that led to it. Questions' ids start with it."""
        self.rivalry: Rivalry | None = None
        self._clock = run.now()

        self.needs_plan = self.policy.plan == "required" or config.critic is not None
        plans = self.needs_plan or self.policy.plan == "optional"
        self.controls = list(controls.offered(self.policy, plans=plans))
        self.system = "\n\n".join(filter(None, [self.policy.prompt, config.instructions]))
        self.specs = [
            *(ToolSpec(each.name, each.description, each.schema) for each in tools.values()),
            *(ToolSpec(name, each.description, _TASK) for name, each in config.helpers.items()),
            *(controls.spec_of(name, controls.CONTROLS[name]) for name in self.controls),
        ]
        self.preamble_chars = len(self.system) + len(str(self.specs))

    @property
    def setup(self) -> Configured:
        assert self.memory.setup is not None
        return self.memory.setup

    @property
    def may_trigger(self) -> bool:
        """Whether a step may still make the model reconsider."""
        return self.policy.reconsider and self.memory.left.exploring != 0

    @cached_property
    def id_checker(self) -> IdChecker:
        before = [message for _, message in self.run.view.context(at=self.start)]
        brief = self.setup.model_dump(include={"goal", "plan", "constraints"})
        tools = [vars(each) for each in self.specs if each.name in self.tools]
        return IdChecker(self.run.view, self.memory.steps, [before, brief, self.system, tools])

    def argument_names(self) -> dict[str, Collection[str]]:
        """The tools that a condition may name, with their arguments."""
        tools = [*self.tools.values(), *self.config.all_tools()]
        return {
            **{each.name: list(each.schema.get("properties", ())) for each in tools},
            **{name: ["task"] for name in self.config.all_helper_names()},
            "ask_human": ["question"],
        }

    @property
    def start(self) -> int:
        """The offset of the checkpoint that follows the task."""
        return self.memory.set_up_at + 1

    def checkpoints(self) -> list[str]:
        """The labels that the model can go back to, oldest first. None is behind a barrier."""
        return labels_since(self.run, self._furthest_back())

    def dropped_checkpoints(self) -> list[str]:
        """Those on dropped branches, which it can go back to by name."""
        has_any = self.memory.backtracks
        return dropped_labels_since(self.run, self._furthest_back()) if has_any else []

    def _furthest_back(self) -> int:
        view, labels = self.run.view, self.run.checkpoints
        barriers = [at for at in labels.values() if view.event(at).kind == "barrier_set"]
        return max([self.start, *barriers])

    def has_room_for_checkpoint(self) -> bool:
        most = self.policy.checkpoints
        return "backtrack" in self.controls and (most is None or len(self.checkpoints()) < most)

    def sources(self, offsets: Iterable[int | None], steps: Sequence[Step] = ()) -> list[Any]:
        """These events and those of these steps, as the `sources` that an erasure follows."""
        every = {at for at in offsets if at is not None}
        every.update(self.memory.step_events[each.number].offset for each in steps)
        return [[self.run.view.id, at] for at in sorted(every)]

    def elapsed(self) -> Spent:
        """The time since this was last asked."""
        then, self._clock = self._clock, self.run.now()
        return Spent(seconds=round(max(0.0, (self._clock - then).total_seconds()), 3))

    def log(self, event: AgentEvent) -> None:
        self.write(lambda tx: tx.log(event))

    def write(self, write: Callable[[Transaction], object]) -> None:
        """Log one transaction, and bring the memory up to date with it."""
        self.run.transact(write)
        self.memory.catch_up()
