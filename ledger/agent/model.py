"""What the loop gives a model, and what it expects back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, get_args

from ledger import ModelError
from ledger.flow import Flow, Invoke, IsAsync, is_async

Message = Mapping[str, Any]
Stop = Literal["end", "cut", "refused"]


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: Mapping[str, Any]


@dataclass(frozen=True)
class Prompt:
    """One request. Treat it as read-only: the messages are shared from turn to turn.

    Attributes:
        messages: Each has a `role` and text as `content`. An `assistant` one has `tool_calls`
            (`id`, `name`, and `arguments` as text), and may have its reply's `native`. Each call
            is followed by a `tool` message with its `tool_call_id`, and `failed` if it did.
        turn: How many times this model has been asked in this run, counting from 1.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    turn: int


@dataclass(frozen=True)
class ToolCall:
    """`arguments` may be JSON text, valid or not. The loop replaces a missing or reused `id`."""

    name: str
    arguments: Mapping[str, Any] | str = ""
    id: str = ""


@dataclass(frozen=True)
class Reply:
    """A model's answer to one prompt.

    Attributes:
        tokens: What it cost, read and written. If this is None, the loop estimates it.
        stop: Whether it came to its end, was cut at a limit, or was refused by the provider.
        native: JSON that the provider wants back, such as thinking blocks. It is passed back as
            `native` while all that came before it is unchanged, and then as `earlier_native`.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    tokens: int | None = None
    stop: Stop = "end"
    native: Any = None

    def __post_init__(self) -> None:
        calls, tokens = self.calls, self.tokens
        expected = {
            "text must be a string": isinstance(self.text, str),
            "calls must be a list of ToolCall": isinstance(calls, list | tuple)
            and all(isinstance(each, ToolCall) for each in calls),
            "tokens must be a whole number": tokens is None
            or (type(tokens) is int and tokens >= 0),
            "stop must be 'end', 'cut' or 'refused'": self.stop in get_args(Stop),
        }
        for rule, holds in expected.items():
            if not holds:
                raise ModelError(f"A reply's {rule}: {self!r:.300}")


class Model(Protocol):
    """Anything with this method. If it also has `async def areply`, async runs use that."""

    def reply(self, prompt: Prompt, /) -> Reply: ...


def is_model(candidate: object) -> bool:
    return callable(getattr(candidate, "reply", None)) and not isinstance(candidate, type)


def ask(model: Model, prompt: Prompt) -> Flow[Reply]:
    method = getattr(model, "areply", model.reply) if (yield IsAsync()) else model.reply
    reply = yield from invoke(method, prompt)
    if not isinstance(reply, Reply):
        raise ModelError(f"{type(model).__name__} must return a Reply, not {type(reply).__name__}.")
    return reply


def invoke(function: Any, *arguments: object) -> Flow[Any]:
    """Call a user's function, plain or async. Its error is the caller's."""
    value, error = yield Invoke(partial(function, *arguments), is_async(function))
    if error is not None:
        raise error
    return value
