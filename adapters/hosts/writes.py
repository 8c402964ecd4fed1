"""The writes that hosts have under way in a workspace, and which of them changed what.

While any command is open, the baseline is held. Each time a write begins or ends, what has changed
since the last time is shared out among the open commands, and is logged at once.
"""

import itertools
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ledger import Effect, InDoubt, NotApplied, UndoChange
from ledger.adapters.hosts.calls import Ending, OpenCall, Stage, look_for_processes
from ledger.adapters.hosts.claims import MAYBE_THEIRS, MOMENT_NS, Found, claim
from ledger.adapters.hosts.tools import LATER_CHANGES, HostTools
from ledger.secret_files import shown_args
from ledger.tools.files.patch import Patch
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.files.walk import Walker
from ledger.tools.git.state import State
from ledger.tools.shell.baseline.baseline import Baseline, Comparison
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.comparing import Ran, capture
from ledger.tools.shell.tool import notes_on

MAX_SAVED_BYTES = 64 * 2**20
MAX_BASELINE_BYTES = 2**30

NO_RESULT = "The host never gave its result, and the disk cannot show whether it happened."
_GIT = ".git"


class Writes:
    def __init__(self, root: Root, store: StoreFiles, tools: HostTools) -> None:
        self.open: list[OpenCall] = []
        self._root, self._store, self._tools = root, store, tools
        self._baseline = Baseline(root, Walker(root), MAX_SAVED_BYTES, MAX_BASELINE_BYTES, "hosts")
        self._held: ExitStack | None = None
        self._numbers = itertools.count(1)
        self._touched: dict[str, int] = {}
        """The number of the last effect that changed each path, while any call was open."""
        self._pending: tuple[int, Comparison] | None = None
        self._edited: set[str] = set()
        """What edits have changed since the last comparison."""

    def warm_up(self) -> None:
        if self._baseline.is_cold and not self.open:
            with self._baseline.taken(self._store):
                pass

    def begin(self, call: OpenCall, call_id: str) -> None:
        """Log the attempt, with all that a later server would need to finish it."""
        self.share_out()
        if call.edit:
            call.edit.look()
        elif self._held is None:
            (held := ExitStack()).enter_context(self._baseline.taken(self._store))
            self._held = held

        def prepare(effect: Effect) -> dict[str, Any]:
            said = call.event.model_dump(mode="json", include={"cwd", "agent_id", "tool_use_id"})
            return {"event": said, "before": call.edit and call.edit.saved(effect)}

        try:
            run, event = call.conversation.run, call.event
            call.finish = self._tools.begin(run, event.tool, event.args, call_id, prepare)
            call.number, call.began_ns = next(self._numbers), time.time_ns()
            self.open.append(call)
        finally:
            self._let_go_if_idle()

    def take_over(self, calls: Iterable[OpenCall]) -> None:
        """Those that an earlier server began, oldest first. Its baseline must not move on yet."""
        for call in calls:
            call.number = next(self._numbers)
            self.open.append(call)
        if any(each.reach for each in self.open):
            self._held = ExitStack()
            if not self._held.enter_context(self._baseline.resumed(self._store)):
                self._held.close()
                self._held = None
                self.end({each: Ending.OVERDUE for each in self.open if each.reach})

    def end(self, endings: Mapping[OpenCall, Ending]) -> None:
        try:
            for call, ending in endings.items():
                if call.edit:
                    self._end_edit(call, ending)
            self.share_out({call: ending for call, ending in endings.items() if call.reach})
        finally:
            self._let_go_if_idle()

    def share_out(self, endings: Mapping[OpenCall, Ending] = {}) -> None:
        """Log what has changed as the doing of the commands that are open, and finish some."""
        if self._held is None:
            for call, ending in endings.items():
                unseen = UndoChange(".", "left", "what the call changed was not captured")
                self._finish(call, ending, Capture(Patch(self._root, {}), notes=[unseen]))
            return
        for call in list(filter(self._is_made_edit, self.open)):
            self._end_edit(call, Ending.UNANSWERED)
        commands, seen = [each for each in self.open if each.reach], self._baseline.compare()
        look_for_processes([each for each in commands if endings.get(each) is not Ending.ANSWERED])
        for each in commands:
            each.count_writes()
        shares = self._shares(commands, endings, seen)
        for call in commands:
            made = self._capture(call, shares[call])
            self._pass_over(call, shares[None])
            if call in endings:
                self._name_passed_over(call, made, endings[call])
                self._finish(call, endings[call], made)
            elif made.changed() or made.git:
                call.has_changed_files = True
                self.log_apart(call, made)
        self._edited.clear()
        if any(each.reach for each in self.open) or not endings:
            self._baseline.advance(seen)

    def pass_over_others_changes(self) -> None:
        """While no command has started, a change that no result follows is a person's."""
        commands = [each for each in self.open if each.reach]
        if not (self._held and all(e.command and e.stage is Stage.WAITING for e in commands)):
            self._pending = None
        elif self._pending is None or time.time_ns() - self._pending[0] > MOMENT_NS:
            if self._pending and self._pending[1] == (seen := self._baseline.compare()):
                for each in commands:
                    self._pass_over(each, seen)
                self._baseline.advance(seen)
            self._pending = time.time_ns(), self._baseline.compare()

    def _shares(
        self, commands: list[OpenCall], endings: Mapping[OpenCall, Ending], seen: Comparison
    ) -> dict[OpenCall | None, Comparison]:
        """Under None is what no command claims."""

        def owner(found: Found) -> OpenCall | None:
            claims = {e: made for e in commands if (made := claim(e, found, endings.get(e)))}
            return max(claims, key=claims.__getitem__, default=None)

        of_git = owner(Found(None))
        made_edits = (e.edit for e in self.open if e.edit and e.was_asked and e.edit.is_complete())
        edited = self._edited.union(*(each.before for each in made_edits))
        shares = {
            each: Comparison({}, seen.before if each is of_git else seen.after, seen.after)
            for each in (*commands, None)
        }
        for name, found in seen.paths.items():
            if name not in edited:
                path = self._root / name
                at_ns = found.new.ctime if found.new else _changed_ns(path.parent)
                shares[owner(Found(path, at_ns))].paths[name] = found
        return shares

    def _is_made_edit(self, call: OpenCall) -> bool:
        """After a patch fails, a model often makes the same change with a command."""
        if call.was_asked or not (call.edit and call.edit.is_complete()):
            return False
        later = [each.reach for each in self.open if each.reach and each.number > call.number]
        return not any(each.names(self._root / name) for each in later for name in call.edit.before)

    def _capture(self, call: OpenCall, share: Comparison) -> Capture:
        assert call.reach is not None
        reach = call.reach
        if any(not each.only_reads for each in reach.git) and any(
            map(_has_hooks, share.after.repositories.values())
        ):
            reach.unknown["Git's hooks"] = None
        ran = Ran(call.began_ns, reach, lambda top: reach.git)
        return capture(self._root, self._baseline, share, ran, MAX_SAVED_BYTES)

    def _pass_over(self, call: OpenCall, rest: Comparison) -> None:
        assert call.reach is not None
        names_all = call.reach.is_local and not call.reach.git
        if (rest.paths or rest.before != rest.after) and call.stage is not Stage.ENDED:
            found = self._capture(call, rest)
            names = [e for e in found.changed() if not names_all or call.names(self._root / e)]
            call.passed_over.update(names, *(each.labels() for each in found.git))

    def _name_passed_over(self, call: OpenCall, made: Capture, ending: Ending) -> None:
        """It is not undone. It is flagged too, unless the call was most likely idle at the time."""
        has_run = call.seen or call.strays or not (call.was_watched or call.was_asked)
        is_idle = call.is_running if call.is_in_background else ending is Ending.ANSWERED
        if is_idle or has_run:
            names = sorted(call.passed_over.difference(made.patch.changes))
            made.note(names, "kept" if is_idle else "left", MAYBE_THEIRS)

    def _end_edit(self, call: OpenCall, ending: Ending) -> None:
        assert call.edit is not None
        if call in self.open:
            made = call.edit.capture(was_answered=ending is Ending.ANSWERED)
            # An edit that was allowed has a result, unless it failed half way.
            is_whole = len(made.changed()) >= call.edit.size
            if call.was_asked and is_whole and call.was_not_made(ending):
                made = Capture(Patch(self._root, {}))
            self._edited.update(made.patch.changes if self._held else ())
            self._finish(call, ending, made)

    def _finish(self, call: OpenCall, ending: Ending, made: Capture) -> None:
        assert call.finish is not None
        self.open.remove(call)
        has_acted = bool(made.changed() or made.git or call.has_changed_files)
        failure = None if ending is Ending.ANSWERED or has_acted else _failure(call, ending)
        # Effects are undone in the order in which they began, which must be that of their changes.
        if any(self._touched.get(name, 0) > call.number for name in _names(made)):
            self.log_apart(call, made)
            made = Capture(Patch(self._root, {}))
        if call.reach:
            made.notes += notes_on(call.reach, is_vouched=False, left_sandbox=False)

        def conclude(effect: Effect) -> dict[str, Any]:
            if failure:
                raise failure
            ended = {} if ending is Ending.ANSWERED else {"ended": ending.value}
            return {"output": call.output, **ended, **made.log(effect)}

        call.finish(conclude)
        self._note_change(made, call.number)

    def log_apart(self, call: OpenCall, made: Capture) -> None:
        """As an effect of its own, which is undone before all that have begun so far."""
        by = call.command or shown_args(call.event.args).get("file_path") or call.event.tool
        args = {"command": by} if call.command else {"by": by}
        tool = self._tools.writer(LATER_CHANGES)
        call.conversation.run.call(tool, args, handler=partial(_result_of, made)).unwrap()
        self._note_change(made, next(self._numbers))

    def log_formatting(self, call: OpenCall, made: Capture) -> None:
        self._edited.update(made.patch.changes if self._held else ())
        self.log_apart(call, made)

    def _note_change(self, made: Capture, number: int) -> None:
        self._touched |= dict.fromkeys(_names(made), number)
        for each in self.open:  # An edit that has yet to be made will find these as they now are.
            if each.edit and not each.edit.before.keys().isdisjoint(made.patch.changes):
                each.edit.look()

    def _let_go_if_idle(self) -> None:
        if self._held and not any(each.reach for each in self.open):
            self._held.close()
            self._held = None
        if not self.open:
            self._touched.clear()


def _result_of(made: Capture, effect: Effect) -> dict[str, Any]:
    return made.log(effect)


def _names(made: Capture) -> list[str]:
    return [*made.patch.changes, *[_GIT] * bool(made.git)]


def _changed_ns(folder: Path) -> int:
    return next(each.stat().st_ctime_ns for each in (folder, *folder.parents) if each.exists())


def _has_hooks(state: State) -> bool:
    files = state.common_files
    has_own = any(name.startswith("hooks/") for name in files)
    return has_own or ("config" in files and b"hookspath" in files["config"][1].lower())


def _failure(call: OpenCall, ending: Ending) -> Exception | None:
    """For a call that had no result, and that changed nothing."""
    if call.edit or call.was_not_made(ending):
        return NotApplied(f"{ending.value} The disk shows that it was not made.")
    assert call.reach is not None
    if call.seen or call.is_in_background:
        return None
    if call.reach.outside:
        return InDoubt(NO_RESULT)
    if call.reach.is_local or (call.was_watched and ending is not Ending.INTERRUPTED):
        return NotApplied(f"{ending.value} It changed nothing.")
    return None
