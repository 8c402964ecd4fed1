"""A host's tools as the ledger knows them, and the two halves of an attempt at one."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from ledger import Effect, InDoubt, Ledger, NotAllowed, Outcome, Run, Tool
from ledger.tools.files.root import Root
from ledger.tools.kit import is_settled
from ledger.tools.shell.undoing import redo, undo_from_capture

LATER_CHANGES = "changed_files"
"""The tool under which changes are logged if they cannot be part of their call's own effect."""

Step = Callable[[Effect], Any]


def tools_for(root: Path, effects: Iterable[Effect]) -> list[Tool]:
    """For undoing and redoing them."""
    listed, place = [each for each in effects if each.tool], Root(root, str(root))
    cut_short = {each.tool for each in listed if each.redoes and each.status.is_doubtful}
    names = {each.tool for each in listed}
    return [_writer(name, place, _no_word if name in cut_short else None) for name in names]


def _no_word(effect: Effect) -> Any:
    raise InDoubt("The host has not said what came of it.")


def _writer(name: str, root: Root, check: Step | None) -> Tool:
    """Each call is its own target, since a host decides for itself which run side by side."""
    made = Tool.from_schema(
        name,
        {},
        destination=root.destination,
        target=lambda effect: f"call:{effect.run}:{effect.call_id or effect.offset}",
        repeatable=True,
        lag=0,
        attempts=1,
    )
    undo_from_capture(made, root)
    if check:
        made.check(lambda effect: _check_redo(effect, root) if effect.redoes else check(effect))
    return made


def _check_redo(effect: Effect, root: Root) -> Any:
    return effect.result if is_settled(effect) else redo(effect, root, resumed=True)


class HostTools:
    """They have no code of their own, since the host does the work."""

    def __init__(self, ledger: Ledger, root: Root) -> None:
        self._ledger, self._root = ledger, root
        self._prepare: Step = lambda effect: None
        self._verdicts: dict[str, Step] = {}

    def reader(self, name: str) -> Tool:
        """A command may read or write, and a tool of the ledger's does only one of the two."""
        if (name := f"{name}:read") not in self._ledger.tools:
            self._ledger.register(Tool.from_schema(name, {}, lambda: None, read_only=True))
        return self._ledger.tools[name]

    def writer(self, name: str) -> Tool:
        if name not in self._ledger.tools:
            made = _writer(name, self._root, self._check)
            made.prepare(lambda effect: self._prepare(effect))
            self._ledger.register(made)
        return self._ledger.tools[name]

    def begin(self, run: Run, name: str, args: Any, call_id: str, prepare: Step) -> "Attempt":
        """Return once the attempt is in the log. A thread then waits in the tool's place."""
        entered, verdict, ended = Future[Effect](), Future[Any](), Future[Outcome]()

        def stand_in(effect: Effect) -> Any:
            entered.set_result(effect)
            return verdict.result()

        def call() -> None:
            try:
                ended.set_result(run.call(tool, args, call_id=call_id, handler=stand_in))
            except BaseException as error:
                ended.set_exception(error)

        def finish(conclude: Step) -> None:
            try:
                verdict.set_result(conclude(entered.result()))
            except Exception as error:
                verdict.set_exception(error)
            ended.result()

        tool, self._prepare = self.writer(name), prepare
        threading.Thread(target=call, daemon=True).start()
        either: list[Future[Any]] = [entered, ended]
        wait(either, return_when=FIRST_COMPLETED)
        self._prepare = lambda effect: None
        if not entered.done():
            raise NotAllowed(str(ended.result()))
        return finish

    def take_over(self, run: Run, doubt: Effect) -> "Attempt":
        """For an attempt that an earlier server began. Its check logs what came of it."""

        def finish(conclude: Step) -> None:
            self._verdicts[doubt.id] = conclude
            try:
                run.recover(insist=False)
            finally:
                del self._verdicts[doubt.id]

        return finish

    def _check(self, effect: Effect) -> Any:
        return self._verdicts.get(effect.id, _no_word)(effect)


Attempt = Callable[[Step], None]
"""Finishes an attempt with a function that returns or raises as the tool would have."""
