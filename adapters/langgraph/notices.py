"""A thread's notices, counted along its branch.

The run has no messages of its own, so its context is its notices. A *recap* is the notice that
follows a rewrite, and says what was already sent. That rewrite keeps the count of what it drops.
"""

from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from ledger import Run
from ledger.messages import is_restated_notice

_COMPACTED = "The graph has dropped messages that held calls."
_RECAP = "ledger-recap-"


def read(run: Run) -> list[str | None]:
    """The text of each, or None for one that a recap has replaced."""
    texts: list[str | None] = []
    for each in run.context(notify=False):
        texts += [None] * each["dropped"] if "dropped" in each else [str(each["content"])]
    return texts


def _recap_header(run: Run) -> dict[str, Any]:
    """What the last recap's rewrite began with."""
    return next((each for each in run.context(notify=False) if "dropped" in each), {})


def recap(run: Run, through: str, heard: int) -> None:
    """Log a recap that covers the effects up to that one. Notices that are still unheard stay."""
    texts, replaced = read(run), _recap_header(run).get("recap_at")
    kept = [None if at < heard or at == replaced else text for at, text in enumerate(texts)]
    header = {"dropped": 0, "recap_at": len(texts), "through": through}
    messages: list[dict[str, Any]] = [{"role": "system", "content": _COMPACTED, **header}]
    for text in kept:
        if text is not None:
            messages.append({"role": "user", "content": text})
        elif "dropped" in messages[-1]:
            messages[-1]["dropped"] += 1
        else:
            messages.append({"dropped": 1})
    run.rewrite(messages)
    if run.take_notice() is None:  # There was nothing to add, so the next notice is no recap.
        del messages[0]["recap_at"]
        run.rewrite(messages)
        run.take_notice()


def as_messages(run: Run, heard: int) -> list[AnyMessage]:
    """The unheard notices. Their ids are stable, so agents that share messages add each once."""
    if not any(texts := read(run)[heard:]):
        return []
    header = _recap_header(run)
    logged = run.view.events(kinds=["notified"])
    offsets = {each.content.get("text"): each.offset for each in logged if not each.erased}
    messages: list[AnyMessage] = []
    for index, text in enumerate(texts, heard):
        if text is not None:
            is_recap = header.get("recap_at") == index
            kind = f"{_RECAP}{header['through']}" if is_recap else "ledger-notice"
            messages.append(HumanMessage(text, id=f"{kind}-{offsets.get(text, index)}"))
    return messages


def replaced(messages: list[AnyMessage]) -> set[str | None]:
    """The ids of the notices that the last recap among these says again."""
    last = max(index for index, each in enumerate(messages) if recapped(each))
    restated = {each.id for each in messages[:last] if is_restated_notice(each.content)}
    return restated - {messages[last].id}


def recapped(message: AnyMessage) -> str | None:
    """If it is a recap, the id of the last effect that it covers."""
    id = message.id or ""
    return id.removeprefix(_RECAP).rpartition("-")[0] if id.startswith(_RECAP) else None
