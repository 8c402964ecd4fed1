"""Anthropic's Messages API."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ledger.adapters.models.api import (
    SILENCE,
    Api,
    BrokenOff,
    Failed,
    Json,
    StopReason,
    Unreadable,
    arguments_of,
    place_of,
    text_in,
    with_text,
    without,
)
from ledger.adapters.models.hosted import Hosted
from ledger.agent import Prompt, Reply, ToolCall

_ENDINGS: dict[str | None, StopReason] = {
    **dict.fromkeys([None, "end_turn", "tool_use", "stop_sequence"], "end"),
    **dict.fromkeys(["max_tokens", "pause_turn"], "cut"),
    "refusal": "refused",
}
_DEFAULTS = {"max_tokens": 16_000, "cache_control": {"type": "ephemeral"}}
_TOKENS = ("input", "cache_creation_input", "cache_read_input", "output")


class AnthropicModel(Hosted):
    """A Claude model, with prompt caching on. Needs the `anthropic` extra."""

    _provider, _client_name = "anthropic", "Anthropic"

    def _first_api(self) -> Api:
        return Messages(self.name, self._options)

    def _instead_of(self, api: Api, error: Exception) -> Api | None:
        """The SDK decides by the model, `max_tokens` and its timeout, before it sends anything."""
        if isinstance(error, ValueError) and "streaming is required" in str(error).lower():
            return replace(api, options={**api.options, "stream": True})
        return None


class Messages(Api):
    endpoint, label = "messages.create", "anthropic"
    is_bound = True

    def request(self, prompt: Prompt) -> Json:
        messages: list[Json] = []
        for each in prompt.messages:
            role = "assistant" if each["role"] == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += self._said(each) if role == "assistant" else [_heard(each)]
        tools = [
            {"name": each.name, "description": each.description, "input_schema": each.schema}
            for each in prompt.tools
        ]
        request: Json = {"model": self.model, "system": prompt.system, **_DEFAULTS}
        request |= {"messages": messages, "tools": tools or None, **self.options}
        return {name: value for name, value in request.items() if value not in (None, "")}

    def _said(self, message: Mapping[str, Any]) -> list[Json]:
        """Thinking blocks go back unchanged, and in their places."""
        text = message["content"]
        calls = [
            {"id": each["id"], "name": each["name"], "input": arguments_of(each)}
            for each in message["tool_calls"]
        ]
        layout = self._own_native(message) or [_text(text), *[{"type": "tool_use"}] * len(calls)]
        blocks = [
            each | calls.pop(0) if each["type"] == "tool_use" else each
            for each in with_text(layout, text)
            if each["type"] != "text" or each["text"].strip()
        ]
        return blocks if text.strip() or message["tool_calls"] else [*blocks, _text(SILENCE)]

    def read(self, answer: Any) -> Reply:
        message = _assembled(answer) if self.options.get("stream") else answer
        if isinstance(message, dict) and message.get("error"):
            raise Failed(message["error"])
        if not (isinstance(message, dict) and isinstance(blocks := message.get("content"), list)):
            raise Unreadable(message)
        if (reason := message.get("stop_reason")) == "model_context_window_exceeded":
            raise Failed(reason)
        layout = [
            without(each, "id", "name", "input") if each["type"] == "tool_use" else place_of(each)
            for each in blocks
        ]
        is_plain = all(each["type"] in ("text", "tool_use") for each in blocks)
        usage = message.get("usage") or {}
        return self._reply(
            _ENDINGS.get(reason, "spoilt"),
            text_in(blocks),
            [ToolCall(e["name"], e["input"], e["id"]) for e in blocks if e["type"] == "tool_use"],
            sum(usage.get(f"{name}_tokens") or 0 for name in _TOKENS),
            None if is_plain else layout,
        )


def _assembled(events: list[Json]) -> Json:
    """The SDK's own helper would pass off half a message, or half a call's JSON, as the whole."""
    blocks: dict[int, Json] = {}
    arguments: dict[int, str] = {}
    usage: Json = {}
    reason = None
    for event in events:
        counts = event.get("message", event).get("usage") or {}
        usage |= {name: count for name, count in counts.items() if count is not None}
        match event:
            case {"type": "content_block_start", "index": at, "content_block": block}:
                blocks[at] = block
            case {"type": "content_block_delta", "index": at, "delta": {"partial_json": more}}:
                arguments[at] = arguments.get(at, "") + more
            case {"type": "content_block_delta", "index": at, "delta": delta}:
                for key in delta.keys() & {"text", "thinking", "signature"}:
                    blocks[at][key] = (blocks[at].get(key) or "") + delta[key]
            case {"type": "message_delta", "delta": delta}:
                reason = delta.get("stop_reason") or reason
            case {"type": "message_stop"} if reason:
                for at, text in arguments.items():  # As text, so that the loop tells of bad JSON.
                    blocks[at]["input"] = text or blocks[at]["input"]
                return {"content": list(blocks.values()), "stop_reason": reason, "usage": usage}
    raise BrokenOff


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _heard(message: Mapping[str, Any]) -> Json:
    if message["role"] == "user":
        return _text(message["content"])
    return {
        "type": "tool_result",
        "tool_use_id": message["tool_call_id"],
        "content": message["content"],
        "is_error": message["failed"],
    }
