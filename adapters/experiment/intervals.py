"""95% intervals that do not flatter a small sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """The bounds are None if the sample is too small to give any."""

    value: float
    low: float | None = None
    high: float | None = None


def share(hits: int, total: int) -> Estimate:
    return Estimate(hits / total, *_exact_bounds(hits, total))


def difference(hits: int, others: int, total: int) -> Estimate:
    """One share less another, by Newcombe's method of combining their own intervals."""
    one, other = hits / total, others / total
    (low, high), (other_low, other_high) = _exact_bounds(hits, total), _exact_bounds(others, total)
    below, above = (
        math.hypot(one - low, other_high - other),
        math.hypot(high - one, other - other_low),
    )
    return Estimate(one - other, one - other - below, one - other + above)


def mean(values: Sequence[float]) -> Estimate:
    """Student's interval, for values that cannot be negative."""
    return _around(fmean(values), values)


def ratio(these: Sequence[float], those: Sequence[float]) -> Estimate | None:
    """The ratio of two sums of paired values, by the delta method. None if it has no value."""
    if not (base := fmean(those)):
        return None
    value = fmean(these) / base
    return _around(value, [(a - value * b) / base for a, b in zip(these, those, strict=True)])


def _around(value: float, sample: Sequence[float]) -> Estimate:
    if (size := len(sample)) < 2:
        return Estimate(value)
    margin = _student(size - 1) * stdev(sample) / math.sqrt(size)
    return Estimate(value, max(0, value - margin), value + margin)


@cache
def _exact_bounds(hits: int, total: int) -> tuple[float, float]:
    """Clopper and Pearson's. Unlike a bootstrap's, they are wide when no trial has differed."""
    return _lowest_chance(hits, total), 1 - _lowest_chance(total - hits, total)


def _lowest_chance(hits: int, total: int) -> float:
    """The chance at which this many hits, or more, would only just be plausible."""
    ways = {count: math.log(math.comb(total, count)) for count in range(hits, total + 1)}

    def at_least(chance: float) -> float:
        hit, miss = math.log(chance), math.log1p(-chance)
        return sum(math.exp(log + n * hit + (total - n) * miss) for n, log in ways.items())

    return _solve(at_least, _TAIL, 1) if hits else 0


@cache
def _student(freedom: int) -> float:
    """The t that leaves `_TAIL` above it.

    With t = sqrt(freedom) * tan(angle), the angle's density goes as cos(angle) ** (freedom - 1).
    """

    def area(angle: float) -> float:
        sin, cos = math.sin(angle), math.cos(angle)
        total = angle if freedom % 2 else sin
        for power in range(3 - freedom % 2, freedom, 2):  # The reduction formula for cos ** power.
            total = (cos ** (power - 1) * sin + (power - 1) * total) / power
        return total

    angle = _solve(area, (1 - 2 * _TAIL) * area(math.pi / 2), math.pi / 2)
    return math.sqrt(freedom) * math.tan(angle)


def _solve(rising: Callable[[float], float], target: float, high: float) -> float:
    low = 0.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return (low + high) / 2
