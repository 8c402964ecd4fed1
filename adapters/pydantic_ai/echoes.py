"""What is new in a history that a chat client has sent back.

A client keeps only what it shows, so its copy lacks notices, metadata and ids. The log stays the
history, and only what follows the client's last response is taken from it.
"""

from collections.abc import Callable, Sequence
from itertools import takewhile

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)

from ledger.messages import is_notice


def new_parts(
    logged: Sequence[ModelMessage], given: Sequence[ModelMessage], redact: Callable[[str], str]
) -> list[ModelRequestPart]:
    """The results of tools that the client ran itself, and then the user's new messages."""
    tail = _since(given, lambda response: True)
    prompts = _prompts(tail)
    # After a disconnect, the client sends again a message that is logged and still unanswered.
    pending = _prompts(_since(logged, lambda response: not response.tool_calls))
    unmatched = max(len(_prompts(logged)) - len(_prompts(given)) + len(prompts), 0)
    for ours in pending[len(pending) - min(unmatched, len(pending)) :]:
        if prompts and _text(ours) in (text := _text(prompts[0]), redact(text)):
            prompts.pop(0)

    last = next((each for each in reversed(logged) if isinstance(each, ModelResponse)), None)
    asked = {(call.tool_name, call.tool_call_id) for call in (last.tool_calls if last else ())}
    answered = {getattr(part, "tool_call_id", None) for part in _parts(_since(logged, bool))}
    results = [
        part
        for part in _parts(tail)
        if isinstance(part, ToolReturnPart)
        and (part.tool_name, part.tool_call_id) in asked
        and part.tool_call_id not in answered
    ]
    return [*results, *prompts]


def _since(
    messages: Sequence[ModelMessage], counts: Callable[[ModelResponse], bool]
) -> list[ModelMessage]:
    """What follows the last response that counts."""

    def follows(message: ModelMessage) -> bool:
        return not (isinstance(message, ModelResponse) and counts(message))

    return list(takewhile(follows, reversed(messages)))[::-1]


def _parts(messages: Sequence[ModelMessage]) -> list[object]:
    return [part for each in messages for part in each.parts]


def _prompts(messages: Sequence[ModelMessage]) -> list[UserPromptPart]:
    parts = _parts(messages)
    return [p for p in parts if isinstance(p, UserPromptPart) and not is_notice(p.content)]


def _text(prompt: UserPromptPart) -> str:
    items = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    return "\n".join(e if isinstance(e, str) else getattr(e, "identifier", str(e)) for e in items)
