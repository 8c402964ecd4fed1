"""Prove a tool's undo and checks against the real thing, by killing a real process around it.

    def test_charge():
        assert_survives_kills(charge, {"order": "7", "cents": 500}, observe=shop.balance)

`observe` reads the world directly. What it returns must change when the tool runs, change again
if the tool runs twice, and be back as it was after the undo.
"""

import copy
import importlib
import inspect
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from ledger import (
    Effect,
    InvalidTool,
    Ledger,
    NotAllowed,
    PartlyApplied,
    Run,
    Settings,
    Status,
    Tool,
)

__all__ = ["Kill", "assert_survives_kills", "assert_undo_spares"]

Source = Tool | Callable[[], Tool]
Deps = Callable[[str, Mapping[str, str]], Any]


class Kill(StrEnum):
    """Where the process dies: its attempt is logged by then, and its outcome is not."""

    BEFORE_UNDO = auto()
    AFTER_UNDO = auto()
    BEFORE = auto()
    AFTER = auto()  # Last, because it alone may have to leave the world changed.


_OF_UNDO = (Kill.BEFORE_UNDO, Kill.AFTER_UNDO)
_LANDED = (Kill.AFTER, Kill.AFTER_UNDO)


def assert_survives_kills(
    tool: Source,
    args: Mapping[str, Any],
    *,
    observe: Callable[[], object],
    doubts: Collection[Kill] = (),
    undone: Status = Status.UNDONE,
    deps: Deps | None = None,
) -> None:
    """Kill a process at each `Kill` in turn, resume its run, and compare the log with the world.

    After each there must be no duplicate and no false status, and the undo, if the tool has one,
    must put the world back. Nothing sleeps out the tool's `lag`: the clock is moved past it.

    Args:
        tool: A tool at the top level of its module, or a function there (or a `partial` of one)
            that builds the tool. The process that is killed is a new one, and must import it.
        doubts: The kills that the tool cannot settle, and that must wait for a person.
        undone: The status that its undo ends with, if that is `partly_undone` by design.
        deps: As for `Ledger`, and importable too.
    """
    __tracebackhide__ = True
    if sys.platform == "win32":
        raise NotAllowed("Testing with kills needs Linux or macOS, so on Windows run it in WSL.")
    build = _importable(tool, deps)
    made = build()
    for kill in (each for each in Kill if made.undoable or each not in _OF_UNDO):
        with tempfile.TemporaryDirectory(prefix="ledger-trial-") as folder:
            trial_run = _TrialRun(Path(folder), args, deps)
            trial = _Trial(trial_run, made, observe, f"Kill.{kill.name}", undone)
            check = trial.kill_undo if kill in _OF_UNDO else trial.kill_call
            check(partial(trial.die, build, kill), landed=kill in _LANDED, doubt=kill in doubts)


def assert_undo_spares(
    tool: Source,
    args: Mapping[str, Any],
    *,
    meddle: Callable[[], object],
    observe: Callable[[], object],
    deps: Deps | None = None,
) -> None:
    """Call the tool, let `meddle` change its target, and backtrack. The undo must stop and flag."""
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory(prefix="ledger-trial-") as folder:
        made = tool if isinstance(tool, Tool) else tool()
        _Trial(_TrialRun(Path(folder), args, deps), made, observe, "meddled with").meddle(meddle)


def _importable(tool: Source, deps: Deps | None) -> Callable[[], Tool]:
    build: Callable[[], Tool] = tool
    if isinstance(tool, Tool):
        names = [name for name, each in vars(sys.modules[tool.__module__]).items() if each is tool]
        build = partial(_load, tool.__module__, names[0]) if names else lambda: tool
    try:
        pickle.dumps((build, deps))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidTool(
            "A new process must be able to import the tool and deps=. Define them at the top level "
            "of a module. For a tool that a kit or a function builds, pass a top-level function "
            "that returns it."
        ) from error
    return build


def _load(module: str, name: str) -> Tool:
    found: Tool = getattr(importlib.import_module(module), name)
    return found


class _TrialRun:
    """One call in one run. The process that is killed opens the run first, and then the test."""

    def __init__(self, folder: Path, args: Mapping[str, Any], deps: Deps | None) -> None:
        self.store, self.args, self.deps = folder / "trial.db", args, deps
        self.skew = 0.0

    @contextmanager
    def open(self, tool: Tool) -> Iterator[tuple[Ledger, Run]]:
        settings = Settings(backoff_seconds=0, clock=lambda: time.time() + self.skew)
        with (
            Ledger(self.store, [tool], deps=self.deps, settings=settings) as ledger,
            ledger.run("trial") as run,
        ):
            yield ledger, run

    def call(self, ledger: Ledger, run: Run) -> None:
        outcome = run.call(next(iter(ledger.tools)), self.args, call_id="trial")
        assert outcome.effect, f"The call made no effect. {outcome}"
        for each in run.commit():
            if each.status == Status.AWAITING_APPROVAL:
                ledger.approve(each)
                run.recover()

    def die(self, build: Callable[[], Tool], kill: Kill) -> None:
        def killing(function: Callable[..., Any]) -> Callable[..., Any]:
            fatal = partial(_die_after, function) if kill in _LANDED else partial(_die)
            return wraps(function)(fatal)

        tool = build()._wrap("undo" if kill in _OF_UNDO else "call", killing)
        with self.open(tool) as (ledger, run):
            if kill in _OF_UNDO:
                run.backtrack("start", reason="trial")
            else:
                self.call(ledger, run)


def _die(**_: object) -> NoReturn:
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError


def _die_after(function: Callable[..., Any], /, **arguments: object) -> Any:
    async def finish() -> None:
        with suppress(PartlyApplied):
            await result
        _die()

    with suppress(PartlyApplied):
        if inspect.isawaitable(result := function(**arguments)):
            return finish()
    _die()


class _Trial:
    def __init__(
        self,
        trial_run: _TrialRun,
        tool: Tool,
        observe: Callable[[], object],
        title: str,
        end: Status = Status.UNDONE,
    ) -> None:
        self.end = end
        self.trial_run, self.tool, self.title = trial_run, tool, f"{tool.name}, {title}"
        self.observe: Callable[[], object] = lambda: copy.deepcopy(observe())
        self.untouched = self.observe()

    def kill_call(self, die: Callable[[], None], *, landed: bool, doubt: bool) -> None:
        die()
        at_death = self.changed() if landed else self.same(self.untouched, "before it was entered")
        with self.resume() as (ledger, run):
            if doubt:
                self.status(run, Status.IN_DOUBT)
                self.trial_run.call(ledger, run)
                self.same(at_death, "while it was in doubt")
                if landed:
                    return
                ledger.resolve(run.effects[0], applied=False, evidence="trial")
            elif landed:
                self.status(run, Status.APPLIED)
                self.same(at_death, "on resuming, so it happened twice")
            if run.effects[0].status == Status.FAILED:
                self.same(self.untouched, "though it is logged as failed")
                self.trial_run.call(ledger, run)
            self.status(run, Status.APPLIED)
            self.changed()
            if self.tool.undoable:
                run.backtrack("start", reason="trial")
                self.undone(run)

    def kill_undo(self, die: Callable[[], None], *, landed: bool, doubt: bool) -> None:
        self.apply()
        die()
        at_death = self.observe()
        with self.resume() as (ledger, run):
            if doubt:
                self.status(run, Status.UNDO_IN_DOUBT)
                self.same(at_death, "while its undo was in doubt")
                ledger.resolve(run.effects[0], applied=landed, evidence="trial")
                run.recover()
            self.undone(run)

    def meddle(self, meddle: Callable[[], object]) -> None:
        applied = self.apply()
        meddle()
        if (meddled := self.observe()) == applied:
            self.fail("observe() does not show what meddle() did.")
        with self.trial_run.open(self.tool) as (_, run):
            run.backtrack("start", reason="trial")
            self.same(meddled, "in the undo, which wrote over someone else's change")
            self.status(run, Status.UNDO_FAILED)

    # Steps.

    def apply(self) -> object:
        with self.trial_run.open(self.tool) as (ledger, run):
            self.trial_run.call(ledger, run)
            self.status(run, Status.APPLIED)
        return self.changed()

    def die(self, build: Callable[[], Tool], kill: Kill) -> None:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=self.trial_run.die, args=(build, kill), daemon=True)
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            with Ledger(self.trial_run.store) as ledger:
                ended = [_describe(each) for each in ledger.effects()]
            self.fail(f"it never got that far. {' '.join(ended) or 'See the standard error.'}")

    @contextmanager
    def resume(self) -> Iterator[tuple[Ledger, Run]]:
        with self.trial_run.open(self.tool) as (ledger, run):
            self.trial_run.skew += self.tool.lag
            run.recover()
            yield ledger, run

    # Comparisons.

    def status(self, run: Run, expected: Status) -> None:
        if (effect := run.effects[0]).status != expected:
            hint = " Give it a check or keys, or list this kill in doubts=."
            hint = hint if effect.status.is_doubtful else ""
            self.fail(f"it should be {expected}. {_describe(effect)}{hint}")

    def same(self, expected: object, when: str) -> object:
        if (found := self.observe()) != expected:
            self.fail(f"the world changed {when}.\nExpected: {expected!r}\nObserved: {found!r}")
        return found

    def changed(self) -> object:
        if (found := self.observe()) == self.untouched:
            self.fail(f"it counts as applied, but observe() still gives {found!r}.")
        return found

    def undone(self, run: Run) -> None:
        self.status(run, self.end)
        self.same(self.untouched, "for good, though it is logged as undone")

    def fail(self, problem: str) -> NoReturn:
        raise AssertionError(f"{self.title}: {problem}")


def _describe(effect: Effect) -> str:
    return f"It is {effect.status}{f' ({effect.error})' if effect.error else ''}."
