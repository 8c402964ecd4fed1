"""Keeping a run's context in step with pydantic-ai's list of messages."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    UserPromptPart,
    repair_messages,
)

from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.pydantic_ai.dumps import Dump, DumpCache, dump, parse
from ledger.adapters.pydantic_ai.echoes import new_parts
from ledger.adapters.pydantic_ai.reading import (
    count_to_last_response,
    erased_results,
    read,
    with_text,
)
from ledger.messages import is_restated_notice


class MessageHistory:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._run = conversation, conversation.run
        self._logged: list[Dump] = []
        self._dumps = DumpCache()
        self._ends_in_gap = False

    async def load(self) -> list[ModelMessage]:
        await (conversation := self._conversation).open()
        self._logged, self._ends_in_gap = await asyncio.to_thread(
            read, conversation.ledger, self._run, was_erased=conversation.was_erased
        )
        self._dumps = DumpCache(self._logged)
        return [each.message for each in self._logged]

    async def begin(self, given: Sequence[ModelMessage]) -> list[ModelMessage]:
        """The history to start from. One that the caller gives can only add to what is logged."""
        logged = await self.load()
        if not given or self._dumps.of(given) == self._logged:
            return logged
        ours, theirs = _comparable_parts(logged), _comparable_parts(given)
        if theirs == ours:
            return logged
        if theirs[: len(ours)] != ours or self._conversation.was_erased:  # It may have that still.
            return await self._with_new(logged, new_parts(logged, given, self._run.redact))
        await self._conversation.prompted()
        await self._log(self._dumps.of(given))
        return list(given)

    async def _with_new(
        self, logged: list[ModelMessage], parts: list[ModelRequestPart]
    ) -> list[ModelMessage]:
        messages = [*logged, ModelRequest(parts)] if parts else logged
        if not any(isinstance(each, UserPromptPart) for each in parts):
            return messages
        await self._conversation.prompted()
        return repair_messages(messages)

    def with_erased_results(
        self, messages: list[ModelMessage], deferred: Collection[str] = ()
    ) -> list[ModelMessage]:
        """Stand in for the last results, if erased. Each call needs one, unless it is deferred."""
        return messages + erased_results(messages, deferred) if self._ends_in_gap else messages

    def tidied(self, messages: Sequence[ModelMessage]) -> None:
        """The framework tidies a history each time that it takes one up. That needs no logging."""
        closed = messages[: count_to_last_response(messages)]
        self._logged[: count_to_last_response(self._logged)] = self._dumps.of(closed)

    async def save(self, messages: Sequence[ModelMessage], *, with_edits: bool = True) -> None:
        """Log what is new. If the last message is a new reply, that begins a turn."""
        last, now = messages[-1], self._dumps.of(messages, with_edits=with_edits)
        if isinstance(last, ModelResponse) and not self._ends_with(last):
            await self._log(now[:-1])
            calls = [AskedCall(c.tool_call_id, c.tool_name, c.args) for c in last.tool_calls]
            await self._conversation.replied(calls)
            await self._append(now[-1:])
        else:
            await self._log(now)

    def _ends_with(self, reply: ModelResponse) -> bool:
        """Whether the reply is logged, even if a hook has edited it. A new turn repeats calls."""
        logged = (parse(each.text) for each in self._logged[-1:] if each.kind == "response")
        return any(
            isinstance(e, ModelResponse) and _identity(e) == _identity(reply) for e in logged
        )

    async def save_request(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Log what the model is about to be sent, and return it.

        If that takes a rewrite, a new notice will take the place of the others.
        """
        now, closed = self._dumps.of(messages), count_to_last_response(self._logged)
        if now[:closed] != self._logged[:closed]:
            await self.save(messages := _without_old_notices(messages))
        elif isinstance(messages[-1], ModelResponse):
            await self.save(messages)
        else:
            await self._log(now)
        return messages

    async def with_notice(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        if notice := await self._run.atake_notice():
            messages = with_text(messages, notice)
            self._logged[len(messages) - 1 :] = [Dump(messages[-1])]
        return messages

    async def _log(self, now: list[Dump]) -> None:
        known = self._logged
        closed = count_to_last_response(known)
        if now[: len(known)] == known:
            await self._append(now[len(known) :])
        elif now[:closed] == known[:closed]:
            end = next((n for n in range(closed, len(now)) if now[n].kind == "response"), len(now))
            await self._run.aappend({"amended": [each.data for each in now[closed:end]]})
            self._logged = now[:end]
            await self._append(now[end:])
        else:  # A history processor has trimmed or summarised it.
            await self._run.arewrite([each.data for each in now])
            self._logged = now

    async def _append(self, dumps: list[Dump]) -> None:
        for each in dumps:
            await self._run.aappend(each.data)
            self._logged.append(each)


def _identity(reply: ModelResponse) -> object:
    return reply.timestamp, [each.tool_call_id for each in reply.tool_calls]


def _without_old_notices(messages: list[ModelMessage]) -> list[ModelMessage]:
    kept: list[ModelMessage] = []
    for each in messages[:-1]:
        if isinstance(each, ModelRequest) and any(map(_is_old_notice, each.parts)):
            parts = [part for part in each.parts if not _is_old_notice(part)]
            kept += [replace(each, parts=parts)] if parts else []
        else:
            kept.append(each)
    return [*kept, messages[-1]]


def _is_old_notice(part: object) -> bool:
    return isinstance(part, UserPromptPart) and is_restated_notice(part.content)


def _comparable_parts(messages: Sequence[ModelMessage]) -> list[Any]:
    """What was said, however it is split into messages and whenever it was stamped."""
    tidy = dump(repair_messages(messages, repair_last_response=False))
    return [part | {"timestamp": None} for message in tidy for part in message["parts"]]
