"""What one call of `Agent.run` works with, and the one way in which it logs a step."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ledger import (
    Run,
    Tool,
    Transaction,
    quote,
)
from ledger.agent import briefing, controls
from ledger.agent.events import AgentEvent, Configured, Step, Trace
from ledger.agent.grounds import Grounds
from ledger.agent.memory import Memory
from ledger.agent.model import Model, ToolSpec, invoke
from ledger.agent.moves import Answer, Draft, Move
from ledger.agent.policy import Policy, Spent
from ledger.flow import Flow

START = "start"
"""The label of the checkpoint that follows the task."""
MAX_SUMMARY_CHARS = 300
MAX_BLOCKER_CHARS = 1000

_TASK = controls.spec_of("", controls.Delegate).schema


@dataclass(frozen=True)
class Crew:
    """An `Agent`'s arguments, once they are checked."""

    model: Model
    tools: Mapping[str, Tool] | None
    policy: Policy | None
    instructions: str
    description: str
    verify: Callable[[str, Run], Any] | None
    critic: Any
    reader: Model | None
    helpers: Mapping[str, "Crew"]
    on_step: Callable[[Step], object] | None

    def everyones_tools(self) -> Iterable[Tool]:
        yield from (self.tools or {}).values()
        for each in self.helpers.values():
            yield from each.everyones_tools()

    def everyones_helpers(self) -> Iterable[str]:
        for name, each in self.helpers.items():
            yield from (name, *each.everyones_helpers())


class Desk:
    def __init__(
        self,
        crew: Crew,
        run: Run,
        tools: Mapping[str, Tool],
        usual: Policy,
        *,
        is_async: bool,
    ) -> None:
        self.crew, self.run, self.tools = crew, run, tools
        self.is_async = is_async
        self.memory = Memory(run.view)
        logged = self.memory.setup
        self.policy = crew.policy or (logged.policy if logged else usual)
        self.answer: Answer | None = None
        """For the move that was left open."""
        self.path = ""
        """In a helper, the steps that led to it. It starts the id of a question."""
        self._clock = run.now()
        self._grounds: Grounds | None = None

        self.needs_plan = self.policy.plan == "required" or crew.critic is not None
        plans = self.needs_plan or self.policy.plan == "optional"
        self.controls = list(controls.offered(self.policy, plans=plans))
        self.system = "\n\n".join(filter(None, [self.policy.prompt, crew.instructions]))
        self.specs = [
            *(ToolSpec(each.name, each.description, each.schema) for each in tools.values()),
            *(ToolSpec(name, each.description, _TASK) for name, each in crew.helpers.items()),
            *(controls.spec_of(name, controls.CONTROLS[name]) for name in self.controls),
        ]
        self.preamble_chars = len(self.system) + len(str(self.specs))

    # Questions.

    @property
    def setup(self) -> Configured:
        assert self.memory.setup is not None
        return self.memory.setup

    @property
    def may_trigger(self) -> bool:
        return self.policy.reconsider and self.memory.left.exploring != 0

    @property
    def grounds(self) -> Grounds:
        if self._grounds is None:
            before = [message for _, message in self.run.view.context(at=self.start)]
            brief = self.setup.model_dump(include={"goal", "plan", "constraints"})
            given = [
                before,
                brief,
                self.system,
                [vars(e) for e in self.specs if e.name in self.tools],
            ]
            self._grounds = Grounds(self.run.view, self.memory.steps, given)
        return self._grounds

    def vocabulary(self) -> dict[str, Collection[str]]:
        """The tools that a condition may name, with their arguments."""
        tools = [*self.tools.values(), *self.crew.everyones_tools()]
        return {
            **{each.name: list(each.schema.get("properties", ())) for each in tools},
            **{name: ["task"] for name in self.crew.everyones_helpers()},
            "ask_human": ["question"],
        }

    @property
    def start(self) -> int:
        """The offset of the checkpoint that follows the task."""
        return self.memory.set_up_at + 1

    def checkpoints(self) -> list[str]:
        """The labels that the model can go back to, oldest first. None is behind a barrier."""
        view, labels = self.run.view, self.run.checkpoints
        barriers = [at for at in labels.values() if view.event(at).kind == "barrier_set"]
        floor = max([self.start, *barriers])
        return sorted((e for e in labels if labels[e] >= floor), key=labels.__getitem__)

    def has_room_for_checkpoint(self) -> bool:
        most = self.policy.checkpoints
        return "backtrack" in self.controls and (most is None or len(self.checkpoints()) < most)

    def sources(self, offsets: Iterable[int | None], steps: Sequence[Step] = ()) -> list[Any]:
        every = {at for at in offsets if at is not None}
        every.update(self.memory.entries[each.number].offset for each in steps)
        return [[self.run.view.id, at] for at in sorted(every)]

    # Logging.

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

    def step_of(self, move: Move, made: Draft) -> Step:
        memory = self.memory
        assert memory.turn is not None
        if made.outcome == "failure" and self.policy.loops and not made.fields.get("attempted"):
            was_told = memory.habits.was_just_refused(move, _cut(made.blocker, MAX_BLOCKER_CHARS))
            made.loop = made.loop or ("amnesia" if was_told else None)
        trace: dict[str, Any] = {"call": move.call, "world": memory.trail.world, **made.trace}
        if made.trigger and self.may_trigger:
            trace.setdefault("bars", move.call)
        if bars := trace.get("bars"):
            alike = (each.number for each in reversed(memory.steps) if each.trace.call == bars)
            trace["bars_step"] = next(alike, memory.next_number)
        copied = [memory.turn.offset, made.fields.get("event"), *made.events]
        foreign = [*made.sources, *memory.origins([*made.cost.tries, *trace.get("met", ())])]
        return Step(
            number=memory.next_number,
            turn=move.turn,
            tool=move.tool,
            args=move.args,
            outcome=made.outcome,
            summary="" if made.blocker == made.text else _cut(made.text, MAX_SUMMARY_CHARS),
            blocker=_cut(made.blocker, MAX_BLOCKER_CHARS),
            loop=made.loop,
            trigger=made.trigger if self.may_trigger else None,
            trace=Trace(**trace),
            cost=made.cost + self.elapsed(),
            sources=[*self.sources(copied), *foreign],
            **made.fields,
        )

    def record(self, move: Move, made: Draft) -> Flow[None]:
        """Log the step together with the message that tells the model of it."""
        step = self.step_of(move, made)
        message = self._message_of(move, made, step)

        assert self.memory.turn is not None
        asked_in = self.sources([self.memory.turn.offset])

        def write(tx: Transaction) -> None:
            at = tx.append(message)
            own = step.attempted and step.trace.said is not None
            logged = step.model_copy(update={"event": at + 1}) if own else step
            if step.trace.observed and not step.attempted:  # Only the message has all of it.
                logged = step.model_copy(update={"sources": [*step.sources, *self.sources([at])]})
            tx.log(logged)
            if made.note is not None:
                tx.note(made.note, sources=asked_in)
            if made.checkpoint is not None:
                tx.checkpoint(made.checkpoint)

        self.write(write)
        yield from self.announce()

    def announce(self) -> Flow[None]:
        self.memory.catch_up()
        if self.crew.on_step:
            yield from invoke(self.crew.on_step, self.memory.steps[-1])

    def _message_of(self, move: Move, made: Draft, step: Step) -> dict[str, Any]:
        """The loop's own words come first, so that no result can pass for them."""
        memory, brief = self.memory, briefing.Brief(self.memory)
        assert memory.turn is not None
        left = memory.budget._less(memory.spent + step.cost)
        outcome = step.outcome if step.outcome == "success" else step.outcome.upper()
        head = [
            f"Step {step.number}: {outcome}.",
            f"Loop: {step.loop}." if step.loop else "",
            *made.remarks,
            f"Left: {briefing.remaining(left, backtracks='backtrack' in self.controls)}.",
        ]
        if move.index == 0 and (label := memory.turn.reply.checkpoint):
            head.insert(-1, f"Checkpoint {quote(label)} is just before this turn.")
        parts = [f"[{' '.join(filter(None, head))}]", made.text]
        if step.outcome == "failure" and "backtrack" in self.controls:
            lines = [*brief.steps(memory.failures[-2:]), f"- Step {step.number}, this one:"]
            parts.insert(1, briefing.section("Failed attempts", lines))
        message: dict[str, Any] = {"role": "user", "content": "\n".join(parts)}
        if move.id is not None:
            message |= {"role": "tool", "tool_call_id": move.id}
            message |= {"failed": True} if step.outcome == "failure" else {}
        sources = self.sources([memory.turn.offset, step.event], brief.quoted)
        return message | {"sources": [*sources, *map(list, made.sources)]}


def _cut(text: Any, most: int) -> Any:
    return f"{text[:most]}…" if text and len(text) > most else text
