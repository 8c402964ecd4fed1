"""Notices: telling the model what its own context cannot.

No notice waits in a queue. What is pending is worked out from the log, as the difference
between what is true and what this branch has been told. So a crash cannot lose one, and a
notice that a rewind removes comes back, as far as it is still true.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ledger.engine.attempts.blocking import block_let_down
from ledger.engine.branches.missing import redone_on_branch
from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.branch import Branch
from ledger.log.changes import ACTIONS, net
from ledger.log.codec import dumps, quote
from ledger.log.effect import remarks
from ledger.log.events import Entry
from ledger.log.lifecycle import LANDED, MEANINGS, STANDING, TAKEN_BACK, UNSENT, VOID
from ledger.log.records import Record, Standing
from ledger.messages import CHANGES_TITLE, LOST_TITLE, NOTICE_HEADING
from ledger.secret_files import shown_args, shown_result
from ledger.store.journal import Batch, Journal

ALREADY_DONE = "Already done. Do not repeat these unless you mean to:"
MAX_BRANCHES = 20
DETAILED_BRANCHES = 3
MAX_CALLS = 30
MAX_SENT = 20
MAX_TRIED_CHARS = 1400
MAX_FORK_CHARS = 500
MAX_NAMES = 60
"""The accounts of what was tried and done are capped. Flags and notes never are."""


def take(session: Session) -> str | None:
    """Log the pending notice at the end of the branch, and return its text."""

    def decide(batch: Batch) -> str | None:
        notice = compose(session)
        if notice is not None:
            batch.add(notice)
        return (notice and notice.text) or None

    block_let_down(session)  # So that the model hears of a failure together with what it stops.
    return session.write(decide)


def compose(session: Session) -> c.Notified | None:
    """The pending notice, if any. Call it with the journal locked."""
    return _Notice(session).compose()


class _Found(NamedTuple):
    journal: Journal
    record: Record


class _Notice:
    def __init__(self, session: Session) -> None:
        self.journal, self.replay = session.journal, session.replay
        self.children = [member.journal for member in session.family()][1:]
        self.sections: list[str] = []
        self.told: dict[str, Standing] = {}
        self.sources: dict[tuple[int, int], None] = {}
        self.undos: dict[str, Record] = {}
        """The effects that it tells of whose undos have listed their changes."""

    @property
    def branch(self) -> Branch:
        return self.replay.branch

    def compose(self) -> c.Notified | None:
        news = self._news()
        backtracks: list[int] = []
        if cut_by := self.replay.cut_by:
            told = self.branch.told_backtracks
            backtracks = [offset for offset in self.replay.backtracks if offset not in told]
            self._tell_backtracks(backtracks)
            self._tell_forks()
            self._list(
                "Still standing, though not wanted:",
                self._gather(lambda journal: journal.replay.effects.flagged),
            )
            self._list(LOST_TITLE, self._lost())
            if c.Rewritten in cut_by:
                self._list("Not settled yet:", self._gather(_unsettled))
                self._tell_sent()
            if cut_by & {c.Backtracked, c.Dropped}:
                # The model need not hear of every undo on a branch that it no longer remembers.
                for each in news:
                    if self._is_gone(each.record) and each.record.id not in self.told:
                        self._count_as_told(*each, quoted=bool(each.record.undo_changes))
                news += self._forgotten() if c.Backtracked in cut_by else []
        elif not news:
            return None
        self._list(CHANGES_TITLE, news, skip_told=True)
        self._tell_changes()
        if cut_by:
            self._tell_notes()
        return c.Notified(
            text="\n\n".join([NOTICE_HEADING, *self.sections]) if self.sections else "",
            effects={id: (str(status), flag) for id, (status, flag) in self.told.items()},
            backtracks=tuple(backtracks),
            sources=tuple(self.sources),
        )

    # What there is to tell.

    def _gather(self, pick: Callable[[Journal], Iterable[Record]]) -> list[_Found]:
        found = []
        for journal in (self.journal, *self.children):
            with journal.lock:
                mine = journal is self.journal
                found += [_Found(journal, r) for r in pick(journal) if mine or r.abandoned]
        return found

    def _news(self) -> list[_Found]:
        def pick(journal: Journal) -> Iterable[Record]:
            if journal is self.journal:
                return journal.replay.effects.news
            told = self.replay.told_of_children
            return [
                r for r in journal.replay.effects.by_id.values() if told.get(r.id) != r.standing
            ]

        return self._gather(pick)

    def _is_gone(self, record: Record) -> bool:
        return record.abandoned and not record.flagged and not record.acknowledged

    def _lost(self) -> list[_Found]:
        """Effects that this path made, and that a backtrack has since taken back."""

        redone = redone_on_branch(self.replay)

        def pick(journal: Journal) -> Iterable[Record]:
            changed, on_path = journal.replay.effects.changed, self.branch.effects
            if journal is self.journal:
                return sorted((r for r in changed if r.id in on_path), key=lambda r: on_path[r.id])
            is_forks = bool(journal.replay.profile.forks[len(self.replay.profile.forks) :])
            return changed if journal.run in self.branch.children and not is_forks else ()

        return [
            each
            for each in self._gather(pick)
            if self._is_gone(each.record)
            and each.record.status in TAKEN_BACK
            and each.record.id not in redone
            and self.branch.told_effects.get(each.record.id) != each.record.standing
        ]

    def _forgotten(self) -> list[_Found]:
        """Changes that the model was told of only on a branch that it has left."""
        told, on_path = self.branch.told_effects, self.branch.effects
        effects = self.replay.effects
        suspects = {*effects.changed, *(effects.by_id[id] for id in told if id in effects.by_id)}
        return [
            _Found(self.journal, record)
            for record in sorted(suspects, key=lambda record: record.offset)
            if (record.id in on_path or record.acknowledged)
            and told.get(
                record.id, None if record.kept or record.acknowledged else (record.answer, False)
            )
            != record.standing
        ]

    # Putting it into words.

    def _tell_backtracks(self, offsets: list[int]) -> None:
        if len(offsets) > MAX_BRANCHES:
            self.sections.append(f"{len(offsets) - MAX_BRANCHES} earlier branches were dropped.")
        for offset in offsets[-MAX_BRANCHES:]:
            entry = self.replay.entries[offset]
            if not isinstance(moved := c.decode(entry), c.Backtracked):
                continue
            self.sources[self.replay.run, offset] = None
            where = quote(moved.label) if moved.label else "an earlier point"
            when = (
                "You backtracked"
                if offset == self.replay.backtracks[-1]
                else "Earlier, you backtracked"
            )
            lines = [f"{when} to {where}. The reason: {quote(moved.reason, 2000)}"]
            if moved.left is not None and offset in offsets[-DETAILED_BRANCHES:]:
                left = self.replay.tree.landmarks_only_on(moved.left, entry.parent or 0)
                lines += self._tried(left)
            self.sections.append("\n".join(lines))
            if offset == self.replay.backtracks[-1]:
                since = self.replay.entries[entry.parent or 0].at
                self._list(
                    "Subagents that were started before that point did these since. They stay:",
                    _made_by_children(self.journal, since, entry.at),
                )

    def _tell_forks(self) -> None:
        ended = self.branch.settled_forks
        fresh = [run for run, each in ended.items() if each.offset > self.branch.notified_at]
        if not any(ended[run].kind == c.Dropped.kind for run in fresh):
            return
        lines = ["Alternatives were tried on forks. Those that lost have been taken back."]
        for run in fresh[-MAX_BRANCHES:]:
            replay = (journal := self.journal.relative(run)).replay
            judged, is_winner = replay.progress.judged, ended[run].kind == c.Adopted.kind
            self.sources |= {(run, 0): None, (run, replay.progress.judged_at): None}
            why = f" Score: {judged.score:g}." if judged and judged.score is not None else ""
            why += f" {quote(judged.error)}" if judged and judged.error else ""
            name = quote(replay.name.removeprefix(f"{self.replay.name}/"))
            lines.append(f"{name} {'won, and was kept' if is_winner else 'lost'}.{why}")
            tried = [] if is_winner else [replay.effects.by_id[id] for id in replay.branch.effects]
            calls = [f"- {self._call(journal, each, short=True, by=False)}" for each in tried]
            lines += _shortened(calls, MAX_FORK_CHARS)
        self.sections.append("\n".join(lines))

    def _tell_sent(self) -> None:
        """A summary may leave out what was done, and the model would then do it again."""
        own = (self.replay.effects.by_id[id] for id in self.branch.effects)
        made = [*(_Found(self.journal, each) for each in own), *_made_by_children(self.journal)]
        sent = sorted(
            (e for e in made if e.record.status in STANDING and e.record.id not in self.told),
            key=lambda each: each.record.history[0].at,
        )
        # A sliding window rewrites at every turn, and keeps the notices of the last few.
        kept = "".join(text for text in self.branch.context_texts if NOTICE_HEADING in text)
        # Without results, which whatever rewrote the context may have masked on purpose.
        lines = [self._line(*each, with_result=False) for each in sent[-MAX_SENT:]]
        if not (untold := [line for line in lines if dumps(line)[1:-1] not in kept]):
            return
        self.sections.append("\n".join([ALREADY_DONE, *untold]))
        if earlier := Counter(each.record.call.tool for each in sent[:-MAX_SENT]):
            counts = [f"{tool} {count}" for tool, count in earlier.most_common(MAX_SENT)]
            more = ", and other tools" if len(earlier) > MAX_SENT else ""
            self.sections.append(f"Done before those, by tool: {', '.join(counts)}{more}.")

    def _tried(self, path: list[Entry]) -> list[str]:
        kinds = (c.Called.kind, c.Kept.kind, c.Answered.kind, c.ChildStarted.kind)
        calls = [entry for entry in path if entry.kind in kinds]
        latest = calls[-MAX_CALLS:]
        lines = [line for entry in latest for line in self._call_lines(entry)]
        if sum(map(len, lines)) > MAX_TRIED_CHARS:  # Only the last calls keep their results.
            earlier = [e for entry in latest[:-2] for e in self._call_lines(entry, short=True)]
            lines = _shortened(earlier) + [
                e for last in latest[-2:] for e in self._call_lines(last)
            ]
        if len(calls) > MAX_CALLS:
            lines.insert(0, f"- {len(calls) - MAX_CALLS} earlier calls, not shown")
        return (
            ["That branch tried the following. Do not repeat it unchanged.", *lines]
            if lines
            else []
        )

    def _call_lines(self, entry: Entry, *, short: bool = False) -> list[str]:
        def line(journal: Journal, record: Record) -> str:
            if record.flagged:
                return f"- {self._call(journal, record, short=short)}: see below."
            if short:
                return f"- {self._call(journal, record, short=True)}: {record.status}."
            return self._line(journal, record)

        if entry.effect is not None:
            return [line(self.journal, self.replay.effects.by_id[entry.effect])]
        match content := c.decode(entry):
            case c.Answered():
                self.sources[self.replay.run, entry.offset] = None
                name = content.tool if content.tool.isidentifier() else quote(content.tool)
                call = f"- {name}({_arguments(content.args, short=short)})"
                if content.error:
                    return [
                        f"{call} {content.status}: {quote(content.error, 80 if short else 300)}"
                    ]
                result = shown_result(content.args, self.journal.resources().load(content.result))
                return [call if short else f"{call} returned {quote(result)}"]
            case c.ChildStarted():
                made = self._gather(
                    lambda j: j.replay.effects.by_id.values() if j.run == content.run else ()
                )
                return [line(*each) for each in made[-MAX_CALLS:]]
        return []

    def _list(self, title: str, found: Iterable[_Found], *, skip_told: bool = False) -> None:
        fresh = {e.record.id: e for e in found if not (skip_told and e.record.id in self.told)}
        group = [each for each in fresh.values() if each.record.is_only_unknown]
        group = group if len(group) > 1 else []
        lines = [self._line(*e) for e in fresh.values() if not (group and e.record.is_only_unknown)]
        if fresh:
            self.sections.append("\n".join([title, *lines, *self._group_lines(group)]))

    def _group_lines(self, group: list[_Found]) -> Iterator[str]:
        for tool, calls in Counter(each.record.call.tool for each in group).items():
            members = [each for each in group if each.record.call.tool == tool]
            for each in members:
                self._count_as_told(*each)
            changes = net(change for each in members for change in each.record.undo_changes)
            names = _names([each.name for each in changes if each.action == "unknown"])
            yield (
                f"- {calls} of the calls of {tool}: partly_undone. Beyond what the undos changed, "
                f"nobody can know what these did: {names}"
            )

    def _count_as_told(self, journal: Journal, record: Record, *, quoted: bool = True) -> None:
        if record.undo_changes and self._last_told(journal, record) != record.standing:
            self.undos[record.id] = record
        self.told[record.id] = record.standing
        if quoted:
            self.sources |= {(journal.run, change.offset): None for change in record.history}

    def _last_told(self, journal: Journal, record: Record) -> Standing | None:
        is_own = journal is self.journal
        return record.told if is_own else self.replay.told_of_children.get(record.id)

    def _call(
        self, journal: Journal, record: Record, *, short: bool = False, by: bool = True
    ) -> str:
        self._count_as_told(journal, record)
        call = (
            f"{record.call.tool or 'An erased call'}({_arguments(record.call.args, short=short)})"
        )
        if by and journal is not self.journal:
            who = "subagent" if journal.replay.profile.fork_at is None else "fork"
            call += f" by the {who} {quote(journal.replay.name)}"
            self.sources[journal.run, 0] = None
        return call

    def _line(self, journal: Journal, record: Record, *, with_result: bool = True) -> str:
        parts = [f"- {self._call(journal, record)}: {record.status}. {MEANINGS[record.status]}"]
        if record.acknowledged:
            parts.append("A person has accepted it as it is.")
        elif record.flagged and record.abandoned and record.status in LANDED:
            parts.append("It has not been undone.")
        elif record.kept:
            parts.append("It was kept, and belongs to this branch.")
        elif record.is_carried and record.status in LANDED:
            parts.append("It came from a fork. What its result lists as left behind did not.")
        elif record.call.redoes:
            parts.append("It redoes an earlier call that had been taken back.")
        if record.result is not None and with_result:
            result = shown_result(record.call.args, journal.resources().load(record.result))
            parts.append(f"Result: {quote(result)}")
        if record.error:
            parts.append(f"Detail: {quote(record.error)}")
        if record.tell or record.call.undo_seconds:
            parts += remarks(journal.effect(record))
        return " ".join(parts)

    def _tell_changes(self) -> None:
        undos = sorted(self.undos.values(), key=lambda record: record.attempts[-1].at)
        names = defaultdict(list)
        for name, action, why in net(each for record in undos for each in record.undo_changes):
            if action not in ("outside", "unknown"):  # Those are told with their flags.
                names[ACTIONS.index(action), f"{action} ({why})" if why else action].append(name)
        if lines := [f"- {what}: {_names(names[at, what])}" for at, what in sorted(names)]:
            self.sections.append("\n".join(["What the undos changed:", *lines[:MAX_NAMES]]))

    def _tell_notes(self) -> None:
        notes = self.replay.notes
        if notes:
            self.sources |= {(self.replay.run, offset): None for offset in notes}
            lines = ["- " + "\n  ".join(text.splitlines()) for text in notes.values()]
            self.sections.append("\n".join(["Your notes:", *lines]))


def _arguments(args: object, *, short: bool) -> str:
    return quote(shown_args(args), 100 if short else 300)


def _shortened(lines: list[str], room: int = MAX_TRIED_CHARS - 400) -> list[str]:
    """Each line once, and only the latest that fit."""
    counts = Counter(reversed(lines))
    kept = []
    for line, times in counts.items():
        if (room := room - len(line)) < 0:
            break
        kept.append(line if times == 1 else f"{line} ({times} times)")
    if rest := sum(list(counts.values())[len(kept) :]):
        kept.append(f"- {rest} other calls, not shown")
    return kept[::-1]


def _names(names: list[str]) -> str:
    """If there are too many, the folders with most of them are given as counts."""
    folders = Counter(name.partition("/")[0] for name in names)
    counted: list[str] = []
    for folder, count in folders.most_common():
        if len(names) + len(counted) <= MAX_NAMES or count == 1:
            break
        names = [name for name in names if name.partition("/")[0] != folder]
        counted.append(f"{count} in {quote(folder)}")
    shown = [*counted, *map(quote, sorted(names))]
    more = f" and {len(shown) - MAX_NAMES} more" if len(shown) > MAX_NAMES else ""
    return ", ".join(shown[:MAX_NAMES]) + more


def _made_by_children(
    journal: Journal, since: int = 0, until: float = math.inf
) -> Iterator[_Found]:
    """The effects, between two times, of the descendants that are still on this branch."""
    for run in journal.replay.branch.children:
        child = journal.relative(run)
        with child.lock:
            replay = child.replay
            found = [
                _Found(child, record)
                for record in replay.effects.by_id.values()
                if since < replay.entries[record.offset].at <= until
                and not (record.abandoned or record.status in VOID)
            ]
            found += _made_by_children(child, since, until)
        yield from found


def _unsettled(journal: Journal) -> list[Record]:
    return [
        record
        for record in journal.replay.effects.by_id.values()
        if not record.flagged and (record.status in UNSENT or record.pending or record.unresolved)
    ]
