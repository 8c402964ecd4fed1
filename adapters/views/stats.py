"""Where runs backtrack, loop and fail: by a tag, by checkpoint and by tool."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from ledger import InvalidValue, Ledger, Status
from ledger.adapters.views.references import LABELLING
from ledger.log.lifecycle import MAY_HAVE_FAILED
from ledger.overview import Overview, loads

NONE = "(none)"
TROUBLES = ("backtracks", "loops", "failures")
COUNTS = ("runs", "calls", "writes", "rejections", "failed-steps", *TROUBLES)
ORDERS = (*TROUBLES, *(f"{each}-per-run" for each in TROUBLES), *COUNTS[:-3], "name")
"""What the rows can be sorted by. The first is the default."""

_Counts = tuple[str, ...]
"""The counts that one event adds to. Any other word is a kind of loop."""
_READ, _WRITE = ("calls",), ("calls", "writes")


@dataclass
class Totals:
    """One row. `runs` counts those that add to it, each with its forks as one.

    Attributes:
        calls: Writes, reads, and calls that the ledger refused.
        writes: The effects that the audit lists.
        failures: The calls that failed, were refused or are in doubt, apart from `rejections`.
        failed_steps: The agent loop's steps that failed though no call did, as for an exit code.
        loops: A count for each kind of loop.
    """

    name: str
    runs: int = 0
    calls: int = 0
    writes: int = 0
    failures: int = 0
    rejections: int = 0
    failed_steps: int = 0
    backtracks: int = 0
    loops: Counter[str] = field(default_factory=Counter)

    def count(self, what: str) -> int:
        return self.loops.total() if what == "loops" else int(vars(self)[what.replace("-", "_")])

    def per_run(self, what: str) -> float:
        return self.count(what) / self.runs


@dataclass(frozen=True)
class Stats:
    """A call counts for the checkpoint before it.

    A backtrack counts for the checkpoint that it went to, and for the last tool called before it.
    """

    tag: str
    by_tag: list[Totals]
    by_checkpoint: list[Totals]
    by_tool: list[Totals]


def gather(
    ledger: Ledger,
    by: str = "task",
    *,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    order: str = ORDERS[0],
) -> Stats:
    if order not in ORDERS:
        raise InvalidValue(f"The rows cannot be sorted by {order!r}. Use: {', '.join(ORDERS)}.")
    # Most runs of a task type do just what others did, so each such course is added up once.
    courses = Counter(
        (NONE if value is None else value, tuple(each for rows in logs for each in _course(rows)))
        for value, logs in Overview(ledger).activity(by, tags, since)
    )
    tables = [defaultdict[str, Counter[str]](Counter) for _ in range(3)]
    for (value, course), runs in courses.items():
        seen = {(0, value)}
        for (checkpoint, tool, counts), times in Counter(course).items():
            for index, name in enumerate((value, checkpoint, tool)):
                seen.add((index, name))
                for what in counts:
                    tables[index][name][what] += runs * times
        for index, name in seen:
            tables[index][name]["runs"] += runs
    return Stats(by, *(_sorted((_totals(*e) for e in each.items()), order) for each in tables))


def _totals(name: str, counts: Counter[str]) -> Totals:
    numbers: dict[str, Any] = {e.replace("-", "_"): counts.pop(e, 0) for e in COUNTS}
    numbers["loops"] = counts
    return Totals(name, **numbers)


def _sorted(rows: Iterable[Totals], order: str) -> list[Totals]:
    """The most comes first. Among equals, so does the row with the most other trouble."""

    def key(row: Totals) -> tuple[Any, ...]:
        if order == "name":
            return row.name.casefold(), row.name
        what = order.removesuffix("-per-run")
        figure = row.count(what) if what == order else row.per_run(what)
        return -figure, -row.backtracks, -row.loops.total(), -row.failures, row.name

    return sorted(rows, key=key)


def _course(rows: Sequence[Any]) -> Iterator[tuple[str, str, _Counts]]:
    """What counts in one run, each with its checkpoint and tool. The rows are `activity.Row`."""
    # In format 1, a rejected effect could be retried.
    decided = {row[5]: row[3] for row in rows if row[3] in ("rejected", "retried")}
    labels: dict[int | None, str] = {0: "start"}
    checkpoint, tool = "start", NONE
    fell_short: set[str | int] = set()
    """The calls that have been counted as failed or rejected, by effect or else by offset."""
    for _, offset, parent, kind, is_of_period, effect, content, its_tool, status in rows:
        counts: _Counts = ()
        if kind == "called" and status != Status.ADOPTED:  # That one is listed with its parent.
            tool, counts = its_tool or NONE, _WRITE
            if decided.get(effect) == "rejected" or status in MAY_HAVE_FAILED:
                counts += ("rejections" if decided.get(effect) == "rejected" else "failures",)
                fell_short.add(effect)
        elif kind in LABELLING:
            checkpoint = labels[offset] = _label(content)
        elif kind == "backtracked":
            checkpoint, counts = labels.get(parent, NONE), ("backtracks",)
        elif kind == "answered":
            said = loads(content or "{}")
            tool, counts = said.get("tool", NONE), _READ
            if content and said.get("status") != Status.APPLIED:
                counts += ("failures",)
                fell_short.add(offset)
        elif content:  # A step of the agent loop. Any call that it made has been counted.
            step = loads(content)
            is_counted = (step.get("effect") or step.get("event")) in fell_short
            counts = ("failed-steps",) * (step.get("outcome") == "failure" and not is_counted)
            counts += (step["loop"],) if step.get("loop") else ()
            if counts and is_of_period:
                yield checkpoint, step.get("tool", NONE), counts
            continue
        if counts and is_of_period:
            yield checkpoint, tool, counts


@lru_cache(maxsize=1000)
def _label(content: str | None) -> str:
    """`before-edit_file-12` and `before-edit_file-40` are one place in a task."""
    return re.sub(r"-[0-9]+$", "-N", loads(content or "{}").get("label", NONE))
