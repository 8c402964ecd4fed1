"""Which of an application's own errors and results mean "this did nothing"."""

import logging
import re

from ledger.engine.attempts.verdicts import describe
from ledger.errors import InDoubt, InvalidValue, LedgerError, NotApplied
from ledger.flow import Returned
from ledger.log import codec
from ledger.log.effect import EffectResources
from ledger.tool.declare import Tool
from ledger.tool.options import ERRORS_ARE, Errors, are_errors

logger = logging.getLogger("ledger")

_OF_THE_WIRE = re.compile("Timeout|Connect|Transport|Network|Protocol|OSError|HTTP|API|Operational")
"""Errors with such a class among their bases may well follow a request that got through."""


class Failures:
    def __init__(self, not_applied: Errors | None) -> None:
        if not are_errors(not_applied):
            raise InvalidValue(f"not_applied= must be {ERRORS_ARE}, not {not_applied!r}.")
        self._not_applied = not_applied
        self._explained: set[type[BaseException]] = set()

    def classify(
        self, tool: Tool, returned: Returned, resources: EffectResources, *, undoing: bool = False
    ) -> Returned:
        """How a tool or undo ended, with `NotApplied` in place of what is declared to mean that.

        It is never for a check: one that did nothing has not found that the effect did nothing.
        """
        value, error = returned
        try:
            if error is None and tool.not_applied_if and not undoing and tool.not_applied_if(value):
                said = value if isinstance(value, str) else codec.encode_loosely(value, "result")
                return Returned(error=NotApplied(said))
            is_ordinary = isinstance(error, Exception) and not isinstance(error, LedgerError)
            if not is_ordinary or tool.not_applied in ((), []):
                return returned
            assert isinstance(error, Exception)
            if _matches(tool.not_applied, error) or _matches(self._not_applied, error):
                return Returned(error=NotApplied(describe(error, resources)))
        except Exception as mistake:
            option = "not_applied_if" if error is None else "not_applied"
            return Returned(error=InDoubt(f"Its {option}= raised {describe(mistake, resources)}"))
        self._explain(tool, type(error))
        return returned

    def _explain(self, tool: Tool, kind: type[BaseException]) -> None:
        if kind in self._explained or any(_OF_THE_WIRE.search(e.__name__) for e in kind.__mro__):
            return
        self._explained.add(kind)
        logger.warning(
            "The tool %r raised %s, so its effect is in doubt. If your tools raise that only "
            "before they change anything, say so: Ledger(..., not_applied=%s)",
            *(tool.name, kind.__name__, kind.__name__),
        )


def _matches(errors: Errors | None, error: Exception) -> bool:
    if callable(errors) and not isinstance(errors, type):
        return bool(errors(error))
    return isinstance(error, tuple(codec.one_or_several(errors)))
