"""OpenAI's Chat Completions, as the many compatible servers speak it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ledger.adapters.models.api import (
    SILENCE,
    Api,
    Failed,
    Json,
    StopReason,
    Unreadable,
    function_of,
    place_of,
    text_in,
    with_text,
)
from ledger.agent import Prompt, Reply, ToolCall

_ENDINGS: dict[str | None, StopReason] = {
    **dict.fromkeys([None, "", "stop", "tool_calls", "eos", "eos_token", "end_turn"], "end"),
    **dict.fromkeys(["length", "max_tokens"], "cut"),
    **dict.fromkeys(["content_filter", "sensitive"], "refused"),
}
_THINKING = re.compile(r"reasoning|thinking|thought|signature|encrypted|^extra_content$")
"""The fields in which servers put the reasoning that they want to be given back."""
STAND_INS = {"reasoning_content": " ", "thought_signature": "skip_thought_signature_validator"}
"""DeepSeek and Kimi refuse a message without the first, and Gemini a call without the second.

These do for thinking that the loop has dropped, or that another model never had.
"""


@dataclass(frozen=True)
class Chat(Api):
    required: frozenset[str] = frozenset()
    """Those of `STAND_INS` that this server has missed."""

    endpoint, label = "chat.completions.create", "openai"

    def request(self, prompt: Prompt) -> Json:
        messages = [{"role": "system", "content": prompt.system}]
        for each in prompt.messages:
            if each["role"] == "assistant":
                messages.append(self._said(each))
            elif each["role"] == "tool":
                messages.append({key: each[key] for key in ("role", "tool_call_id", "content")})
            elif messages[-1]["role"] == "user":  # Many chat templates want the roles to alternate.
                messages[-1]["content"] += f"\n\n{each['content']}"
            else:
                messages.append({"role": "user", "content": each["content"]})
        request = {"model": self.model, "messages": messages, **self.options}
        functions = [
            {"name": each.name, "description": each.description, "parameters": each.schema}
            for each in prompt.tools
        ]
        tools = [{"type": "function", "function": each} for each in functions]
        return request | {"tools": tools} if tools else request

    def _said(self, message: Mapping[str, Any]) -> Json:
        text, calls = message["content"], message["tool_calls"]
        thinking, *of_calls = self._own_native(message) or [{}] * (1 + len(calls))
        said = {"role": "assistant", **thinking}
        if (field := "reasoning_content") in self.required:
            said[field] = said.get(field) or STAND_INS[field]
        if (field := "thought_signature") in self.required and calls and not of_calls[0]:
            of_calls[0] = {"extra_content": {"google": {field: STAND_INS[field]}}}
        if not (calls or text.strip()):
            return said | {"content": SILENCE}
        said["content"] = list(with_text(said["content"], text)) if "content" in said else text
        made = [
            {"id": call["id"], "type": "function", "function": function_of(call), **more}
            for call, more in zip(calls, of_calls, strict=True)
        ]
        return said | {"tool_calls": made} if made else said

    def read(self, answer: Any) -> Reply:
        if not isinstance(answer, dict):
            raise Unreadable(answer)
        choice = (answer.get("choices") or [{}])[0]
        if error := answer.get("error") or choice.get("error"):
            raise Failed(error)
        if (reason := choice.get("finish_reason")) == "model_context_window_exceeded":
            raise Failed(reason)
        if (message := choice.get("message")) is None:
            raise Unreadable(answer)
        asked = message.get("tool_calls") or []
        calls = [each for each in asked if each.get("function")]
        native = [_thinking_in(each) for each in (message, *calls)]
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):  # Some servers answer in parts, and thinking may be one.
            parts = [{"type": "text", **each} for each in text]
            text = text_in(parts)
            if any(_THINKING.search(each["type"]) for each in parts):
                native[0]["content"] = [place_of(each) for each in parts]
        is_whole = len(calls) == len(asked) and not message.get("function_call")
        ending = _ENDINGS.get(reason, "spoilt") if is_whole else "spoilt"
        return self._reply(
            "refused" if message.get("refusal") else ending,
            text,
            [_call(each.get("id"), each["function"]) for each in calls],
            (answer.get("usage") or {}).get("total_tokens"),
            native if any(native) else None,
        )


def _call(id: str | None, function: Json) -> ToolCall:
    return ToolCall(function.get("name") or "", function.get("arguments") or "", id or "")


def _thinking_in(part: Json) -> Json:
    """A gateway may put a signature one level down, beside fields that are no thinking."""
    found = {key: each for key, each in part.items() if each is not None and _THINKING.search(key)}
    nested = part.get("provider_specific_fields")
    if isinstance(nested, dict) and (nested := _thinking_in(nested)):
        found["provider_specific_fields"] = nested
    return found
