"""A graph's `interrupt()` is a question for a person, which the audit lists until it goes on."""

from collections.abc import Sequence
from typing import Any

from ledger.adapters.langgraph.threads import Thread

MAX_CHARS = 2000


def ask(thread: Thread, checkpoint: str, task: str, writes: Sequence[tuple[str, Any]]) -> None:
    raised = (value for channel, value in writes if channel == "__interrupt__")
    each_one = (e for one in raised for e in (one if isinstance(one, list | tuple) else [one]))
    values = [thread.run.redact(_words(getattr(each, "value", each))) for each in each_one]
    if not values:
        return
    if checkpoint != thread.asked_at:
        thread.asked_at, thread.questions = checkpoint, {}
    if any(channel == "__resume__" for channel, _ in writes):  # It is another, whatever its words.
        thread.run.set_question(None)
    thread.questions[task] = "\n".join(values) or "(no words)"
    thread.run.set_question("\n".join(thread.questions.values())[:MAX_CHARS])


def close(thread: Thread, checkpoint: str) -> None:
    """A checkpoint may be saved after the writes that were made under it."""
    if checkpoint > thread.asked_at:
        thread.run.set_question(None)


def _words(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)
