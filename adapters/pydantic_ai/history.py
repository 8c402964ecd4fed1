"""pydantic-ai's messages in a run's context.

Each message is logged in its usual JSON form. The framework goes on adding to a request after
the point at which it must be logged, so `{"amended": [...]}` replaces the requests since the last
response. A notice becomes a part of the request before it.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import DeferredToolResults
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryPromptPart,
    ToolReturnPart,
    UserPromptPart,
    repair_messages,
)

from ledger import InvalidValue
from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.bridge.gaps import ERASED_RESULT, GAP
from ledger.adapters.pydantic_ai.dumps import DumpCache, dump
from ledger.adapters.pydantic_ai.echoes import new_parts
from ledger.messages import is_restated_notice


class MessageHistory:
    """Keeps the log in step with the framework's list of messages."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._run = conversation, conversation.run
        self._logged: list[Any] = []
        self._dumps = DumpCache()
        self._ends_in_gap = False

    async def load(self) -> list[ModelMessage]:
        messages: list[ModelMessage] = []
        context, floor = await self._conversation.context(), 0
        self._ends_in_gap = bool(context) and context[-1] is GAP
        for index, entry in enumerate(context):
            match entry:
                case _ if entry is GAP:
                    # Calls of the last turn are answered from the log. Older ones would be made.
                    if index < len(context) - 1:
                        messages = _with_erased_results(messages)
                    floor = len(messages)
                case {"amended": requests}:
                    start, amended = _count_to_last_response(messages), self._parse(requests)
                    if start < floor and _opening(messages[start:]) != _opening(amended):
                        start = floor  # It amends what followed a response that was erased.
                    messages[start:] = amended
                case {"role": "user", "content": str(text)}:
                    messages = _with_text(messages, text)
                case _:
                    messages += self._parse([entry])
        if self._conversation.was_erased:
            messages = _without_orphan_results(messages)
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
        """The history to start from. One that the caller gives can only add to what is logged."""
        logged = await self.load()
        if not given:
            return logged
        ours, theirs = _comparable_parts(logged), _comparable_parts(given)
        if theirs == ours:
            return logged
        if theirs[: len(ours)] != ours:
            return await self._with_new(logged, new_parts(logged, given, self._run.redact))
        await self._conversation.prompted()
        await self._log(given)
        return list(given)

    async def _with_new(
        self, logged: list[ModelMessage], parts: list[ModelRequestPart]
    ) -> list[ModelMessage]:
        messages = [*logged, ModelRequest(parts)] if parts else logged
        if not any(isinstance(each, UserPromptPart) for each in parts):
            return messages
        await self._conversation.prompted()
        return repair_messages(messages)

    def ready_for(
        self, messages: list[ModelMessage], results: DeferredToolResults
    ) -> list[ModelMessage]:
        """Fill in erased results beside the deferred calls. The framework needs one for each."""
        deferred = {*results.approvals, *results.calls}
        return _with_erased_results(messages, deferred) if self._ends_in_gap else messages

    def tidied(self, messages: Sequence[ModelMessage]) -> None:
        """The framework tidies a history each time that it takes one up. That needs no logging."""
        closed = messages[: _count_to_last_response(messages)]
        self._logged[: _count_to_last_response(self._logged)] = self._dumps.of(closed)

    async def save(self, messages: Sequence[ModelMessage]) -> None:
        """Log what is new. If the last message is a new reply, that begins a turn."""
        last = messages[-1]
        if isinstance(last, ModelResponse) and not self._ends_with(last):
            await self._log(messages[:-1])
            calls = [AskedCall(c.tool_call_id, c.tool_name, c.args) for c in last.tool_calls]
            await self._conversation.replied(calls)
            await self._append(dump([last]))
        else:
            await self._log(messages)

    def _ends_with(self, reply: ModelResponse) -> bool:
        """Whether the reply is logged, even if a hook has edited it. A new turn repeats calls."""
        return any(
            isinstance(each, ModelResponse) and _identity(each) == _identity(reply)
            for each in self._parse(self._logged[-1:])
        )

    def without_old_notices(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """If these are going to be logged as a rewrite, a new notice takes the others' place."""
        closed = _count_to_last_response(self._logged)
        if self._dumps.of(messages)[:closed] == self._logged[:closed]:
            return messages
        kept: list[ModelMessage] = []
        for each in messages[:-1]:
            if isinstance(each, ModelRequest) and any(map(_is_old_notice, each.parts)):
                parts = [part for part in each.parts if not _is_old_notice(part)]
                kept += [replace(each, parts=parts)] if parts else []
            else:
                kept.append(each)
        return [*kept, messages[-1]]

    async def with_notice(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        if notice := await self._run.atake_notice():
            messages = _with_text(messages, notice)
            self._logged[len(messages) - 1 :] = dump(messages[-1:])
        return messages

    async def _log(self, messages: Sequence[ModelMessage]) -> None:
        now, known = self._dumps.of(messages), self._logged
        closed = _count_to_last_response(known)
        if now[: len(known)] == known:
            await self._append(now[len(known) :])
        elif now[:closed] == known[:closed]:
            end = next((n for n in range(closed, len(now)) if _is_response(now[n])), len(now))
            await self._run.aappend({"amended": now[closed:end]})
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


def _is_response(message: ModelMessage | dict[str, Any]) -> bool:
    """Whether a message, or its dump, is a response."""
    return (message["kind"] if isinstance(message, dict) else message.kind) == "response"


def _count_to_last_response(messages: Sequence[ModelMessage | dict[str, Any]]) -> int:
    """How many messages there are up to and including the last response."""
    return max((n for n, each in enumerate(messages, 1) if _is_response(each)), default=0)


def _with_text(messages: list[ModelMessage], text: str) -> list[ModelMessage]:
    part = UserPromptPart(text)
    if messages and isinstance(last := messages[-1], ModelRequest):
        return [*messages[:-1], replace(last, parts=[*last.parts, part])]
    return [*messages, ModelRequest([part])]


def _opening(requests: list[ModelMessage]) -> list[object]:
    """The content of their first part, if they have one."""
    return [getattr(part, "content", None) for each in requests for part in each.parts][:1]


def _is_old_notice(part: object) -> bool:
    return isinstance(part, UserPromptPart) and is_restated_notice(part.content)


def _result_id(part: object) -> str | None:
    is_result = isinstance(part, ToolReturnPart | RetryPromptPart) and part.tool_name
    return getattr(part, "tool_call_id", None) if is_result else None


def _with_erased_results(
    messages: list[ModelMessage], spared: Collection[str] = ()
) -> list[ModelMessage]:
    """Answer the calls of the last response that have no result."""
    closed = _count_to_last_response(messages)
    answered = {_result_id(part) for each in messages[closed:] for part in each.parts}
    last = messages[closed - 1] if closed else None
    gone = [
        ToolReturnPart(call.tool_name, ERASED_RESULT, call.tool_call_id)
        for call in (last.tool_calls if isinstance(last, ModelResponse) else ())
        if call.tool_call_id not in answered and call.tool_call_id not in spared
    ]
    return [*messages, ModelRequest(gone)] if gone else messages


def _without_orphan_results(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Leave out the results of erased calls. One with a reused id would pass for another's."""
    kept: list[ModelMessage] = []
    unanswered: list[str] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            unanswered = [each.tool_call_id for each in message.tool_calls]
            kept.append(message)
            continue
        parts = []
        for part in message.parts:
            if (id := _result_id(part)) is None or id in unanswered:
                parts.append(part)
            if id in unanswered:
                unanswered.remove(id)
        if parts:
            kept.append(replace(message, parts=parts))
    return kept


def _comparable_parts(messages: Sequence[ModelMessage]) -> list[Any]:
    """What was said, however it is split into messages and whenever it was stamped."""
    tidy = dump(repair_messages(messages, repair_last_response=False))
    return [part | {"timestamp": None} for message in tidy for part in message["parts"]]
