"""A run's forks as alternatives, to be shown side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ledger import Effect, Event, Ledger, Status
from ledger.adapters.views.secrets import Secrets
from ledger.adapters.views.words import brief, count
from ledger.overview import Overview

if TYPE_CHECKING:
    from ledger.tools.files.diffs import FileDiff

Fate = Literal["won", "lost", "open", "abandoned"]
_FATES: Mapping[str, Fate] = {"adopted": "won", "dropped": "lost", "child_abandoned": "abandoned"}


@dataclass
class Alternative:
    """One fork, from its start at `offset` in the parent.

    Attributes:
        run: With `id`, the fork's name and number in the store.
        fate: It is `abandoned` if the parent backtracked past it while it was open.
        value: What its function returned, unless that was long.
        effects: The writes of its branch and its subagents. One that was adopted is as it stands
            in the run that has it now.
        files: What those did to files, in order.
    """

    name: str
    run: str
    id: int
    offset: int
    fate: Fate = "open"
    score: float | None = None
    reason: str | None = None
    value: Any = None
    effects: list[Effect] = field(default_factory=list)
    files: "list[FileDiff]" = field(default_factory=list)


@dataclass
class Exploration:
    """Forks that were open together. Those of `run.fork` may have no common `name`."""

    name: str
    alternatives: list[Alternative]

    @property
    def title(self) -> str:
        of = f" of {brief(self.name, 80)}" if self.name else ""
        return f"{count(len(self.alternatives), 'alternative')}{of}"


class FileCount(NamedTuple):
    path: str
    added: int
    removed: int


def explorations(ledger: Ledger, run: str, *, with_work: bool = True) -> list[Exploration]:
    """Oldest first, on all branches. Without `with_work`, they have no effects or files."""
    name_of, secrets = cache(Overview(ledger).name_of), cache(lambda: Secrets(ledger, run))
    found, groups, latest = list[Exploration](), dict[str, Exploration](), dict[int, Alternative]()
    for event in ledger.iter_events(run, kinds=["child_started", *_FATES]):
        if event.erased or not (own := name_of(id := event.content.get("run", 0))):
            continue
        if event.kind != "child_started":
            if (known := latest.get(id)) and known.fate in ("open", "abandoned"):
                known.fate = _FATES[event.kind]
            continue
        group, _, name = own.removeprefix(f"{run}/").rpartition("/")
        fork = Alternative(name, own, id, event.offset)
        if not (span := _span(ledger, fork)):
            continue
        _add_verdict(ledger, fork, span)
        if with_work:
            _add_work(ledger, fork, span, secrets())
        if group not in groups or all(e.fate != "open" for e in groups[group].alternatives):
            groups[group] = Exploration(group, [])
            found.append(groups[group])
        groups[group].alternatives.append(fork)
        latest[id] = fork
    return found


def effects_in(ledger: Ledger, run: str) -> dict[str, Effect]:
    """By id. The audit leaves out those that a parent has adopted, unless it is asked for them."""
    return {each.id: each for each in ledger.iter_effects(run, status=list(Status))}


def file_counts(files: Sequence["FileDiff"]) -> list[FileCount]:
    """The lines that were added to each file and removed from it, over all its changes."""
    signs: dict[str, list[str]] = {}
    for each in files:
        signs.setdefault(each.path, []).extend(line[:1] for line in each.lines)
    return [FileCount(path, each.count("+"), each.count("-")) for path, each in signs.items()]


def _span(ledger: Ledger, fork: Alternative) -> range | None:
    """Its offsets in its own log, since a fork can start over. None for a subagent's run."""
    ties = list(ledger.iter_events(fork.run, kinds=["tied"]))
    ends = [*(each.offset for each in ties[1:]), 2**62]
    for tie, end in zip(ties, ends, strict=False):
        match tie.content:
            case {"parent": [_, fork.offset], "fork_at": int()}:
                return range(tie.offset, end)
    return None


def _add_verdict(ledger: Ledger, fork: Alternative, span: range) -> None:
    for event in ledger.iter_events(fork.run, kinds=["finished", "judged"]):
        if event.offset not in span or event.erased:
            continue
        if event.kind == "judged":
            fork.score, fork.reason = event.content.get("score"), event.content.get("error")
        else:
            fork.value = (event.content.get("value") or {}).get("value")


def _add_work(ledger: Ledger, fork: Alternative, span: range, secrets: Secrets) -> None:
    from ledger.adapters.views.filediff import diffs  # It would slow every run without forks.

    events = ledger.events(fork.run)[: span.stop]
    fork.value, fork.reason = secrets.hide(fork.value), secrets.hide(fork.reason)
    made = list(_effects(ledger, fork.run, events))
    fork.files = [diff for each in made for diff in diffs(each)]
    standing = (ledger.effect(e.id) if e.status == Status.ADOPTED else e for e in made)
    fork.effects = [*map(secrets.hide_in_effect, standing)]


def _effects(ledger: Ledger, run: str, events: Sequence[Event]) -> Iterator[Effect]:
    effects = effects_in(ledger, run)
    head = next(each for each in reversed(events) if each.on_branch)
    for event in list(head.walk_back(events))[::-1]:
        if event.effect in effects:
            yield effects.pop(event.effect)
        elif event.kind == "child_started" and not event.erased:
            child = Overview(ledger).name_of(event.content.get("run", 0))
            logged = ledger.events(child) if child else []
            ties = (each.content or {} for each in logged if each.kind == "tied")
            # The work of its own forks is in its log, if it has adopted them.
            if child and all(each.get("fork_at") is None for each in ties):
                yield from _effects(ledger, child, logged)
