"""OpenAI's Responses API. The server keeps nothing, so reasoning travels encrypted."""

from collections.abc import Iterator, Mapping
from typing import Any

from ledger.adapters.models.api import (
    SILENCE,
    Api,
    Failed,
    Json,
    StopReason,
    Unreadable,
    function_of,
    with_text,
    without,
)
from ledger.agent import Prompt, Reply, ToolCall

ENCRYPTED = "reasoning.encrypted_content"

_INCOMPLETE: dict[str | None, StopReason] = {
    **dict.fromkeys(["max_output_tokens", "max_messages", "reasoning_deadline_exceeded"], "cut"),
    "content_filter": "refused",
}
_BETWEEN = "\n\n"
"""Parts a reply's messages, such as a commentary and the final answer, in its one text."""


class Responses(Api):
    endpoint, label = "responses.create", "openai-responses"

    def request(self, prompt: Prompt) -> Json:
        items: list[Json] = []
        for each in prompt.messages:
            if each["role"] == "assistant":
                items += self._said(each)
            elif each["role"] == "tool":
                result = {"call_id": each["tool_call_id"], "output": each["content"]}
                items.append({"type": "function_call_output", **result})
            else:
                items.append({"role": "user", "content": each["content"]})
        # Here tools are strict unless told otherwise, which makes every argument required.
        tools = [
            {"type": "function", "name": each.name, "description": each.description}
            | {"parameters": each.schema, "strict": False}
            for each in prompt.tools
        ]
        request: Json = {"model": self.model, "instructions": prompt.system, "input": items}
        request |= {"tools": tools, "store": False, **self.options}
        return {name: value for name, value in request.items() if value not in (None, "", [])}

    def _said(self, message: Mapping[str, Any]) -> Iterator[Json]:
        text = message["content"]
        calls = [{"call_id": each["id"], **function_of(each)} for each in message["tool_calls"]]
        if not (text.strip() or calls):
            yield {"role": "assistant", "content": SILENCE}
            return
        plain = [{"type": "message", "text": text}] if text.strip() else []
        layout = self._own_native(message) or [*plain, *[{"type": "function_call"}] * len(calls)]
        for each in with_text(layout, text + _BETWEEN):
            if each["type"] == "message":
                yield _message(without(each, "text"), each["text"].removesuffix(_BETWEEN))
            else:
                yield each | calls.pop(0) if each["type"] == "function_call" else each

    def read(self, answer: Any) -> Reply:
        if isinstance(answer, dict) and answer.get("error"):
            raise Failed(answer["error"])
        if not (isinstance(answer, dict) and isinstance(items := answer.get("output"), list)):
            raise Unreadable(answer)
        messages = [each for each in items if each["type"] == "message"]
        calls = [each for each in items if each["type"] == "function_call"]
        return self._reply(
            _ending(answer, [part for each in messages for part in each["content"]]),
            _BETWEEN.join(map(_text_of, messages)),
            [ToolCall(e["name"], e.get("arguments") or "", e.get("call_id") or "") for e in calls],
            (answer.get("usage") or {}).get("total_tokens"),
            _layout(items),
        )


def from_chat(options: Mapping[str, Any]) -> Json:
    """Options of Chat Completions under the names that they have here. Others stay as they are."""
    renamed = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
    nested = {
        "reasoning_effort": ("reasoning", "effort"),
        "verbosity": ("text", "verbosity"),
        "response_format": ("text", "format"),
    }
    ours = {renamed.get(name, name): each for name, each in without(options, *nested).items()}
    for name in nested.keys() & options.keys():
        outer, inner = nested[name]
        ours[outer] = {inner: _flat(options[name]), **ours.get(outer, {})}
    if "tool_choice" in ours:
        ours["tool_choice"] = _flat(ours["tool_choice"])
    return ours


def _flat(value: Any) -> Any:
    """What Chat Completions writes as `{"type": T, T: {...}}` is all on one level here."""
    if isinstance(value, list):
        return [_flat(each) for each in value]
    if not (isinstance(value, dict) and isinstance(inner := value.get(value.get("type")), dict)):
        return value
    return {"type": value["type"], **{key: _flat(each) for key, each in inner.items()}}


def _ending(answer: Json, parts: list[Json]) -> StopReason:
    if any(each["type"] == "refusal" for each in parts):
        return "refused"
    if answer.get("status") == "incomplete":
        return _INCOMPLETE.get((answer.get("incomplete_details") or {}).get("reason"), "spoilt")
    return "end" if answer.get("status") in (None, "completed") else "spoilt"


def _text_of(message: Json) -> str:
    return "".join(each.get("text") or each.get("refusal") or "" for each in message["content"])


def _message(place: Json, text: str) -> Json:
    if "id" not in place:
        return place | {"role": "assistant", "content": text}
    part = {"type": "output_text", "text": text, "annotations": []}
    return place | {"role": "assistant", "status": "completed", "content": [part]}


def _layout(items: list[Json]) -> list[Json]:
    """The server pairs a reasoning item with the next item by their ids, and refuses either alone.

    It also refuses reasoning that is only an id, since it has stored nothing under that.
    """
    layout = [_place_of(each) for each in items]
    while layout and layout[-1]["type"] == "reasoning":
        layout.pop()
    thoughts = [each for each in layout if each["type"] == "reasoning"]
    if thoughts and all(each.get("encrypted_content") or each.get("content") for each in thoughts):
        return layout
    return [
        without(each, "id") if each["type"] in ("message", "function_call") else each
        for each in layout
        if each["type"] != "reasoning"
    ]


def _place_of(item: Json) -> Json:
    if item["type"] == "message":
        return without(item, "role", "status", "content") | {
            "chars": len(_text_of(item) + _BETWEEN)
        }
    is_call = item["type"] == "function_call"
    return without(item, "call_id", "name", "arguments", "status") if is_call else item
