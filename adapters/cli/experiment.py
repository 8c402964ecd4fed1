"""`ledger experiment`: run the trials, and report them."""

import json
import secrets
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import product
from statistics import mean

from rich.console import Console
from rich.progress import track
from rich.table import Table

from ledger import InvalidValue
from ledger.adapters.cli import terminal
from ledger.adapters.cli.agent import load_model
from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.experiment.tasks import TASKS
from ledger.adapters.experiment.trial import ARMS, Trial, run_trial
from ledger.adapters.views.words import printable
from ledger.agent import Ending

_CAVEAT = "The model is simulated. This tests the runner, and ranks nothing."
_KEY = """\
verified: by the task's own check. false done: the agent said so, and the check did not.
seconds to dupes: means for a trial. asks: of a person. dupes: external actions made twice.
loops: the share of tool requests that repeat a call or a failed tool with nothing new.
reconsidered: how often / with a changed hypothesis / with new evidence. --json lists each."""


def _mean(field: str, digits: int = 1) -> Callable[[Sequence[Trial]], str]:
    return lambda trials: f"{mean(getattr(each, field) for each in trials):.{digits}f}"


def _loop_rate(trials: Sequence[Trial]) -> str:
    requests = sum(each.requests for each in trials)
    return f"{sum(each.looping_requests for each in trials) / max(requests, 1):.0%}"


def _reconsidered(trials: Sequence[Trial]) -> str:
    every = [each for trial in trials for each in trial.reconsiderations]
    changed, new = sum(e.changed_hypothesis for e in every), sum(e.new_evidence for e in every)
    return f"{len(every)}/{changed}/{new}"


_FIGURES: dict[str, Callable[[Sequence[Trial]], str]] = {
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
    if unknown := set(tasks) - TASKS.keys():
        raise InvalidValue(f"There is no task {min(unknown)!r}. Use one of {', '.join(TASKS)}.")
    is_simulated = model == "simulated" and not base_url
    asked = SimulatedModel() if is_simulated else load_model(model, base_url)
    rounds = list(product(seeds, dict.fromkeys(tasks)))
    label, progress = f"experiment-{secrets.token_hex(3)}", Console(stderr=True)
    done: list[Trial] = []
    with tempfile.TemporaryDirectory() as folder:
        where = db or f"{folder}/trials.db"
        try:
            for at, name in track(rounds, console=progress, disable=not progress.is_terminal):
                done += [
                    run_trial(asked, where, f"{label}/{name}/{at}/{arm}", name, arm, at, turns)
                    for arm in ARMS
                ]
        finally:  # Trials cost money, so those that all arms finished are reported in any case.
            if done:
                _report(model, done, _CAVEAT if is_simulated else None, as_json=as_json)


def _report(model: str, trials: Sequence[Trial], caveat: str | None, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"model": model, "caveat": caveat, "trials": list(map(asdict, trials))}))
        return
    table = Table("task", "arm", box=None, pad_edge=False, header_style="dim")
    for title in _FIGURES:
        table.add_column(title, justify="right")
    for task, arm in product([*dict.fromkeys(each.task for each in trials), "all"], ARMS):
        cell = [each for each in trials if task in (each.task, "all") and each.arm == arm]
        table.add_row(task, arm, *(figure(cell) for figure in _FIGURES.values()))
    out = terminal.console(sys.stdout)
    out.print(f"Model: {printable(model)}", table, _KEY, caveat or "", sep="\n")
