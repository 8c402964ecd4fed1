"""pydantic-ai's messages in a run's context.

Each message is logged in its usual JSON form. The framework goes on adding to a request after
the point at which it must be logged, so `{"amended": [...]}` replaces the requests since the last
response. A notice becomes a part of the request before it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    UserPromptPart,
    repair_messages,
)

from ledger import InvalidValue
from ledger.adapters.bridge.conversation import Asked, Conversation
from ledger.adapters.pydantic_ai.dumps import Dumps, dump


class History:
    """Keeps the log level with the framework's list of messages."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._run = conversation, conversation.run
        self._logged: list[Any] = []
        self._dumps = Dumps()

    async def load(self) -> list[ModelMessage]:
        messages: list[ModelMessage] = []
        for entry in await self._run.acontext(notify=False):
            match entry:
                case {"amended": requests}:
                    messages[_settled(messages) :] = self._parse(requests)
                case {"role": "user", "content": str(text)}:
                    messages = _with_text(messages, text)
                case _:
                    messages += self._parse([entry])
        self._logged = self._dumps.of(messages)
        return messages

    def _parse(self, data: Any) -> list[ModelMessage]:
        try:
            return ModelMessagesTypeAdapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise InvalidValue(
                f"Run {self._run.name!r} holds a message that is not pydantic-ai's. Give this "
                "agent a run of its own, or replace the context with run.rewrite()."
            ) from error

    async def begin(self, given: Sequence[ModelMessage]) -> list[ModelMessage]:
        """The history to start from. One that the caller gives must not hide what is logged."""
        logged = await self.load()
        if not given:
            return logged
        ours, theirs = _gist(logged), _gist(given)
        if theirs == ours:
            return logged
        if theirs[: len(ours)] != ours:
            raise InvalidValue(
                f"message_history lacks some of what run {self._run.name!r} has logged, so the "
                "model would not know all that it has done. Leave it out, and the log supplies it."
            )
        await self._conversation.prompted()
        await self._log(given)
        return list(given)

    def tidied(self, messages: Sequence[ModelMessage]) -> None:
        """The framework tidies a history each time that it takes one up. That needs no logging."""
        settled = _settled(messages)
        self._logged[: _settled_in(self._logged)] = self._dumps.of(messages[:settled])

    async def save(self, messages: Sequence[ModelMessage]) -> None:
        """Log what is new. If the last message is a new reply, that begins a turn."""
        last = messages[-1]
        if isinstance(last, ModelResponse) and not self._ends_with(last):
            await self._log(messages[:-1])
            calls = [Asked(c.tool_call_id, c.tool_name, c.args) for c in last.tool_calls]
            await self._conversation.replied(calls)
            await self._append(dump([last]))
        else:
            await self._log(messages)

    def _ends_with(self, reply: ModelResponse) -> bool:
        """A hook may have edited it since. As a new turn, its calls would be made again."""
        return any(
            isinstance(each, ModelResponse) and _identity(each) == _identity(reply)
            for each in self._parse(self._logged[-1:])
        )

    async def with_notice(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        if notice := await self._run.atake_notice():
            messages = _with_text(messages, notice)
            self._logged[len(messages) - 1 :] = dump(messages[-1:])
        return messages

    async def _log(self, messages: Sequence[ModelMessage]) -> None:
        now, known, settled = self._dumps.of(messages), self._logged, _settled_in(self._logged)
        if now[: len(known)] == known:
            await self._append(now[len(known) :])
        elif now[:settled] == known[:settled]:
            end = next((n for n in range(settled, len(now)) if _is_response(now[n])), len(now))
            await self._run.aappend({"amended": now[settled:end]})
            self._logged = now[:end]
            await self._append(now[end:])
        else:  # A history processor has trimmed or summarised it.
            await self._run.arewrite(now)
            self._logged = now

    async def _append(self, messages: list[Any]) -> None:
        for each in messages:
            await self._run.aappend(each)
            self._logged.append(each)


def _identity(reply: ModelResponse) -> object:
    return reply.timestamp, [each.tool_call_id for each in reply.tool_calls]


def _is_response(dumped: Any) -> bool:
    return bool(dumped["kind"] == "response")


def _settled(messages: Sequence[ModelMessage]) -> int:
    """How many messages there are up to and including the last response."""
    return max((n for n, m in enumerate(messages, 1) if isinstance(m, ModelResponse)), default=0)


def _settled_in(dumped: Sequence[Any]) -> int:
    return max((n for n, each in enumerate(dumped, 1) if _is_response(each)), default=0)


def _with_text(messages: list[ModelMessage], text: str) -> list[ModelMessage]:
    part = UserPromptPart(text)
    if messages and isinstance(last := messages[-1], ModelRequest):
        return [*messages[:-1], replace(last, parts=[*last.parts, part])]
    return [*messages, ModelRequest([part])]


def _gist(messages: Sequence[ModelMessage]) -> list[Any]:
    """What was said, however it is split into messages and whenever it was stamped."""
    tidy = dump(repair_messages(messages, repair_last_response=False))
    return [part | {"timestamp": None} for message in tidy for part in message["parts"]]
