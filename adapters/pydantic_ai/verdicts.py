"""Whether a run that raised was blocked by a guardrail, or merely failed and may be resumed.

pydantic-ai has no guardrails of its own. A validator or a capability's hook serves as one, so a
block is known by where its exception came from, or else by its name.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_ai.exceptions import ContentFilterError, UnexpectedModelBehavior

from ledger import LedgerError


class Verdicts:
    def __init__(self) -> None:
        self._has_replied = self._has_failed = False
        self._rejection: BaseException | None = None
        self._failure: BaseException | None = None

    def replied(self) -> None:
        self._has_replied, self._rejection = True, None

    @contextmanager
    def judging_output(self) -> Iterator[None]:
        """Surrounds the output's validators and hooks, and the output function if there is one."""
        try:
            yield
        except Exception as error:
            self._rejection = None if error is self._failure else error
            raise

    def function_failed(self, error: Exception) -> None:
        """An output function does work of its own, and its error is no verdict."""
        self._failure = error

    def run_failed(self) -> None:
        self._has_failed = True

    def blocks(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, LedgerError):
            return False
        is_named = any("guardrail" in each.__name__.lower() for each in type(error).__mro__)
        is_out_of_retries = self._rejection and isinstance(error, UnexpectedModelBehavior)
        is_from_after_run = self._has_replied and not self._has_failed
        return bool(
            is_named
            or isinstance(error, ContentFilterError)
            or error is self._rejection
            or is_out_of_retries
            or is_from_after_run
        )
