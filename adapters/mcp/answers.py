"""A tool's result as the host gets it: an outcome in words, with any notice on its back."""

from ledger import Outcome, Status
from ledger.adapters.bridge import Answer
from ledger.adapters.mcp.catalog import NOTICE_FIELD, misfit
from ledger.adapters.mcp.wire import Json, Reply


def of_call(outcome: Outcome, reply: Reply | None, offered: Json) -> Reply:
    """The server's own reply where that is the whole truth, and otherwise the ledger's words."""
    effect, status = outcome.effect, outcome.status
    if reply and (effect is None or (status == Status.APPLIED and reply.failure is None)):
        return reply
    text = str(outcome) if status != Status.APPLIED else str(Outcome(status, outcome.result, ""))
    if effect is not None and status != Status.REFUSED:
        text += f" (Effect {effect.id})"
    is_error = Answer(outcome).is_error
    if is_error or not (schema := offered.get("outputSchema")):
        return Reply.saying(text, is_error=is_error)
    if misfit(outcome.result, schema):  # As a success, the client would drop it unread.
        return Reply.saying(text, is_error=True)
    return Reply(Reply.saying(text).result | {"structuredContent": outcome.result})


def with_notice(reply: Reply, notice: str, offered: Json) -> Reply:
    result = reply.result | {"content": [*reply.blocks, {"type": "text", "text": notice}]}
    # A host may show its model the structured form in place of the text.
    if isinstance(structured := result.get("structuredContent"), dict):
        both = structured | {NOTICE_FIELD: notice}
        if not misfit(both, offered.get("outputSchema") or {}):
            result["structuredContent"] = both
    return Reply(result)
