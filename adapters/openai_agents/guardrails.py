"""Guardrails that, when they block a turn, first discard what it has left to be sent.

The application may catch the runner's exception at once, so the session would never see it.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from agents import ToolGuardrailFunctionOutput

Guardrail = TypeVar("Guardrail")
OnBlock = Callable[[str], Awaitable[None]]
"""Takes the guardrail's name."""


class _WatchedRun:
    def __init__(self, guardrail: Any, on_block: OnBlock) -> None:
        self.guardrail, self._on_block = guardrail, on_block

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = await self.guardrail.run(*args, **kwargs)
        if isinstance(result, ToolGuardrailFunctionOutput):
            blocks = result.behavior["type"] == "raise_exception"
        else:
            blocks = result.output.tripwire_triggered
        if blocks:
            await self._on_block(self.guardrail.get_name())
        return result


def watched(guardrails: Iterable[Guardrail] | None, on_block: OnBlock) -> list[Guardrail]:
    def watch(guardrail: Any) -> Any:
        if isinstance(guardrail.run, _WatchedRun):  # An earlier session's copy.
            guardrail = guardrail.run.guardrail
        ours = copy.copy(guardrail)
        ours.run = _WatchedRun(guardrail, on_block)
        return ours

    return [watch(each) for each in guardrails or ()]
