"""Saying that an effect in doubt happened, with the result that its undo may need."""

import json
from typing import Any

from ledger import Effect, InvalidValue, Ledger, NotAllowed, Status


class NoResult(NotAllowed):
    """Its undo may need a result, and there is none. Nothing has been logged."""


def parse_result(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidValue(
            f"""The result must be JSON, such as {{"id": 7}}, or "ch_7" in its quotes: {error}."""
        ) from None


def may_need_result(effect: Effect) -> bool:
    return effect.status == Status.IN_DOUBT and effect.undoable


def happened(ledger: Ledger, effect: Effect, result: str | None, **decision: Any) -> Effect:
    """`result` is JSON. If there is none, or it is `null`, the check is asked."""
    parsed = None if result is None else parse_result(result)
    if parsed is not None or not may_need_result(effect):
        return ledger.resolve(effect, applied=True, result=parsed, **decision)
    why = "Its check cannot be asked, since this has no --tools for it."
    if effect.tool in ledger.tools:
        try:
            return ledger.resolve(effect, applied=True, check=True, **decision)
        except NotAllowed as error:
            why = str(error)
    if ledger.effect(effect.id).status != effect.status:  # Let the ledger say that it has changed.
        return ledger.resolve(effect, applied=True, **decision)
    raise NoResult(
        f"{why} If the undo of {effect.tool} needs what the call returned, such as an id, it will "
        "fail without a result. A result cannot be added later."
    )
