"""Where runs backtrack, loop and fail: by a tag, by checkpoint and by tool."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ledger import Event, Ledger, Status
from ledger.adapters.views.references import LABELLING
from ledger.log.lifecycle import MAY_HAVE_FAILED

NONE = "(none)"
_KINDS = (*LABELLING, "backtracked", "called", "answered", "copied", "ledger.agent.step")


@dataclass
class Totals:
    """`runs` counts those that add to the row, and `loops` has a count for each kind of loop."""

    name: str
    runs: int = 0
    calls: int = 0
    failures: int = 0
    backtracks: int = 0
    loops: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Stats:
    """Each list starts with the row that has the most backtracks, loops and failures.

    A call counts for the checkpoint before it. A backtrack counts for the checkpoint that it went
    to, and for the last tool that was called before it.
    """

    tag: str
    by_tag: list[Totals]
    by_checkpoint: list[Totals]
    by_tool: list[Totals]


class _Occurrence(NamedTuple):
    at: datetime
    checkpoint: str
    tool: str
    is_backtrack: bool = False
    failed: bool = False
    loop: str | None = None


def gather(
    ledger: Ledger,
    by: str = "task",
    *,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
) -> Stats:
    bad = ledger.iter_effects(tags=tags, status=MAY_HAVE_FAILED)
    failed = {effect.id for effect in bad}
    tables: tuple[dict[str, Totals], ...] = ({}, {}, {})
    for run in ledger.iter_runs(tags=tags):
        if since and run.changed_at < since:
            continue
        value = run.tags.get(by, NONE)
        seen = {(0, value)}
        for one in _occurrences(ledger.iter_events(run.name, kinds=_KINDS), failed):
            if since is None or one.at >= since:
                for index, name in enumerate((value, one.checkpoint, one.tool)):
                    seen.add((index, name))
                    _count(_row(tables[index], name), one)
        for index, name in seen:
            _row(tables[index], name).runs += 1
    return Stats(by, *(sorted(table.values(), key=_worst_first) for table in tables))


def _row(table: dict[str, Totals], name: str) -> Totals:
    return table.get(name) or table.setdefault(name, Totals(name))


def _count(row: Totals, one: _Occurrence) -> None:
    row.backtracks += one.is_backtrack
    row.calls += not one.is_backtrack
    row.failures += one.failed
    if one.loop:
        row.loops[one.loop] += 1


def _worst_first(row: Totals) -> tuple[int, str]:
    return -(row.backtracks + row.loops.total() + row.failures), row.name


def _occurrences(log: Iterable[Event], failed: Collection[str]) -> Iterator[_Occurrence]:
    events = [each for each in log if isinstance(each.content, dict)]
    # An adopted call is in its fork's log and in this one. It counts where it was made.
    copies = {at for e in events if e.kind == "copied" for _, _, at in e.content.get("events", ())}
    events = [each for each in events if each.kind != "copied" and each.offset not in copies]
    # The agent loop knows more of a call than the ledger does, such as that an exit code is bad.
    has_steps = any(each.kind == "ledger.agent.step" for each in events)
    labels: dict[int | None, str] = {0: "start"}
    checkpoint, tool = "start", NONE
    for event in events:
        content: dict[str, Any] = event.content
        if event.kind in LABELLING:
            checkpoint = labels[event.offset] = _without_number(content.get("label", NONE))
        elif event.kind == "backtracked":
            checkpoint = labels.get(event.parent, NONE)
            yield _Occurrence(event.at, checkpoint, tool, is_backtrack=True)
        elif event.kind == "ledger.agent.step":
            is_failure = content["outcome"] == "failure"
            if content.get("attempted") or is_failure or "loop" in content:
                tool, loop = content["tool"], content.get("loop")
                yield _Occurrence(event.at, checkpoint, tool, failed=is_failure, loop=loop)
        elif not has_steps:
            tool = content.get("tool", NONE)
            is_failure = event.kind == "answered" and content.get("status") != Status.APPLIED
            yield _Occurrence(
                event.at, checkpoint, tool, failed=is_failure or event.effect in failed
            )


def _without_number(label: str) -> str:
    """`before-edit_file-12` and `before-edit_file-40` are one place in a task."""
    return re.sub(r"-[0-9]+$", "-N", label)
