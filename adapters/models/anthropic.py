"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any, Literal

from ledger.adapters.models.hosted import SILENCE, Hosted, arguments_of
from ledger.agent import Prompt, Reply, ToolCall

_STOPS: dict[str | None, Literal["end", "refused"]] = {
    **dict.fromkeys([None, "end_turn", "tool_use", "stop_sequence"], "end"),
    "refusal": "refused",
}
"""A reply that stopped for any other reason is unfinished, and must not pass for an answer."""
_DEFAULTS = {"max_tokens": 16_000, "cache_control": {"type": "ephemeral"}}
_TOKENS = ("input", "cache_creation_input", "cache_read_input", "output")
_CALL = {"type": "tool_use"}
"""Keeps a call's place among thinking blocks. The call itself is in the message already."""


class AnthropicModel(Hosted):
    """A Claude model, with prompt caching on. Needs the `anthropic` extra."""

    _provider, _client_name, _endpoint = "anthropic", "Anthropic", "messages.create"

    def _request(self, prompt: Prompt) -> dict[str, Any]:
        messages: list[dict[str, Any]] = []
        for each in prompt.messages:
            role = "assistant" if each["role"] == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += self._said(each) if role == "assistant" else [_heard(each)]
        tools = [
            {"name": each.name, "description": each.description, "input_schema": each.schema}
            for each in prompt.tools
        ]
        request: dict[str, Any] = {"model": self.name, "system": prompt.system, **_DEFAULTS}
        request |= {"messages": messages, "tools": tools or None, **self._options}
        return {name: value for name, value in request.items() if value not in (None, "")}

    def _said(self, message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Thinking blocks go back unchanged, and in their places."""
        calls = [
            {"type": "tool_use", "id": e["id"], "name": e["name"], "input": arguments_of(e)}
            for e in message["tool_calls"]
        ]
        layout = self._own_native(message) or [_text(message["content"]), *[_CALL] * len(calls)]
        blocks = [
            calls.pop(0) if each == _CALL else each
            for each in layout
            if each["type"] != "text" or each["text"].strip()
        ]
        is_silent = not (message["content"].strip() or message["tool_calls"])
        return [*blocks, _text(SILENCE)] if is_silent else blocks

    def _read(self, response: Any) -> Reply:
        blocks = getattr(response, "content", None)
        if not isinstance(blocks, list):
            raise self._unreadable(response)
        layout = [_CALL if each.type == "tool_use" else each.to_dict() for each in blocks]
        is_plain = all(each.type in ("text", "tool_use") for each in blocks)
        counts = [getattr(response.usage, f"{name}_tokens", None) or 0 for name in _TOKENS]
        return Reply(
            "".join(each.text for each in blocks if each.type == "text"),
            [ToolCall(e.name, e.input, e.id) for e in blocks if e.type == "tool_use"],
            tokens=sum(counts) or None,
            stop=_STOPS.get(response.stop_reason, "cut"),
            native=self._native(None if is_plain else layout),
        )


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _heard(message: Mapping[str, Any]) -> dict[str, Any]:
    if message["role"] == "user":
        return _text(message["content"])
    return {
        "type": "tool_result",
        "tool_use_id": message["tool_call_id"],
        "content": message["content"],
        "is_error": message["failed"],
    }
