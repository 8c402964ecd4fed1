"""`run.explore`: try several functions at once, each on its own fork, and keep the best."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from ledger.engine.attempts.verdicts import describe, store_result
from ledger.engine.branches import forks
from ledger.engine.branches.backtrack import Report, Route, backtrack
from ledger.engine.session import Session
from ledger.errors import InvalidValue, StoreError
from ledger.flow import Flow, Invoke, Returned, Together, is_async
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.replay import Replay
from ledger.store.journal import Batch

Function = Callable[[Any], Any]
Score = Callable[[Any, Any], Any]

MAX_ALTERNATIVES = 64


@dataclass(frozen=True)
class Alternative:
    """How one function did.

    Attributes:
        run: The name of its fork.
        value: What it returned. After a resume, that is as JSON data.
        score: None if it was ruled out, and `error` then says why.
    """

    name: str
    run: str
    value: Any
    score: float | None
    error: str | None


@dataclass(frozen=True)
class Exploration:
    """`winner` is None if all were ruled out, or if the best has `report.conflicts`."""

    winner: Alternative | None
    alternatives: list[Alternative]
    report: Report


class Fork(Protocol):
    """What this needs of a `Run`."""

    name: str

    def _open(self) -> Flow[Session]: ...

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None: ...


def named(alternatives: Iterable[Function] | Mapping[str, Function]) -> dict[str, Function]:
    """Functions that share a name, as lambdas do, are numbered."""
    if isinstance(alternatives, Mapping):
        found = {codec.check_name(k, "An alternative's name"): v for k, v in alternatives.items()}
    else:
        listed = codec.one_or_several(alternatives)
        names = [getattr(getattr(e, "func", e), "__name__", "").strip("<>") for e in listed]
        times = Counter(names)
        found = {
            name if name and times[name] == 1 else f"{name or 'alternative'}-{number}": function
            for number, (name, function) in enumerate(zip(names, listed, strict=True), 1)
        }
    if not 0 < len(found) <= MAX_ALTERNATIVES:
        raise InvalidValue(
            f"explore() takes 1 to {MAX_ALTERNATIVES} alternatives, not {len(found)}."
        )
    for name, function in found.items():
        if not callable(function):
            raise InvalidValue(f"The alternative {name!r} must be a function that takes a fork.")
    return found


@dataclass
class Trial:
    """One alternative. Its fork's log says how far it has got, so no finished step is repeated."""

    name: str
    fork: Fork
    function: Function
    score: Score | None
    resumable: bool
    session: Session = field(init=False)
    returned: list[Any] = field(default_factory=list)

    def open(self) -> Flow[None]:
        self.session = session = yield from self.fork._open()
        progress = session.replay.progress
        has_begun = progress.began and not (progress.finished or progress.judged)
        if has_begun and not (self.resumable or session.replay.profile.abandoned):
            route = Route(0, "It was cut short, and starts again.")
            yield from backtrack(session, route, lambda batch: None)

    def run(self) -> Flow[None]:
        if self.is_over:
            return
        if not self.session.replay.progress.finished:
            self._log(c.Began())
            value, error = yield Invoke(partial(self.function, self.fork), is_async(self.function))
            if error is not None:
                return self.rule_out(self._describe("It raised", error))
            self.returned.append(value)
            stored, _ = store_result(value, resources := self._resources())
            self._log(c.Finished(value=stored, blobs=tuple(resources.blobs)), resources.blobs)
        if self.score is None:
            return self._log(c.Judged(score=0))
        scoring = partial(self.score, self.fork, self.result().value)
        score, error = yield Invoke(scoring, is_async(self.score))
        if isinstance(error, AssertionError) and str(error):  # The one way to say why it lost.
            return self.rule_out(str(error))
        if error is not None:
            return self.rule_out(self._describe("Its score raised", error))
        if score is None or score is False:
            return self.rule_out("Its score ruled it out.")
        if not hasattr(score, "__float__") or isinstance(score, complex):
            return self.rule_out(f"Its score must be a number or None, not {type(score).__name__}.")
        if score != score or abs(score) > sys.float_info.max:
            return self.rule_out("Its score is nan, infinite or too big, and cannot be compared.")
        return self._log(c.Judged(score=float(score)))

    @property
    def is_over(self) -> bool:
        return _is_over(self.session.replay)

    def rule_out(self, why: str) -> None:
        self._log(c.Judged(error=why))

    def result(self) -> Alternative:
        progress = self.session.replay.progress
        stored = progress.finished and progress.finished.value
        value = self.returned[0] if self.returned else self._resources().load(stored or None)
        judged = progress.judged or c.Judged()
        error = judged.error or ("It was not judged." if judged.score is None else None)
        return Alternative(self.name, self.fork.name, value, judged.score, error)

    def _resources(self) -> Any:
        resources = self.session.journal.resources()
        resources.redactor = self.session.store.redactor
        return resources

    def _describe(self, what: str, error: BaseException) -> str:
        if isinstance(error, StoreError):  # An outage says nothing of the alternative.
            raise error
        self.session.services.log_failure(logging.INFO, f"{self.fork.name}: {what}.", error)
        return f"{what} {describe(error, self._resources())}"

    def _log(self, content: c.Content, blobs: Mapping[str, bytes] = {}) -> None:
        """One that has run out of time may come back, and must not be judged twice."""

        def decide(batch: Batch) -> None:
            if not _is_over(batch.replay):
                self.session.authorise()  # After a takeover, the new writer runs it and judges it.
                batch.add_blobs(blobs)
                batch.add(content)

        self.session.write_evidence(decide)


def explore(parent: Session, trials: list[Trial], timeout: float | None) -> Flow[Exploration]:
    with ExitStack() as stack:
        for trial in trials:
            stack.push(trial.fork.__exit__)
        _raise_any((yield Together([each.open() for each in trials])))
        _raise_any((yield Together([each.run() for each in trials], timeout)))
        for trial in (each for each in trials if not each.is_over):
            trial.rule_out(f"It did not finish within {timeout:g} seconds.")

    results = {each.session.journal.run: each.result() for each in trials}
    settled = parent.look(lambda replay: dict(replay.branch.settled_forks))
    won = [run for run in results if run in settled and settled[run].kind == c.Adopted.kind]
    if open_ones := [run for run in results if run not in settled]:
        scores = {run: score for run in open_ones if (score := results[run].score) is not None}
        best = None if won else max(scores, key=scores.__getitem__, default=None)
        losers = {run: "" for run in open_ones if run != best}
        report = yield from forks.settle_forks(parent, best, losers)
        won += [best] if best and not report.conflicts else []
    else:
        report = yield from forks.finish(parent, won[0] if won else None, [])
    return Exploration(results[won[0]] if won else None, list(results.values()), report)


def _is_over(replay: Replay) -> bool:
    return bool(replay.progress.judged) or replay.profile.abandoned


def _raise_any(ended: list[Returned | None]) -> None:
    for each in ended:
        if each and each.error:
            raise each.error
