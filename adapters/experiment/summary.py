"""From trials to figures with intervals, for each task and each group of tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from ledger.adapters.experiment import intervals
from ledger.adapters.experiment.intervals import Estimate
from ledger.adapters.experiment.tasks import GROUPS, TASKS
from ledger.adapters.experiment.trial import ARMS, Trial


@dataclass(frozen=True)
class Count:
    """How often something happened, in how many trials, and the share that those are.

    Only the share has an interval. Faults come in clusters, so the total would get a false one.
    """

    total: int
    trials: int
    share: Estimate


@dataclass(frozen=True)
class Figures:
    """One arm's. `tokens` is the mean for a trial."""

    trials: int
    success: Count
    ghosts: Count
    duplicates: Count
    good_calls_refused: Count
    tokens: Estimate


@dataclass(frozen=True)
class Comparison:
    """The arm's share of successes less the baseline's, and its tokens over the baseline's."""

    arm: str
    baseline: str
    success_difference: Estimate
    token_ratio: Estimate | None


@dataclass(frozen=True)
class Section:
    tasks: list[str]
    arms: dict[str, Figures]
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Summary:
    """`easy_token_ratio` is that of the policy `default` to `off`, if an easy task was run."""

    tasks: dict[str, Section]
    groups: dict[str, Section]
    easy_token_ratio: Estimate | None


def summarize(trials: Sequence[Trial]) -> Summary:
    """Each task and seed among the trials must have one for every arm."""
    tasks = {name: of for name in TASKS if (of := [e for e in trials if e.task == name])}
    groups = {
        name: _section(of)
        for name, members in {**GROUPS, "all": TASKS}.items()
        if (of := [each for each in trials if each.task in members])
    }
    easy = groups["easy"].comparisons if "easy" in groups else []
    ratio = next((e.token_ratio for e in easy if (e.arm, e.baseline) == ("full", "retries")), None)
    return Summary({name: _section(of) for name, of in tasks.items()}, groups, ratio)


def _section(trials: Sequence[Trial]) -> Section:
    by_arm = {arm: [each for each in trials if each.arm == arm] for arm in ARMS}
    return Section(
        list(dict.fromkeys(each.task for each in trials)),
        {arm: _figures(of) for arm, of in by_arm.items()},
        list(_comparisons(by_arm)),
    )


def _figures(trials: Sequence[Trial]) -> Figures:
    return Figures(
        len(trials),
        success=_count([each.verified for each in trials]),
        ghosts=_count([len(each.ghosts) for each in trials]),
        duplicates=_count([each.duplicates for each in trials]),
        good_calls_refused=_count([len(each.good_calls_refused) for each in trials]),
        tokens=intervals.mean(_tokens_by_seed(trials)),
    )


def _count(counts: Sequence[int]) -> Count:
    trials = sum(map(bool, counts))
    return Count(sum(counts), trials, intervals.share(trials, len(counts)))


def _comparisons(by_arm: dict[str, list[Trial]]) -> Iterator[Comparison]:
    for baseline, arm in combinations(by_arm, 2):
        these, those = by_arm[arm], by_arm[baseline]
        wins, others = (sum(each.verified for each in of) for of in (these, those))
        ratio = intervals.ratio(_tokens_by_seed(these), _tokens_by_seed(those))
        yield Comparison(arm, baseline, intervals.difference(wins, others, len(these)), ratio)


def _tokens_by_seed(trials: Sequence[Trial]) -> list[float]:
    """The tasks are fixed and the seeds are the sample, so each seed gives one value.

    If the experiment stopped early, its last seed lacks some tasks. They count at their mean, so
    that the seed does not look cheap or dear for it.
    """
    by_task: dict[str, dict[int, int]] = defaultdict(dict)
    for each in trials:
        by_task[each.task][each.seed] = each.tokens
    columns = [(of, fmean(of.values())) for of in by_task.values()]
    seeds = sorted({each.seed for each in trials})
    return [fmean(of.get(seed, usual) for of, usual in columns) for seed in seeds]
