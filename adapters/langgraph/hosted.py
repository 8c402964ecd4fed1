"""The calls of hosted MCP servers, which the provider has made by the time that its reply comes.

Its other tools, such as search and code execution, change nothing outside the provider.
"""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from ledger.adapters.bridge.observed import ObservedCall, log_observed
from ledger.adapters.langgraph import ids
from ledger.adapters.langgraph.offload import wait_for
from ledger.adapters.langgraph.place import Place

Found = tuple[AIMessage, str, ObservedCall]
"""A reply, the provider's id for a call in it, and that call."""


def calls_in(messages: Iterable[BaseMessage]) -> list[Found]:
    found: list[Found] = []
    for reply in messages:
        if isinstance(reply, AIMessage) and isinstance(reply.content, list):
            blocks: list[Any] = reply.content_blocks
            results = {e["tool_call_id"]: e for e in blocks if e["type"] == "server_tool_result"}
            found += [
                (reply, each["id"], _call(each, results.get(each["id"])))
                for each in blocks
                if each["type"] == "server_tool_call" and each["name"] == "remote_mcp"
            ]
    return found


def _call(block: dict[str, Any], result: dict[str, Any] | None) -> ObservedCall:
    extras, output, error = block.get("extras", {}), result and result.get("output"), None
    if result is None:
        error = "The provider's reply has no result for it."
    elif result.get("status") == "error":
        error = str(
            result.get("extras", {}).get("error") or output or "The provider says it failed."
        )
    server = extras.get("server_label") or extras.get("server_name") or "mcp"
    args = block.get("args") or extras.get("arguments") or {}
    return ObservedCall(server, extras.get("tool_name", block["name"]), args, output, error)


def log(place: Place, found: list[Found]) -> None:
    thread, run = place.thread, place.thread.run
    for reply, asked, call in found:
        made = ToolCall(name=call.tool, args={}, id=asked)
        id = str(ids.of(place.point.step, place.node, reply, made, own=False))
        wait_for(log_observed(thread.ledger, run, call, id))
        offset = run.view.find_call(id)
        outcome = None if offset is None else run.view.outcome(offset)
        if outcome and outcome.effect:
            with thread.lock:
                thread.answered.setdefault(place.point.saved.id, []).append(outcome.effect)
