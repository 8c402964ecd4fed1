"""Running trials so that a killed experiment can resume.

A trial runs in a store in memory. Only the model's replies are logged as they come, in a run that
belongs to the experiment. A finished trial's run is then moved to the real store in one
transaction, with its figures. A trial that was cut short starts again in a new world, and is given
the logged replies. It is not resumed as an agent would be, because that would tell the model of
the crash, and so change what is being measured.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from random import Random

import ledger.adapters
from ledger import Ledger, NotAllowed, Run, RunBusy, Settings, TypedEvent
from ledger.adapters.experiment.replies import LoggedModel, Replied
from ledger.adapters.experiment.trial import Trial, run_trial
from ledger.agent import Model

_TAGS = {"experiment": "replies"}


class Finished(TypedEvent, kind="ledger.experiment.finished", rewinds=False):
    trial: Trial


def name_for(settings: Mapping[str, object]) -> str:
    """An experiment's name, which differs if its settings do, or Ledger's code.

    The controls, the repeat guard and the notices shape a trial as much as the loop does.
    """
    digest = sha256(json.dumps(settings, sort_keys=True).encode())
    folders = [*ledger.__path__, *ledger.adapters.__path__]  # A checkout only links to the second.
    for file in sorted({file for each in folders for file in Path(each).rglob("*.py")}):
        digest.update(file.read_bytes())
    return f"experiment-{digest.hexdigest()[:12]}"


class Experiment:
    """One model and budget. Its trials are told apart by task, seed and arm."""

    def __init__(self, store: Ledger, log: Run, model: Model, turns: int) -> None:
        self._store, self._log, self._model, self._turns = store, log, model, turns
        self._finished = {each.name for each in store.iter_runs(tags={"experiment": log.name})}
        self._replies: dict[str, dict[str, Replied]] = defaultdict(dict)
        for each in _read(store, log.name):
            self._replies[each.trial][each.prompt] = each

    @classmethod
    @contextmanager
    def open(cls, store: Ledger, name: str, model: Model, turns: int) -> Iterator["Experiment"]:
        with ExitStack() as stack:
            try:
                log = stack.enter_context(store.run(name, tags=_TAGS))
            except RunBusy as error:
                raise RunBusy(
                    "Another process is running this experiment. Wait, or use another --db."
                ) from error
            yield cls(store, log, model, turns)

    def has_others(self) -> bool:
        """Whether the store also holds an experiment with other settings."""
        return len(self._store.runs(tags=_TAGS)) > 1

    def has_begun(self, task: str, seed: int, arm: str) -> bool:
        return self._name(task, seed, arm) in self._replies

    def trial(self, task: str, seed: int, arm: str) -> Trial:
        """Its figures. It is run only if it has not finished before."""
        name = self._name(task, seed, arm)
        if name not in self._finished:
            self._run(name, task, seed, arm)
            self._finished.add(name)
        if self._store.runs(name)[0].on_hold:  # As an import leaves it. It has nothing to send.
            self._store.release(name)
        [event] = self._store.iter_events(name, kinds=[str(Finished.__kind__)])
        if event.erased:
            raise NotAllowed(f"The figures of {name!r} were erased. Use another --db or --seed.")
        return Finished.from_event(event).trial

    def _name(self, task: str, seed: int, arm: str) -> str:
        return f"{self._log.name}/{task}/{seed}/{arm}"

    def _run(self, name: str, task: str, seed: int, arm: str) -> None:
        model = LoggedModel(self._model, self._log, name, self._replies.get(name, {}))
        tags = {"experiment": self._log.name, "task": task, "arm": arm}
        # A prompt can quote an effect's id, and must be the same when the trial starts again.
        with Ledger(":memory:", settings=Settings(random=Random(name).randbytes)) as scratch:
            with scratch.run(name, tags=tags) as run:
                trial = run_trial(model, run, task, arm, seed, self._turns)
                trial = replace(trial, seconds=round(trial.seconds + model.saved_seconds, 3))
                run.log(Finished(trial=trial))
            with tempfile.TemporaryDirectory() as folder:
                scratch.export_runs(file := Path(folder, "trial.jsonl"))
                self._store.import_runs(file, reason="The trial has finished.")


def _read(store: Ledger, name: str) -> Iterator[Replied]:
    events = store.iter_events(name, kinds=[str(Replied.__kind__)])
    return (Replied.from_event(each) for each in events if not each.erased)
