"""`ledger experiment`: run the trials, and report them."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from itertools import product
from pathlib import Path
from statistics import mean

from platformdirs import user_cache_path
from rich.table import Table

from ledger import InvalidValue, Ledger
from ledger.adapters.cli import output, terminal
from ledger.adapters.cli.agent import load_model
from ledger.adapters.experiment.intervals import Estimate
from ledger.adapters.experiment.runner import Experiment, name_for
from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.experiment.summary import Count, Section, Summary, summarize
from ledger.adapters.experiment.tasks import choose
from ledger.adapters.experiment.trial import ARMS, Trial
from ledger.adapters.views.words import printable
from ledger.agent import Ending

_CAVEAT = "The model is simulated. This tests the runner, and ranks nothing."
_KEY = """\
In brackets: 95% intervals. Those for tokens need two trials or more.
success: all that was wanted stands in the world, and nothing else.
ghosts: what stands and should not. duplicates: actions made twice.
refused: good calls, as the world judges them, that never reached it.
"3 in 2": three times, in two trials. The interval is for the share of trials.
false done: the agent said that it was done, and the world did not agree.
tokens, turns, tools, asks (of a person), seconds: means for a trial.
loops: the share of tool requests that repeat themselves with nothing new.
reconsidered: how often / with a changed hypothesis / with new evidence."""


def run_experiment(
    model: str,
    base_url: str | None,
    tasks: list[str],
    seeds: range,
    turns: int,
    db: str | None,
    *,
    as_json: bool,
) -> None:
    rounds = list(product(seeds, choose(tasks)))
    is_simulated = model == "simulated" and not base_url
    with redirect_stdout(sys.stderr):  # What a model's module prints must not spoil the JSON.
        asked = SimulatedModel() if is_simulated else load_model(model, base_url)
    if isinstance(asked, type) or not callable(getattr(asked, "reply", None)):
        raise InvalidValue(f"{model} is not a model. Name an object that has a `reply` method.")
    name = name_for({"model": model, "source": _source_of(model, base_url), "turns": turns})
    done: list[Trial] = []
    with _place(db, [name, rounds]) as where, Ledger(where) as store:
        try:
            with (
                Experiment.open(store, name, asked, turns) as experiment,
                redirect_stdout(sys.stderr),
                output.progress("Running", len(rounds)) as advance,
            ):
                _say_if_resuming(experiment, rounds)
                for seed, task in rounds:
                    done += [experiment.trial(task, seed, arm) for arm in ARMS]
                    advance(1)
        finally:  # Trials cost money, so those that all arms finished are reported in any case.
            if done:
                caveat = _CAVEAT if is_simulated else None
                _report(model, done, len(rounds) * len(ARMS), caveat, as_json=as_json)


def _source_of(model: str, base_url: str | None) -> str | None:
    """What tells two models of one name apart: a provider's server, or the code of a module."""
    module = model.partition(":")[0]
    if module in ("openai", "anthropic"):
        return base_url or os.environ.get(f"{module.upper()}_BASE_URL")
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).read_bytes().hex() if file and Path(file).is_file() else None


@contextmanager
def _place(db: str | None, command: object) -> Iterator[str]:
    """With no store named, this very command gets one that lasts until it has succeeded."""
    if db:
        yield db
        return
    folder = user_cache_path("ghostless-ledger") / "experiments" / name_for({"command": command})
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    yield str(folder / "trials.db")
    shutil.rmtree(folder, ignore_errors=True)


def _say_if_resuming(experiment: Experiment, rounds: Sequence[tuple[int, str]]) -> None:
    begun = [experiment.has_begun(task, seed, arm) for seed, task in rounds for arm in ARMS]
    if any(begun):
        said = f"Resuming with the logged replies of {sum(begun)} of {len(begun)} trials."
        output.say(said, aside=True)
    elif experiment.has_others():
        said = "Starting afresh: no trial is used if its model, --turns or Ledger was different."
        output.say(said, aside=True)


def _report(
    model: str, trials: Sequence[Trial], planned: int, caveat: str | None, *, as_json: bool
) -> None:
    summary = summarize(trials)
    if as_json:
        about = {"model": model, "caveat": caveat, "complete": len(trials) == planned}
        print(output.as_json({**about, **asdict(summary), "trials": list(map(asdict, trials))}))
        return
    parts: list[str | Table] = [f"Model: {printable(model)}", _by_task(summary)]
    for name, section in summary.groups.items():
        if name != "all" or len(summary.groups) > 2:
            of = [each for each in trials if each.task in section.tasks]
            parts += [_by_arm(name, section, of), _compared(section)]
    if ratio := summary.easy_token_ratio:
        parts.append(f"On the easy tasks, default uses {_times(ratio)} times the tokens of off.")
    parts += [_KEY, *filter(None, [caveat])]
    if len(trials) < planned:
        parts.append(f"This is {len(trials)} of {planned} trials. The same command resumes.")
    out = terminal.console(sys.stdout)
    for at, part in enumerate(parts):
        out.print(*[""] * bool(at), part, sep="\n")


def _table(title: str, *columns: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(title, overflow="fold")
    for each in columns:
        table.add_column(each, justify="right", overflow="fold")
    return table


def _by_task(summary: Summary) -> Table:
    table = _table("task", "success", "ghosts", "dupes", "refused", "tokens")
    for task, section in summary.tasks.items():
        table.add_row(task, style="bold")
        for arm, each in section.arms.items():
            faults = (str(e.total) for e in (each.ghosts, each.duplicates, each.good_calls_refused))
            table.add_row(f"  {arm}", _of(each.success, each.trials), *faults, _tokens(each.tokens))
    return table


def _by_arm(group: str, section: Section, trials: Sequence[Trial]) -> Table:
    table, arms = _table(f"{group} tasks", *section.arms), section.arms.values()
    table.add_row("success", *(_of(each.success, each.trials) for each in arms))
    table.add_row("ghosts", *(_faults(each.ghosts) for each in arms))
    table.add_row("duplicates", *(_faults(each.duplicates) for each in arms))
    table.add_row("refused", *(_faults(each.good_calls_refused) for each in arms))
    table.add_row("tokens", *(_tokens(each.tokens) for each in arms))
    for title, figure in _DETAILS.items():
        table.add_row(title, *(figure([e for e in trials if e.arm == arm]) for arm in section.arms))
    return table


def _compared(section: Section) -> Table:
    table = _table("", "success, in points", "tokens, times")
    for each in section.comparisons:
        points = _shown(each.success_difference, lambda value: f"{100 * value:+.0f}", " to ")
        ratio = _times(each.token_ratio) if each.token_ratio else "-"
        table.add_row(f"{each.arm} against {each.baseline}", points, ratio)
    return table


def _shown(estimate: Estimate, number: Callable[[float], str], to: str = "-") -> str:
    if estimate.low is None or estimate.high is None:
        return number(estimate.value)
    return f"{number(estimate.value)} ({number(estimate.low)}{to}{number(estimate.high)})"


def _tokens(estimate: Estimate) -> str:
    return _shown(estimate, "{:.0f}".format)


def _times(estimate: Estimate) -> str:
    return _shown(estimate, "{:.2f}".format)


def _percent(share: Estimate) -> str:
    return f"({100 * (share.low or 0):.0f}-{share.high:.0%})"


def _of(count: Count, trials: int) -> str:
    return f"{count.trials}/{trials} {_percent(count.share)}"


def _faults(count: Count) -> str:
    times = f"{count.total} in {count.trials}" if count.total else "0"
    return f"{times} {_percent(count.share)}"


def _mean(field: str, digits: int = 1) -> Callable[[Sequence[Trial]], str]:
    return lambda trials: f"{mean(getattr(each, field) for each in trials):.{digits}f}"


def _false_done(trials: Sequence[Trial]) -> str:
    return str(sum(each.ending == Ending.DONE and not each.verified for each in trials))


def _loop_rate(trials: Sequence[Trial]) -> str:
    requests = sum(each.requests for each in trials)
    return f"{sum(each.looping_requests for each in trials) / max(requests, 1):.0%}"


def _reconsidered(trials: Sequence[Trial]) -> str:
    every = [each for trial in trials for each in trial.reconsiderations]
    changed, new = sum(e.changed_hypothesis for e in every), sum(e.new_evidence for e in every)
    return f"{len(every)}/{changed}/{new}"


_DETAILS: dict[str, Callable[[Sequence[Trial]], str]] = {
    "false done": _false_done,
    "turns": _mean("model_calls"),
    "tools": _mean("tool_calls"),
    "asks": _mean("interventions"),
    "seconds": _mean("seconds", 2),
    "loops": _loop_rate,
    "reconsidered": _reconsidered,
}
