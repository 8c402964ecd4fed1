"""Whether an action may be made: the budget, constraints, plan, reconsideration and loops."""

from collections.abc import Iterator

from ledger import (
    quote,
)
from ledger.agent.briefing import constraint_line
from ledger.agent.conditions import Subgoal
from ledger.agent.desk import Desk
from ledger.agent.memory import SUBGOAL, Memory
from ledger.agent.moves import Draft, Move, refusal


def screen(desk: Desk, move: Move) -> Draft | None:
    """The first reason to refuse the action, if there is one."""
    rules = (constraints, _plan, _inquiry, _habits, _grounding, _tries)
    return next((found for rule in rules for found in rule(desk, move)), None)


def tool_key(move: Move) -> str:
    return f"tool {move.tool}"


def subgoal_key(subgoal: Subgoal) -> str:
    """By its milestone, so that a new name or a new plan does not start the count again."""
    return SUBGOAL + subgoal.milestone._key


def subgoal_of(memory: Memory, move: Move) -> Subgoal | None:
    """The subgoal that allows this write: the first that is still open, if there is one."""
    fitting = [
        each
        for each in (memory.plan.subgoals if memory.plan and move.writes else ())
        if any(action._selects(move.tool, move.args, move.targets) for action in each.actions)
    ]
    return min(fitting, key=lambda each: memory.meets(each.milestone), default=None)


def constraints(desk: Desk, move: Move) -> Iterator[Draft]:
    for each in desk.memory.in_force():
        if each.forbid._selects(move.tool, move.args, move.targets, wide=True):
            yield refusal(f"Not made: a constraint forbids it.\n{constraint_line(each)}")


def _plan(desk: Desk, move: Move) -> Iterator[Draft]:
    if not move.writes:
        return
    if desk.memory.plan is None:
        if desk.needs_plan:
            yield refusal("Not made: a plan is required before any write. Call plan first.")
    elif not move.is_helper and subgoal_of(desk.memory, move) is None:
        fix = "The plan is fixed." if desk.setup.plan else "Keep to the plan, or replace it."
        touches = f" It touches {quote(move.targets)}." if move.targets else ""
        yield refusal(f"Not made: it fits no action of the plan.{touches} {fix}")


def _inquiry(desk: Desk, move: Move) -> Iterator[Draft]:
    inquiry = desk.memory.inquiry
    if not desk.policy.reconsider:
        return
    if inquiry.trigger:
        yield refusal(f"Not made: step {inquiry.trigger.number} calls for reconsider first.")
    if inquiry.barred == move.call:
        yield refusal("Not made: after reconsidering, the next action must differ.", "amnesia")
    if inquiry.must_act and not move.polls:
        due = inquiry.action_due
        if not (due._selects(move.tool, move.args, move.targets) if due else move.writes):
            yield refusal("Not made: exploring is over. Act on the strongest evidence, or finish.")


def _habits(desk: Desk, move: Move) -> Iterator[Draft]:
    memory = desk.memory
    if desk.policy.loops and (
        found := memory.habits.object_to(move, memory.trail, may_trigger=desk.may_trigger)
    ):
        yield found


def ungrounded(desk: Desk, move: Move) -> str | None:
    if desk.policy.loops and (found := desk.grounds.invented(move.args)):
        return f"Neither the task nor any result gave {found[0]}={quote(found[1])}."
    return None


def _grounding(desk: Desk, move: Move) -> Iterator[Draft]:
    if (move.writes or desk.policy.grounded) and (why := ungrounded(desk, move)):
        if desk.policy.grounded:
            yield refusal(f"Not made. {why} Look it up.", "ungrounded")
        elif not desk.memory.habits.was_held(move):
            fix = "Look it up, or call again if you mean to make a new id."
            yield refusal(f"Not made. {why} {fix}", "ungrounded", held=True)


def _tries(desk: Desk, move: Move) -> Iterator[Draft]:
    memory = desk.memory
    caps = [(f"tries for {move.tool}", tool_key(move), memory.budget.tries_per_tool)]
    if (subgoal := subgoal_of(memory, move)) and not memory.meets(subgoal.milestone):
        name = f"tries for the subgoal {quote(subgoal.name)}"
        caps.append((name, subgoal_key(subgoal), memory.budget.tries_per_subgoal))
    for name, key, cap in caps:
        if cap is not None and memory.tries(key) >= cap:
            yield refusal(f"Not made: there are no {name} left.", ran_out=name)
