"""OpenAI's Chat Completions, and the many servers that speak it."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal

from ledger.adapters.models.hosted import SILENCE, Hosted, arguments_of
from ledger.agent import Prompt, Reply, ToolCall

_STOPS: dict[str | None, Literal["end", "refused"]] = {
    **dict.fromkeys([None, "", "stop", "tool_calls", "eos", "eos_token", "end_turn"], "end"),
    "content_filter": "refused",
}
"""A reply that stopped for any other reason is unfinished, and must not pass for an answer."""
_THINKING = ("reasoning_content", "reasoning_details", "extra_content")
"""Where compatible servers put the reasoning that they want to be given back."""


class OpenAIModel(Hosted):
    """A model at an OpenAI-compatible chat endpoint. Needs the `openai` extra.

    A local server needs only `base_url`, such as "http://localhost:11434/v1".
    """

    _provider, _client_name, _endpoint = "openai", "OpenAI", "chat.completions.create"

    def _default_key(self, base_url: str | None) -> str | None:
        """The SDK insists on a key, though local servers want none."""
        is_elsewhere = base_url or os.environ.get("OPENAI_BASE_URL")
        return os.environ.get("OPENAI_API_KEY") or ("none" if is_elsewhere else None)

    def _request(self, prompt: Prompt) -> dict[str, Any]:
        messages = [{"role": "system", "content": prompt.system}]
        for each in prompt.messages:
            if each["role"] == "assistant":
                messages.append(self._said(each))
            elif each["role"] == "tool":
                messages.append({key: each[key] for key in ("role", "tool_call_id", "content")})
            elif messages[-1]["role"] == "user":  # Many chat templates want the roles to alternate.
                messages[-1]["content"] += f"\n\n{each['content']}"
            else:
                messages.append(dict(each))
        request = {"model": self.name, "messages": messages, **self._options}
        functions = [
            {"name": each.name, "description": each.description, "parameters": each.schema}
            for each in prompt.tools
        ]
        tools = [{"type": "function", "function": each} for each in functions]
        return request | {"tools": tools} if tools else request

    def _said(self, message: Mapping[str, Any]) -> dict[str, Any]:
        native = self._own_native(message) or [{}] * (1 + len(message["tool_calls"]))
        said = {"role": "assistant", "content": message["content"], **native[0]}
        if not message["tool_calls"]:
            return said if said["content"].strip() else said | {"content": SILENCE}
        said["tool_calls"] = []
        for call, thinking in zip(message["tool_calls"], native[1:], strict=True):
            arguments = json.dumps(arguments_of(call), ensure_ascii=False)
            function = {"name": call["name"], "arguments": arguments}
            said["tool_calls"].append(
                {"id": call["id"], "type": "function", "function": function, **thinking}
            )
        return said

    def _read(self, response: Any) -> Reply:
        choices = getattr(response, "choices", None)
        if not choices or (message := choices[0].message) is None:
            raise self._unreadable(response)
        calls = [each for each in message.tool_calls or () if getattr(each, "function", None)]
        thinking = [
            {key: value for key in _THINKING if (value := getattr(part, key, None)) is not None}
            for part in (message, *calls)
        ]
        text = message.content or message.refusal or ""
        if isinstance(text, list):  # Some servers answer in parts.
            text = "".join(part.get("text", "") for part in text)
        is_whole = len(calls) == len(message.tool_calls or ()) and not message.function_call
        reason = choices[0].finish_reason if is_whole else "?"
        return Reply(
            text,
            [ToolCall(e.function.name, e.function.arguments or "", e.id) for e in calls],
            tokens=response.usage.total_tokens if response.usage else None,
            stop="refused" if message.refusal else _STOPS.get(reason, "cut"),
            native=self._native(thinking if any(thinking) else None),
        )
