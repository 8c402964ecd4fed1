"""The figures that sum up a group of trials."""

from collections.abc import Callable, Sequence
from statistics import mean

from ledger.adapters.experiment.trial import Trial
from ledger.agent import Ending


def _mean(field: str, digits: int = 1) -> Callable[[Sequence[Trial]], str]:
    return lambda trials: f"{mean(getattr(each, field) for each in trials):.{digits}f}"


def _loop_rate(trials: Sequence[Trial]) -> str:
    requests = sum(each.requests for each in trials)
    return f"{sum(each.looping_requests for each in trials) / max(requests, 1):.0%}"


def _reconsidered(trials: Sequence[Trial]) -> str:
    every = [each for trial in trials for each in trial.reconsiderations]
    changed, new = sum(e.changed_hypothesis for e in every), sum(e.new_evidence for e in every)
    return f"{len(every)}/{changed}/{new}"


FIGURES: dict[str, Callable[[Sequence[Trial]], str]] = {
    "verified": lambda trials: f"{sum(each.verified for each in trials)}/{len(trials)}",
    "false done": lambda trials: str(
        sum(e.ending == Ending.DONE for e in trials if not e.verified)
    ),
    "seconds": _mean("seconds", 2),
    "turns": _mean("model_calls"),
    "tokens": _mean("tokens", 0),
    "tools": _mean("tool_calls"),
    "asks": _mean("interventions"),
    "dupes": _mean("duplicates"),
    "loops": _loop_rate,
    "reconsidered": _reconsidered,
}
