"""One logged message as a person reads it, whichever framework or provider shaped it."""

import json
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from ledger import Effect, Event
from ledger.adapters.views.words import arguments, for_readers
from ledger.messages import MessagePart, is_notice, parts_of

KINDS = ("appended", "notified", "rewritten")
UNKNOWN_ROLE = "message"
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file")


class ShownTurn(NamedTuple):
    """What one speaker says, or else an `effect`. Each part is text, or data to show as JSON.

    It has no `offset` if it is of another run, as is what a fork starts with.
    """

    offset: int | None
    role: str
    parts: list[Any]
    effect: Effect | None = None


def turns(event: Event) -> list[ShownTurn]:
    """An event's turns. There may be several, since a call and its result can be one event."""
    if event.erased:
        return [ShownTurn(event.offset, "erased", [])]
    match event.kind, event.content:
        case "notified", {"text": text}:
            return [ShownTurn(event.offset, "notice", [text])]
        case "rewritten", content:
            said = (turn for e in content.get("messages", ()) for turn in turns_of(None, e))
            parts = [_quoted(turn.role, part) for turn in said for part in turn.parts]
            return [ShownTurn(event.offset, "rewrite", [_rewrite_note(content), *parts])]
    return turns_of(event.offset, event.content)


def _rewrite_note(content: dict[str, Any]) -> str:
    if not (kept := content.get("kept")):
        return "From here on, the model is sent this in place of all that is above."
    more = ", and this" if content.get("messages") else ""
    return f"From here on, the model is sent only {kept} of the messages above{more}."


def turns_of(offset: int | None, message: Any) -> list[ShownTurn]:
    message = for_readers(message)
    parts = [_read(each) for each in parts_of(message)]
    if _is_ledgers(message):
        parts = [each._replace(role="ledger") for each in parts]
    if all(part.role is None and not part.is_amended for part in parts):
        return [ShownTurn(offset, UNKNOWN_ROLE, [message])]
    by_role = groupby(parts, key=_role)
    return [ShownTurn(offset, role, [*map(_shown, group)]) for role, group in by_role]


def instructions_in(message: Any) -> str | None:
    """pydantic-ai repeats them in each request."""
    match message:
        case {"kind": "request", "instructions": str(text)} | {
            "amended": [*_, {"instructions": str(text)}]
        }:
            return text
    return None


def _is_ledgers(message: Any) -> bool:
    """The agent loop sends its briefs, and its verdict on a plain reply, in the user's role."""
    match message:
        case {"role": "user", "content": str(text)}:
            is_verdict = "sources" in message and text.startswith("[Step ")
            return is_verdict or text.startswith("[Ledger brief]")
    return False


def _quoted(role: str, part: Any) -> Any:
    return f"{role}: {part}" if isinstance(part, str) else part


def _read(part: MessagePart) -> MessagePart:
    """The shapes that only a reader cares for."""
    match part.content:
        case _ if part.tool is not None:
            return part
        case str(text) if part.role == "user" and is_notice(text):
            return part._replace(role="notice")
        case {"type": "tool_use", "name": str(tool), "input": args}:
            return part._replace(tool=tool, content=args)
        case {"type": "tool_result", "content": said}:
            return part._replace(role="tool", content=_text_of(said))
        case {"type": "thinking" | "redacted_thinking" | "reasoning"} as block if (
            part.role != "tool"
        ):
            said = block.get("thinking") or block.get("reasoning") or block.get("summary")
            return part._replace(role="thinking", content=_text_of(said) or "(not disclosed)")
        case {"type": "refusal", "refusal": str(text)}:
            return part._replace(content=text)
        case {"type": str(kind)} if kind in _MEDIA and part.role not in (None, "tool"):
            return part._replace(content=f"({kind.removeprefix('input_').removesuffix('_url')})")
        case {"role": str(), "content": "" | None | []}:
            return part._replace(content="(nothing)")
    return part._replace(content=_text_of(part.content)) if part.role else part


def _text_of(said: Any) -> Any:
    """Blocks of text as one text. Anything else stays as it is."""
    if not isinstance(said, list):
        return said
    is_text = (isinstance(e, dict) and "text" in str(e.get("type")) and "text" in e for e in said)
    return "\n".join(str(each["text"]) for each in said) if all(is_text) else said


def _role(part: MessagePart) -> str:
    return (part.role or UNKNOWN_ROLE) + (", amended" if part.is_amended else "")


def _shown(part: MessagePart) -> Any:
    if part.tool is None:
        return part.content
    args: Any = part.content or {}
    with suppress(TypeError, ValueError, RecursionError):
        args = json.loads(args)
    return f"→ {part.tool}({arguments(args, limit=None)})"
