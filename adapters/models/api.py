"""One way to ask a provider: how a prompt becomes a request, and its answer a reply.

A reply's `native` holds its thinking, and the places of its text and calls among that. It never
holds the text or the arguments themselves: those may have been redacted, so they are put back
from the message.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ledger.agent import Prompt, Reply, ToolCall

Json = dict[str, Any]
StopReason = Literal["end", "cut", "refused", "spoilt"]
"""A reply is spoilt if the provider disowns it, or stopped it for a reason that is unknown here."""

SILENCE = "(no reply)"
"""Providers refuse an assistant's message that holds nothing."""


class Unreadable(Exception):
    """The answer is not in this API's form."""


class BrokenOff(Exception):
    """The stream ended before the reply did."""


class Failed(Exception):
    """The answer holds an error, its one argument, though its status was 200."""


@dataclass(frozen=True)
class Api(ABC):
    model: str
    options: Mapping[str, Any]

    endpoint: ClassVar[str]
    """The dotted name of the client's method that asks for a reply."""
    label: ClassVar[str]
    """Marks a `native` as this API's. It is stored, so it must not change."""
    is_bound: ClassVar[bool] = False
    """Whether its thinking is valid only after the very prompt that it followed."""

    @abstractmethod
    def request(self, prompt: Prompt) -> Json: ...

    @abstractmethod
    def read(self, answer: Any) -> Reply:
        """`answer` is the body, or the list of a stream's events."""

    def _reply(
        self, ending: StopReason, text: str, calls: list[ToolCall], usage: object, native: Any
    ) -> Reply:
        # No reply is free. A server that says 0 has not counted, so the loop must estimate.
        tokens = int(usage) if isinstance(usage, int | float) and usage > 0 else None
        if ending == "spoilt":
            return Reply(tokens=tokens, stop="cut")
        if ending == "refused":
            return Reply(text, tokens=tokens, stop="refused")
        marked = {"model": f"{self.label}:{self.model}", "data": native} if native else None
        return Reply(text, calls, tokens, ending, marked)

    def _own_native(self, message: Mapping[str, Any]) -> Any:
        """A run may be resumed with another model, to which this one's thinking means nothing."""
        native = message.get("native") or (None if self.is_bound else message.get("earlier_native"))
        is_own = isinstance(native, dict) and native.get("model") == f"{self.label}:{self.model}"
        return native["data"] if native and is_own and _is_sendable(native["data"]) else None


def _is_sendable(data: Any) -> bool:
    """A request is strict JSON in UTF-8, so it can hold no NaN and no lone surrogate."""
    try:
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return True


def without(whole: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in whole.items() if key not in keys}


def text_in(blocks: Sequence[Json]) -> str:
    return "".join(each["text"] for each in blocks if each["type"] == "text")


def place_of(block: Json) -> Json:
    """Of a text block, only its length. Any other block stays whole."""
    return {"type": "text", "chars": len(block["text"])} if block["type"] == "text" else block


def with_text(layout: Sequence[Json], text: str) -> Iterator[Json]:
    """Deal the text out to its places. If a redactor has changed its length, in proportion."""
    total, passed, start = sum(each.get("chars", 0) for each in layout), 0, 0
    for each in layout:
        if "chars" in each:
            passed += each["chars"]
            end = len(text) * passed // total if total else len(text)
            each, start = without(each, "chars") | {"text": text[start:end]}, end
        yield each


def arguments_of(call: Mapping[str, str]) -> Json:
    """Servers refuse a history with malformed arguments. The call's result says what they were."""
    try:
        arguments = json.loads(call["arguments"])
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) and _is_sendable(arguments) else {}


def function_of(call: Mapping[str, str]) -> Json:
    """A call as both of OpenAI's APIs take it."""
    return {"name": call["name"], "arguments": json.dumps(arguments_of(call), ensure_ascii=False)}
