"""An agent loop that backtracks, remembers what failed, and reconsiders on evidence.

The names below are the public interface; the modules that they come from are not.
"""

from ledger.agent.advisers import Review
from ledger.agent.agent import Agent
from ledger.agent.beliefs import Fact, Hypothesis
from ledger.agent.conditions import Action, Condition, Constraint, Plan, Subgoal
from ledger.agent.ending import Ending, Result
from ledger.agent.events import Step
from ledger.agent.model import Model, Prompt, Reply, ToolCall, ToolSpec
from ledger.agent.policy import Budget, Policy, Spent
from ledger.agent.rounds import Attempt

__all__ = [
    "Action",
    "Agent",
    "Attempt",
    "Budget",
    "Condition",
    "Constraint",
    "Ending",
    "Fact",
    "Hypothesis",
    "Model",
    "Plan",
    "Policy",
    "Prompt",
    "Reply",
    "Result",
    "Review",
    "Spent",
    "Step",
    "Subgoal",
    "ToolCall",
    "ToolSpec",
]
