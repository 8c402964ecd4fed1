"""A short reminder to a model of the calls that are no longer in its conversation."""

import json
from collections import Counter
from collections.abc import Iterable

from ledger import Effect
from ledger.messages import NOTICE_HEADING

MAX_CALLS = 20
MAX_ARGUMENT_CHARS = 300


def reminder(effects: Iterable[Effect]) -> dict[str, str] | None:
    """The message, for when calls were dropped without a rewrite, so that no notice lists them.

    It is made afresh for each request, so it leaves out whatever has been erased since.
    """
    made = [each for each in effects if not (each.abandoned or each.status.is_void)]
    if not made:
        return None
    lines = [
        f"{NOTICE_HEADING}\n",
        "These calls are no longer in the conversation. Do not repeat them:",
    ]
    if earlier := Counter(each.tool for each in made[:-MAX_CALLS]):
        lines.append("- Earlier: " + ", ".join(f"{n} of {tool}" for tool, n in earlier.items()))
    lines += [f"- {each.tool}({_arguments(each)}): {each.status}" for each in made[-MAX_CALLS:]]
    return {"role": "user", "content": "\n".join(lines)}


def _arguments(effect: Effect) -> str:
    """Never cut them short: a framework may log this, and an erasure cannot find half a text."""
    text = json.dumps(effect.args)
    return text if effect.args and len(text) <= MAX_ARGUMENT_CHARS else "…"
