"""How long to pause before trying or looking again."""

from collections.abc import Callable
from random import SystemRandom
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It is imported for the first pause.
    from tenacity import RetryCallState

# Tenacity's own jitter would draw from the application's generator, which may be seeded.
_random = SystemRandom()


def jittered(first: float, longest: float) -> Callable[["RetryCallState"], float]:
    """Pauses that double from `first` to `longest` seconds, each cut by up to half at random.

    Without the random part, processes that failed together would all come back together.
    """
    from tenacity import wait_exponential

    return lambda state: wait_exponential(first, longest)(state) * _random.uniform(0.5, 1)


def pause_after(tries: int, first: float, longest: float) -> float:
    """The pause after this many tries, for a flow, which cannot let tenacity do its sleeping."""
    from tenacity import RetryCallState, Retrying

    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = tries
    return jittered(first, longest)(state)
