"""`RunView`: reading a run's log piece by piece, from memory."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from ledger.errors import InvalidValue, UnknownRun
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.branch import parse_all
from ledger.log.effect import Effect, Outcome
from ledger.log.events import Event
from ledger.log.index import Effects
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Journal
from ledger.store.store import Store

Group = Literal["all", "doubtful", "outbox", "undelivered", "unresolved", "untold"]

_GROUPS: dict[Group, Callable[[Effects], Iterable[Record]]] = {
    "all": lambda effects: effects.by_id.values(),
    "doubtful": lambda effects: effects.doubtful,
    "outbox": lambda effects: effects.outbox,
    "undelivered": lambda effects: (
        each for each in effects.unsettled() if each.status.is_unsent or each.in_outbox
    ),
    "unresolved": lambda effects: (each for each in effects.unsettled() if each.unresolved),
    "untold": lambda effects: effects.news,
}


class RunView:
    """A run's log as this process last read it, for a loop that looks at it on every step.

    Get one from `run.view`. It changes nothing, and it follows the run: what others have logged
    shows once the run next writes or reads the store. Its methods have no async twins, since they
    answer from memory, except that a long run's early events are read when first asked for.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._descendants: dict[int, RunView] = {}

    @property
    def id(self) -> int:
        """The run's number in the store, by which `sources` name it."""
        return self._journal.run

    @property
    def name(self) -> str:
        return self._journal.replay.name

    @property
    def on_hold(self) -> bool:
        return self._journal.replay.profile.on_hold

    @property
    def in_fork(self) -> bool:
        """It is a fork, or a subagent's run within one."""
        return bool(self._journal.replay.profile.forks)

    def events(self, start: int = 0, *, kinds: Iterable[str] | None = None) -> list[Event]:
        """The events of all branches from an offset on, or those of some kinds, with no `hash`."""
        with self._journal.lock:
            log, start = self._journal.replay.entries, _check_start(start)
            if kinds is None:
                entries = log[start:]
            else:
                entries = [*log.backwards(start, len(log), {*codec.one_or_several(kinds)})][::-1]
        return [Event._of(each) for each in entries]

    def event(self, offset: int) -> Event:
        """The event at an offset, with no `hash`."""
        entries = self._journal.replay.entries
        if type(offset) is not int or not 0 <= offset < len(entries):
            raise InvalidValue(
                f"Run {self.name!r} has no event {offset!r}. Its offsets go from 0 to "
                f"{len(entries) - 1}."
            )
        return Event._of(entries[offset])

    def path(self, at: int | str) -> list[int]:
        """The offsets of the events on the branch that ends at an offset or a checkpoint."""
        with self._journal.lock:
            replay = self._journal.replay
            return [0, *(each.offset for each in replay.tree.only_on(replay.locate(at), 0))]

    def context(self, start: int = 0, *, at: int | str | None = None) -> list[tuple[int, Any]]:
        """The context from an index on: each message, after the offset of the event that gave it.

        It is the context at the head, or `at` an offset or a checkpoint. As long as an index has
        the same offset as before, all messages up to it are the same too. A negative index counts
        from the end, and then no earlier message is read.
        """
        if type(start) is not int:
            raise InvalidValue(f"start must be a whole number, not {start!r}.")
        with self._journal.lock:
            replay = self._journal.replay
            if at is None:
                branch = replay.with_context(-start if start < 0 else None)
            else:
                branch = replay.branch_at(replay.locate(at))
            texts = branch.context_texts[start:]
            return list(zip(branch.context_offsets[start:], parse_all(texts), strict=True))

    def find_call(self, call_id: str) -> int | None:
        """The offset of the event that this call id names on the branch, if there is one."""
        with self._journal.lock:
            entry = self._journal.replay.find_call(codec.check_text(call_id, "call_id"))
        return entry.offset if entry else None

    def outcome(self, offset: int) -> Outcome | None:
        """How the call that an event belongs to stands now, or None if it is of no known call.

        Only a write has an `effect` here. A long result is read from the store.
        """
        journal, event = self._journal, self.event(offset)
        if event.effect is not None:
            record = journal.replay.effects.by_id[event.effect]
            effect = journal.effect(record)
            transient = record.status == Status.FAILED and record.transient
            return Outcome(effect.status, effect.result, effect.error, effect, transient)
        answer = c.decode(journal.replay.entries[offset])
        if event.erased or not isinstance(answer, c.Answered):
            return None
        result = journal.resources().load(answer.result)
        return Outcome(Status(answer.status), result, answer.error, None, answer.transient)

    def effects(self, group: Group = "all") -> list[Effect]:
        """The run's writes in log order. A long result is read from the store.

        Args:
            group: Only those that are "doubtful"; that are committed and hold a place in the
                "outbox"; that are "undelivered", staged ones included; that are "unresolved" and
                need a person; or that have changed in a way that the model is still "untold".
        """
        if not (isinstance(group, str) and group in _GROUPS):
            raise InvalidValue(f"There is no group {group!r}. Use one of {', '.join(_GROUPS)}.")
        with self._journal.lock:
            records = list(_GROUPS[group](self._journal.replay.effects))
        return [self._journal.effect(each) for each in records]

    def descendant(self, id: int) -> "RunView":
        """The view of a child run, or of a child's child, read from the store now."""
        store = self._journal.store
        if type(id) is not int or not (id in self._descendants or descends(store, id, self.id)):
            raise UnknownRun(f"Run {self.name!r} has no descendant with the id {id!r}.")
        view = self._descendants.setdefault(id, RunView(Journal(store, id, lean=False)))
        view._journal.refresh()
        return view

    def family(self) -> list["RunView"]:
        """This view and each descendant's, abandoned ones included, read from the store now."""

        def children_in(now: Replay) -> dict[int, None]:
            return now.branch.children | now.abandoned_children if now.profile.has_children else {}

        children = self._journal.read(children_in)
        found = {each.id: each for id in children for each in self.descendant(id).family()}
        return [self, *found.values()]


def descends(store: Store, run: int, ancestor: int) -> bool:
    parent = store.parent_of(run) if 0 <= run < 2**63 else None
    return parent is not None and (parent == ancestor or descends(store, parent, ancestor))


def _check_start(start: int) -> int:
    if type(start) is not int or start < 0:
        raise InvalidValue(f"start must be a whole number, 0 or more, not {start!r}.")
    return start
