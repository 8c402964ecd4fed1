"""A script that stands in for a model, so that the example needs no API key. Delete it."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel


def next_step(message: str, results: dict[str, Any], news: str) -> str | tuple[str, dict[str, Any]]:
    """An answer, or a tool and its arguments."""
    if "list_orders" not in results:
        return "list_orders", {}
    orders = {each["number"]: each for each in results["list_orders"]}
    if not (asked := re.search(r"refund\D*(\d{1,9})", message, re.IGNORECASE)):
        told = re.findall(r'A person says: (".*")', news)
        line = "Order {number}: {item}, {refunded_cents} cents refunded."
        listed = [line.format(**each) for each in orders.values()]
        return " ".join([*told, *listed, 'Try "Refund order 1".'])
    order = int(asked[1])
    if "refund" not in results:
        return "refund", {"order": order, "cents": orders[order]["cents"] if order in orders else 1}
    if results["refund"].startswith(("failed", "refused", "discarded")) or "failed" in news:
        return f"I cannot refund order {order}."
    if "send_mail" not in results:
        return "send_mail", {"body": f"We have refunded order {order}."}
    return f"I have asked for a refund of order {order}. You will get a mail once it is made."


async def reply(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    message, results, news = "", dict[str, Any](), ""
    for part in (part for each in messages for part in each.parts):
        if isinstance(part, ToolReturnPart):
            results[part.tool_name] = part.content
            news = "" if part.tool_name == "refund" else news
        elif isinstance(part, UserPromptPart) and isinstance(text := part.content, str):
            if text.startswith("[Ledger notice]"):
                news += text
            else:
                message, results, news = text, {}, ""

    match next_step(message, results, news):
        case (tool, args):
            yield {0: DeltaToolCall(tool, json.dumps(args))}
        case answer:
            for word in re.findall(r"\S+\s*", f"[Scripted model] {answer}"):
                yield word
                await asyncio.sleep(0.02)


model = FunctionModel(stream_function=reply, model_name="scripted")
