"""What one call of `Agent.run` works with: the agent's arguments, the run and the memory."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ledger import Run, Tool, Transaction
from ledger.agent import controls
from ledger.agent.briefing import is_the_loops
from ledger.agent.data import compact
from ledger.agent.drafts import HumanAnswer
from ledger.agent.events import AgentEvent, Configured, Step
from ledger.agent.id_checker import IdChecker
from ledger.agent.memory import Memory
from ledger.agent.model import Model, ToolSpec
from ledger.agent.policy import Policy, Spent
from ledger.agent.transcript import CHARS_PER_TOKEN
from ledger.controls import dropped_labels_since, labels_since

_TASK = controls.spec_of("", controls.Delegate).schema
_ALWAYS = ("finish", "ask_human", "read_artifact", "note", "backtrack")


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
        self.is_interrupted = False
        """The user has written again, so the open turn is closed without any new call."""
        self.context_chars = self.policy.context_tokens * CHARS_PER_TOKEN
        """It is lowered if the model turns out to take less."""
        self._clock = run.now()

        self.needs_plan = self.policy.plan == "required" or config.critic is not None
        plans = self.needs_plan or self.policy.plan == "optional"
        self.controls = list(controls.allowed(self.policy, plans=plans))
        self.system = "\n\n".join(filter(None, [self.policy.prompt, config.instructions]))
        arguments = dict(controls.CONTROLS)
        if self.policy.checkpoints is not None:
            arguments["backtrack"] = controls.BacktrackToLabel
        self.specs = [
            *(ToolSpec(each.name, each.description, each.schema) for each in tools.values()),
            *(ToolSpec(name, each.description, _TASK) for name, each in config.helpers.items()),
            *(controls.spec_of(name, arguments[name]) for name in self.controls),
        ]
        self._spec_chars = {each.name: len(compact(vars(each))) for each in self.specs}

    def offered(self) -> tuple[list[ToolSpec], int]:
        """The tools that the model is shown, and the offset since which they have been the same.

        A control appears when it is first needed, and stays. So they change at most twice.
        """
        since = {name: self._needed_at(name) for name in self.controls}
        shown = [each for each in self.specs if since.get(each.name, 0) is not None]
        return shown, max(filter(None, since.values()), default=0)

    def _needed_at(self, control: str) -> int | None:
        is_needed = {"plan": self.needs_plan, "checkpoint": self.policy.checkpoints is not None}
        if control in _ALWAYS or is_needed.get(control) or control in self._named:
            return 0
        memory = self.memory
        causes = [memory.triggered_at, memory.repeated_at if control == "wait" else None]
        return min(filter(None, causes), default=None)

    @cached_property
    def _named(self) -> set[str]:
        """Instructions may tell the model to use a control."""
        named = re.findall(r"(?:`|\bcall |\buse )(\w+)|(\w+)(?:\(| tool\b)", self.system.casefold())
        return {name for pair in named for name in pair}

    def preamble_chars(self, specs: Iterable[ToolSpec]) -> int:
        return len(self.system) + sum(self._spec_chars[each.name] for each in specs)

    @property
    def setup(self) -> Configured:
        assert self.memory.setup is not None
        return self.memory.setup

    @property
    def may_trigger(self) -> bool:
        """Whether a step may still make the model reconsider."""
        return self.policy.reconsider and self.memory.spending.left.exploring != 0

    @cached_property
    def id_checker(self) -> IdChecker:
        # Results are read from the steps. Only an attempt has those of its parent's steps here.
        def is_given(message: Any) -> bool:
            is_result = isinstance(message, dict) and "tool_call_id" in message
            is_parents = self.rivalry and is_result and not message.get("failed")
            return bool(is_parents) or not is_the_loops(message)

        before = [each for _, each in self.run.view.context(at=self.start) if is_given(each)]
        brief = [self.setup.model_dump(include={"plan", "constraints"}), self.memory.goals]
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
        return self.memory.task.at + 1

    def checkpoints(self) -> list[str]:
        """The labels that the model can go back to, oldest first. None is behind a barrier."""
        return labels_since(self.run, self._furthest_back())

    def dropped_checkpoints(self) -> list[str]:
        """Those on dropped branches, which it can go back to by name."""
        has_any = self.memory.backtracks
        return dropped_labels_since(self.run, self._furthest_back()) if has_any else []

    def before_step(self, name: str) -> int | None:
        """The offset just before the reply that asked for "step-4", if the model may go there."""
        step, view = self.memory.step_named(name), self.run.view
        if step is None or self.policy.checkpoints is not None:
            return None
        at = view.event(self.memory.replies[step.turn]).parent or 0
        return at if self._furthest_back() in view.path(at) else None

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
