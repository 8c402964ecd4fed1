"""Discarding what a turn staged, when a guardrail blocks that turn.

LangChain has no type for guardrails. One is a middleware whose hook raises, or jumps to the end.
Each hook is a node, so both show among the writes that the saver is given.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import PIIDetectionError
from langchain_core.exceptions import ModelRefusalError

from ledger import EffectMovedOn
from ledger.adapters.langgraph import travel
from ledger.adapters.langgraph.history import Point
from ledger.adapters.langgraph.internals import ERROR, HOOK
from ledger.adapters.langgraph.threads import Thread
from ledger.log.lifecycle import NEVER_QUEUED

_NO_GUARDRAILS = (
    "LedgerMiddleware",
    "HumanInTheLoopMiddleware",
    "ModelCallLimitMiddleware",
    "SummarizationMiddleware",
    "ToolCallLimitMiddleware",
)
"""These may stop a turn too, but pass no judgement on it."""


def blocker(task_path: str, writes: Sequence[tuple[str, Any]]) -> str | None:
    """The name of the guardrail, if these writes of a task say that one has blocked the turn."""
    found = HOOK.search(task_path)
    hook = found[0] if found and not found[0].startswith(_NO_GUARDRAILS) else None
    for channel, value in writes:
        if channel == ERROR and isinstance(value, PIIDetectionError | ModelRefusalError):
            return hook or type(value).__name__
        has_raised = channel == ERROR and isinstance(value, Exception)  # Not a cancellation.
        if has_raised or (channel == "jump_to" and value == "end"):
            return hook
    return None


def discard_turn(thread: Thread, point: Point, guardrail: str) -> None:
    """Discard what this graph has left to be sent since the input that led to `point`."""
    while point.saved.metadata.get("source") != "input" and (
        parent := thread.history.point(point.saved.ns, point.saved.parent)
    ):
        point = parent
    made = travel.made_since(thread, point.head, point.saved.ns)
    for effect in sorted(made, key=lambda each: -each.offset):  # Or one would fail for another.
        if effect.status in NEVER_QUEUED:
            with suppress(EffectMovedOn):  # A person has just decided on it.
                reason = f"{guardrail} blocked its turn."
                thread.ledger.discard(effect, evidence=reason, by="guardrail")
