"""How long to pause before trying or looking again."""

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random_exponential
from tenacity.wait import wait_base


def jittered(first: float, longest: float) -> wait_base:
    """Pauses that double from `first` to `longest` seconds, each cut by up to half at random.

    Without the random part, processes that failed together would all come back together.
    """
    half = (first / 2, longest / 2)
    return wait_exponential(*half) + wait_random_exponential(*half)


def pause_after(tries: int, first: float, longest: float) -> float:
    """The pause after this many tries, for a flow, which cannot let tenacity do its sleeping."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = tries
    return jittered(first, longest)(state)
