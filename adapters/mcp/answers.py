"""A tool's result as the host gets it: an outcome in words, with any notice attached."""

from ledger import Outcome, Status
from ledger.adapters.bridge import CallResult
from ledger.adapters.mcp.catalog import NOTICE_FIELD, schema_error
from ledger.adapters.mcp.wire import Json, RpcReply


def of_call(outcome: Outcome, reply: RpcReply | None, offered: Json) -> RpcReply:
    """The server's own reply where that is the whole truth, and otherwise the ledger's words."""
    effect, status = outcome.effect, outcome.status
    if reply and (effect is None or (status == Status.APPLIED and reply.failure is None)):
        return reply
    text = str(outcome) if status != Status.APPLIED else str(Outcome(status, outcome.result, ""))
    if effect is not None and status != Status.REFUSED:
        text += f" (Effect {effect.id})"
    is_error = CallResult(outcome).is_error
    if is_error or not (schema := offered.get("outputSchema")):
        return RpcReply.saying(text, is_error=is_error)
    if schema_error(outcome.result, schema):  # As a success, the client would drop it unread.
        return RpcReply.saying(text, is_error=True)
    return RpcReply(RpcReply.saying(text).result | {"structuredContent": outcome.result})


def with_notice(reply: RpcReply, notice: str, offered: Json) -> RpcReply:
    result = reply.result | {"content": [*reply.blocks, {"type": "text", "text": notice}]}
    # A host may show its model the structured form in place of the text.
    if isinstance(structured := result.get("structuredContent"), dict):
        both = structured | {NOTICE_FIELD: notice}
        if not schema_error(both, offered.get("outputSchema") or {}):
            result["structuredContent"] = both
    return RpcReply(result)
