"""The calls of hosted MCP servers that a model's response shows."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai.messages import ModelResponse, NativeToolCallPart, NativeToolReturnPart

from ledger.adapters.bridge.observed import ObservedCall


def hosted_calls(response: ModelResponse) -> Iterator[tuple[str, ObservedCall]]:
    """Each call, after an id that is the same whenever this response is read."""
    returns = {p.tool_call_id: p for p in response.parts if isinstance(p, NativeToolReturnPart)}
    for part in response.parts:
        if not isinstance(part, NativeToolCallPart):
            continue
        kind, _, server = part.tool_name.partition(":")
        if kind == "mcp_server" and (args := part.args_as_dict()).get("action") == "call_tool":
            returned = returns.get(part.tool_call_id)
            result = returned and returned.content
            call = ObservedCall(
                server, str(args.get("tool_name")), args.get("tool_args"), result, _error(returned)
            )
            yield f"{response.timestamp.timestamp()}:{part.tool_call_id}", call


def _error(returned: NativeToolReturnPart | None) -> str | None:
    """Each provider has its own way of saying that a call went wrong."""
    if returned is None:
        return "The provider reported no result."
    content: dict[str, Any] = returned.content if isinstance(returned.content, dict) else {}
    is_error = content.get("error") or content.get("is_error") or returned.outcome != "success"
    if is_error or (returned.provider_details or {}).get("status") == "failed":
        return returned.model_response_str()
    return None
